"""The text of `pbsnodes`, whatever a comment holds."""

import io

import pytest

from res_discovery.admin.pbs.listing import read_file, read_stream

from ...listings import CPU, vnode
from ...support import SHARED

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
