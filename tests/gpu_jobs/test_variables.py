"""What a task is told about its GPUs."""

import pytest

from res_discovery.gpu_jobs.steps import variables
from res_discovery.model.gpus import Unit

from ..job_double import JobPbs
from ..standins.gpus import A100, uuid
from .gpu_host import CUDA, HIP, ROCR
from .test_allocate import amd

IN_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.fixture
def host(host):
    host.configure(visible_as=None)
    return host


def test_whole_cards_inside_a_fence_go_by_index(host):
    host.driver.has(A100, A100, A100, A100, A100._replace(slices=[(1, 19968)]))
    assert host.start().env == {CUDA: "0", **IN_ORDER}
    assert host.start(2).env == {CUDA: "0\\,1", **IN_ORDER}
    host.can_fence = False
    assert host.start().env == {CUDA: uuid(3)}
    host.can_fence = True
    assert host.start().env[CUDA].startswith("MIG-")


def test_an_order_that_the_job_has_chosen_stays(host):
    job, env = host.start(), {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    JobPbs(host.home, "EXECJOB_LAUNCH", job=job, env=env).run("job_gpus.py", SITE=host.site)
    assert env == {"CUDA_DEVICE_ORDER": "FASTEST_FIRST", CUDA: "0"}


def test_an_amd_job_gets_one_variable(host):
    amd(host, 7, 8, 9)
    assert host.start(2).env == {HIP: "0\\,1"}
    host.can_fence = False
    assert host.start().env == {ROCR: f"GPU-{9:016x}"}


@pytest.mark.parametrize(
    ("exec_vnode", "primary", "named"),
    [
        ("(node1:ngpus=1)+(node2:ngpus=1)", True, "0"),
        ("(node1:ngpus=1)+(node2:ngpus=2)", True, None),
        ("(node1:ngpus=1)+(node2:ncpus=1)", True, None),
        ("(node2:ngpus=2)+(node1:ngpus=1)", False, "0"),
        # As PBS shows a job whose last try is still on its first host.
        ("(node1:ngpus=1)+(node2:ngpus=2)", False, None),
    ],
)
def test_the_first_host_gives_no_list_that_is_wrong_on_another(host, exec_vnode, primary, named):
    job = host.start(exec_vnode=exec_vnode, primary=primary)
    assert job.env.get(CUDA) == named


def test_nor_the_uuid_of_a_slice(host):
    host.driver.has(A100._replace(slices=[(1, 19968)]))
    assert host.start(exec_vnode="(node1:ngpus=1)+(node2:ngpus=1)").env == {}


def test_with_no_fence_the_other_vendors_gpus_are_hidden():
    card, both = [Unit("GPU-1", [])], ["nvidia", "amd"]
    assert variables.without_a_fence(card, [], both) == {CUDA: "GPU-1", ROCR: "", HIP: ""}
    assert variables.without_a_fence([], card, both) == {CUDA: None, ROCR: "GPU-1", HIP: None}
