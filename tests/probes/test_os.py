import pytest


@pytest.mark.parametrize(
    ("release", "names", "family"),
    [
        (
            'ID="rocky"\nVERSION_ID="9.4"\nID_LIKE="rhel fedora"',
            "rocky9,rocky9.4,el9",
            "rocky,redhat",
        ),
        ("ID=rhel\nVERSION_ID=7.9", "centos7,rhel7,rhel7.9,el7", "redhat"),
        ("ID=ubuntu\nID_LIKE=debian\nVERSION_ID=22.04", "ubuntu22,ubuntu22.04", "ubuntu,debian"),
        ("ID=debian", "debian", "debian"),
        ("ID='ol'\nVERSION_ID='7.5'", "ol7,ol7.5,el7", "ol,redhat"),
        ("# ID=other\nID=sles # why\nVERSION_ID=12.1", "sles12,sles12.1", "sles,suse"),
        ("ID=opensuse-leap\nVERSION_ID=15", "opensuse-leap15", "opensuse-leap,suse"),
        ('ID=amzn\nVERSION_ID=2\nID_LIKE="centos rhel"', "amzn2", "amzn,redhat"),
        (b'NAME="Caf\xe9\nID_LIKE="open\nID=arch\n', "arch", "arch"),
        (b"\xef\xbb\xbfID=debian\r\nVERSION_ID=12\r\n", "debian12", "debian"),
    ],
)
@pytest.mark.parametrize("path", ["etc/os-release", "usr/lib/os-release"])
def test_names(show, path, release, names, family):
    found = show({path: release})["resources"]
    assert found["os"] == names.split(",")
    assert found["osfamily"] == family.split(",")
    assert found["discovery_errors"] is None


def test_a_sites_alias_comes_first(show):
    found = show(
        {"etc/os-release": "ID=debian\nVERSION_ID=12"}, os_aliases={"debian12": "bookworm"}
    )
    assert found["resources"]["os"] == ["bookworm", "debian12"]


def test_a_link_in_a_captured_tree_stays_inside_it(show, tmp_path):
    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/os-release").symlink_to("/../../usr/lib/os-release")
    assert show()["resources"]["os"] is None
    assert show({"usr/lib/os-release": "ID=inside"})["resources"]["os"] == ["inside"]


def test_an_empty_tree_shows_nothing_of_this_machine(show, monkeypatch):
    monkeypatch.setenv("PBS_SERVER", "live")
    report = show()
    assert not any(report["resources"].values())
    assert {probe["status"] for probe in report["probes"].values()} == {"absent"}


def test_kernel_and_server(show):
    files = {
        "proc/sys/kernel/osrelease": "5.14.0-1.el9+x\n",
        "etc/pbs.conf": "PBS_SERVER=head:15001\r\n",
    }
    found = show(files)["resources"]
    assert found["os_kernel"] == "5.14.0-1.el9_x"
    assert found["pbs_server"] == "head"
