"""The gate's server hook, under the double of PBS."""

import subprocess

import pytest

from res_discovery.server import periodic

from ..job_double import HOOKS
from ..pbs_double import Pbs

NAMES = {"degraded": "sick", "gpu_degraded": "gpu_degraded", "node_faults": "node_faults"}
LOST = {"sick": True, "node_faults": "gpu_missing.0000_3b_00.0,os.not_el9"}


@pytest.fixture
def period(tmp_path, monkeypatch):
    """Runs the hook on twelve vnodes, of which those given have these values."""
    (tmp_path / "server_priv").mkdir()

    def qmgr(argv, **_):
        run.commands.append(argv[2])
        if run.fails:
            raise subprocess.CalledProcessError(1, "qmgr")
        states = (f"Sched {k}\n    scheduling = {on}\n\n" for k, on in run.schedulers.items())
        return "".join(states).encode()

    def run(values=None):
        memory = {f"n{n}": {"host": f"n{n}"} for n in range(12)}
        for name, found in (values or {}).items():
            memory[name] = {"host": name.partition("[")[0], **found}
        pbs, run.commands = Pbs(tmp_path, "PERIODIC", memory), []
        pbs.pbs_conf["PBS_EXEC"] = "/opt/pbs"
        pbs.execute((HOOKS / "server.py").read_text(), SITE={"health_names": NAMES})
        assert pbs.accepted
        pbs.saved = [name for name, written in pbs.written.items() if written == {"arch": "linux"}]
        pbs.log = [line.partition(": ")[2] for line in pbs.log]
        return pbs

    run.schedulers, run.fails = {"default": True}, False
    monkeypatch.setattr(subprocess, "check_output", qmgr)
    return run


def test_each_change_is_logged_in_words_and_saved_once(period):
    assert (period().log, period.commands) == ([], [])
    held = period({"n1": LOST, "n1[0]": LOST})
    assert held.saved == ["n1", "n1[0]"]
    (line,) = held.log
    assert line.startswith("n1 is held, and takes no new jobs: the GPU at 0000:3b:00.0 does not")
    again = period({"n1": LOST, "n1[0]": LOST})
    assert (again.log, again.saved, period.commands) == ([], [], [])
    freed = period({"n1[0]": {}})
    assert (freed.log, freed.saved) == (["n1 is freed, and takes all new jobs again"], held.saved)


def test_a_hold_of_gpu_jobs_alone(period):
    period({"n1": LOST})
    (line,) = period({"n1": {"gpu_degraded": True}}).log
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
    assert "CalledProcessError" in period().log[-1]
    period.fails = False
    assert (period().log, len(period.commands)) == ([], 2)
    assert (period().log, period.commands) == ([], [])


def test_no_vnodes_name_reaches_qmgr(period):
    odd = "n1\ndelete node @default"
    assert period({odd: LOST}).saved == [odd]
    period({odd: {}})
    assert not any("n1" in command for command in period.commands)


def test_many_are_saved_over_several_periods_and_holds_go_first(period, monkeypatch):
    monkeypatch.setattr(periodic, "SAVED_AT_ONCE", 2)
    period({"n0": LOST})
    values = {f"n{n}": LOST for n in (5, 6, 7)}
    assert [period(values).saved for _ in "123"] == [["n5", "n6"], ["n0", "n7"], []]
