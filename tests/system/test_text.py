import pytest

from res_discovery.system.text import decode_saved


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a", "n\u0100 café\n"])
def test_unicode_is_read_whole(text, encoding, mark):
    assert decode_saved((mark + text).encode(encoding)) == text


def test_a_stray_byte_costs_only_itself():
    assert decode_saved(b"caf\xe9 " + "café".encode()) == "caf\ufffd café"
