import re

import pytest

from .cluster import own_cgroup, require_isolation, wait_for
from .site import Site

NOISE = r"Type \d+ request|tpp_mbox_read|Scheduling Cycle|Scheduler sent"


@pytest.fixture(scope="session")
def running_site(pytestconfig):
    require_isolation()
    with own_cgroup():
        pytestconfig.site = Site()
        yield pytestconfig.site


@pytest.fixture
def site(running_site):
    running_site.reset()
    yield running_site
    if running_site.head.run("qstat", "-B", check=False).returncode:
        running_site.head.run("pbs_server")  # So that only this test fails.
        wait_for(running_site.nodes, "the server")
        pytest.fail("pbs_server has ended")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The cluster vanishes with the sandbox, so a failure takes its logs along."""
    report = yield
    site = getattr(item.config, "site", None)
    if report.failed and site:
        logs = {"server": site.head.log("server"), "scheduler": site.head.log("sched")}
        for name, text in {**logs, "node1": site.moms[0].log()}.items():
            lines = [line for line in text.splitlines() if not re.search(NOISE, line)]
            report.sections.append((f"{name} log", "\n".join(lines[-40:])))
    return report
