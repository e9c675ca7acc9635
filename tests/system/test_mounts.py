import pytest

from res_discovery.system import control_groups, mounts
from res_discovery.system.mounts import Mount


def test_both_forms_of_the_table_and_an_empty_source():
    lines = [
        "2 1 0:40 /sub /a rw shared:1 master:2 - tmpfs  rw,size=1k",
        "head:/home /home nfs ro,hard 0 0",
        *("", "-", "2 1 0:40 / /cut rw - tmpfs"),
    ]
    assert mounts.parse(lines) == [
        Mount("0:40", "/a", "tmpfs", "", ["rw", "rw", "size=1k"], "/sub"),
        Mount("", "/home", "nfs", "head:/home", ["ro", "hard"]),
    ]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"/a\040b\011c\012d\043", "/a b\tc\nd#"),
        (r"/a\134b", "/a\\b"),
        (r"/a\134040", r"/a\040"),
        (r"/caf\303\251", "/café"),
        ("/no\xa0break", "/no\xa0break"),
        *((odd, odd) for odd in (r"/a\777", r"/a\09x", r"/a\04", "/a\\")),
    ],
)
def test_each_escape_is_read_once(written, meant):
    (mount,) = mounts.parse([f"2 1 0:40 {written} {written} rw - nfs {written} rw"])
    assert (mount.root, mount.path, mount.source) == (meant, meant, meant)


def test_a_processs_cgroup_is_found_in_the_widest_tree(monkeypatch):
    files = {
        mounts.MOUNTINFO: "2 1 0:9 /pbs /sys/fs/cgroup rw - cgroup2 none rw\n"
        "3 1 0:9 / /c\\134g rw - cgroup2  rw\n",
        "/proc/7/cgroup": "0::/pbs/mom\n",
    }
    monkeypatch.setattr(control_groups, "_text", files.get)
    assert control_groups.of_process(7) == "/c\\g/pbs/mom"
