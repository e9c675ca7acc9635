"""After a plain `install`, at a site in use, no job runs on hardware that it did not ask for."""

import os
import re
import signal
import time

import pytest

from ..standins.gpus import A100, T4, V100
from ..support import needs_incumbent
from .cluster import USER, wait_for
from .test_site_in_use import has_config

RULES = [
    {"if": {"gpu_model": "v100"}, "then": "V100"},
    {"if": {"gpu_model": "a100"}, "then": "A100"},
]
GPU_TYPE = {"gpu_type": {"type": "string", "rules": RULES}}


@pytest.fixture
def in_use(site):
    """node1 has an A100, and is the one that PBS tries first. node2 has a V100."""
    site.plug(site.moms[0], A100)
    site.plug(site.moms[1], V100)
    site.qmgr(
        "create resource gpu_type type=string,flag=h",
        "create resource ngpus type=long,flag=nh",
        "set node @default resources_available.ncpus=8,resources_available.ngpus=2",
        "set node node1 resources_available.gpu_type=A100",
        "set node node2 resources_available.gpu_type=V100",
        'create queue fixed queue_type=e,enabled=t,started=t,resources_default.select="1:ngpus=1"',
    )
    site.own_sched_config = site.stock_sched_config.replace(' eoe"', ' eoe, gpu_type, ngpus"')
    site.set_sched_config(site.own_sched_config)
    site.running = site.submit("-l", "select=1:host=node1", script="sleep 600")
    site.waiting = site.submit("-h", "-J", "1-2", "-l", "select=1:gpu_type=V100")
    site.head.run("pbs_rsub", "-R", "209901010000", "-D", "60", "-l", "select=1", user=USER)
    wait_for(lambda: site.job(site.running)["job_state"] == "R", "a running job")
    site.before = site.values(), site.qmgr("list resource")
    yield site
    assert site.job(site.running)["job_state"] == "R"


def install(site, *options, **keys):
    return site.json("install", "--freq", "1", "--config", site.config(**keys), *options)


def where_it_ran(site, *options):
    """By what the job itself has written."""
    return site.output(site.submit(*options, script="hostname")).strip()


def test_each_form_of_request_runs_on_the_right_host(in_use):
    site = in_use
    site.install()
    assert where_it_ran(site, "-l", "nodes=1") == "node1"
    for options in (
        ["-l", "nodes=1"],
        ["-l", "nodes=1:ppn=2"],
        ["-q", "fixed"],
        ["-q", "fixed", "-l", "ncpus=2"],
        ["-l", "select=1:ncpus=1"],
    ):
        assert where_it_ran(site, *options, "-l", "gpu_cap=sm_70") == "node2", options
        answer = site.json("match", *options, "-l", "gpu_cap=sm_70")
        assert (answer["verdict"], answer["chunks"][0]["hosts"]) == ("free", ["node2"]), options
    script = "sort $PBS_NODEFILE"
    job = site.submit("-l", "nodes=2:ppn=2,ngpus=4,gpu_vendor=nvidia", script=script)
    assert site.output(job).split() == ["node1", "node1", "node2", "node2"]
    assert site.job(job)["exec_vnode"].count("ngpus=2") == 2
    job = site.submit("-q", "fixed", "-l", "ngpus=2")
    site.output(job)
    assert "ngpus=2" in site.job(job)["exec_vnode"]


def test_a_sched_config_that_is_replaced_gets_our_names_back(in_use):
    site = in_use
    site.install()
    seen = len(site.head.log("server"))
    site.set_sched_config(site.own_sched_config)
    wait_for(lambda: "put back on the `resources:`" in site.head.log("server")[seen:], "it", 10)
    assert where_it_ran(site, "-l", "select=1:gpu_cap=sm_70") == "node2"
    site.head.run("sh", "-c", "qselect -H | xargs -r qdel -x")
    site.command("uninstall", "--restore")
    assert site.sched_config.read_text() == site.own_sched_config


def test_one_that_cannot_be_written_is_logged_once(in_use):
    site = in_use
    site.install()
    seen = len(site.head.log("server"))
    fixed = site.folder / "fixed_sched_config"
    fixed.write_text(site.sched_config.read_text().replace(" gpu_cap,", ""))
    site.head.run("mount", "--bind", fixed, site.sched_config)
    try:
        site.count_periods(site.moms[0], 4)
    finally:
        site.head.run("umount", site.sched_config)
    assert site.head.log("server")[seen:].count("line lacks: gpu_cap\n") == 1


def test_with_nothing_to_do_the_server_logs_and_writes_nothing(in_use):
    site = in_use
    site.install()
    site.count_periods(site.moms[0], 6)
    private = site.head.home / "server_priv"

    def traces():
        files = {path: path.stat().st_mtime_ns for path in private.rglob("*") if path.is_file()}
        # PBS logs these at each run of any periodic hook, and at a MoM's report of a running job.
        noise = re.compile("Compiling script|tpp_mbox_read")
        lines = [line for line in site.head.log("server").splitlines() if not noise.search(line)]
        return lines, files

    lines_before, files_before = traces()
    site.count_periods(site.moms[0], 5)
    lines, files = traces()
    assert lines[len(lines_before) :] == []
    assert files == files_before


def test_an_indirect_value_that_is_set_later_is_left_alone(in_use):
    site, mom = in_use, in_use.moms[1]
    site.install(refresh=3)
    server = site.head.pid("server")
    site.qmgr(*(f'set node node2 resources_available.{k}="@node1"' for k in ("gpu_mem", "gpu_cap")))
    site.plug(mom, T4)
    site.wait_for_value("node2", "gpu_model", "t4")
    site.restart(mom)
    site.count_periods(mom, 4)
    assert site.head.pid("server") == server
    for _ in range(2):
        site.restart_server()
        site.count_periods(mom, 4)
    assert [site.nodes()["node2"][name] for name in ("gpu_mem", "gpu_cap")] == ["@node1"] * 2
    assert "skipped gpu_mem on node2: it is @node1" in mom.log()
    site.qmgr("unset node node2 resources_available.gpu_mem,resources_available.gpu_cap")
    site.wait_for_value("node2", "gpu_cap", "sm_75")


def test_so_is_one_whose_card_is_swapped_while_the_server_is_down(in_use):
    site, mom = in_use, in_use.moms[1]
    site.install()
    site.count_periods(mom, 6)  # The host has stopped asking the server by then.
    seen = len(mom.log())
    site.qmgr('set node node2 resources_available.gpu_cap="@node1"')
    wait_for(lambda: "skipped gpu_cap on node2" in mom.log()[seen:], "the host to learn of it")
    site.head.stop("server")
    site.plug(mom, T4)
    site.count_periods(mom, 2)
    site.head.run("pbs_server")
    site.wait_for_value("node2", "gpu_model", "t4")
    assert site.nodes()["node2"]["gpu_cap"] == "@node1"
    site.qmgr("unset node node2 resources_available.gpu_cap")


def test_a_request_for_a_renamed_resource_is_not_ignored(in_use):
    site = in_use
    site.install()
    site.command("install", "--config", site.config(rename={"gpu_cap": "cc"}))
    assert site.placement("-l", "nodes=1", "-l", "gpu_cap=sm_70") == set()


@pytest.mark.parametrize("trouble", ["stalls", "refuses"])
def test_a_server_that_gives_no_answer_keeps_no_node_down_and_no_gpu_advertised(in_use, trouble):
    site, mom = in_use, in_use.moms[1]
    site.install()
    site.take_down(mom)
    site.plug(mom)
    seen = len(mom.log())
    if trouble == "stalls":
        os.kill(site.head.pid("server"), signal.SIGSTOP)
    else:
        site.qmgr("set server acl_hosts=head", "set server acl_host_enable=true")
    try:
        mom.run("pbs_mom")
        wait_for(lambda: "the server does not answer" in mom.log()[seen:], "the startup hook")
        os.kill(site.head.pid("server"), signal.SIGCONT)
        site.wait_until_up()
        assert site.hosts_for("gpu_cap=sm_70") == set()
        assert "alarm call" not in mom.log()[seen:]
    finally:
        os.kill(site.head.pid("server"), signal.SIGCONT)
        site.qmgr("unset server acl_host_enable,acl_hosts")


def test_a_host_that_was_down_overwrites_nothing(in_use):
    site, mom = in_use, in_use.moms[1]
    site.install()
    site.take_down(mom)
    assert not install(site, "--keep", disable=["gpu_cap", "gpu_mem", "gpu_model"])["warnings"]
    site.qmgr("set node node2 resources_available.gpu_cap=by_hand")
    site.qmgr('set node node2 resources_available.gpu_mem="@node1"')
    site.plug(mom, T4, T4)
    mom.run("pbs_mom")
    site.wait_for_value("node2", "gpu_count", "2")
    wait_for(lambda: has_config(mom, "gpu_cap"), "the new config")
    site.count_periods(mom, 2)
    found = site.nodes()["node2"]
    assert [found[name][:7] for name in ("gpu_cap", "gpu_mem", "gpu_model")] == [
        *("by_hand", "@node1", "v100_sx")
    ]


@pytest.mark.parametrize(
    "commands",
    [
        [["uninstall", "--restore"]],
        [["uninstall"], ["uninstall", "--restore"]],
        [["uninstall", "--purge"]],
    ],
    ids=["restore", "later", "purge"],
)
def test_a_roll_back_lasts_through_a_restart_of_the_server(in_use, commands):
    site = in_use
    site.qmgr("create resource os type=string_array,flag=h")
    values, definitions = site.values(), site.qmgr("list resource")
    site.install()
    site.take_down(site.moms[1])
    for command in commands:
        site.command(*command)
    site.moms[1].run("pbs_mom")
    site.wait_until_up()
    for _ in range(2):
        site.restart_server()
        time.sleep(2)
    after = site.values()
    if "--purge" in commands[-1]:
        assert all(node.pop("os") for node in after.values())
    assert (after, site.qmgr("list resource")) == (values, definitions)
    assert "\t" not in (site.head.home / "server_priv/resourcedef").read_text()


def test_so_does_one_that_leaves_no_definition_at_all(site):
    before = site.values()
    site.install()
    site.command("uninstall", "--restore")
    site.restart_server()
    time.sleep(2)
    assert (site.values(), site.listing("qmgr", "-c", "list resource")) == (before, {})


def test_so_does_clear_unset(in_use):
    site = in_use
    site.install()
    assert install(site, publish=["gpu_cap"])["changed"]
    site.command("clear", "--unset")
    site.restart_server()
    site.count_periods(site.moms[0], 2)
    assert set(site.values()["node1"]) - set(site.before[0]["node1"]) == {
        *("gpu_cap", "discovery_errors", "discovery_facts")
    }


def test_a_rule_that_is_removed_leaves_no_stale_value(in_use):
    site = in_use
    site.install("--adopt", custom=GPU_TYPE)
    refused = site.command("install", "--config", site.config(), check=False)
    printed = " ".join(refused.stdout.split())
    assert refused.returncode == 1
    for part in (f"would strand job {site.waiting}", "drops gpu_type", "--keep", "--force"):
        assert part in printed
    assert has_config(site.moms[1], "gpu_type")

    assert install(site, "--force")["changed"]
    site.plug(site.moms[1], A100)
    site.wait_for_value("node2", "gpu_cap", "sm_80")
    site.restart_server(signal.SIGKILL)
    site.restart(site.moms[1])
    assert site.hosts_for("gpu_type=V100") == set()
    assert not site.json("install")["changed"]
    site.head.run("sh", "-c", "qselect -H | xargs -r qdel -x")
    site.command("uninstall", "--restore")
    assert (site.values(), site.qmgr("list resource")) == site.before


@pytest.mark.parametrize(
    "keys",
    [
        {"disable": "gpu_cap"},
        {"rename": {"gpu_cap": "capability"}},
        {"only_hosts": "node1"},
        {"log_only": True},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_nor_does_a_config_that_gives_a_value_up(in_use, keys):
    site = in_use
    site.install()
    done = install(site, **keys)
    assert (done["changed"], done["manual_steps"]) == (True, [])
    time.sleep(3)
    site.restart_server()
    assert site.hosts_for("gpu_cap=sm_70") == set()
    assert "stale values" not in site.findings()


@needs_incumbent
def test_the_earlier_hook_goes_on_until_the_roll_out_ends(site):
    site.install_incumbent()

    def is_set_again(vnode):
        site.qmgr(f"set node {vnode} resources_available.pbs_server=stale")
        time.sleep(5)
        return site.nodes()[vnode]["pbs_server"] == "head"

    install(site, log_only=True)
    assert is_set_again("node1")
    install(site, "--adopt", only_hosts="node1")
    site.wait_for_value("node1", "discovery_errors", "None")
    site.restart(site.moms[0])  # It then has only the present hooks.
    time.sleep(5)
    assert [is_set_again("node1"), is_set_again("node2")] == [False, True]
    install(site, "--adopt")
    assert "res_discovery_previous" not in site.qmgr("list hook")
