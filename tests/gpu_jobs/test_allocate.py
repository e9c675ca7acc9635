"""A job's own GPUs, under the double of PBS."""

import os
import pwd
import stat
import subprocess

import pytest

from res_discovery.gpu_jobs.allocate import choose
from res_discovery.gpu_jobs.host_state import Offered
from res_discovery.gpu_jobs.steps import fence
from res_discovery.host import Host
from res_discovery.model.gpus import Unit
from res_discovery.pbs.exec_vnode import counts, terms_here
from res_discovery.system.files import save

from ..job_double import RUNNING, running_job
from ..probes.gpu.test_gpu_sysfs import BUS, NODES, node
from ..standins.gpus import A100, pci_device, uuid
from ..support import needs_root, write_tree
from .gpu_host import CUDA, HIP, ROCR, is_requeued


def test_each_job_gets_its_own_and_one_too_many_is_requeued(host):
    host.driver.has(A100.having(minor=5), A100.having(minor=4), A100)
    one, two, late, plain = host.start(), host.start(2), host.start(), host.start(0)
    assert one.env == {CUDA: uuid(0)}
    assert two.env == {CUDA: f"{uuid(1)}\\,{uuid(2)}"}
    assert plain.env == {CUDA: "theirs"}
    assert host.driver.inits() == 1
    assert [host.fenced[job.id] for job in (one, plain)] == [
        (os.getppid(), [(195, 5)]),
        (os.getppid(), []),
    ]
    assert not late.reruns
    assert not late.deleted
    assert late.run_count == 0
    assert "0 of 3 are free" in late.refusal
    host.event("EXECJOB_END", one)
    assert host.start().env == one.env


def test_never_one_that_is_excluded_or_not_usable(host, show):
    cards = (
        A100._replace(name="T400"),
        A100.having(remap_failed=1),
        A100._replace(error=15),
        A100._replace(slices=[]),
        A100,
    )
    host.driver.has(*cards)
    host.configure(exclude=["T400"])
    assert host.start().env == {CUDA: uuid(4)}
    assert host.start().env is None
    intel = {"0000:29:00.0": pci_device("0x8086", "0x038000", "0x0bda", uevent="DRIVER=i915")}
    gpu = {**host.driver.config, "assign": True, "exclude": "T400"}
    found = show({BUS: intel}, gpu=gpu)["resources"]
    assert found["ngpus"] == 1
    assert found["gpu_count"] == 2
    assert found["gpu_sliced"] is False
    assert show({}, gpu=gpu, overrides={".": {"gpu_count": 9}})["resources"]["ngpus"] == 1


@pytest.mark.parametrize("quirk", ["crash", "init_error 9", "init_ms 100000000"])
def test_a_driver_that_fails_requeues_only_the_jobs_that_need_it(host, quirk):
    host.driver.has(A100, quirks=[quirk])
    host.configure(timeout=0.5)
    assert is_requeued(host.start())
    assert host.start(0).refusal == ""


def test_mig_slices(host, show):
    host.driver.has(A100._replace(slices=[(1, 19968), (1, 19968), (2, 19968)]).having(minor=3))
    caps = {"gi1": 12, "gi1/ci0": 13, "gi1/ci1": 14, "gi2": 21, "gi2/ci0": 22}
    folder = "proc/driver/nvidia/capabilities/gpu3/mig"
    write_tree(
        host.root,
        {
            f"{folder}/{k}/access": f"DeviceFileMinor: {n}\nDeviceFileMode: 292"
            for k, n in caps.items()
        },
    )
    first, second = host.start(), host.start()
    assert [job.env[CUDA].count("MIG-") for job in (first, second)] == [2, 1]
    assert host.fenced[first.id][1] == [(195, 3), (511, 12), (511, 13), (511, 14)]
    assert host.fenced[second.id][1] == [(195, 3), (511, 21), (511, 22)]
    assert host.start().env is None
    found = show({}, gpu={**host.driver.config, "assign": True})["resources"]
    assert found["ngpus"] == 2
    assert found["gpu_sliced"] is True


def amd(host, *ids):
    host.driver.has()
    nodes = {"0": {"properties": "cpu_cores_count 8\nsimd_count 0"}}
    for n, unique_id in enumerate(ids):
        card = node(location=0x300 + 0x100 * n, minor=129 + n, bank=2**36)
        nodes[str(n + 1)] = {**card, "properties": card["properties"] + f"unique_id {unique_id}\n"}
        write_tree(host.root, {f"sys/class/drm/renderD{129 + n}/device/drm/card{n + 1}": {}})
    write_tree(host.root, {NODES: nodes})


def test_amd_cards(host):
    amd(host, 2**64 - 2, 7)
    job = host.start()
    assert job.env == {ROCR: "GPU-fffffffffffffffe"}
    assert host.fenced[job.id][1] == [(226, 1), (226, 129)]
    assert "for NVIDIA's GPUs" in host.start(gpu_cmode="exclusive").refusal
    assert fence.all_gpu_devices()[3:] == [(226, n, n) for n in (1, 2, 129, 130)]


def test_amd_units_with_no_id_of_their_own_go_by_number(host):
    amd(host, 0, 5, 5)
    host.start()
    assert host.start().env == {HIP: "0"}
    host.can_fence = False
    assert host.start().env == {ROCR: "2"}


def test_a_record_of_release_1_counts(host):
    job = host.start(0)
    stored = {"format": 1, "job": job.id, "boot": Host().boot_id(), "started": 1, "gpus": [uuid(0)]}
    save(f"{host.home}/mom_priv/res_discovery/jobs/node1/{job.id}.job", stored)
    assert host.start().env == {CUDA: uuid(1)}
    assert host.event("EXECJOB_LAUNCH", job).env == {CUDA: "theirs"}


def test_a_card_whose_mode_is_not_restored_is_withheld_and_the_others_are_not(host):
    job = host.start(2, gpu_cmode="prohibited")
    host.driver.has(A100._replace(set_mode_error=999), A100)
    host.event("EXECJOB_END", job)
    assert host.start().env == {CUDA: uuid(1)}
    assert host.start().env is None
    host.driver.has(A100, A100)
    host.event("EXECHOST_PERIODIC", job_list={})
    assert host.start().env == {CUDA: uuid(0)}
    assert host.driver.mode(0) == 0


@pytest.mark.parametrize("is_admitted", [True, False])
def test_an_attached_process_is_fenced_in(host, is_admitted):
    """A process that descends from the MoM belongs to some job already."""
    job = host.start(user=pwd.getpwuid(os.geteuid()).pw_name)
    host.fenced.clear()
    write_tree(host.home, {"mom_priv/mom.lock": f"{2**22 if is_admitted else os.getpid()}\n"})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process:
        host.event("EXECJOB_ATTACH", job, pid=process.pid)
    assert host.fenced == ({job.id: (process.pid, [(195, 0)])} if is_admitted else {})


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"file": "1kb"}, "file must be at least 1mb"),
        ({"pvmem": "20mb"}, "pvmem must be at least 256mb"),
        ({"pcput": 1}, "pcput must be at least 5 s"),
        ({"file": "1mb", "pvmem": "256mb", "cput": 5}, ""),
    ],
)
def test_limits_that_would_kill_the_launch_hook_are_refused(host, asked, cause):
    job = host.start(0, **asked)
    assert job.refusal.rpartition(", ")[2] == cause
    assert job.deleted == bool(cause)


@pytest.mark.parametrize("keys", [{"log_only": True}, {"exclude_hosts": "node"}])
def test_a_host_that_the_config_leaves_out(host, keys):
    host.configure(**keys)
    assert host.start().env == {CUDA: "theirs"}
    assert host.fenced == {}


def test_an_invalid_config_lets_no_job_out(host):
    host.start()
    write_tree(host.home, {"mom_priv/hooks/res_discovery.CF": "{,}"})
    assert host.start().env == {CUDA: uuid(1)}


@pytest.mark.parametrize("is_valid", [True, False])
@pytest.mark.parametrize("rest", [["build"], ["node1", "build"]], ids=["1.1.0", "1.2.0"])
def test_the_settings_that_release_1_has_cached_hold_up_no_job(host, rest, is_valid):
    host.configure(only_hosts="^node1$")
    config = host.home / "mom_priv/hooks/res_discovery.CF"
    host.folder.mkdir(parents=True)
    save(f"{host.folder}/settings", ((config.read_bytes(), *rest), {"timeout": 15}))
    if not is_valid:
        config.write_text("{,}")
    assert host.start().env == {CUDA: uuid(0)}


@pytest.mark.parametrize(
    ("attributes", "devices", "is_ours"),
    [("", "true", False), ("enabled=false\n", "true", True), ("", '"host in: gpu*"', True)],
)
def test_it_never_fights_a_cgroups_hook(host, mom, driver, attributes, devices, is_ours):
    config = f'{{"cgroup": {{"devices": {{"enabled": {devices}}}}}}}'
    files = {"cgroups.HK": attributes + "event=execjob_begin,execjob_end\n", "cgroups.CF": config}
    write_tree(host.home / "mom_priv/hooks", files)
    assert host.start().env == {CUDA: uuid(0) if is_ours else "theirs"}
    mom.define(ngpus="long")
    mom.configure(gpu={**driver.config, "assign": True})
    assert mom.run().values.get("ngpus") == (2 if is_ours else None)


@needs_root
def test_a_files_own_numbers_count(host):
    os.makedirs(host.root / "dev")
    for name, minor in (("nvidia0", 7), ("nvidiactl", 3), ("nvidia-uvm", 5)):
        os.mknod(host.root / "dev" / name, stat.S_IFCHR, os.makedev(1, minor))
    assert fence.all_gpu_devices() == [(195, 0, 253), (511, 1, 1), (511, 3, 4322), (1, 7, 7)]
    assert host.fenced[host.start().id][1] == [(1, 7)]


def test_the_driver_tells_links_and_busy_cards(each_driver, host):
    host.driver.has(
        A100.having(peer=2), A100.having(peer=3), A100.having(peer=0), A100.having(peer=1, busy=1)
    )
    assert host.start(2).env == {CUDA: f"{uuid(0)}\\,{uuid(2)}"}
    assert host.start().env == {CUDA: uuid(1)}


@pytest.mark.parametrize(
    ("places", "count", "chosen"),
    [
        (["0 a", "1 b", "0 c", "1 d"], 2, [0, 2]),
        (["0 a/x", "0 a/y", "0 a/z", "0 a/y"], 2, [1, 3]),
        (["0 a", "0 a", "1 b"], 1, [2]),
        (["0 a", "0 a", "0 a", "1 b", "1 b"], 2, [3, 4]),
        (["0 a", "1 b", "1 b", "1 c", "0 a"], 3, [1, 2, 3]),
    ],
)
def test_close_cards_are_taken_and_close_ones_are_left(places, count, chosen):
    free = [
        Offered(n, "nvidia", str(n), text[0], text[2:].split("/"), Unit("", []))
        for n, text in enumerate(places)
    ]
    assert [each.name for each in choose(free, count)] == chosen


@pytest.mark.parametrize(
    ("exec_vnode", "exec_host", "count"),
    [
        ("(n1:ncpus=1:ngpus=2)+(n2:ngpus=4)+(n1:ngpus=1)", "n1/0+n2/0+n1/1", 3),
        ("(n1[0]:ngpus=1+n1[1]:ncpus=1:ngpus=1)+(n10:ngpus=1)", "n1/0*2+n10/0", 2),
        ("(socket7:ngpus=2)+(socket8:ngpus=1)", "n1/0+n2/0", 2),
        ("(N1.a.org:ngpus=1)", "None", 1),
        ("(alias:ngpus=1)+(alias:ngpus=1)", "alias/0+alias/1", 2),
        ("(n1:ncpus=4:my_ngpus=4)", "n1/0*4", 0),
    ],
)
def test_what_the_chunks_here_ask_for(exec_vnode, exec_host, count):
    assert counts(terms_here(exec_vnode, exec_host, ["n1"]), ["ngpus"]).get("ngpus", 0) == count


@pytest.mark.parametrize(("elsewhere", "run_count"), [(1, 0), (0, 1)])
def test_the_first_host_counts_no_try_that_another_may_have_requeued(host, elsewhere, run_count):
    job = running_job("1.head", "root", exec_vnode=f"(node1:ngpus=1)+(node2:ngpus={elsewhere})")
    for kind in ("EXECJOB_BEGIN", "EXECJOB_ABORT"):
        assert host.event(kind, job).accepted
    assert job.run_count == run_count


@pytest.mark.parametrize("job_id", ["1.head", "1[7].head"])
def test_a_job_that_is_requeued_is_given_no_time_to_wait_for(host, job_id):
    here = running_job(job_id, "root", exec_vnode="(node1:ngpus=3)")
    elsewhere = running_job(job_id, "root", exec_vnode="(node1:ncpus=1)+(node2:ngpus=1)")
    assert host.event("EXECJOB_BEGIN", here).refusal
    host.event("EXECJOB_ABORT", elsewhere)
    for job in (here, elsewhere):
        assert job.run_count == 0
        assert job.Execution_Time is None


@pytest.mark.parametrize("kind", ["EXECJOB_BEGIN", "EXECJOB_LAUNCH", "EXECJOB_PRERESUME"])
@pytest.mark.parametrize("terms", ["ngpus=0", "my_ngpus=4", "ncpus=1", "ngpus=10:ncpus=1"])
def test_a_fault_of_ours_stops_only_a_job_with_gpus(host, kind, terms):
    job = host.start()
    job.exec_vnode, has_gpus = f"(node1:{terms})", terms.startswith("ngpus=1")
    host.break_the_hook()
    done = host.event(kind, job)
    assert done.accepted == (not has_gpus)
    assert not job.deleted
    assert job.reruns == (has_gpus and kind == "EXECJOB_LAUNCH")
    assert job.run_count == (0 if has_gpus and kind == "EXECJOB_BEGIN" else 1)


def test_a_fault_at_a_later_task_does_not_start_the_job_again(host):
    job = host.start()
    job.substate = RUNNING
    host.break_the_hook()
    assert not host.event("EXECJOB_LAUNCH", job).accepted
    assert not job.reruns


def test_a_job_without_gpus_has_its_variables_changed_only_where_there_is_no_fence(host):
    host.can_fence = False
    assert host.start(0).env == {CUDA: "", ROCR: "", HIP: ""}
    write_tree(host.root, {"proc/devices": ""})
    assert host.start(0).env == {CUDA: "theirs"}
    assert host.records() == ["1.head"]


@pytest.mark.parametrize(("can_fence", "seen"), [(True, "0\\,1"), (False, "2\\,3")])
def test_a_later_task_of_a_job_that_release_1_1_started(host, can_fence, seen):
    job, host.can_fence = host.start(0), can_fence
    stored = {"format": 1, "job": job.id, "boot": Host().boot_id(), "started": 1}
    stored.update(is_assigned=True, variables={CUDA: None, ROCR: "#2,3"})
    save(f"{host.folder}/{job.id}.job", stored)
    assert host.event("EXECJOB_LAUNCH", job).env == {CUDA: None, ROCR: seen}


@pytest.mark.parametrize(
    ("slices", "count", "given"),
    [(2, 1, "G"), (2, 2, "GG"), (2, 3, "MGG"), (3, 3, "MMM"), (3, 4, "MMGG")],
)
def test_whole_cards_come_first_and_are_mixed_with_slices_last(host, slices, count, given):
    host.driver.has(A100._replace(slices=[(n, 4864) for n in range(slices)]), A100, A100)
    assert "".join(name[0] for name in host.start(count).env[CUDA].split(",")) == given


def test_of_the_capabilities_only_slices_and_their_config_are_denied(host):
    listed = (
        "config 1\nmonitor 2\ngpu0/gi0/access 3\ngpu0/gi0/ci0/access 4\ngpu63/gi0/access 8000\n"
    )
    write_tree(host.root, {"proc/driver/nvidia-caps/mig-minors": listed})
    assert fence.all_gpu_devices() == [(195, 0, 253), (511, 1, 1), (511, 3, 8000)]


@pytest.mark.parametrize(("sizes", "runs"), [(["200mb"], False), (["200mb", "100mb"], True)])
def test_the_vmem_of_the_chunks_here_is_a_limit_too(host, sizes, runs):
    vnodes = "+".join([*(f"(node1:vmem={size})" for size in sizes), "(node2:vmem=9gb)"])
    job = running_job("1.head", "root", exec_vnode=vnodes, vmem="10gb")
    assert host.event("EXECJOB_BEGIN", job).accepted == runs
    assert job.deleted == (not runs)


def test_it_stands_down_where_the_jobs_cgroup_filters_gpus_already(host, monkeypatch):
    hook = {"theirs.HK": "event=execjob_begin\n", "theirs.CF": "{}"}
    write_tree(host.home / "mom_priv/hooks", hook)
    write_tree(host.root, {"dev/nvidia0": "", "dev/nvidia1": ""})
    job = running_job("9.head", "root")
    monkeypatch.setattr(os, "access", lambda *_: True)
    host.event("EXECJOB_BEGIN", job)
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith("nvidia0"))
    launch = host.event("EXECJOB_LAUNCH", job)
    assert launch.accepted
    assert launch.env == {CUDA: "theirs"}
    assert host.start().env == {CUDA: "theirs"}
    assert host.fenced == {}
    assert host.records() == []
