"""OR, NOT and "at least" on the real scheduler, with everything published and with little."""

import re
import time

import pytest

from ..standins.gpus import A100, T4
from .cluster import USER, wait_for

V100 = A100._replace(name="Tesla V100-SXM2-16GB", capability="7.0", mib=16384)
L40S = A100._replace(name="NVIDIA L40S", capability="8.9", mib=46068)
CARDS = {"node1": [A100], "node2": [V100], "node3": [V100, A100], "node4": [L40S, L40S]}
CONFIGS = {"defaults": {}, "trimmed": {"publish": ["gpu_cap"]}}
EVERY_HOST = set(CARDS)


@pytest.fixture(params=CONFIGS)
def mixed(site, request):
    """Four hosts with other cards. The hooks have their real period, so only hurrying is prompt."""
    site.grow(4)
    site.qmgr(
        "create resource ngpus type=long,flag=nh", "create resource cluster type=string,flag=h"
    )
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, ngpus, cluster"'))
    for mom, cluster in zip(site.moms, ("halmir", "halmir", "Zefron", None)):
        site.plug(mom, *CARDS[mom.name])
        site.qmgr(f"set node {mom.name} resources_available.ngpus={len(CARDS[mom.name])}")
        if cluster:
            site.qmgr(f"set node {mom.name} resources_available.cluster={cluster}")
    site.keys = {"spec": {"node1": 4.5, "node2": 5, "node": 4.8}, **CONFIGS[request.param]}
    site.command("install", "--wait", "--config", site.config(**site.keys))
    return site


def settle(site):
    """Waits until the words are set, and the cycle after that has ended."""
    attributes = site.head.home / "server_priv/hooks/res_discovery_server.HK"
    time.sleep(0.5)
    wait_for(lambda: "freq=1\n" not in attributes.read_text(), "the words", 20)
    time.sleep(1)


def hosts_for(site, *chunks):
    """For each chunk, the hosts on which a job of it has really run."""
    jobs = {}
    for chunk in chunks:
        for mom in site.moms:
            select = f"select={chunk}:host={mom.name}"
            jobs[chunk, mom.name] = site.submit("-l", select, script="hostname")
    settle(site)

    def waiting():
        before = site.head.run("qselect", "-s", "QRE").stdout.split()
        site.qmgr("set server scheduling=true")
        time.sleep(1.5)
        is_quiet = site.head.run("qselect", "-s", "Q").stdout.split() == before
        return [before] if is_quiet else None

    (left,) = wait_for(waiting, "the jobs to end", 120)
    if left:
        site.head.run("qdel", *left)
    hosts = {chunk: set() for chunk in chunks}
    for (chunk, _), job in jobs.items():
        if job not in left:
            hosts[chunk].add(site.output(job).strip())
    return hosts


def select_of(site, job):
    return site.job(job)["Resource_List.select"]


def where(site, job):
    return set(site.output(job).split())


def test_each_form_reaches_just_its_hosts(mixed):
    expected = {
        "gpu_model=a100|l40s": {"node1", "node4"},
        '1:gpu_model="a100,v100"': {"node1", "node2", "node3"},
        "gpu_model=^v100": {"node1", "node4"},
        "gpu_cap=^sm_70": {"node1", "node4"},
        "gpu_model=A100": {"node1"},
        "gpu_cap=cuda80": {"node1", "node4"},
        "gpu_cap=SM70": {"node2"},
        "gpu_mem=40G": {"node1", "node4"},
        "gpu_mem=45000mb": {"node4"},
        "spec=4.8": {"node2", "node3", "node4"},
        "2:gpu_mem=40GB": {"node4"},
        "2:ncpus=1:spec=5": {"node2"},
        "cluster=^halmir": {"node3"},
        "cluster=zefron": {"node3"},
        "vnode=^node1|node2": {"node3", "node4"},
        "vnode=^node[2-3]:vnode=^node4": {"node1"},
        "cpu_flag=sse2:cpu_flag=fpu": EVERY_HOST,
        "cpu_flag=sse2:cpu_flag=nonesuch": set(),
        "cpu_arch=X86-64": EVERY_HOST,
    }
    assert hosts_for(mixed, *expected) == expected


def test_a_new_expression_starts_promptly_in_every_kind_of_request(mixed):
    mixed.qmgr(
        "create queue fixed queue_type=e,enabled=true,started=true",
        'set queue fixed resources_default.select="1:ncpus=1"',
        "create queue router queue_type=r,route_destinations=workq,enabled=true,started=true",
    )
    requests = [
        ["-l", "gpu_model=l40s|h100"],
        ["-l", "gpu_model=l40s|h200", "-q", "fixed"],
        ["-l", "gpu_model=l40s|b200", "-q", "router"],
        ["-l", "nodes=1,host=^node[1-3]"],
        ["-l", "select=1:ncpus=1,vnode=^node[1-3]"],
        ["-l", "gpu_mem=44G"],
        ["-l", "host=node4,cpu_flag=sse2:cpu_flag=fpu"],
    ]
    for options in requests:
        job = mixed.submit(*options, script="hostname")
        wait_for(lambda j=job: mixed.job(j)["job_state"] == "F", f"{options} to run", 20)
        assert where(mixed, job) == {"node4"}, options
    array = mixed.submit("-J", "1-3", "-l", "gpu_model=^a100|v100", script="hostname")
    wait_for(lambda: mixed.job(array)["job_state"] == "F", "the array", 30)
    outputs = mixed.work.glob(array.replace("[]", "[[]*[]]") + ".OU")
    assert [path.read_text() for path in outputs] == ["node4\n"] * 3
    settle(mixed)
    assert mixed.findings().keys() == {"mixed GPUs"}


def test_a_card_brings_a_gpu_unless_the_job_or_a_default_gives_a_number(mixed):
    mixed.qmgr(
        "create queue two queue_type=e,enabled=true,started=true",
        "set queue two default_chunk.ngpus=2",
    )

    def gpus(*options):
        return mixed.job(mixed.submit("-h", *options)).get("Resource_List.ngpus")

    assert gpus("-l", "gpu_cap=sm_70") == "1"
    assert gpus("-l", "select=2:gpu_model=^v100+1:ncpus=1") == "2"
    assert gpus("-l", "gpu_cap=sm_70,ngpus=0") == "0"
    assert gpus("-l", "select=1:gpu_cap=sm_80", "-q", "two") == "2"
    assert gpus("-l", "cuda_min=12.0") is None


def test_qalter_replaces_what_it_names_and_keeps_the_rest(mixed):
    for request in ("gpu_model=a100|v100,spec=4.8", "select=1:gpu_model=a100|v100:spec=4.8"):
        job = mixed.submit("-h", "-l", request, script="hostname")
        assert "gpu_model~a100|v100/spec~4.8" in select_of(mixed, job)
        mixed.head.run("qalter", "-l", "gpu_model=a100|l40s", job, user=USER)
        assert "gpu_model~a100|l40s/spec~4.8" in select_of(mixed, job)
        mixed.head.run("qalter", "-l", "gpu_mem=80gb", job, user=USER)
        mixed.head.run("qalter", "-l", "gpu_mem=20000mb", job, user=USER)
        mixed.head.run("qalter", "-l", "walltime=60", job, user=USER)
        mixed.head.run("qrls", job, user=USER)
        assert where(mixed, job) == {"node4"}
    job = mixed.submit("-h", "-l", "cluster=^halmir", script="hostname")
    mixed.head.run("qalter", "-l", "select=1:ncpus=2", job, user=USER)
    mixed.head.run("qrls", job, user=USER)
    assert where(mixed, job) == {"node3"}
    job = mixed.submit("-h", "-l", "ncpus=1,mem=100mb,host=^node1", script="hostname")
    mixed.head.run("qalter", "-l", "host=^node[2-4]", job, user=USER)
    mixed.head.run("qrls", job, user=USER)
    assert where(mixed, job) == {"node1"}
    job = mixed.submit("-h", "-l", "cluster=^halmir,host=node1", script="hostname")
    mixed.head.run("qalter", "-l", "cluster=halmir", job, user=USER)
    assert "discovery_match" not in select_of(mixed, job)


def test_a_reservation_gets_its_hosts_once_they_are_marked(mixed):
    def reserve():
        start = time.strftime("%Y%m%d%H%M", time.localtime(time.time() + 3600))
        options = ["-R", start, "-D", "600", "-I", "20", "-l", "select=2:gpu_model=^a100|v100"]
        return mixed.head.run("pbs_rsub", *options, user=USER, check=False)

    assert "submit it again in 20 s" in reserve().stderr
    settle(mixed)
    assert reserve().stdout.split()[-1] == "CONFIRMED"
    nodes = re.search("resv_nodes = (.*)", mixed.head.run("pbs_rstat", "-f").stdout)[1]
    assert set(re.findall(r"node\d", nodes)) == {"node4"}


def test_a_swapped_card_a_restart_and_a_new_host_never_give_the_wrong_host(mixed):
    job = mixed.submit("-h", "-l", "gpu_model=l40s|h100", script="hostname")
    settle(mixed)
    assert mixed.nodes()["node4"]["discovery_match"] == "gpu_model~h100|l40s"
    mixed.restart_server()
    assert mixed.nodes()["node4"]["discovery_match"] == "gpu_model~h100|l40s"

    mixed.take_down(mixed.moms[3])
    mixed.plug(mixed.moms[3], T4, T4)
    mixed.head.run("qrls", job, user=USER)
    mixed.moms[3].run("pbs_mom")
    mixed.wait_until_up()
    mixed.wait_for_value("node4", "discovery_match", "None")
    for _ in range(2):  # The server's hook has had no time to have the change saved.
        mixed.qmgr("set server scheduling=true")
        time.sleep(2)
        assert mixed.job(job)["job_state"] == "Q"
        mixed.restart_server()

    mixed.command("install", "--freq", "2", "--wait")
    time.sleep(5)
    assert mixed.job(job)["job_state"] == "Q"
    mixed.grow(5)
    mixed.qmgr("set node node5 resources_available.ngpus=1")
    mixed.plug(mixed.moms[4], L40S)
    assert where(mixed, job) == {"node5"}


def test_a_host_with_several_vnodes(mixed):
    mixed.qmgr("set node node4 resources_available.ngpus=0")
    mixed.split_into_vnodes(mixed.moms[3])
    mixed.command("install", "--freq", "2", "--wait")
    job = mixed.submit("-l", "select=2:ncpus=1:gpu_mem=45000mb:ngpus=0", script="hostname")
    assert where(mixed, job) == {"node4"}
    assert hosts_for(mixed, "vnode=^node4", "vnode=node4[1]|node1") == {
        "vnode=^node4": {"node1", "node2", "node3"},
        "vnode=node4[1]|node1": {"node1", "node4"},
    }


def test_a_word_is_counted_while_a_job_needs_it(site):
    site.install()
    jobs = [site.submit("-h", "-l", f"host=^n{number}") for number in range(32)]
    assert "32 different expressions" in site.qsub("-l", "host=^n32", check=False).stderr
    site.submit("-h", "-l", "host=^n5")
    site.head.run("qdel", jobs[0])
    wait_for(lambda: site.qsub("-h", "-l", "host=^n32", check=False).returncode == 0, "room", 40)
    assert "32 different expressions" in site.qsub("-l", "host=^n33", check=False).stderr


def test_a_group_never_takes_the_hosts_with_no_value(site):
    site.grow(3)
    site.install(custom={"rack": {"hostname": "^(node)3"}})
    options = ["-l", "select=2:ncpus=1,place=scatter:group=rack"]
    job = site.submit(*options)
    alone = site.submit("-l", "select=1:ncpus=1,place=group=rack", script="hostname")
    assert where(site, alone) == {"node3"}
    assert site.job(job)["job_state"] == "Q"


def test_after_uninstall_a_job_with_a_word_waits(mixed):
    job = mixed.submit("-h", "-l", "gpu_model=l40s|h100")
    settle(mixed)
    for options in ([], ["--restore"]):
        mixed.command("uninstall", *options, check=False)
        assert {node.get("discovery_match", "None") for node in mixed.nodes().values()} == {"None"}
        mixed.head.run("qrls", job, user=USER, check=False)
        mixed.restart_server()
        mixed.qmgr("set server scheduling=true")
        time.sleep(2)
        assert mixed.job(job)["job_state"] == "Q"
