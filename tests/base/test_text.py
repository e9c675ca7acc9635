import io
import json

import pytest

from res_discovery.base.text import decode, encoding_of


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a", "n\u0100 café\n"])
def test_unicode_is_read_whole_and_from_two_peeked_bytes(text, encoding, mark):
    data = (mark + text).encode(encoding)
    assert decode(data) == text
    assert io.TextIOWrapper(io.BytesIO(data), encoding_of(data[:2])).read() == text


@pytest.mark.parametrize(
    ("data", "text"),
    [(b"\xffa", "ÿa"), (b"\0\0ab", "\0\0ab"), (b"a\0b", "a\ufffd"), (b"\xef\xbbx", "ï»x")],
)
def test_odd_starts(data, text):
    assert decode(data) == text


def test_ascii_utf_8_and_latin_1_need_no_detection(monkeypatch):
    monkeypatch.delattr(json, "detect_encoding")
    files = [b"", b"1", b"up\n", "\ufeffcafé".encode(), b"caf\xe9"]
    assert list(map(decode, files)) == ["", "1", "up\n", "café", "café"]
