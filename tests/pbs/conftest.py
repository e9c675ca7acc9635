import re

import pytest

from .cluster import require_isolation
from .site import Site

NOISE = r"Type \d+ request|tpp_mbox_read|Scheduling Cycle|Scheduler sent"


@pytest.fixture(scope="session")
def running_site(pytestconfig):
    require_isolation()
    pytestconfig.site = Site()
    return pytestconfig.site


@pytest.fixture
def site(running_site):
    running_site.reset()
    return running_site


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
