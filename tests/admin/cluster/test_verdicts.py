"""`match` and `offers` at a site with queues, defaults, groups, jobs and trouble."""

import json
import re

import pytest

from res_discovery.admin.cli import main
from res_discovery.config.file import Config
from res_discovery.pbs import sched_config
from res_discovery.pbs.nodes import Vnode
from res_discovery.requests.select_advice import as_options

from ...listings import CPU, vnode, with_gpus
from ...server_double import Refused
from ...submit_rules import Rules
from ...support import CASES, cli, needs_cases

GPU = "select=1:ngpus=1"


@pytest.fixture
def site(admin, server):
    server.add_vnodes("gpu1", "gpu2")
    admin.install("--gate")
    server.qmgr("create resource rack type=string,flag=h", "create resource matlab type=long")
    server.sched_config.write_text(server.sched_config.read_text().replace("ncpus", "rack, ncpus"))
    for name, rack in {"node1": "r1", "node2": "r2", "gpu1": "r2", "gpu2": "r2"}.items():
        server.report(name, rack=rack, ngpus="2" if "gpu" in name else "0")
    for name in ("node1", "node2"):
        server.report(name, gpu_cap="None", gpu_model="None", gpu_mem="0b", gpu_vendor="None")

    def match(*words):
        found = admin.json("match", *words)
        match.printed = admin.run("match", *words)[1]
        return found.get("verdict") or found["error"]

    return match


def tie(server):
    server.qmgr("create queue gpu enabled=True")
    for name in ("gpu1", "gpu2"):
        server.nodes[name].more["queue"] = "gpu"


def test_never_unavailable_busy_and_free(site, server):
    assert site(GPU) == "free"
    assert site("select=1:ngpus=3") == "never"
    server.nodes["gpu1"].more["resources_assigned.ngpus"] = "2"
    server.nodes["gpu2"].state = "job-exclusive"
    assert site(GPU) == "busy"
    server.nodes["gpu1"].state, server.nodes["gpu1"].comment = "offline", "new fan due"
    server.report("gpu2", degraded="True", node_faults="gpu_reset.0000_3b_00.0")
    assert site(GPU) == "unavailable"
    assert "gpu1: offline (new fan due)" in site.printed
    assert "gpu2: the driver asks for a reset" in site.printed
    assert site(GPU + ":degraded=True") == "busy"


def test_a_host_that_has_lost_its_cards_may_be_the_one(site, server):
    server.report("gpu2", degraded="True", node_faults="gpu_driver.nvml_error_9", gpu_cap="None")
    assert site("gpu_cap=sm_90") == "unavailable"
    assert "gpu2: the NVIDIA driver is not loaded" in site.printed


def test_a_host_that_has_lost_one_card_shows_what_the_others_are(site, admin, server):
    server.report("gpu2", degraded="True", node_faults="gpu_missing.0000_3b_00.0", ngpus="1")

    def blamed(request):
        return admin.json("match", request)["chunks"][0]["degraded"]

    assert site("gpu_cap=sm_120") == "never"
    assert "gpu2" not in site.printed
    assert blamed("select=1:ngpus=3:gpu_cap=sm_70") == ["gpu2"]
    assert blamed("select=1:ngpus=3:gpu_cap=sm_120") == blamed("select=1:ngpus=3:rack=r9") == []


def test_an_exclusive_job_waits_for_empty_hosts(site, server):
    for name in ("gpu1", "gpu2"):
        server.nodes[name].more["jobs"] = "1.head/0"
    assert [site(GPU, f"place={each}") for each in ("shared", "excl", "exclhost")] == [
        *("free", "busy", "busy")
    ]


def test_queues_tied_to_nodes(site, server):
    tie(server)
    assert site(GPU) == "never"
    assert "try -q gpu" in site.printed
    assert site(GPU, "-q", "gpu") == "free"
    assert site("rack=r1", "-q", "gpu") == "never"
    assert site(GPU, "-q", "gpus") == "there is no queue gpus; there are workq, gpu"
    assert site("--job", server.submit("1:ngpus=1")) == "never"
    assert "qmove gpu" in site.printed


def test_defaults(site, server):
    server.qmgr("set queue workq default_chunk.rack=r1")
    assert site(GPU) == "never"
    assert "defaults rack=r1" in site.printed.replace("degraded=False, ", "")
    assert site(GPU + ":rack=r2") == "free"
    server.qmgr("unset queue workq default_chunk.rack", "set server resources_default.ngpus=3")
    assert site("ncpus=1") == "never"
    assert site("select=1") == "free"
    assert site("ngpus=1") == "free"
    server.qmgr('set queue workq resources_default.select="3:ncpus=1",resources_default.place=pack')
    assert site("walltime=9") == "never"
    assert site("3,place=scatter") == "free"
    assert site("place=scatter") == "other"
    assert "place needs a select" in site.printed
    assert site("rack=r1") == "never"
    assert "not heed rack=r1 under the default" in site.printed


@pytest.mark.parametrize(
    ("default", "asked", "judged", "advice"),
    [
        (
            None,
            {"nodes": "2:ppn=2", "gpu_cap": "sm_70"},
            ["2:ncpus=2"],
            "-l select=2:ncpus=2:mpiprocs=2:gpu_cap=sm_70 -l place=scatter",
        ),
        (
            None,
            {"nodes": "2", "ngpus": "4", "ncpus": "4", "gpu_cap": "sm_70"},
            ["2:ncpus=2"],
            "-l select=2:ncpus=2:gpu_cap=sm_70:ngpus=2 -l place=scatter",
        ),
        (
            "1:ncpus=1+2:ngpus=1",
            {"gpu_cap": "sm_70", "ngpus": "4"},
            ["1:ncpus=1", "2:ngpus=1:ncpus=1"],
            "-l select=1:ncpus=1+2:ngpus=2:gpu_cap=sm_70",
        ),
    ],
)
def test_it_judges_what_pbs_would_run_with_the_submit_hook_and_without(
    site, admin, server, default, asked, judged, advice
):
    server.qmgr(*([f'set queue workq resources_default.select="{default}"'] if default else []))
    words = list(map("=".join, asked.items()))
    with_the_hook = admin.json("match", *words)
    assert with_the_hook["warning"] == ""
    assert with_the_hook["verdict"] == "free"
    assert with_the_hook["chunks"] == admin.json("match", advice)["chunks"]
    admin.run("install", "--no-job-hooks")
    assert site(*words) == "free"
    assert site.printed.startswith("PBS does not heed")
    assert site.printed.endswith(advice)
    chunks = admin.json("match", *words)["chunks"]
    assert [each["chunk"].replace(":degraded=False", "") for each in chunks] == judged
    assert site(advice) == "free"
    assert as_options(Rules(Config(), ngpus="nh").rewrite(asked, default).added) == advice


def test_gpus_beside_nodes_are_not_given_but_a_list_of_hosts_has_them(site, admin):
    admin.run("install", "--no-job-hooks")
    words = ("-l", "nodes=1:ppn=2", "-l", "ngpus=1")
    assert admin.json("match", *words)["chunks"][0]["count"] == 4
    assert admin.run("match", *words)[1].startswith("PBS does not heed ngpus=1 beside nodes=")
    assert admin.run("match", *words, "--hosts") == (0, "gpu[1-2]")


@pytest.mark.parametrize(
    ("asked", "verdict", "select"),
    [
        ("ncpus=4,ngpus=4,walltime=60", "never", "2:ncpus=2:ngpus=2"),
        ("ncpus=6", "never", "3:ncpus=2"),
        ("ncpus=4,ngpus=8", "never", None),
        ("select=1:ncpus=4", "never", None),
        ("select=1+1:ngpus=1,gpu_model=v100", "other", "1+1:ngpus=1:gpu_model=v100"),
        ("select=2,rack=r2,ncpus=4", "other", "2:ncpus=2:rack=r2"),
    ],
)
def test_the_select_that_was_meant(site, admin, asked, verdict, select):
    admin.run("install", "--no-job-hooks")
    found = admin.json("match", asked)
    assert found["verdict"] == verdict
    assert found["instead"].get("select") == select
    assert select is None or site(f"select={select}") == "free"


def test_what_the_scheduler_ignores(site, server):
    server.sched_config.write_text(server.sched_config.read_text().replace("rack, ", ""))
    assert site("rack=r9") == "free"
    assert "the scheduler ignores rack" in site.printed
    server.qmgr("create resource disk type=size,flag=nh", "set server resources_max.disk=1gb")
    assert site("select=1:disk=1gb") == "free"
    assert site("select=2:disk=1gb") == "other"


def test_limits_and_routes(site, server):
    tie(server)
    server.qmgr("set queue workq resources_max.ncpus=2,resources_max.walltime=01:00:00")
    assert site("select=3") == "other"
    assert "at most ncpus=2" in site.printed
    assert site("walltime=1:00:01") == "other"
    assert site("walltime=3600") == "free"
    server.qmgr('create queue any queue_type=Route,route_destinations="any,workq,gpu"')
    server.qmgr("set queue gpu from_route_only=True")
    assert site("select=3", "-q", "any") == "free"
    assert "in queue gpu" in site.printed
    assert site("select=3", "-q", "gpu") == "other"


def test_a_minimum_counts_a_zero_and_an_undefined_name_is_not_passed_over(site, server):
    tie(server)
    server.qmgr("set queue gpu resources_min.ngpus=1")
    assert site("select=1:ngpus=0", "-q", "gpu") == "other"
    assert site("select=1", "-q", "gpu") == "free"
    assert site("gpu_type=a100") == "never"
    assert site("matlab=1") == "free"


def test_a_name_without_a_value_must_be_defined(site, server):
    assert site("ncpus=1,wd") == "other"
    assert "no resource named wd" in site.printed
    server.qmgr("create resource wd type=boolean")
    assert site("ncpus=1,wd") == "free"


def test_offers_asks_for_what_a_queue_or_a_route_demands(site, admin, server):
    server.qmgr(
        "set queue workq resources_max.ngpus=0,default_chunk.gpu_vendor=None",
        "create queue gpu from_route_only=True,resources_min.ncpus=2",
        'create queue any queue_type=Route,route_destinations="workq,gpu"',
        "set server default_queue=any",
    )
    found = admin.json("offers")
    selects = [each["select"] for each in found["kinds"] + found["values"]]
    assert {"1:ngpus=1:gpu_model=v100:ncpus=2", "1:gpu_cap=sm_70:ncpus=2"} <= set(selects)
    assert {site(f"select={each}") for each in selects} == {"free"}


def test_groups(site, server):
    four, grouped = "select=4", "place=scatter:group=rack"
    assert site(four, grouped) == "free"
    server.nodes["gpu1"].state = "down"
    assert site("select=3", grouped) == "unavailable"
    server.qmgr("set server node_group_enable=True,node_group_key=rack")
    assert site("select=3", "place=scatter") == "unavailable"
    server.nodes["gpu1"].state = "free"
    server.qmgr("set sched default do_not_span_psets=True")
    assert site(four, grouped) == "never"
    assert "no group of hosts with one rack" in site.printed
    assert site("select=2", "place=scatter:group=fabric_switch") == "never"
    server.qmgr("set server node_group_key=fabric_switch")
    assert site("select=2", "place=scatter") == "free"
    server.qmgr("set sched default only_explicit_psets=True")
    assert site("select=2", "place=scatter") == "never"


@pytest.mark.parametrize(
    ("attributes", "verdict", "said"),
    [
        ({"comment": "Not Running: User has reached limit"}, "other", "PBS says Not Running: User"),
        ({"job_state": "H", "Hold_Types": "u"}, "other", "held by its owner"),
        ({"job_state": "H", "Hold_Types": "s", "depend": "afterok:3"}, "other", "job (afterok:3)"),
        ({"job_state": "W", "Execution_Time": "Monday"}, "other", "not start before Monday"),
        ({"job_state": "H", "Hold_Types": "u", "schedselect": "1:ngpus=9"}, "never", "held by"),
        ({"job_state": "R"}, "running", "is running"),
        ({"job_state": "F"}, "ended", "has ended"),
    ],
)
def test_a_job(site, server, attributes, verdict, said):
    job = server.submit("1:ngpus=1")
    server.jobs[job].update(attributes)
    assert site(job) == verdict
    assert said in site.printed
    assert site("--job", job.split(".")[0]) == verdict


def test_a_users_view_of_a_job_and_a_stopped_queue(site, server):
    job = server.submit("1:ngpus=1")
    del server.jobs[job]["schedselect"]
    server.qmgr("set queue workq started=False")
    assert site(job) == "other"
    assert "queue workq is stopped" in site.printed
    server.qmgr("set queue workq default_chunk.rack=r1")
    assert site(job) == "never"


def test_a_job_in_a_reservation(site, server):
    server.reserve("1:ncpus=1")
    server.reservations["R0.head"].update(queue="R0", resv_nodes="(node1:ncpus=1)+(node2:ncpus=1)")
    server.qmgr("create queue R0 acl_user_enable=True")
    assert site(server.submit("1:ngpus=1", "R0")) == "never"
    assert site(server.submit("1:ncpus=1", "R0")) == "other"


def test_a_request_for_a_reservation_or_a_route_into_it(site, admin, server):
    tie(server)
    server.reserve("1:ngpus=1")
    server.reservations["R0.head"].update(
        queue="R0", resv_nodes="(gpu2:ncpus=1:ngpus=1)", reserve_start="Thu Jan 01 00:00:00 2099"
    )
    server.qmgr(
        "create queue R0 acl_user_enable=True,partition=pbs-default,started=False",
        "create queue course queue_type=Route,route_destinations=R0",
    )
    for queue in ("R0", "course"):
        assert site(GPU, "-q", queue) == "busy"
        assert "reservation R0 runs from Thu Jan 01 00:00:00 2099, on gpu2" in site.printed
        assert admin.json("match", GPU, "-q", queue)["chunks"][0]["hosts"] == ["gpu2"]
    assert site("select=1:rack=r1", "-q", "R0") == "never"
    server.queues["R0"].update(started="True", state_count="Queued:0 Running:0 Exiting:0")
    server.nodes["gpu2"].state = "resv-exclusive"
    assert site(GPU, "-q", "R0") == "free"


def test_a_queue_of_another_server_is_not_the_one_of_that_name_here(site, server):
    server.qmgr('create queue away queue_type=Route,route_destinations="workq@elsewhere"')
    server.qmgr('create queue home queue_type=Route,route_destinations="workq@head"')
    for select in (GPU, "select=1:ngpus=9"):
        for queue in ("away", "workq@elsewhere", "unheard_of@elsewhere"):
            assert site(select, "-q", queue) == "other"
            assert "another server" in site.printed
    assert site(server.submit("1:ngpus=9", "away")) == "other"
    assert site(GPU, "-q", "home") == "free"
    assert site(GPU, "-q", "workq@head") == "free"


def test_the_schedulers_config_is_read_once(site, admin, monkeypatch):
    read, folders = sched_config.read, []
    monkeypatch.setattr(sched_config, "read", lambda path: folders.append(path) or read(path))
    assert admin.json("offers")["kinds"]
    assert len(folders) == 1


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["9.head"], "the server has no job 9.head"),
        (["--job", "-Q x"], "is not a job's id"),
        (["0.head", "select=1"], "give one job alone"),
    ],
)
def test_a_wrong_call(site, words, error):
    assert error in site(*words)


def test_a_job_that_the_site_hides(site, server, monkeypatch):
    def refuse(*_):
        raise Refused("qstat: Unauthorized Request  7.head")

    monkeypatch.setattr(server, "_one_job", refuse)
    assert site("7.head") == "this site does not let you see job 7.head"


def test_offers_has_a_request_for_each_kind_and_the_values_that_differ(site, admin, server):
    tie(server)
    server.report("gpu2", gpu_model="a100_sxm4_40gb,a100", gpu_mem_min="1gb,40gb")
    server.nodes["node1"].state = "job-busy"
    server.report("gpu1", degraded="True")
    found = admin.json("offers")
    assert [(k["count"], k["free"], k["queues"], k["qsub"]) for k in found["kinds"]] == [
        (2, 1, ["workq"], "qsub -l select=1:ncpus=1"),
        (1, 0, [], None),
        (1, 1, ["gpu"], "qsub -q gpu -l select=1:ngpus=1:gpu_model=a100:gpu_mem_min=40gb"),
    ]
    values = {f"{each['resource']}={each['value']}": each["queue"] for each in found["values"]}
    assert values["rack=r1"] is None
    assert values["gpu_model=a100"] == "gpu"
    assert not {"gpu_model=v100", "os=el9"} & set(values)
    for text, queue in values.items():
        assert site(f"select={text}", "-q", queue or "") in ("free", "busy")


def test_offers_from_saved_text_and_as_markdown(tmp_path):
    hosts = {
        **{f"c{n}": {**CPU, "gpu_vendor": "None", "note": "a|b `c`"} for n in range(3)},
        "big": {**CPU, "gpu_vendor": "None", "mem": "1000gb", "cpu_model": "<b>x|y"},
        "g": with_gpus(90, 81559, gpu_model="h100", gpu_vendor="nvidia"),
    }
    (tmp_path / "nodes").write_text("".join(vnode(*pair) for pair in hosts.items()))
    page = cli("offers", "--from", tmp_path / "nodes", "--markdown").stdout
    for select in ("gpu_vendor=None", "gpu_vendor=None:mem=1000gb", "h100:gpu_mem_min=80gb"):
        assert f"{select}` |\n" in page
    assert r"\<b\>x\|y" in page
    assert "a|b" not in page
    assert "\n  qsub -l select=1:ngpus=1:" in cli("offers", "--from", tmp_path / "nodes").stdout
    said = cli("inventory", "--from", tmp_path / "nodes").stdout
    assert "h100, 80gb" in said
    assert "InfiniBand 200 Gb/s" in said


def offers(tmp_path, hosts, *options):
    (tmp_path / "nodes").write_text("".join(vnode(*pair) for pair in hosts.items()))
    return cli("offers", "--from", tmp_path / "nodes", *options).stdout


def test_a_sites_own_word_for_hardware_makes_a_kind_and_a_rack_does_not(tmp_path):
    hosts = {
        f"n{n}": {"ncpus": 8, "ngpus": 2, "gpu_type": model, "rack": f"r{n}"}
        for n, model in enumerate(["A100", "A100", "A40"])
    }
    kinds = json.loads(offers(tmp_path, hosts, "--json"))["kinds"]
    assert [(each["hosts"], each["select"], each["description"]) for each in kinds] == [
        (["n0", "n1"], "1:ngpus=1:gpu_type=A100", "2 x GPU, 8 CPUs, gpu_type=A100"),
        (["n2"], "1:ngpus=1:gpu_type=A40", "2 x GPU, 8 CPUs, gpu_type=A40"),
    ]


@needs_cases
def test_hand_set_gpu_types_from_the_field():
    said = cli("offers", "--from", CASES / "hand-set-gpu-types.txt").stdout
    assert re.findall("select=(.*)", said) == [
        f"1:ngpus=1:gpu_type={k}" for k in ("A100", "A40", "L40S")
    ]


def test_offers_keeps_rarely_wanted_values_for_all(tmp_path):
    intel = "icelake,x86_64_v4,haswell,nocona,x86_64_v3,x86_64"
    hosts = {"c": {**CPU, "cpu_arch": intel, "cpu_model": "xeon_8358"}, "g": with_gpus()}

    def listed(*options):
        return set(re.findall(r"(\S+=\S+) \(", offers(tmp_path, hosts, *options)))

    assert listed() == {
        *("cpu_arch=icelake", "cpu_arch=x86_64_v4", "cpu_arch=zen3", "cuda_min=12.10"),
        *("gpu_model=a100", "gpu_cap=sm_80", "gpu_cap=compute_80", "gpu_mem_min=40gb"),
    }
    assert listed("--all") > {*listed(), "cpu_arch=nocona", "cpu_model=xeon_8358"}
    assert len(json.loads(offers(tmp_path, hosts, "--json"))["values"]) == len(listed("--all"))


def test_offers_does_not_go_through_every_vnode_for_every_kind(tmp_path, monkeypatch, capsys):
    hosts = {f"n{n}": {**CPU, "ncpus": 1 + n // 2} for n in range(200)}
    (tmp_path / "nodes").write_text("".join(vnode(*pair) for pair in hosts.items()))
    asked = []
    monkeypatch.setattr(Vnode, "is_usable", lambda self: not asked.append(self))
    main(["offers", "--from", str(tmp_path / "nodes")])
    assert capsys.readouterr().out.count("qsub") == 100
    assert len(asked) < 5 * len(hosts)


def test_inventory_says_what_differs_between_kinds_that_read_the_same(tmp_path):
    hosts = {"a1": with_gpus(), "b": with_gpus(cpu_flag=CPU["cpu_flag"][5:], ngpus=3)}
    (tmp_path / "nodes").write_text("".join(vnode(*pair) for pair in hosts.items()))
    said = cli("inventory", "--from", tmp_path / "nodes").stdout
    assert "from a1: cpu_flag lacks avx2; ngpus is 3, not 4" in said


@needs_cases
def test_kinds_that_look_alike_from_the_field():
    said = cli("inventory", "--from", CASES / "kinds-that-look-alike.txt").stdout
    assert "cpu_flag lacks aes" in said
    assert "ngpus is 3, not 4" in said


@pytest.mark.parametrize(("system", "warns"), [("el9", False), ("el7", True)])
def test_advice_for_nodes_says_when_what_was_meant_can_never_run(site, admin, system, warns):
    admin.run("install", "--no-job-hooks")
    found = admin.json("match", "-l", "nodes=2:ppn=2", "-l", f"os={system}")
    assert f"os={system}" in found["instead"]["select"]
    assert any("can never run" in note for note in found["notes"]) == warns


def test_a_total_is_shared_out_whatever_the_case_of_its_name(site, admin, server):
    server.qmgr("create resource Scratch type=size,flag=nh")
    found = admin.json("match", "select=2:ncpus=1", "Scratch=2gb")
    assert found["instead"] == {"select": "2:ncpus=1:Scratch=1024mb"}
