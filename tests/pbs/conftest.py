import pytest

from .cluster import require_isolation
from .site import Site


@pytest.fixture(scope="session")
def running_site():
    require_isolation()
    return Site()


@pytest.fixture
def site(running_site):
    running_site.reset()
    return running_site
