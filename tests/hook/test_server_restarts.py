"""A restarted server has old values, so the hook sends all when it may have met one."""

import os

import pytest

from res_discovery.hook import mom_log

from ..pbs_double import Daemon
from ..standins.gpus import T4


@pytest.fixture
def settled(mom):
    mom.everything = mom.run().values.keys()
    assert mom.run().values == {}
    return mom


def sends_all_once(mom):
    return [mom.run().values.keys() for _ in range(2)] == [mom.everything, set()]


def test_every_vnode_gets_everything_once_and_nothing_is_logged(settled):
    settled.memory["node1[0]"] = {}
    words = settled.run().written["node1[0]"]
    settled.daemon.meet_server()
    done = settled.run()
    assert (done.values.keys(), done.written["node1[0]"], done.log) == (
        settled.everything,
        words,
        [],
    )
    assert settled.run().values == {}


def test_other_lines_and_a_new_day_cost_nothing(settled):
    state = (settled.folder / "state").read_bytes()
    settled.daemon.log("Job 7 started")
    assert (settled.run().values, (settled.folder / "state").read_bytes()) == ({}, state)
    settled.daemon.start_day("20260102")
    assert settled.run().values == {}


@pytest.mark.parametrize("steps", ["greet day2", "day2 greet", "day2 greet day3"])
def test_a_restart_around_midnight(settled, steps):
    for step in steps.split():
        if step == "greet":
            settled.daemon.meet_server()
        else:
            settled.daemon.start_day("2026010" + step[-1])
    assert sends_all_once(settled)


def test_a_log_that_was_cut_and_has_grown_again(settled):
    settled.daemon.meet_server()
    os.truncate(settled.daemon.logs / "20260101", 0)
    settled.daemon.log("x" * 500)
    assert sends_all_once(settled)


def test_a_log_that_was_removed_is_still_followed(settled):
    (settled.daemon.logs / "20260101").unlink()
    assert sends_all_once(settled)
    settled.daemon.meet_server()
    assert sends_all_once(settled)


@pytest.mark.parametrize("start", ["ReplyHello", "Hello"])
@pytest.mark.parametrize("middle", ["", " (no inventory required)"])
def test_the_greetings_of_each_release_of_pbs(settled, start, middle):
    settled.daemon.log(f"{start}{middle} from server at 192.0.2.1:15001")
    assert sends_all_once(settled)


def test_a_long_stretch(settled, monkeypatch):
    log = settled.daemon.logs / "20260101"
    with open(log, "ab") as file:  # The greeting lies across two blocks.
        file.write(b"x" * (2**16 - 4) + b"ReplyHello from server")
    assert sends_all_once(settled)
    monkeypatch.setattr(mom_log, "READ_LIMIT", 100)
    settled.daemon.log("x" * 200)
    assert sends_all_once(settled)


def full_disk(mom):
    full = os.statvfs_result((4096, 4096, 1000, *[0] * 7))
    mom.monkeypatch.setattr(mom_log.os, "statvfs", lambda _: full)


def another_wording(mom):
    mom.daemon.stop()
    mom.daemon = Daemon(mom.home, greeting=b"Good morning")


@pytest.mark.parametrize(
    ("blind", "cause"),
    [
        (lambda mom: mom.daemon.options.__setitem__(-1, "973"), "$logevent"),
        (lambda mom: mom.daemon.options.__setitem__(1, "/elsewhere"), "no log open"),
        (lambda mom: (mom.home / "mom_priv/mom.lock").unlink(), "mom.lock"),
        (full_disk, "is full"),
        (another_wording, "does not log"),
    ],
)
def test_where_the_log_is_no_witness_every_run_sends_all(settled, blind, cause):
    blind(settled)
    first, second = settled.run(), settled.run()
    assert first.values.keys() == second.values.keys() == settled.everything
    assert (cause in first.log[0], second.log) == (True, [])


def test_the_last_value_of_a_probe_that_times_out_is_sent_too(mom, driver):
    mom.configure(gpu=driver.config, timeout=1.5)
    for cards in ([T4, T4], [T4]):
        driver.has(*cards)
        mom.run()
    driver.has(T4, quirks=["init_ms 100000000"])
    mom.daemon.meet_server()
    assert mom.run().values["gpu_count"] == 1
