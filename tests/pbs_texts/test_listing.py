"""The text of `pbsnodes`, whatever a comment holds."""

import io
import random
import re

import pytest

from res_discovery.pbs.listing import read_file, read_stream
from res_discovery.system.errors import CommandError

from ..listings import CPU, vnode
from ..support import SHARED

COMMENTS = [
    "health check failed:\n/scratch",
    "a\n\nb\n",
    "x\n     state = down\n     resources_available.ncpus = 1",
    "pasted:\n\nn9\n     Mom = n9\n     state = free\n     resources_available.ncpus = 1\n",
    "x\nName=n9|state=free",
]


def read(text, delimiter=""):
    found = read_stream(io.BytesIO(text.encode()), "it", delimiter)
    return [(each.name, each.state, each.available) for each in found]


CLEAN = vnode("n1", CPU) + vnode("n2", CPU)


@pytest.mark.parametrize("comment", COMMENTS)
def test_a_comment_where_pbs_prints_it(comment):
    text = CLEAN.replace("     resv_enable", f"     comment = {comment}\n     resv_enable")
    assert read(text) == read(text.replace("\n", "\r\n")) == read(CLEAN)


@pytest.mark.parametrize("after", ["state = free\n", "license = l\n", "ngpus = 0\n"])
def test_a_comment_in_a_listing_that_was_filtered_or_reordered(after):
    text = CLEAN.replace(after, f"{after}     comment = {COMMENTS[0]}\n")
    kept = (line for line in text.splitlines(True) if "sharing" not in line and "resv" not in line)
    assert read(text) == read("".join(kept)) == read(CLEAN)


@pytest.mark.parametrize("comment", COMMENTS)
def test_a_comment_in_the_delimited_form(comment):
    record = "Name={}<>state=free<>resources_available.a=x\ny<>comment={}<>sharing=x\n"
    text = record.format("n1", comment) + record.format("n2", comment)
    assert read(text, "<>") == [(name, "free", {"a": "x\ny"}) for name in ("n1", "n2")]


@pytest.mark.skipif(not (SHARED / "cases").is_dir(), reason="../shared/cases is missing")
def test_the_case_from_the_field():
    found = read_file(str(SHARED / "cases/comment-with-newline.txt"))
    assert [each.name for each in found] == ["n1", "n2"]


def saved(tmp_path, data):
    (tmp_path / "it").write_bytes(data if isinstance(data, bytes) else data.encode())
    return [(each.name, each.state, each.available) for each in read_file(str(tmp_path / "it"))]


def wrapped(text, width=80):
    return "".join(
        f"{line[n : n + width]}\n"
        for line in text.splitlines()
        for n in range(0, len(line) or 1, width)
    )


def delimited(delimiter):
    records = (
        [f"Name={name}", *map(str.strip, rest)]
        for name, *rest in map(str.splitlines, CLEAN.strip().split("\n\n"))
    )
    return "".join(delimiter.join(fields).replace(" = ", "=") + "\n" for fields in records)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN + "[root@head ~]# ",
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace("     resv_", "     comment\u00a0 =\u00a0 new\u00a0 fan\n     resv_"),
        CLEAN.encode().replace(b"     resv_", b"     comment = caf\xe9\n     resv_"),
        CLEAN.replace("\n\n", "\n"),
        "".join(
            line for line in CLEAN.splitlines(True) if re.match(r"n|.*(state|available)", line)
        ),
        delimited("|"),
        "$ pbsnodes -av -F dsv -D ';'\n" + delimited(";"),
        delimited("|").replace("|resv_enable", "|comment=a|state=down|resv_enable"),
    ],
    ids=range(11),
)
def test_a_form_that_gives_the_clean_result(tmp_path, data):
    assert saved(tmp_path, data) == read(CLEAN)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('{\n    "timestamp":1,\n    "nodes":{}\n}\n', "is JSON"),
        ("Node n1\n    Mom = n1\n    resources_available.ncpus = 1\n", "is from qmgr"),
        ("#\n# Create nodes\n#\n#\n# Create and define\n#\ncreate node n1\n", "is from qmgr"),
        ("vnode           state           OS\n", "pbsnodes -S"),
        (wrapped(CLEAN), "were wrapped"),
        (wrapped(vnode("n1", CPU)), "were wrapped"),
        (CLEAN.replace("flag_3,", "flag_3,\n\t"), "were wrapped"),
        (vnode("n1", {"qlist": "<various>"}), "<various>"),
        (delimited("|")[:-200], "is cut short"),
        (random.Random(1).randbytes(5 * 2**20), "is not a listing"),
        ("\n" * 200_000, "is not a listing"),
    ],
    ids=range(11),
)
def test_a_form_that_is_named(tmp_path, data, cause):
    with pytest.raises(CommandError, match=f"{cause}.*`pbsnodes -av`"):
        saved(tmp_path, data)


def test_a_listing_that_is_cut_anywhere_never_gives_a_wrong_value(tmp_path):
    text = vnode("n1", {"gpu_mem": "40960mb"}) + vnode("n2", {"gpu_mem": "40960mb"})
    for end in range(len(text)):
        try:
            found = saved(tmp_path, text[:end])
        except CommandError as error:
            assert re.search("is cut short|has no nodes", str(error))
        else:
            is_whole = found in (read(text), read(text)[:1])
            assert is_whole or (len(found), text[end - 1]) == (1, "\n")
