"""What a host sends, once it has asked the server or has failed to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from res_discovery.hook import delivery, question
from res_discovery.hook.delivery import CHECKS, Delivery, Occasion, decide
from res_discovery.hook.question import Answer

from ..standins.gpus import A100, T4

ONE_LOST = {"gpu_count": 1, "degraded": True, "node_faults": "gpu_missing.0000_1b_00.0"}


@pytest.fixture
def host(mom, driver):
    """It has been installed, and has published two T4s."""
    driver.has(T4, T4)
    mom.install()
    mom.configure(gpu=driver.config)
    mom.everything = set(mom.run("EXECHOST_STARTUP").values)
    mom.on_server = mom.server.values["node1"]
    return mom


def runs_until_quiet(host):
    return next(count for count in range(20) if not host.run().has_asked)


def test_a_quiet_run_asks_nothing(host):
    done = host.run()
    assert (done.values, done.log, done.has_asked) == ({}, [], False)


def test_a_change_is_looked_for_until_the_server_must_have_saved_it(host, driver):
    driver.has(T4)
    assert host.run().values == ONE_LOST
    assert runs_until_quiet(host) == CHECKS


@pytest.mark.parametrize("is_down_meanwhile", [False, True])
def test_a_change_that_a_restart_has_undone_is_sent_again(host, driver, is_down_meanwhile):
    saved = dict(host.on_server)
    driver.has(A100, A100)
    changed = host.run().values
    for _ in range(3):
        host.server.refuses = True
        for _ in range(2 * CHECKS if is_down_meanwhile else 0):
            assert host.run().values == {}
        host.server.refuses = False
        host.on_server.update(saved)
        assert host.run().values == changed
    assert runs_until_quiet(host) == CHECKS


def test_with_no_hook_on_the_server_a_change_is_looked_for_in_every_run(mom, driver):
    driver.has(T4, T4)
    mom.configure(gpu=driver.config)
    mom.run()
    assert not mom.run().has_asked
    driver.has(T4)
    mom.run()
    for _ in range(2 * CHECKS):
        assert mom.run().values == {}
    mom.server.values["node1"]["gpu_count"] = 2
    assert mom.run().values == {"gpu_count": 1}


@pytest.mark.parametrize("name", ["gpu_mem", "gpu_cap", "gpu_sliced"])
def test_an_indirect_value_on_the_server_is_never_overwritten(host, driver, name):
    host.on_server[name] = "@node2"
    driver.has(A100)
    done = host.run("EXECHOST_STARTUP")
    assert set(done.values) == host.everything - {name}
    assert f"res_discovery: skipped {name} on node1: it is @node2" in done.log
    host.server.refuses = True
    driver.has(T4)
    assert name not in host.run().values
    assert host.on_server[name] == "@node2"


def test_nor_is_one_on_another_vnode_or_in_a_hold_that_is_cleared(host, driver):
    host.memory["node1[0]"] = {}
    driver.has(quirks=["init_error 9"])
    host.run()
    host.server.values["node1[0]"]["degraded"] = "@node1"
    host.configure(exclude_hosts="node")
    done = host.run()
    assert "degraded" in done.written["node1"]
    assert "degraded" not in done.written["node1[0]"]


def test_many_vnodes_are_asked_for_at_once(host):
    names = [f"v{number}" for number in range(40)]
    host.memory.update((name, {}) for name in names)
    host.server.values["v7"] = {"os": "@node1"}
    written = host.run().written
    assert [name for name in names if "os" not in written[name]] == ["v7"]


@pytest.mark.parametrize("trouble", ["refuses", "stalls"])
def test_with_no_answer_a_lost_gpu_is_still_withdrawn(host, driver, trouble, monkeypatch):
    monkeypatch.setattr(question, "MOST_SECONDS", 0.05)
    setattr(host.server, trouble, True)
    driver.has(T4)
    done = host.run("EXECHOST_STARTUP")
    assert done.values == ONE_LOST
    assert "res_discovery: " + delivery.NO_ANSWER in done.log


def test_what_had_no_answer_is_repeated_and_the_rest_waits_for_one(host, driver):
    host.server.refuses = True
    driver.has(T4)
    host.run("EXECHOST_STARTUP")
    sent = [host.run().values for _ in range(CHECKS + 1)]
    assert sent == [ONE_LOST] * CHECKS + [{}]
    host.server.refuses = False
    assert set(host.run().values) == host.everything


def test_a_new_hook_sends_everything_though_the_server_refuses(host):
    host.server.refuses = True
    (host.home / "mom_priv/hooks/res_discovery.HK").touch()
    assert set(host.run().values) == host.everything


def test_an_old_hook_changes_only_what_is_still_its_own(host, driver):
    host.server.own["discovery_install"] = "newer,gpu_model"
    host.on_server["gpu_cap"] = "by_hand"
    driver.has(A100)
    done = host.run("EXECHOST_STARTUP")
    assert set(done.values) == {*ONE_LOST, "gpu_mem", "gpu_mem_min"}
    assert done.log == ["res_discovery: " + delivery.OUT_OF_DATE]
    host.install("newer")
    assert set(host.run().values) == host.everything


def test_a_hook_that_was_removed_sends_nothing(host, driver):
    del host.server.own["discovery_install"]
    driver.has(A100)
    done = host.run("EXECHOST_STARTUP")
    assert (done.values, done.log) == ({}, ["res_discovery: " + delivery.REMOVED])


def test_a_rival_is_answered_once_for_each_of_its_values(host):
    sent = []
    for rival in ("b", "b", "b", "c"):
        host.memory["node1"]["os"] = host.on_server["os"] = rival
        sent.append(list(host.run().values))
    assert sent == [["os"], [], [], ["os"]]


def test_a_mom_that_has_never_shown_a_value_disputes_nothing(mom):
    mom.run()
    mom.memory["node1"] = {}
    assert mom.run().values == {}


TEXTS = st.fixed_dictionaries({name: st.sampled_from("12") for name in "abc"})
RUNS = st.lists(st.tuples(TEXTS, st.integers(0, 1), st.booleans(), st.booleans()))


@given(RUNS)
def test_after_each_run_with_an_answer_the_server_is_right_through_any_restarts(runs):
    """The server's hook saves after every second run, and a restart goes back to that."""
    last, live, saved = Delivery(), {}, {}
    for number, (wanted, slot, answers, restarts) in enumerate(runs):
        if restarts:
            live = dict(saved)
        occasion = Occasion({"n": wanted}, "n", {}, (slot,), 1, "i", dict.fromkeys("abc", "string"))
        answer = Answer("i", {"n": dict(live)}) if answers else None
        pending, last, _ = decide(last, occasion, lambda found=answer: found)
        saved.update((k, text) for k, text in pending.get("n", {}).items() if k not in live)
        live.update(pending.get("n", {}))
        assert live == wanted or not answers
        if number % 2:
            saved = dict(live)


def test_a_change_during_an_outage_is_still_looked_for_after_it():
    def run(last, wanted, shown, on_server):
        occasion = Occasion({"n": {"a": wanted}}, "n", shown, (0,), 1, "i", {"a": "string"})
        answer = on_server and Answer("i", {"n": {"a": on_server}})
        return decide(last, occasion, lambda: answer)

    last = run(Delivery(), "old", {}, "old").record
    last = run(last, "new", {}, None).record
    for _ in range(2 * CHECKS):
        last = run(last, "new", {"a": "old"}, None).record
    last = run(last, "new", {}, "new").record
    assert run(last, "new", {}, "old").pending == {"n": {"a": "new"}}
