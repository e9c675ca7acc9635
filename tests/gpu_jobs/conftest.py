import pytest

from res_discovery.gpu_jobs import host_state

from .gpu_host import GpuHost


@pytest.fixture
def host(tmp_path, driver, monkeypatch):
    return GpuHost(tmp_path, driver, monkeypatch)


@pytest.fixture
def period(host, mom, monkeypatch):
    """A run of the discovery hook on the same host, under the same config."""
    monkeypatch.setenv("PBS_HOOK_CONFIG_FILE", f"{host.home}/mom_priv/hooks/res_discovery.CF")
    monkeypatch.setattr(host_state, "BRIEF_SECONDS", 0.5)
    mom.define(ngpus="long")

    def run():
        run.log = "\n".join(mom.run().log)
        return mom.memory["node1"]["ngpus"], mom.memory["node1"]["discovery_errors"]

    return run
