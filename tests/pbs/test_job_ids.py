"""Nothing of ours makes PBS count its job ids from 0 again."""

import signal

import pytest

from ..standins.gpus import A100
from .cluster import wait_for

CYCLE = "attributes set: scheduling = True"


def number(job_id):
    return int(job_id.partition(".")[0])


@pytest.fixture
def last_id(site):
    """That of a job that is gone, so that PBS would not notice the id if it came again."""
    site.submit("-h")
    job_id = site.submit("-h")
    site.head.run("qdel", "-x", job_id)
    return number(job_id)


def id_after_a_crash(site):
    site.restart_server(signal.SIGKILL)
    return number(site.submit("-h"))


def cycles_asked_for(site):
    return site.head.log("server").count(CYCLE)


def test_install_just_after_a_restart(site, last_id):
    site.restart_server()
    site.install("--no-job-hooks")
    assert id_after_a_crash(site) > last_id


def test_a_cycle_that_the_servers_hook_starts_just_after_a_restart(site, last_id):
    site.install()
    site.restart_server()
    before = cycles_asked_for(site)
    site.plug(site.moms[0], A100)
    wait_for(lambda: cycles_asked_for(site) > before, "a cycle")
    assert not site.head.run("pbs_rstat").stdout
    assert id_after_a_crash(site) > last_id


def test_a_site_without_reservations_gets_that_cycle_after_its_first_job(site, last_id):
    def is_put_off():
        return "not safe until a job has been submitted" in site.head.log("server")[start:]

    site.install()
    site.qmgr("set server resv_enable=False")
    try:
        start = len(site.head.log("server"))
        site.restart_server()
        site.plug(site.moms[0], A100)
        wait_for(is_put_off, "the cycle to be put off")
        site.restart_server(signal.SIGKILL)
        site.count_periods(site.moms[0], 3)
        before = cycles_asked_for(site)
        assert number(site.submit("-h")) > last_id
        wait_for(lambda: cycles_asked_for(site) > before, "a cycle")
    finally:
        site.qmgr("unset server resv_enable")
