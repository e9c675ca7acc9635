"""From each earlier release to this one, at a site in use."""

import io
import json
import signal
import subprocess
import tarfile
import time

import pytest

from res_discovery import __version__

from ..standins.gpus import A100, T4, uuid
from ..support import COMMAND, PROJECT
from .cluster import wait_for
from .test_gpu_kinds import start, stop

COMMITS = {"1.0.0": "bb46444", "1.1.0": "70d2167", "1.2.0": "f9df977"}
KNOWN_BETTER = ("cpu_arch", "cgroups")
KEYS = {"spec": {"^node": 5}, "gpu": {"set_ngpus": True}, "disable": ["os"]}


def command_of(site, version):
    """Gives a function that runs a command of that release."""
    archive = subprocess.run(
        ["git", "-C", PROJECT, "archive", COMMITS[version]], capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout has no history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(site.folder / version)

    def run(*arguments):
        script = f'cd {site.folder}/{version} && exec "$@"'
        done = site.head.run("sh", "-c", script, "sh", *COMMAND, *arguments, "--json", check=False)
        if site.is_openpbs_20 and arguments[0] == "install":  # Theirs is too quick for this PBS.
            time.sleep(2)
            for hook in set(site.listing("qmgr", "-c", "list hook")) - {"pbs_cgroups"}:
                site.qmgr(f"set hook {hook} enabled=false", f"set hook {hook} enabled=true")
        assert done.returncode != 2, done.stdout
        return done.returncode, json.loads(done.stdout)

    return run


def follows(site, card, target):
    site.plug(site.moms[0], card)
    site.wait_for_value("node1", "gpu_cap", target)


def test_from_1_0_0(site):
    earlier = command_of(site, "1.0.0")
    site.qmgr(
        "create resource os type=string,flag=h",
        "create resource fabric_switch type=string,flag=h",
        "set node node1 resources_available.os=mine,resources_available.fabric_switch=mine",
    )
    before = site.values(), site.sched_config.read_text()
    site.plug(site.moms[0], T4)
    assert earlier("install", "--freq", "1", "--job-hooks", "--config", site.config(**KEYS))[0] == 0
    site.wait_for_value("node1", "gpu_cap", "sm_75")
    end = site.work / "end"
    end.unlink(missing_ok=True)
    script = f"until [ -e {end} ]; do sleep 0.2; done; echo ended"
    running = site.submit("-l", "ngpus=1", script=script)
    waiting = site.submit("-l", "select=1:gpu_cap=sm_80", script=script)
    wait_for(lambda: site.job(running)["job_state"] == "R", "the job")

    done = site.json("install")
    versions = [done["versions"][each].split(",")[0] for each in ("old", "new")]
    assert (versions, done["kept"]) == (["1.0.0", __version__], ["fabric_switch"])
    for mom in site.moms:
        site.wait_for_value(mom.name, "degraded", "False")
    assert (site.json("doctor")["ok"], site.json("install")["changed"]) == (True, False)
    assert "did you mean" in site.qsub("-l", "cgroups=memroy", check=False).stderr
    site.command("install", "--gate")
    gated = site.submit("-l", "select=1:gpu_cap=sm_80", script=script)

    follows(site, A100, "sm_80")
    end.touch()
    for job in (running, waiting, gated):
        assert (site.output(job), site.job(job)["run_count"]) == ("ended\n", "1")

    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    site.command("uninstall", "--restore")
    assert (site.values(), site.sched_config.read_text()) == before


def test_from_1_1_0_while_jobs_have_their_own_gpus(site):
    earlier, mom = command_of(site, "1.1.0"), site.moms[0]
    site.qmgr(
        "create resource rack type=string,flag=h", "set node node1 resources_available.rack=r1"
    )
    site.qmgr("set queue workq default_chunk.rack=r1", "set node node1 resources_available.ncpus=8")
    before = site.values(), site.sched_config.read_text()
    site.plug(mom, A100, A100, A100, T4.having(link_width=16))
    keys = {"gpu": {"assign": True}, "timeout": 5}
    options = ["--freq", "2", "--job-hooks", "--gate", "--config", site.config(**keys)]
    assert earlier("install", *options)[0] == 0
    site.wait_for_value("node1", "ngpus", "4")
    time.sleep(4)
    jobs = [start(site, "1:ngpus=1", "-l", "gpu_cmode=exclusive")]
    waiting = site.submit("-l", "select=1:ngpus=4", script="echo ended")

    keys["gpu"]["visible_as"] = "uuid"
    done = site.json("install", "--config", site.config(**keys), "--wait")
    assert (done["versions"]["old"][:5], done["wait"]["confirmed"]) == ("1.1.0", ["node1", "node2"])
    # This release knows more CPUs and cgroup layouts, and the machine may have one of them.
    changed = [each for each in done["wait"]["values"] if each["resource"] not in KNOWN_BETTER]
    assert changed == []
    assert set(site.findings()) == {"mixed GPUs"}
    jobs.append(start(site, "1:ngpus=1", "-l", "gpu_cmode=exclusive"))
    gpu = {**keys["gpu"], "usage": True, "pools": {"nt4": {"gpu_model": "t4"}}}
    done = site.json("install", "--config", site.config(gpu=gpu, timeout=5), "--wait")
    assert [each["name"] for each in done["wait"]["stranded"]] == [waiting]
    assert waiting in site.findings()["waiting jobs"]["detail"]
    jobs.append(start(site, "1:nt4=1"))

    stop(site, jobs[2][0])
    site.command("install", "--config", site.config(**keys), "--wait")
    jobs.append(start(site, "1:ngpus=1"))
    assert sorted(gpus for _, gpus in jobs) == [[uuid(card)] for card in (0, 1, 2, 3)]
    for job, _ in [*jobs[:2], jobs[3]]:
        stop(site, job)
    assert site.output(waiting) == "ended\n"
    assert [site.job(job)["run_count"] for job, _ in jobs] == ["1"] * 4
    wait_for(lambda: not any(map(mom.driver.mode, range(4))), "the compute modes to come back")

    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    site.command("uninstall", "--restore")
    assert (site.values(), site.sched_config.read_text()) == before


def test_from_1_2_0_with_the_gate_on_and_jobs_waiting(site):
    earlier, (sound, broken) = command_of(site, "1.2.0"), site.moms
    before = site.values(), site.sched_config.read_text()
    site.plug(sound, T4)
    site.plug(broken, A100, A100)
    assert earlier("install", "--freq", "1", "--gate", "--config", site.config(**KEYS))[0] == 0
    site.wait_for_value("node2", "ngpus", "2")
    site.plug(broken, A100)
    site.wait_for_value("node2", "degraded", "True")
    end = site.work / "end_of_1_2_0"
    script = f"until [ -e {end} ]; do sleep 0.2; done; hostname"
    running = site.submit("-l", "ngpus=1", script=script)
    behind = site.submit("-l", "ngpus=1,gpu_cap=sm_75", script=script)
    held = site.submit("-l", "select=1:gpu_cap=sm_80", script=script)
    array = site.submit("-J", "1-2", "-l", "select=1:gpu_cap=sm_80")
    wait_for(lambda: site.job(running)["job_state"] == "R", "the job")

    done = site.json("install", "--wait")
    assert (done["versions"]["old"][:5], done["manual_steps"]) == ("1.2.0", [])
    assert done["wait"]["confirmed"] == ["node1", "node2"]
    assert set(site.listing("qmgr", "-c", "list hook")) == {
        *("pbs_cgroups", "res_discovery", "res_discovery_submit", "res_discovery_server")
    }
    assert (set(site.findings()), site.json("install")["changed"]) == ({"degraded"}, False)
    site.count_periods(broken, 3)
    site.restart_server(signal.SIGKILL)
    assert site.hosts_for("1:ncpus=1") == {"node1"}
    assert [site.job(job)["job_state"] for job in (behind, held, array)] == ["Q"] * 3

    site.plug(broken, A100, A100)
    wait_for(lambda: site.job(held)["job_state"] == "R", "the freed host to be used", 30)
    end.touch()
    assert [site.output(job) for job in (running, behind, held)] == ["node1\n"] * 2 + ["node2\n"]
    wait_for(lambda: site.job(array)["job_state"] == "F", "the array")
    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    site.command("uninstall", "--restore")
    site.restart_server()
    time.sleep(2)
    assert (site.values(), site.sched_config.read_text()) == before


def test_a_job_whose_gpu_1_2_0_has_lent_ends_properly(site):
    earlier, mom = command_of(site, "1.2.0"), site.moms[0]
    site.qmgr("set node node1 resources_available.ncpus=8")
    site.plug(mom, A100, A100)
    config = site.config(gpu={"assign": True, "usage": True, "epilogue": True}, timeout=5)
    assert earlier("install", "--freq", "2", "--job-hooks", "--config", config)[0] == 0
    site.wait_for_value("node1", "ngpus", "2")
    time.sleep(4)
    lender, lent = start(site, "1:ngpus=1", "-l", "gpu_cmode=exclusive")
    spare, _ = start(site, "1:ngpus=1")
    site.head.run("qsig", "-s", "suspend", lender)
    borrower, borrowed = start(site, "1:ngpus=1")
    assert borrowed == lent

    site.command("install", "--wait")
    stop(site, spare)
    site.head.run("qsig", "-s", "resume", lender)
    site.count_periods(mom, 4)
    assert site.job(lender)["job_state"] == "S"
    assert f"{lender}: stays suspended" not in mom.log()
    stop(site, borrower)
    wait_for(lambda: site.job(lender)["job_state"] == "R", "the lender to resume")
    assert mom.driver.mode(int(lent[0][-1])) == 3
    assert stop(site, lender)["gpu_ids"] == {"node1": lent}
    assert site.job(lender)["run_count"] == "1"
    site.wait_for_value("node1", "ngpus", "2")
