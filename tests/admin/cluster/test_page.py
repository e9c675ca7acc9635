"""`offers --html` in a real browser."""

import json
import random
import re

import pytest
from selenium.webdriver import ActionChains, Keys

from tests import browser as chromium
from tests import generated_sites, listings
from tests.generated_sites import hardware
from tests.support import cli


@pytest.fixture(scope="module")
def browser():
    started = chromium.start()
    yield started
    started.quit()


@pytest.fixture
def page_of(browser, tmp_path):
    def show(*arguments, width=1000):
        done = cli("offers", "--html", *arguments)
        assert done.returncode == 0, done.stderr
        assert done.stdout.isascii()
        return chromium.Page(browser, tmp_path / "page.html", done.stdout, width)

    return show


def add_host(server, name, found, state="free", queue=None, **assigned):
    server.add_vnodes(name, state=state)
    server.report(name, **{key: str(value) for key, value in found.items()})
    server.nodes[name].more = {f"resources_assigned.{key}": str(n) for key, n in assigned.items()}
    if queue:
        server.nodes[name].more["queue"] = queue


@pytest.fixture
def busy_site(admin, server, request):
    """Queues with routes, limits and defaults, a gate, a pool, and hosts in every state."""
    keys = getattr(request, "param", {})
    server.nodes.clear()
    server.qmgr(
        "create resource scratch type=size,flag=nh", "create resource row type=string,flag=h"
    )
    server.qmgr("create resource owner type=string,flag=h")
    server.sched_config.write_text('resources: "ncpus, mem, host, vnode, scratch, row, owner"\n')
    pools = {"assign": True, "pools": {"little": {"gpu_model": "t4"}}}
    health = {"gpu_faults_hold": "gpu_jobs"}
    admin.install("--gate", "--job-hooks", gpu=pools, health=health, **keys)
    chance = random.Random(1)
    for number in range(40):
        card = chance.choice(["v100", "a100_40", "a100_80", "h100", None, None])
        found = hardware(chance.choice(["zen3", "icelake"]), card, chance.choice([128, 512]))
        found.update(ngpus=found["gpu_count"], little=0, owner="ann_smith")
        found.update(degraded=chance.random() < 0.1, gpu_degraded=chance.random() < 0.1)
        found.update(scratch=chance.choice(["100gb", "900gb"]))
        if card and chance.random() < 0.3:
            found.update(little=2, gpu_count=6)
        if chance.random() < 0.8:
            found.update(row=chance.choice("ab"), owner="bob_jones")
        if keys:
            plain = ("gpu_cap", "gpu_count", "degraded", "gpu_degraded", "discovery_errors")
            found = generated_sites.trimmed(found, plain)
        state = chance.choice(["free"] * 5 + ["down", "offline", "job-busy"])
        queue = chance.choice([None, None, "gpu"]) if card else None
        used = {"ncpus": chance.choice([0, 60]), "ngpus": chance.choice([0, 3]) if card else 0}
        add_host(server, f"n{number}", found, state, queue, **used)
        if number % 7 == 0:
            words = {key: text for key, text in found.items() if isinstance(text, str)}
            words.pop("discovery_facts", None)
            own = {"ncpus": 16, "mem": f"@n{number}", "ngpus": 0, "little": 0}
            add_host(server, f"n{number}[0]", {**words, **own}, state, queue)
    server.queues["gpu"] = {"resources_min.ngpus": "1", "default_chunk.ngpus": "1"}
    server.queues["cpu"] = {"resources_max.ngpus": "0", "default_chunk.row": "a"}
    server.queues["small"] = {"resources_max.ncpus": "8", "default_chunk.mem": "200gb"}
    server.queues["small"]["from_route_only"] = "True"
    server.queues["any"] = {"queue_type": "Route", "route_destinations": "small,cpu,gpu"}
    server.queues["private"] = {"acl_user_enable": "True", "acl_users": "carol_doe"}
    server.jobs[server.submit("2:ngpus=4")].update(Job_Owner="dave_doe@head", Job_Name="secret")
    return server


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("busy_site", [{}, {"publish": ["gpu_cap"]}], indirect=True)
def test_its_line_gives_the_same_hosts_in_match(busy_site, page_of, is_grouped):
    if is_grouped:
        busy_site.attributes.update(node_group_enable="True", node_group_key="row")
        busy_site.scheduler["only_explicit_psets"] = "True"
    page = page_of()
    fields = page.fields()
    assert fields["#queue"] == ["workq", "gpu", "cpu", "any"]
    chance = random.Random(2)
    outcomes = set()
    for _ in range(60):
        values = {
            "#ncpus": chance.choice([1, 1, 9, 70, 140]),
            "#gpu_number": chance.choice(["", 1, 2]),
        }
        values["#mem"] = chance.choice(["", "", 8, 300])
        for selector, choices in fields.items():
            is_picked = selector[0] == "#" or chance.random() < 0.12
            values[selector] = chance.choice(choices) if is_picked else "any"
        page.fill(values)
        answer = json.loads(cli("match", "--json", *page.arguments()).stdout)
        (chunk,) = answer["chunks"]
        hosts = set(chunk["hosts"]) if answer["matches"] else set()
        assert page.hosts() == hosts, page.arguments()
        if hosts:
            assert f"can run it, {chunk['free']} right now" in page.texts("#answer")[0]
        outcomes.add(answer["verdict"])
    assert outcomes >= {"free", "never", "other"}
    assert page.errors() == []


def test_it_names_no_user_or_job_and_loads_nothing(busy_site):
    text = cli("offers", "--html").stdout
    assert not re.search("smith|jones|_doe|secret|0\\.head|private", text)
    assert not re.search("https?:|src=|href=|url\\(|@import", text)


def test_it_shows_the_numbers_of_offers_and_its_time(busy_site, page_of):
    page = page_of()
    document = json.loads(cli("offers", "--json").stdout)
    rows = page.texts("#gpus li")
    assert len(rows) == len(document["gpus"])
    for row, use in zip(rows, document["gpus"]):
        assert row.startswith(
            f"{use['model']}{use['free']} of {use['total']} free{use['waiting']} w"
        )
        assert f"{use['used']} used {use['free']} free {use['unavailable']} unavailable" in row
    first = document["gpus"][0]
    share = page.find("rect.free").size["width"] / page.find("svg").size["width"]
    assert share == pytest.approx(first["free"] / first["total"], abs=0.01)
    assert len(page.texts("#kinds li")) == len(document["kinds"])
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d", page.texts("#made")[0])


def test_an_old_page_says_so(busy_site, page_of, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1_000_000_000)
        page = page_of()
    assert page.texts("#age.old")[0].endswith("hours ago")


def test_it_works_by_keyboard(busy_site, page_of, browser):
    page = page_of()
    typed = [Keys.TAB, Keys.TAB, "8", Keys.TAB, "16", Keys.TAB, Keys.TAB, Keys.TAB, "h100"]
    ActionChains(browser).send_keys(*typed).perform()
    assert page.arguments() == ["-l", "select=1:ncpus=8:mem=16gb:ngpus=1:gpu_model=h100"]
    ActionChains(browser).send_keys(Keys.TAB * (len(page.fields()) - 2), Keys.ENTER).perform()
    assert page.texts("#copy") == ["Copied"]
    assert browser.execute_script("return String(getSelection())").startswith("qsub -l select=1:")
    ActionChains(browser).send_keys(Keys.TAB, Keys.ENTER).perform()
    assert page.find("#matches p").is_displayed()


@pytest.mark.parametrize("number", ["-1", "1.5", "1e30"])
def test_a_wrong_number_gives_no_line(busy_site, page_of, number):
    page = page_of()
    page.fill({"#ncpus": number})
    assert page.texts("#qsub") == [""]
    assert "whole numbers" in page.texts("#answer")[0]


def test_a_hosts_text_stays_text_and_fits_a_phone(page_of, browser, tmp_path):
    evil = "</script><img/src=x/onerror=document.title=1><!--é\"'" + "x" * 200
    found = {**listings.with_gpus(), "gpu_model": evil, "cpu_model": evil, "gpu_type": "$(reboot)"}
    text = listings.vnode("<b>n1", found) + listings.vnode("n2", listings.with_gpus())
    (tmp_path / "nodes").write_text(text)
    page = page_of("--from", tmp_path / "nodes", width=320)
    assert page.hosts() == {"<b>n1", "n2"}
    assert evil in page.texts("#gpus strong")
    assert page.texts("img, b") == []
    assert "reboot" not in "".join(page.texts("code, option"))
    assert page.errors() == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 320


def test_five_thousand_hosts(page_of, tmp_path):
    kinds = [hardware(), hardware(card="t4"), hardware(card="h100")]
    hosts = {f"n{n}": {**kinds[n % 3], "ngpus": kinds[n % 3]["gpu_count"]} for n in range(5000)}
    (tmp_path / "nodes").write_text(generated_sites.listing(hosts))
    page = page_of("--from", tmp_path / "nodes", width=375)
    page.fill({'[data-resource="gpu_model"]': "h100"})
    assert page.hosts() == {f"n{n}" for n in range(2, 5000, 3)}
    assert (tmp_path / "page.html").stat().st_size < 500_000


def test_an_empty_cluster(server, page_of):
    server.nodes.clear()
    page = page_of()
    assert page.hosts() == set()
    assert page.errors() == []
