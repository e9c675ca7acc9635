"""From the install script to jobs on the right hosts."""

from res_discovery.discovery.catalogue import CATALOGUE

from ..standins.gpus import A100, H100, T4, V100
from ..support import needs_incumbent, write_tree
from .cluster import wait_for

BOTH = {"node1", "node2"}


def test_the_install_script_on_a_bare_pbs_and_again(site):
    assert site.install_script()["changed"]
    for mom in site.moms:
        site.wait_for_value(mom.name, "pbs_server", "head")
        unknown = {"spec", "spec_min", "fabric_switch", "fabric_group", "nvlink_domain"}
        on_request = {"gpu_degraded", "discovery_facts"}
        assert set(CATALOGUE) - set(site.nodes()[mom.name]) == unknown | on_request
        assert site.nodes()[mom.name]["discovery_errors"] == "None"
    hook = site.listing("qmgr", "-c", "list hook res_discovery")["res_discovery"]
    assert (hook["freq"], hook["alarm"], hook["fail_action"]) == ("120", "30", "none")

    before = site.qmgr("print server", "print hook"), site.sched_config.stat().st_mtime_ns
    assert not site.install_script()["changed"]
    assert (site.qmgr("print server", "print hook"), site.sched_config.stat().st_mtime_ns) == before


def test_gpu_requests_land_on_the_right_host(site):
    site.plug(site.moms[0], T4)
    site.plug(site.moms[1], A100)
    site.install()
    assert site.hosts_for("gpu_cap=sm_70") == {"node1"}
    assert site.hosts_for("gpu_cap=compute_70") == BOTH
    assert site.hosts_for("gpu_cap=sm_80") == {"node2"}
    assert site.hosts_for("gpu_mem=20gb") == {"node2"}
    assert site.placement("-l", "gpu_cap=sm_70") == {"node1"}
    assert site.placement("-l", "gpu_cap=sm_80") == {"node2"}
    assert site.placement("-l", "gpu_cap=sm_90") == set()
    assert site.output(site.submit("-l", "gpu_cap=sm_70", script="hostname")).endswith("node1\n")


def test_a_host_with_several_vnodes(site):
    site.plug(site.moms[0], V100)
    site.split_into_vnodes(site.moms[0])
    site.install()
    site.wait_for_value("node1[1]", "gpu_cap", "sm_70")
    assert site.hosts_for("ncpus=2:gpu_cap=sm_70:singularity=False") == {"node1"}
    assert site.hosts_for("ncpus=1:gpu_mem=16gb") == {"node1"}
    assert site.hosts_for("ncpus=1:gpu_mem=30gb") == set()


def test_a_gpu_that_goes_away_is_withdrawn_and_the_server_survives(site):
    site.plug(site.moms[0], T4)
    site.install()
    site.plug(site.moms[0])
    site.wait_for_value("node1", "gpu_cap", "None")
    assert site.hosts_for("gpu_cap=sm_70") == site.hosts_for("gpu_mem=1gb") == set()
    server = site.head.pid("server")
    for setting in ("gpu_cap=sm_60", "gpu_mem=1gb", "cuda_version=12.0", "gpu_count=1"):
        site.qmgr(f"set node node1 resources_available.{setting}")
    assert (site.nodes()["node1"]["gpu_cap"], site.head.pid("server")) == ("sm_60", server)


@needs_incumbent
def test_over_the_incumbent_what_selected_a_node_still_does(site):
    site.plug(site.moms[0], T4)
    site.plug(site.moms[1], A100)
    site.install_incumbent()
    old = site.nodes()["node1"]
    requests = ["cpu_flag=sse2", f"cgroups={old['cgroups'].split(',')[0]}", "spec=5", "spec=6"]
    for name in ("gpu_cap", "gpu_mem", "os", "osfamily", "cpu_vendor", "pbs_server", "singularity"):
        requests.append(f"{name}={old[name]}")
    before = {request: site.hosts_for(request) for request in requests}
    assert before["gpu_cap=sm_75"] == {"node1"}
    assert before["cpu_flag=sse2"] == BOTH

    refused = site.json("install")
    assert not refused["changed"]
    assert refused["conflicts"]["gpu_cap"] == {"sm_75": ["node1"], "sm_80": ["node2"]}
    assert site.install_script("--adopt", "--freq", "2")["changed"]
    for mom in site.moms:
        site.wait_for_value(mom.name, "discovery_errors", "None")
    assert site.nodes()["node1"]["gpu_cap"] == "sm_75"
    assert {request: site.hosts_for(request) for request in requests} == before


def test_minimums(site):
    node1, node2 = site.moms
    site.plug(node1, V100, cuda=11080)
    site.install(spec={"node1": 5})
    assert site.placement("-l", "select=2:ncpus=1:gpu_mem_min=10gb") == {"node1"}
    assert site.placement("-l", "select=2:ncpus=1:gpu_mem=10gb") == {"node1"}
    assert site.placement("-l", "select=2:ncpus=1:spec_min=4") == {"node1"}
    site.plug(node2, H100, cuda=12040)
    site.wait_for_value("node2", "gpu_cap", "sm_90")
    assert site.hosts_for("gpu_mem_min=80gb") == {"node2"}
    assert site.hosts_for("gpu_mem=80gb") == {"node2"}
    assert site.hosts_for("cuda_min=12.0") == {"node2"}
    assert site.hosts_for("cuda_min=11.8") == site.hosts_for("glibc_min=2.17") == BOTH


def test_microarchitecture_amd_custom_and_ngpus(site):
    node1, node2 = site.moms
    properties = "simd_count 416\ngfx_target_version 90010\ndevice_id 29711\nlocation_id 768\n"
    write_tree(node2.sysfs, {"class/kfd/kfd/topology/nodes/1/properties": properties})
    write_tree(node1.sysfs, {"class/site/rack": "r12\n"})
    cpu = "vendor_id : AuthenticAMD\nmodel name : Old\nflags : mmx sse sse2\n"
    (node2.folder / "cpuinfo").write_text(cpu)
    node2.run("mount", "--bind", node2.folder / "cpuinfo", "/proc/cpuinfo")
    try:
        rack = {"type": "string", "file": "/sys/class/site/rack"}
        site.install(custom={"rack": rack}, gpu={"set_ngpus": True})
        assert site.hosts_for("cpu_arch=x86_64_v2") == {"node1"}
        assert site.hosts_for("ngpus=1:gpu_cap=gfx90a:gpu_model=mi210") == {"node2"}
        assert site.hosts_for("ngpus=2") == set()
        assert site.hosts_for("rack=r12") == {"node1"}
    finally:
        node2.run("umount", "--lazy", "/proc/cpuinfo")


def test_the_bare_entry_point_says_how_to_install(site, pytestconfig):
    script = pytestconfig.rootpath / "hook/res_discovery.py"
    site.qmgr(
        "create hook res_discovery event=exechost_periodic,enabled=false",
        f"import hook res_discovery application/x-python default {script}",
        "set hook res_discovery enabled=true",
    )
    wait_for(lambda: "run `res-discovery install`" in site.moms[0].log(), "the advice")
    assert site.nodes()["node1"]["state"] == "free"
