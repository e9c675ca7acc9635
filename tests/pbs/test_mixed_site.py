"""The page for a site with several kinds of GPU, as it is written, and what people then see."""

import json
import re
import shutil
import subprocess
import time

import pytest

from .. import browser as chromium
from ..standins.gpus import A100, T4, uuid
from ..support import PROJECT, write_tree
from .cluster import USER, wait_for
from .test_gpu_kinds import start, stop

PAGE = (PROJECT / "docs/mixed-site.md").read_text()
HOSTS = {"node1": [A100, A100], "node2": [T4, T4], "node3": [A100, T4], "node4": []}


def blocks(heading):
    section = PAGE.split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


def paste(site, block, *statuses):
    block = block.replace("/shared/bin", str(site.folder)).replace(
        "/var/www/html", str(site.folder)
    )
    for line, status in zip(block.splitlines(), statuses):
        done = site.paste([line])
        assert done.returncode == status, (line, done.stdout, done.stderr)
    return done.stdout


def as_a_user(site, *arguments):
    return site.head.run(site.folder / "res-discovery", *arguments, user=USER, check=False).stdout


@pytest.fixture
def adopted(site):
    site.grow(4)
    site.qmgr(
        "create resource gpu_type type=string,flag=h", "create resource ngpus type=long,flag=nh"
    )
    site.qmgr(
        "create resource rack type=string,flag=h", "set node node1 resources_available.rack=r1"
    )
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, gpu_type, ngpus"'))
    for mom, word in zip(site.moms, ("A100", "T4", "A100")):
        site.plug(mom, *HOSTS[mom.name])
        site.qmgr(f"set node {mom.name} resources_available.gpu_type={word}")
        site.qmgr(f"set node {mom.name} resources_available.ngpus=2")
    site.before = site.values(), site.sched_config.read_text()

    printed = paste(site, blocks("1.")[0].replace("--wait", "--wait --freq 2"), 0, 1)
    assert re.search(r"suspect +node3", printed)
    write_tree(site.folder, {"site.json": blocks("2.")[0]})
    paste(site, blocks("3.")[0], 0, 0, 0)
    assert site.paste(["set -e", blocks("4.")[0]]).returncode == 0
    paste(site, blocks("5.")[0], 0, 0)
    time.sleep(4)
    return site


def test_the_page_from_start_to_end(adopted):
    site = adopted
    selects = re.findall(r"(?m)^\| `(1:.*)` \| (node\d)", PAGE)
    assert len(selects) == 4
    for select, host in selects:
        job, _ = start(site, select)
        had = stop(site, job)["gpu_ids"]
        assert list(had) == [host], select
    assert had == {"node3": [uuid(1)]}
    assert site.placement("-l", "ncpus=1") == {"node4"}

    site.paste([blocks("2.")[1]])
    whole = json.loads((site.folder / "whole.json").read_text())
    assert whole.keys() == json.loads(blocks("2.")[0]).keys()
    assert site.command("install", "--config", site.folder / "whole.json", "--wait").returncode == 0
    assert site.findings() == {}

    site.plug(site.moms[0], A100)
    site.wait_for_value("node1", "gpu_degraded", "True")
    wait_for(
        lambda: "fault: " in site.command("inventory", "--since", "1h", check=False).stdout, "it"
    )
    changes = site.json("inventory", "--since", "1h")["changes"]
    lost = {"hosts": ["node1"], "resource": "gpu_count", "old": "2", "new": "1"}
    assert any(lost.items() <= change.items() for change in changes)
    assert "mem" not in [change["resource"] for change in changes]
    (a100s,) = [use for use in site.json("offers")["gpus"] if "a100" in use["model"]]
    assert a100s["free"] == 1

    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    site.set_sched_config(re.sub('.*"gpu_rank LOW".*\n', "", site.sched_config.read_text()))
    printed = paste(site, blocks("The way back")[0], 0)
    assert printed.startswith("What is lost")
    assert len(printed.splitlines()) <= 24, printed
    assert (site.values(), site.sched_config.read_text()) == site.before


def test_users_see_what_root_sees(adopted):
    site = adopted
    site.qmgr("set server query_other_jobs=true")
    start(site, "1:ngpus=2:gpu_type=T4")
    start(site, "1:ngpus=1:host=node1")
    site.submit("-J", "1-3", "-l", "select=1:ngpus=2:gpu_type=A100")
    site.submit("-l", "select=2:gpu_model=t4|p100")
    site.submit("-h", "-l", "select=1:ngpus=1")
    time.sleep(3)
    fields = ("total", "used", "free", "most_on_one_host", "unavailable", "waiting")
    gpus = {use["model"]: tuple(map(use.get, fields)) for use in site.json("offers")["gpus"]}
    assert gpus == {
        "a100_sxm4_40gb": (3, 1, 2, 1, 0, 6),
        "t4": (2, 2, 0, 0, 0, 2),
        "nt4": (1, 0, 1, 1, 0, 0),
    }

    site.qmgr("create resource row type=string,flag=h")
    wait_for(lambda: "rack|row" in site.head.run("qstat", "-Bfw").stdout, "the server's hook")
    questions = [["offers"], ["offers", "--json"], ["offers", "--markdown"]]
    for request in (
        "gpu_type=a100",
        "gpu_type=H100",
        "nt4=1",
        "rack=r2",
        "gpu_mem=40G",
        "gpu_rank=2",
    ):
        questions.append(["match", request])
    for question in questions:
        assert as_a_user(site, *question) == site.command(*question, check=False).stdout, question
    assert "the scheduler ignores rack" in as_a_user(site, "match", "rack=r2")
    assert "node" not in site.listing("qstat", "-Bfw")["head"]["discovery_names"]
    assert site.json("install")["changed"] is False


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium is not installed")
def test_the_line_of_the_form_runs_on_the_hosts_that_it_shows(adopted):
    site = adopted
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)  # For chromedriver.
    with chromium.start() as browser:
        page = chromium.Page(
            browser, site.folder / "shown.html", as_a_user(site, "offers", "--html")
        )
        for values, hosts in (
            ({'[data-resource="gpu_type"]': "T4"}, {"node2"}),
            ({'[data-resource="gpu_type"]': "any", "#counter": "nt4"}, {"node3"}),
            ({"#counter": "ngpus", '[data-resource="gpu_mem_min"]': "40gb"}, {"node1", "node3"}),
        ):
            page.fill(values)
            assert page.hosts() == hosts
            assert site.hosts_for(page.arguments()[1].removeprefix("select=")) == hosts
