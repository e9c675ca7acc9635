import pytest

from res_discovery.pbs import server


@pytest.mark.parametrize(
    ("value", "quoted"),
    [
        ("a", "a"),
        ("a,b; quit", '"a,b; quit"'),
        ('a"b', "'a\"b'"),
        ("'\"", None),
        ("a\nquit", None),
        ("", None),
    ],
)
def test_a_value_stays_one_word_for_qmgr(value, quoted):
    assert server.quote(value) == quoted
