import pytest

from .gpu_host import GpuHost


@pytest.fixture
def host(tmp_path, driver, monkeypatch):
    return GpuHost(tmp_path, driver, monkeypatch)
