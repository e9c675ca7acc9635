"""The server's periodic hook, under the double of PBS."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from res_discovery.server import news, record

from ..job_double import HOOKS
from ..pbs_double import Pbs
from ..server_double import BAD_TIME
from ..support import write_tree

NAMES = {"degraded": "sick", "gpu_degraded": "gpu_degraded", "node_faults": "node_faults"}
TYPES = {
    "sick": "boolean",
    "gpu_degraded": "boolean",
    "node_faults": "string_array",
    "os": "string",
}
LOST = {"sick": True, "node_faults": "gpu_missing.0000_3b_00.0,os.not_el9"}
STOCK = 'resources: "ncpus, mem"\n'
WHOLE = 'resources: "ncpus, mem, sick, gpu_degraded, node_faults, os"\n'


@pytest.fixture(scope="module")
def scheduler_pid(tmp_path_factory):
    """A process that is called pbs_sched. It ends with its input."""
    program = tmp_path_factory.mktemp("bin") / "pbs_sched"
    program.symlink_to(shutil.which("cat"))
    with subprocess.Popen(["cat"], executable=program, stdin=subprocess.PIPE) as process:
        yield process.pid


@pytest.fixture
def period(tmp_path, monkeypatch, scheduler_pid):
    """Runs the hook on twelve vnodes, of which those given have these values."""
    defined = {**TYPES, "discovery_install": "string", "discovery_unsaved": "boolean"}
    lines = "".join(f"{name} type={kind}\n" for name, kind in defined.items())
    write_tree(tmp_path / "server_priv", {"resourcedef": lines, "hooks/res_discovery.HK": ""})
    write_tree(
        tmp_path, {"sched_priv": {"sched_config": WHOLE, "sched.lock": f"{scheduler_pid}\n"}}
    )

    def qmgr(argv, **_):
        run.programs.append(os.path.basename(argv[0]))
        if run.programs[-1] == "pbs_rsub":
            raise subprocess.CalledProcessError(1, argv, run.refusal_of_reservations.encode())
        if run.programs[-1] == "qselect":
            run.listed_since = argv[2]
            return run.new_jobs
        run.commands.append(argv[2])
        if run.fails:
            raise subprocess.CalledProcessError(1, "qmgr")
        states = (f"Sched {k}\n    scheduling = {on}\n\n" for k, on in run.schedulers.items())
        return "".join(states).encode()

    def run(values=None):
        memory = {f"n{n}": {"host": f"n{n}"} for n in range(12)}
        for name, found in (values or {}).items():
            memory[name] = {"host": name.partition("[")[0], **found}
        pbs, run.commands, run.signals = Pbs(tmp_path, "PERIODIC", memory), [], []
        run.programs = []
        pbs.pbs_conf["PBS_EXEC"] = "/opt/pbs"
        pbs.server_state.jobs = run.jobs
        pbs.server_state.own.update(run.on_server)
        pbs.server_state.restrict_res_to_release_on_suspend = run.released
        pbs.execute((HOOKS / "server.py").read_text(), SITE=run.site)
        pbs.saved = [name for name, written in pbs.written.items() if written == {"arch": "linux"}]
        pbs.log = [line.partition(": ")[2] for line in pbs.log]
        return pbs

    run.site = {"health_names": NAMES, "host_resources": [*TYPES, "deleted"], "installation": "i"}
    run.site["schedulers"] = [("default", f"{tmp_path}/sched_priv")]
    run.schedulers, run.fails, run.on_server = {"default": True}, False, {"discovery_install": "i"}
    run.released, run.jobs = None, {}
    run.refusal_of_reservations, run.new_jobs = BAD_TIME, b""
    run.sched_config = tmp_path / "sched_priv/sched_config"
    monkeypatch.setattr(subprocess, "check_output", qmgr)
    monkeypatch.setattr(os.path, "samefile", lambda *_: True)
    monkeypatch.setattr(os, "kill", lambda *call: run.signals.append(call))
    monkeypatch.setattr("time.sleep", lambda _: None)
    return run


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_with_nothing_to_do_it_writes_and_logs_nothing_and_gives_no_answer(period, tmp_path):
    values = {"n1": {"os": "el9"}}
    period(values)
    period(values)
    before = files(tmp_path)
    done = period(values)
    assert done.log == []
    assert done.saved == []
    assert period.commands == []
    assert files(tmp_path) == before
    assert period.signals == [(os.getpid(), signal.SIGKILL)]


def test_it_never_ends_a_process_that_is_not_a_copy_of_its_parent(period, monkeypatch):
    monkeypatch.setattr(os.path, "samefile", lambda *_: False)
    assert period().accepted
    assert period.signals == []


def test_a_changed_vnode_is_saved_and_logged_and_starts_a_cycle(period):
    period({"n1": {"os": "el8"}, "n1[0]": {"os": "el8"}, "n2": {"os": "el8"}})
    done = period({"n1": {"os": "el9"}, "n1[0]": {"os": "el9"}, "n2": {"os": "el8"}})
    assert done.saved == ["n1", "n1[0]"]
    assert done.accepted
    assert period.signals == []
    assert done.log == ["n1 has changed: os: el8 -> el9"]
    assert period.commands[-1] == "set sched default scheduling=True"


def test_a_saving_that_pbs_may_have_dropped_is_asked_for_again(period, monkeypatch):
    values = {"n1": {"os": "el9"}}
    period(values)
    monkeypatch.setattr(os, "getppid", os.getpid)
    assert [period(values).saved for _ in range(2)] == [["n1"], []]


def test_once_after_each_start_a_job_id_is_taken_before_the_server_is_saved(period, monkeypatch):
    period({"n1": {"os": "el8"}})
    assert period.programs == ["pbs_rsub", "qmgr", "qmgr"]
    period({"n1": {"os": "el9"}})
    assert period.programs == ["qmgr", "qmgr"]
    monkeypatch.setattr(os, "getppid", os.getpid)
    period({"n1": {"os": "el9"}})
    assert period.programs == []
    period.on_server.clear()
    period({"n1": {"os": "el9"}})
    assert period.programs == ["pbs_rsub", "qmgr"]


def test_where_reservations_are_refused_the_server_is_saved_only_after_a_job(period, monkeypatch):
    period.refusal_of_reservations = "pbs_rsub: reservations disallowed on head"
    monkeypatch.setattr(time, "time", lambda: time.mktime((2030, 5, 6, 7, 8, 9, 0, 0, -1)))
    done = period({"n1": {"os": "el8"}})
    assert period.commands == []
    assert done.log == [
        "cannot start a scheduling cycle: it is not safe until a job has been submitted"
    ]
    monkeypatch.setattr(time, "time", lambda: time.mktime((2030, 5, 6, 9, 0, 0, 0, 0, -1)))
    period.new_jobs = b"7.head\n"
    period({"n1": {"os": "el8"}})
    assert period.listed_since == "c.gt.203005060708.09"
    assert period.commands[-1] == "set sched default scheduling=True"


def test_the_mark_of_new_cards_is_unset_on_as_many_vnodes_as_the_server_can_afford(period):
    def unset(values):
        period(values)
        return [command for command in period.commands if command.startswith("unset")]

    marked = dict.fromkeys(["n1", "n1[0]", "n2,n3 queue"], {"discovery_unsaved": "True"})
    commands = [f"unset node {name} resources_available.discovery_unsaved" for name in marked]
    assert unset(marked) == commands[:2]
    assert unset({**marked, **{f"v{n}": {} for n in range(2000)}}) == commands[:1]


def test_users_are_told_of_a_resource_that_the_scheduler_ignores(period, tmp_path):
    with (tmp_path / "server_priv/resourcedef").open("a") as file:
        file.write("discovery_names type=string flag=r\nrack type=string flag=h\n")
    period()
    command = 'set server resources_available.discovery_names="ignored.default~rack"'
    assert command in period.commands
    period.on_server["discovery_names"] = "ignored.default~rack"
    period()
    assert period.commands == []


def test_the_changes_of_many_hosts_are_summed_up(period):
    hosts = [f"n{n}" for n in range(news.HOSTS_LOGGED + 3)]
    period(dict.fromkeys(hosts, {"os": "a" * 500}))
    log = period(dict.fromkeys(hosts, {"os": "b"})).log
    assert len(log[0]) < 120
    assert log[news.HOSTS_LOGGED :] == ["and 3 more hosts have changed"]


def test_with_no_safe_place_for_its_record_it_still_saves(period, tmp_path):
    tmp_path.chmod(0o777)
    done = period({"n1": LOST})
    assert done.saved == ["n1"]
    assert done.accepted
    assert "not writable by root alone" in done.log[-1]


def test_names_that_have_left_sched_config_are_put_back(period, scheduler_pid):
    period.sched_config.write_text(STOCK)
    (line,) = period().log
    assert line.endswith("sched_config: sick, gpu_degraded, node_faults, os")
    assert period.sched_config.read_text() == WHOLE
    assert period.signals[0] == (scheduler_pid, signal.SIGHUP)
    assert period().log == []


def test_so_too_for_a_scheduler_that_has_been_started_since(period, tmp_path, scheduler_pid):
    for name in ("gpu", "stopped"):
        write_tree(tmp_path, {f"sched_priv_{name}/sched_config": STOCK})
    write_tree(tmp_path, {"sched_priv_gpu/sched.lock": f"{scheduler_pid}\n"})
    period()
    assert (tmp_path / "sched_priv_gpu/sched_config").read_text() == WHOLE
    assert (tmp_path / "sched_priv_stopped/sched_config").read_text() == STOCK


def test_a_file_that_is_being_written_is_left_for_the_next_run(period, monkeypatch):
    period.sched_config.write_text(STOCK)
    monkeypatch.setattr("time.sleep", lambda _: period.sched_config.write_text(STOCK + "more\n"))
    assert period().log == []
    assert period.sched_config.read_text() == STOCK + "more\n"


def test_a_file_out_of_reach_is_logged_once_with_what_is_missing(period, monkeypatch):
    replace = os.replace

    def refuse(draft, path):
        if path.endswith("sched_config"):
            raise OSError(30, "Read-only file system")
        replace(draft, path)

    period.sched_config.write_text(WHOLE.replace(", os", ""))
    monkeypatch.setattr(os, "replace", refuse)
    (line,) = period().log
    assert "Read-only file system" in line
    assert line.endswith("line lacks: os")
    assert period().log == []
    period.sched_config.unlink()
    assert period().log[0].endswith("lacks: sick, gpu_degraded, node_faults, os")
    assert period().log == []


def test_the_name_of_the_installation_is_put_back(period):
    period.on_server = {}
    assert "put back the server's discovery_install" in period().log[0]
    assert period.commands == ["set server resources_available.discovery_install=i"]


def test_each_hold_is_logged_in_words_once(period):
    (line,) = period({"n1": LOST, "n1[0]": LOST}).log
    assert line.startswith("n1 is held, and takes no new jobs: the GPU at 0000:3b:00.0 does not")
    assert period.commands == []
    assert period({"n1": LOST, "n1[0]": LOST}).log == []
    assert period({"n1[0]": {}}).log[-1] == "n1 is freed, and takes all new jobs again"


def test_without_the_gate_no_host_is_called_held(period):
    period.site["health_names"] = {}
    assert period({"n1": LOST}).log == []


def test_a_hold_of_gpu_jobs_alone(period):
    period({"n1": LOST})
    line = period({"n1": {"gpu_degraded": True}}).log[-1]
    assert line == "n1 is held, and takes no new GPU jobs: it gives no cause"
    assert period.commands[-1] == "set sched default scheduling=True"  # For the CPU jobs.


@pytest.mark.parametrize(("count", "warns"), [(3, False), (4, True)])
def test_it_warns_when_over_a_quarter_are_held(period, count, warns):
    values = {f"n{n}": LOST for n in range(count)}
    assert period(values).log[-1].startswith("warning: the gate holds 4 of 12 hosts") == warns
    assert period(values).log == []


def test_a_freed_host_wakes_only_the_schedulers_that_are_on(period):
    period.schedulers = {"default": False, "gpu": True, "odd;name": True}
    period({"n1": LOST})
    period()
    assert period.commands[1:] == ["set sched gpu scheduling=True"]


def test_a_failed_qmgr_is_tried_again(period):
    period({"n1": LOST})
    period.fails = True
    assert "cannot start a scheduling cycle" in period().log[-1]
    period.fails = False
    assert period().log == []
    assert len(period.commands) == 2
    assert period().log == []
    assert period.commands == []


def test_a_failed_qmgr_is_logged_once_and_stops_no_later_step(period, tmp_path):
    record.add_earlier_gpu_jobs(str(tmp_path / "server_priv"), "gpu_degraded", ["1.head"])
    period.on_server = {}
    period.fails = True
    failure = "Command 'qmgr' returned non-zero exit status 1."
    assert period({"n1": {"os": "@n2"}}).log == [
        f"cannot tell the hosts of a new indirect value: {failure}",
        f"cannot set discovery_install, without which no host publishes: {failure}",
        f"cannot unset default_chunk.gpu_degraded: {failure}",
        f"cannot start a scheduling cycle: {failure}",
    ]
    assert period({"n1": {"os": "@n2"}}).log == []
    assert "unset server default_chunk.gpu_degraded" in period.commands


def test_no_vnodes_name_reaches_qmgr(period):
    odd = "n1\ndelete node @default"
    assert period({odd: LOST}).saved == [odd]
    period({odd: {}})
    assert not any("n1" in command for command in period.commands)


def test_a_consumable_that_the_site_defines_later_is_given_back_at_a_suspension(period, tmp_path):
    period.site["consumables"] = ["licences"]
    period.released = "ncpus,licences"
    period()
    write_tree(tmp_path, {"server_priv/res_discovery/backup.json": '{"added_resources": ["nt4"]}'})
    flags = {"licences": "q", "Scratch": "nh", "ngpus": "nh", "nt4": "nh", "rack": "h"}
    with open(tmp_path / "server_priv/resourcedef", "a") as file:
        file.writelines(f"{name} type=long flag={flag}\n" for name, flag in flags.items())
    period()
    assert period.commands == ["set server restrict_res_to_release_on_suspend+=Scratch"]
    period()
    assert period.commands == []


def test_a_hosts_values_are_remembered_for_as_long_as_it_has_a_fault(period, tmp_path):
    def remembered(**values):
        period({"n1": values})
        return record.read(f"{tmp_path}/server_priv").before_fault

    assert remembered(os="el9") == {}
    assert remembered(os="None", **LOST) == remembered(os="el8", **LOST) == {"n1": {"os": "el9"}}
    assert remembered(os="el8") == {}


def test_a_new_indirect_value_has_the_hosts_ask_the_server_once(period):
    touch = "set hook res_discovery user=pbsadmin"
    period({"n1": {"os": "el9"}})
    assert touch not in period.commands
    done = period({"n1": {"os": "@n2"}})
    assert touch in period.commands
    assert "the hosts will leave these indirect values alone: os on n1" in done.log
    period({"n1": {"os": "@n2"}})
    assert touch not in period.commands


def test_and_is_told_again_if_qmgr_has_failed(period):
    touch = "set hook res_discovery user=pbsadmin"
    values = {"n1": {"os": "@n2"}}
    period.fails = True
    period(values)
    period.fails = False
    assert period(values).log == ["the hosts will leave these indirect values alone: os on n1"]
    assert touch in period.commands
    period(values)
    assert touch not in period.commands


def test_the_default_for_earlier_gpu_jobs_goes_with_the_last_of_them(period, tmp_path):
    unset = "unset server default_chunk.gpu_degraded"
    record.add_earlier_gpu_jobs(str(tmp_path / "server_priv"), "gpu_degraded", ["1.head", "2.head"])
    period.jobs = {"2.head": Pbs.JOB_STATE_RUNNING}
    period()
    assert unset not in period.commands
    period.jobs = {"2.head": Pbs.JOB_STATE_FINISHED}
    period()
    assert unset in period.commands
    period()
    assert unset not in period.commands
