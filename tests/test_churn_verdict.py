"""The churn test's judge finds each thing that it is there to find."""

import pytest

from .pbs.churn.verdict import (
    Job,
    problems,
    stalled_cycles,
    starts_on_held_hosts,
    wrong_accounts,
    wrong_gpus,
    wrong_hosts,
)
from .standins.gpus import uuid


def ran(job, since=1, until=2, cards=(0,), told=None, done=True, mode=0):
    common = {"job": job, "run": job, "host": "node1", "cards": list(cards), "is_first": True}
    variables = {"CUDA_VISIBLE_DEVICES": told or ",".join(map(str, range(len(cards))))}
    return [
        {**common, "what": "start", "time": since, "variables": variables, "modes": [mode]},
        {**common, "what": "used", "span": (since, until)},
        *[{**common, "what": "done", "time": until}] * done,
    ]


@pytest.mark.parametrize(
    ("second", "found"),
    [
        (ran("b", 2, 3), []),
        ([], ["b never ran"]),
        (ran("b", 2, 3, done=False), ["b did not run to its end"]),
        (ran("b", 1.5, 3, [1]), ["b started before a had run"]),
        (ran("b", 1.5, 3), ["b started before", "card 0 of node1 was in both a and b"]),
        (ran("b", 2, 3, [0, 1]), ["b asked for (1,), could open [0, 1]"]),
        (ran("b", 2, 3, told="1"), ["b asked for (1,), could open [0], and was told"]),
        (ran("b", 2, 3, mode=3), ["b found its cards in modes [3]"]),
    ],
)
def test_what_is_wrong_with_the_second_job(second, found):
    jobs, diary = [Job("a", (1,)), Job("b", (1,), ("a",))], ran("a") + second
    said = [*problems(jobs, [], diary), *wrong_gpus(jobs, diary)]
    assert [line[: len(start)] for line, start in zip(said, found)] == found
    assert len(said) == len(found)


def test_a_job_is_excused_with_the_one_that_it_waits_for_and_needs_all_its_tasks():
    jobs = [Job("a"), Job("b", after=("a",)), Job("c", (1, 1))]
    assert list(problems(jobs, ["a"], ran("c"))) == ["c did not run to its end"]


def logged(second, text):
    return f"01/01/2026 10:00:{second:02};0100;Server@head;{text}\n"


def changed(second, name, value):
    return logged(
        second, f"Node;n1;Updated vnode n1's resource resources_available.{name}={value} per mom"
    )


@pytest.mark.parametrize(
    ("before", "vnodes", "is_wrong"),
    [
        (changed(1, "degraded", 1), "(n2:ncpus=1)+(n1:ncpus=1)", True),
        (changed(1, "degraded", 1), "(n2:ncpus=1)", False),
        (changed(5, "degraded", 1), "(n1:ncpus=1)", False),
        (changed(1, "degraded", 1) + changed(2, "degraded", 0), "(n1:ncpus=1)", False),
        (changed(1, "degraded", 1) + logged(2, "Log;Log opened"), "(n1:ncpus=1)", False),
        (changed(1, "gpu_degraded", 1), "(n1:ngpus=1+n1[0]:ncpus=1)", True),
        (changed(1, "gpu_degraded", 1), "(n1:ncpus=1:ngpus=0)", False),
    ],
)
def test_a_start_on_a_held_host(before, vnodes, is_wrong):
    run = logged(6, f"Job;1.head;Job Run at request of Scheduler@head on exec_vnode {vnodes}")
    cycles = logged(4, "Req;;Starting Scheduling Cycle")
    assert bool(starts_on_held_hosts(before + run, cycles)) == is_wrong


def test_a_card_of_another_pool():
    jobs = [Job("a", (1,), counter="small"), Job("b", (1,), counter="small")]
    diary = ran("a") + ran("b", cards=[6])
    assert list(wrong_gpus(jobs, diary)) == ["a asked for small, and got [0]"]


@pytest.mark.parametrize(
    ("hosts", "is_wrong"),
    [
        ((), False),
        (((0, ("node1", "node2")),), False),
        (((0, ("node2",)),), True),
        (((0, ("node2",)), (4, ("node1",))), False),
        (((0, ("node1",)), (4, ("node2",))), True),
        (((0, ("node1",)), (6, ("node2",))), False),
    ],
)
def test_a_start_is_judged_by_the_request_of_its_time(hosts, is_wrong):
    found = list(wrong_hosts([Job("a", hosts=hosts)], ran("a", since=5, until=7)))
    assert found == (["a asked for node2, and ran on node1"] if is_wrong else [])


def test_a_card_that_has_brought_no_gpu():
    (found,) = wrong_gpus([Job("a", (1,))], ran("a", cards=[]))
    assert found.startswith("a asked for (1,), could open []")


def test_an_e_record_that_names_other_gpus():
    accounted = {job: {"gpu_ids": {"node1": [uuid(0)]}} for job in "ab"}
    (found,) = wrong_accounts([Job("a"), Job("b")], ran("a") + ran("b", cards=[1]), accounted)
    assert found.startswith("b had")


def test_a_stalled_cycle_counts_unless_its_job_had_just_ended():
    def stalls(error):
        log = f"x;1.head;Failed to run: {error}\n01/02/2026 03:04:05;Cycle duration of 20 seconds"
        return stalled_cycles(log)

    assert stalls("Job has finished (15139)") == []
    assert stalls("Execution server rejected request (15041)") == [
        "a cycle stalled at 01/02/2026 03:04:05"
    ]
