"""From each earlier release to this one and back, at a site in use."""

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

COMMITS = {"1.0.0": "bb46444", "1.1.0": "70d2167"}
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
        return done.returncode, json.loads(done.stdout)

    return run


def follows(site, card, target):
    site.plug(site.moms[0], card)
    site.wait_for_value("node1", "gpu_cap", target)


def wait_for_release(site, version):
    scripts = [mom.home / "mom_priv/hooks/res_discovery.PY" for mom in site.moms]
    wait_for(lambda: all(version in path.read_text()[:300] for path in scripts), version)


@pytest.mark.parametrize("goes_back", [True, False], ids=["and-back", "and-restore"])
def test_from_1_0_0(site, goes_back):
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
    assert "did you mean" in site.qsub("-l", "gpu_cap=sm70", check=False).stderr
    site.command("install", "--gate")
    gated = site.submit("-l", "select=1:gpu_cap=sm_80", script=script)

    if goes_back:
        site.command("install", "--no-gate")
        assert earlier("install")[0] == 0
        wait_for_release(site, "1.0.0")
        site.restart_server(signal.SIGKILL)
        wait_for(lambda: earlier("doctor")[1]["ok"], "the older doctor to pass")
    follows(site, A100, "sm_80")
    end.touch()
    for job in (running, waiting, gated):
        assert (site.output(job), site.job(job)["run_count"]) == ("ended\n", "1")

    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    status = earlier("uninstall", "--restore")[0] if goes_back else None
    assert (status or site.command("uninstall", "--restore").returncode) == 0
    assert (site.values(), site.sched_config.read_text()) == before


def test_from_1_1_0_and_back_while_jobs_have_their_own_gpus(site):
    earlier, mom = command_of(site, "1.1.0"), site.moms[0]
    site.qmgr(
        "create resource rack type=string,flag=h", "set node node1 resources_available.rack=r1"
    )
    site.qmgr("set queue workq default_chunk.rack=r1", "set node node1 resources_available.ncpus=8")
    before = site.values(), site.sched_config.read_text()
    site.plug(mom, A100, A100, A100, T4)
    keys = {"gpu": {"assign": True}, "timeout": 5}
    options = ["--freq", "2", "--job-hooks", "--gate", "--config", site.config(**keys)]
    assert earlier("install", *options)[0] == 0
    site.wait_for_value("node1", "ngpus", "4")
    time.sleep(4)
    jobs = [start(site, "1:ngpus=1", "-l", "gpu_cmode=exclusive")]
    waiting = site.submit("-l", "select=1:ngpus=4", script="echo ended")

    done = site.json("install", "--wait")
    assert (done["versions"]["old"][:5], done["wait"]["confirmed"]) == ("1.1.0", ["node1", "node2"])
    changed = [(each["resource"], each["new"]) for each in done["wait"]["values"]]
    assert (changed, site.json("doctor")["ok"]) == ([("discovery_errors", "logevent")], True)
    jobs.append(start(site, "1:ngpus=1", "-l", "gpu_cmode=exclusive"))
    gpu = {"assign": True, "usage": True, "pools": {"nt4": {"gpu_model": "t4"}}}
    done = site.json("install", "--config", site.config(gpu=gpu, timeout=5), "--wait")
    assert [each["name"] for each in done["wait"]["stranded"]] == [waiting]
    assert waiting in site.findings()["waiting jobs"]["detail"]
    jobs.append(start(site, "1:nt4=1"))

    site.command("install", "--config", site.config(**keys), "--wait")
    stop(site, jobs[2][0])
    assert earlier("install")[0] == 0
    wait_for_release(site, "1.1.0")
    site.count_periods(mom, 4)
    site.qmgr("delete resource discovery_stamp")
    jobs.append(start(site, "1:ngpus=1"))
    assert sorted(gpus for _, gpus in jobs) == [[uuid(card)] for card in (0, 1, 2, 3)]
    for job, _ in [*jobs[:2], jobs[3]]:
        stop(site, job)
    assert site.output(waiting) == "ended\n"
    assert [site.job(job)["run_count"] for job, _ in jobs] == ["1"] * 4
    wait_for(lambda: not any(map(mom.driver.mode, range(4))), "the compute modes to come back")

    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    status, printed = earlier("uninstall", "--restore")
    assert status == 0, printed["manual_steps"]
    assert (site.values(), site.sched_config.read_text()) == before
