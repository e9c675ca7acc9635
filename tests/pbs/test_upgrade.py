"""From release 1.0.0 to this one and back, at a site in use."""

import io
import json
import signal
import subprocess
import tarfile

import pytest

from res_discovery import __version__

from ..standins.gpus import A100, T4
from ..support import COMMAND, PROJECT
from .cluster import wait_for

RELEASE_1 = "bb46444"
KEYS = {"spec": {"^node": 5}, "gpu": {"set_ngpus": True}, "disable": ["os"]}


@pytest.fixture
def earlier(site):
    """Runs a command of that release."""
    archive = subprocess.run(["git", "-C", PROJECT, "archive", RELEASE_1], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout has no history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(site.folder / "release1")

    def run(*arguments):
        script = f'cd {site.folder}/release1 && exec "$@"'
        done = site.head.run("sh", "-c", script, "sh", *COMMAND, *arguments, "--json", check=False)
        return done.returncode, json.loads(done.stdout)

    return run


def follows(site, card, target):
    site.plug(site.moms[0], card)
    site.wait_for_value("node1", "gpu_cap", target)


def wait_for_release(site, version):
    scripts = [mom.home / "mom_priv/hooks/res_discovery.PY" for mom in site.moms]
    wait_for(lambda: all(version in path.read_text()[:300] for path in scripts), version)


@pytest.mark.parametrize("goes_back", [True, False], ids=["and-back", "and-restore"])
def test_upgrade(site, earlier, goes_back):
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
    running = site.submit("-l", "ngpus=1", script=f"until [ -e {end} ]; do sleep 0.2; done")
    waiting = site.submit("-l", "select=1:gpu_cap=sm_80")
    wait_for(lambda: site.job(running)["job_state"] == "R", "the job")

    done = site.json("install")
    versions = [done["versions"][each].split(",")[0] for each in ("old", "new")]
    assert (versions, done["kept"]) == (["1.0.0", __version__], ["fabric_switch"])
    for mom in site.moms:
        site.wait_for_value(mom.name, "degraded", "False")
    assert (site.json("doctor")["ok"], site.json("install")["changed"]) == (True, False)
    assert "did you mean" in site.qsub("-l", "gpu_cap=sm70", check=False).stderr
    site.command("install", "--gate")
    gated = site.submit("-l", "select=1:gpu_cap=sm_80")

    if goes_back:
        site.command("install", "--no-gate")
        assert earlier("install")[0] == 0
        wait_for_release(site, "1.0.0")
        site.restart_server(signal.SIGKILL)
        wait_for(lambda: earlier("doctor")[1]["ok"], "the older doctor to pass")
    follows(site, A100, "sm_80")
    end.touch()
    for job in (running, waiting, gated):
        site.output(job)
        assert (site.job(job)["Exit_status"], site.job(job)["run_count"]) == ("0", "1")

    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    status = earlier("uninstall", "--restore")[0] if goes_back else None
    assert (status or site.command("uninstall", "--restore").returncode) == 0
    assert (site.values(), site.sched_config.read_text()) == before
