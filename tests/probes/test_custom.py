import os

import pytest

from res_discovery.host.live import Host

from ..support import needs_root, processes_with, write_program


@pytest.fixture
def custom(show):
    def run(timeout=15, **source):
        report = show(host=Host(), custom={"local": source}, timeout=timeout)
        probe = report["probes"]["custom.local"]
        return report["resources"].get("local"), probe["status"], probe["detail"]

    return run


@pytest.mark.parametrize(
    ("kind", "content", "value", "status"),
    [
        ("string", b"r12\n", "r12", "ok"),
        ("string", "r12\r\n".encode("utf-16"), "r12", "ok"),
        ("string", b"@a\nevent().reject()", "_a_event_.reject_", "ok"),
        ("string", b"\n", None, "absent"),
        ("string_array", b"a, b\nc", ["a", "b", "c"], "ok"),
        ("long", b"12", 12, "ok"),
        ("long", b"twelve", 0, "failed"),
        ("float", b"inf", 0, "failed"),
        ("size", b"2gb", "2048mb", "ok"),
        ("boolean", b"yes", True, "ok"),
    ],
)
def test_a_file(custom, tmp_path, kind, content, value, status):
    (tmp_path / "file").write_bytes(content)
    assert custom(type=kind, file=str(tmp_path / "file"))[:2] == (value, status)


def test_what_is_not_on_the_host_is_absent(custom):
    assert custom(type="boolean", exists="/")[:2] == (True, "ok")
    assert custom(type="boolean", exists="/no/such")[:2] == (False, "absent")
    assert custom(type="string", file="/no/such")[:2] == (None, "absent")
    assert custom(type="string", command=["/no/such"])[1:] == (
        "absent",
        "/no/such is not on this host",
    )


def test_a_command_gets_no_shell(custom):
    assert custom(type="string", command=["echo", "$HOME;id"])[0] == "_HOME_id"


def test_a_commands_status(custom):
    assert custom(type="boolean", command=["true"])[:2] == (True, "ok")
    assert custom(type="boolean", command=["false"])[:2] == (False, "absent")
    value, status, detail = custom(
        type="string", command=["sh", "-c", "echo x; echo why >&2; exit 3"]
    )
    assert value is None
    assert status == "failed"
    assert detail == "sh exited with status 3: why"


def test_endless_input_is_refused(custom):
    assert "past the limit of 4 MiB" in custom(type="string", command=["yes"])[2]
    assert "past the limit of 32 MiB" in custom(type="string", file="/dev/zero")[2]


@pytest.mark.parametrize(("ending", "status"), [("echo done", "ok"), ("wait", "timeout")])
def test_nothing_that_a_command_starts_outlives_the_run(custom, ending, status):
    seconds, timeout = f"987.{os.getpid()}", 15 if status == "ok" else 1
    script = f"trap '' TERM; setsid sleep {seconds} & {ending}"
    assert custom(timeout=timeout, type="string", command=["sh", "-c", script])[1] == status
    assert not processes_with(f"sleep\0{seconds}")


@needs_root
def test_root_does_not_run_what_others_can_change(custom, tmp_path):
    program = write_program(tmp_path / "open/program", "echo ran")
    (tmp_path / "open").chmod(0o777)
    assert "users other than root can change it" in custom(type="string", command=[program])[2]


@needs_root
def test_nor_what_a_link_of_theirs_leads_to(custom, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open/hop").symlink_to("/bin/true")
    (tmp_path / "program").symlink_to("open/hop")
    assert custom(type="boolean", command=[str(tmp_path / "program")])[1] == "ok"
    (tmp_path / "open").chmod(0o777)
    assert custom(type="boolean", command=[str(tmp_path / "program")])[1] == "failed"


@needs_root
def test_the_path_that_is_checked_is_the_one_that_is_run(custom, tmp_path):
    for folder in ("t", "open", "open/inner"):
        write_program(tmp_path / folder / "p", "echo ran")
    (tmp_path / "t/link").symlink_to("../open/inner")
    assert custom(type="string", command=[f"{tmp_path}/t/link/../p"])[0] == "ran"
    (tmp_path / "open").chmod(0o777)
    assert "other than root" in custom(type="string", command=[f"{tmp_path}/t/link/../p"])[2]
