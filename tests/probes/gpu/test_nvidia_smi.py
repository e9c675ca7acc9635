"""nvidia-smi, where NVML cannot be loaded."""

import pytest

from res_discovery.host.live import Host
from res_discovery.probes.gpu import nvidia_smi
from res_discovery.system.errors import DriverError
from res_discovery.system.programs import Output

from ...standins.gpus import T4
from ...support import write_program

ROW = "00000000:1A:00.0, Tesla T4, 15360, 550.1"


@pytest.fixture
def smi(show, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")

    def run(script, **config):
        write_program(tmp_path / "bin/nvidia-smi", script)
        report = show(host=Host(), gpu={"nvml_library": "no-such-library.so"}, **config)
        return {**report["resources"], **report["probes"]["gpu"]}

    return run


def test_it_gives_what_nvml_gives(smi, show, driver, standins):
    driver.has(T4, T4)
    through_nvml = show(host=Host(), gpu=driver.config)["resources"]
    through_smi = smi(f'exec {standins}/nvidia-smi "$@"')
    assert through_nvml["gpu_count"] == 2
    assert through_nvml.items() <= through_smi.items()


def test_an_old_driver_that_refuses_newer_fields(smi):
    found = smi(
        f'case "$1" in *mig*|*compute_cap*) echo Field is not valid; exit 2;; esac; echo "{ROW}"'
    )
    assert found["status"] == "ok"
    assert found["gpu_mem"] == "15360mb"
    assert found["gpu_cap"] is None


@pytest.mark.parametrize(
    "cell", ["N/A", "[N/A]", "[Insufficient Permissions]", "[Deprecated; x]", ""]
)
def test_a_cell_that_is_no_value(smi, cell):
    found = smi(f'echo "00000000:1A:00.0, {", ".join([cell] * 5)}"')
    assert found["status"] == "ok"
    assert found["gpu_count"] == 1
    assert not any(found[name] for name in ("gpu_model", "gpu_mem", "gpu_driver", "gpu_cap"))


def test_errors_on_standard_output(smi):
    found = smi("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert found["status"] == "failed"
    assert found["gpu_count"] == 0
    assert "mismatch" in found["detail"]
    lost = "Unable to determine the device handle for GPU1: 0000:1B:00.0: Unknown Error"
    found = smi(f'echo "{lost}"; echo "{ROW}, [N/A], 7.5"')
    assert found["status"] == "partial"
    assert found["gpu_count"] == 1
    assert found["gpu_cap"][0] == "sm_75"


def test_an_error_carries_its_code_whatever_its_text():
    class Failing(Host):
        def run(self, argv):
            return Output(9, "NVML error 1", "")

    with pytest.raises(DriverError, match="status 9: NVML error 1") as raised:
        nvidia_smi.survey(Failing(), "nvidia-smi")
    assert raised.value.code == "smi_status_9"


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("echo GPU is lost", "gpu_missing"),
        ("echo Unable to determine the device handle >&2; exit 15", "gpu_missing"),
        ("echo Unknown Error", "probe.gpu"),
    ],
)
def test_a_lost_card_beside_one_that_answers(smi, script, fault):
    assert smi(f'echo "{ROW}, [N/A], 7.5"; {script}')["node_faults"] == [fault]


def test_a_hang(smi):
    found = smi("sleep 1000", timeout=1)
    assert found["status"] == "timeout"
    assert found["cpu_flag"]
