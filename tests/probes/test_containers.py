import json
import os
import pwd

import pytest

from res_discovery.config.file import Config
from res_discovery.host.live import Host
from res_discovery.system.errors import ConfigError

from ..standins import container
from ..support import CASES, cli, needs_cases, needs_root, write_config, write_program


def test_apptainer_alone_counts_as_singularity(show, tmp_path):
    write_program(tmp_path / "root/usr/local/bin/apptainer", "")
    write_program(tmp_path / "root/bin/ch-run", "")
    found = show({"usr/bin/docker": "not executable", "usr/bin/podman": {}})["resources"]
    assert found["singularity"] is True
    assert found["container_runtime"] == ["apptainer", "charliecloud"]


def test_the_search_path_decides(show, tmp_path):
    write_program(tmp_path / "root/opt/bin/singularity", "")
    assert show()["resources"]["singularity"] is False
    assert show(search_path="/opt/bin")["resources"]["singularity"] is True


@pytest.mark.parametrize(
    ("engine", "expected"),
    [("usr/bin/true", None), ("run/docker.sock", ["docker"]), ("usr/bin/dockerd", ["docker"])],
)
def test_a_docker_client_needs_an_engine(show, tmp_path, engine, expected):
    for path in ("usr/bin/docker", engine):
        write_program(tmp_path / "root" / path, "")
    assert show()["resources"]["container_runtime"] == expected


@pytest.mark.parametrize(
    "search_path",
    [
        ["/apps/apptainer/*/bin"],
        "/usr/bin:/apps/*/1.[0-9].?/bin/:",
        ["/a:/apps/apptainer/1.3.0/bin"],
    ],
)
def test_the_search_path_takes_wildcards_and_colons(show, tmp_path, search_path):
    write_program(tmp_path / "root/apps/apptainer/1.3.0/bin/apptainer", "")
    assert show({"apps/apptainer/9/README": ""}, search_path=search_path)["resources"][
        "singularity"
    ]


NO_NAMESPACES = {"proc/sys/user/max_user_namespaces": 0}
APPARMOR = {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": 1}
EVERY_RUNTIME = ["apptainer", "singularity", "podman", "docker", "enroot", "charliecloud"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/sys/user/max_user_namespaces": 15000}, EVERY_RUNTIME),
        (NO_NAMESPACES, None),
        ({"proc/sys/kernel/unprivileged_userns_clone": 0}, None),
        ({**NO_NAMESPACES, "run/docker.sock": ""}, ["docker"]),
        ({"proc/sys/user/max_mnt_namespaces": 0, "run/docker.sock": ""}, ["docker"]),
        ({"proc/self/mountinfo": "2 1 0:9 / /usr ro,noexec - nfs4 a:/b ro"}, None),
        (APPARMOR, None),
        ({**APPARMOR, "etc/apparmor.d/a": "profile /usr/bin/podman {\n userns,\n}"}, ["podman"]),
    ],
)
def test_without_user_namespaces_a_runtime_cannot_start(show, tmp_path, files, expected):
    for program in ("apptainer", "singularity", "podman", "docker", "dockerd", "enroot", "ch-run"):
        write_program(tmp_path / "root/usr/bin" / program, "")
    report = show(files)
    assert report["resources"]["container_runtime"] == expected
    assert report["resources"]["discovery_errors"] is None
    is_explained = "no job can use enroot: " in report["probes"]["singularity"]["detail"]
    assert is_explained == (expected != EVERY_RUNTIME)


@pytest.mark.parametrize(
    ("mode", "files", "works"),
    [
        (0o4755, {}, True),
        (0o755, {}, False),
        (0o4700, {}, False),
        (0o4755, {"etc/apptainer/apptainer.conf": "# allow setuid = no\nallow setuid = yes"}, True),
        (0o4755, {"etc/apptainer/apptainer.conf": "allow setuid = no"}, False),
        (0o4755, {"proc/self/mountinfo": "2 1 0:9 / /usr ro,nosuid - nfs4 a:/b ro"}, False),
    ],
)
def test_a_setuid_starter_does_without_them(show, tmp_path, mode, files, works):
    starter = write_program(tmp_path / "root/usr/libexec/apptainer/bin/starter-suid", "")
    os.chmod(starter, mode)
    write_program(tmp_path / "root/usr/bin/apptainer", "")
    (tmp_path / "root/usr/bin/singularity").symlink_to("apptainer")
    found = show({**NO_NAMESPACES, **files})["resources"]["container_runtime"]
    assert found == (["apptainer", "singularity"] if works else None)


@needs_root
@pytest.mark.parametrize("private", ["apps/bin/podman", "apps"])
def test_a_runtime_that_only_root_may_run(show, public, private):
    write_program(public / "apps/bin/podman", "")
    search_path = str(public / "apps/bin")
    detail = show(host=Host(), search_path=search_path)["probes"]["singularity"]["detail"]
    assert "only root may run" not in detail
    os.chmod(public / private, 0o750)
    report = show(host=Host(), search_path=search_path)
    assert report["resources"]["container_runtime"] is None
    assert "only root may run" in report["probes"]["singularity"]["detail"]


@needs_cases
def test_runtimes_from_the_field(show):
    assert show(root=CASES / "runtime-cannot-start")["resources"]["singularity"] is False
    config = json.loads((CASES / "search-path-form/site.json").read_text())
    assert show(root=CASES / "search-path-form", **config)["resources"]["singularity"] is True


@pytest.fixture
def public():
    with container.public_folder() as folder:
        yield folder


@pytest.fixture
def runtime(mom, public):
    """A stand-in that notes each run, and fails while the file `broken` is there."""
    (public / "runs").touch()
    (public / "runs").chmod(0o666)
    script = (
        f'echo "$(id -u) $(id -G) $SECRET $*" >>{public}/runs\n'
        f"[ ! -e {public}/broken ] || {{ echo 'FATAL: no user namespaces' >&2; exit 255; }}"
    )
    write_program(public / "bin/apptainer", script)
    (public / "bin/singularity").symlink_to("apptainer")
    mom.configure(search_path=str(public / "bin"), container_test={"image": "/sw/tiny.sif"})

    def period():
        period.log = "\n".join(map(str, mom.run().log))
        return mom.memory["node1"]["singularity"], len(period.runs())

    period.runs = lambda: (public / "runs").read_text().splitlines()
    return period


def test_it_runs_once_a_boot_and_when_the_runtime_changes(runtime, public, monkeypatch):
    assert runtime() == (True, 1)
    assert runtime() == (True, 1)
    with (public / "bin/apptainer").open("a") as program:
        program.write("# a later version\n")
    assert runtime() == (True, 2)
    assert runtime() == (True, 2)
    monkeypatch.setattr(Host, "boot_id", lambda _: "another")
    assert runtime() == (True, 3)


def test_a_failure_names_its_cause_and_is_tried_again(runtime, public, mom):
    (public / "broken").touch()
    assert runtime() == (False, 1)
    assert "status 255: FATAL: no user namespaces" in runtime.log
    assert runtime() == (False, 2)
    assert mom.memory["node1"]["container_runtime"] == "None"
    (public / "broken").unlink()
    assert runtime() == (True, 3)
    assert runtime() == (True, 3)


@needs_root
def test_it_has_nothing_of_roots(runtime, monkeypatch):
    monkeypatch.setenv("SECRET", "x")
    groups = os.getgroups()
    os.setgroups([0, 6])
    try:
        runtime()
    finally:
        os.setgroups(groups)
    nobody = pwd.getpwnam("nobody")
    assert runtime.runs() == [f"{nobody.pw_uid} {nobody.pw_gid}  exec /sw/tiny.sif true"]


@needs_root
def test_it_is_never_run_as_root(runtime, mom, public, monkeypatch):
    with pytest.raises(ConfigError, match="without privilege"):
        Config(b'{"container_test": {"image": "/a", "user": "root"}}')
    test = {"image": "/a", "user": "no-such-user"}
    mom.configure(search_path=str(public / "bin"), container_test=test)
    assert runtime() == (False, 0)
    assert "does not know user" in runtime.log
    monkeypatch.setattr(pwd, "getpwnam", lambda _: pwd.getpwuid(0))
    assert runtime() == (False, 0)
    assert "root's id" in runtime.log


def test_with_a_real_apptainer_and_from_its_capture(public):
    test = {"image": str(container.make_image(public / "image"))}
    config = write_config(public / "c", search_path=container.folder(), container_test=test)

    def look():
        reports = [
            json.loads(cli(*command, "--json").stdout)
            for command in (
                ["capture", "-o", public / "c.tgz", "--config", config],
                ["show", "--root", public / "c.tgz"],
            )
        ]
        (public / "c.tgz").unlink()
        assert reports[0]["resources"] == reports[1]["resources"]
        return reports[1]["resources"]["singularity"], reports[1]["probes"]["singularity"]["detail"]

    container.require_user_namespaces()
    assert look() == (True, "")
    (public / "image/bin/true").unlink()
    works, cause = look()
    assert works is False
    assert "nobody cannot run" in cause
    assert "not found" in cause
