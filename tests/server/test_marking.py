"""The life of a word of `discovery_match`, and the hurrying of the periodic hook."""

import shutil

import pytest

from res_discovery.server import marking, schedulers, words

from ..job_double import JobPbs
from .small_site import L40S, PERIOD, V100, Refused, found_on

WORD = "os~^el9"
LONG_AFTER = marking.LINGER_SECONDS + 1


def folder(site):
    return site.home / "server_priv/res_discovery"


def noted(site):
    return {tuple(need) for need in words.Notes(site.server_priv).read()}


def outlives_lingering(site):
    site.settle()
    for _ in range(3):
        site.period(after=LONG_AFTER)
    return site.words_on("n2") == WORD


def test_a_new_word_is_set_then_a_cycle_starts_and_the_period_comes_back(each_site):
    each_site.qsub("os=^el9")
    assert each_site.is_hurried()
    assert each_site.period() == {"n2", "n3"}
    assert not each_site.has_started_a_cycle()
    assert each_site.period() == set()
    assert each_site.has_started_a_cycle()
    assert each_site.commands[-1] == words.period_command(PERIOD)
    each_site.qsub("os=^el9", user="bob")
    assert not each_site.is_hurried()


def test_a_word_that_no_host_satisfies_costs_one_run(site):
    site.qsub("os=el7|el6")
    assert site.period() == set()
    assert not site.is_hurried()


def test_an_idle_run_writes_nothing_and_searches_no_jobs(each_site):
    def files():
        return {path: path.stat().st_mtime_ns for path in each_site.home.rglob("*")}

    each_site.qsub("os=^el9")
    each_site.settle()
    each_site.period(after=PERIOD)
    before = files()
    assert each_site.period(after=PERIOD) == set()
    assert files() == before
    assert each_site.commands == []
    assert each_site.log == []
    assert "jobs" not in each_site.questions


def test_a_word_whose_hurry_was_lost_is_set_in_the_next_period(site):
    site.loses_commands = True
    site.qsub("os=^el9")
    assert not site.is_hurried()
    assert site.period(after=PERIOD) == {"n2", "n3"}
    assert site.is_hurried()
    site.period()
    assert site.has_started_a_cycle()


def test_a_word_that_comes_during_the_last_hurried_run_is_not_left_waiting(site, monkeypatch):
    def meanwhile(*_):
        words.Notes(site.server_priv).admit({WORD}, "bob")
        return []

    site.qsub("os=el7|el6")
    monkeypatch.setattr(schedulers, "find", meanwhile)
    site.period()
    assert site.is_hurried()
    assert site.period() == {"n2", "n3"}


def test_the_last_of_a_stream_of_words_gets_its_cycle_promptly(site):
    cycles = 0
    for number in range(14):
        site.qsub(f"host=^x{number}")
        site.period()
        cycles += site.has_started_a_cycle()
    assert cycles == 7
    assert site.is_hurried()
    site.period()
    assert site.has_started_a_cycle()


def test_it_stops_hurrying_if_pbs_never_takes_the_words(site):
    site.drops_answers = True
    site.qsub("os=^el9")
    for _ in range(12):
        site.period()
    assert not site.is_hurried()
    site.drops_answers = False
    site.period()
    site.period()
    assert site.has_started_a_cycle()


def test_a_fault_is_not_repeated_every_second(site, monkeypatch):
    site.qsub("os=^el9")
    monkeypatch.setattr(marking, "wanted", None)
    site.period()
    assert "TypeError" in site.log[0]
    assert not site.is_hurried()


def test_the_period_comes_back_though_the_resource_has_been_deleted(site):
    site.qsub("os=^el9")
    resourcedef = site.home / "server_priv/resourcedef"
    resourcedef.write_text(resourcedef.read_text().replace("discovery_match", "other"))
    site.period()
    assert not site.is_hurried()
    with pytest.raises(Refused, match="must run `install`"):
        site.qsub("os=^el9")


def test_a_summary_that_cannot_be_written_stops_no_word(site):
    (folder(site) / "vnodes").unlink()
    (folder(site) / "vnodes").mkdir()
    site.qsub("os=^el9")
    assert site.period() == {"n2", "n3"}
    assert "cannot tell the submit hook" in site.log[0]


def test_the_words_follow_a_swapped_card_and_a_new_host(each_site):
    job = each_site.qsub("gpu_model=l40s|h100")
    assert each_site.hosts_for(job) == {"n4"}
    stale = each_site.words_on("n4")
    each_site.add("n4", found_on([V100]), ngpus=1, discovery_match=stale)
    each_site.add("n6", found_on([L40S]), ngpus=1)
    assert each_site.period() == {"n4", "n6"}
    assert each_site.words_on("n4") == "None"
    each_site.period()
    assert each_site.has_started_a_cycle()
    assert each_site.hosts_for(job) == {"n6"}


def test_an_indirect_list_of_words_is_never_overwritten(site):
    site.vnodes["n2"]["discovery_match"] = "@n3"
    site.qsub("os=^el9")
    assert site.period() == {"n3"}


@pytest.mark.parametrize("state", ["JOB_STATE_FINISHED", "JOB_STATE_MOVED"])
def test_a_word_lives_as_long_as_its_last_job_and_then_lingers(site, state):
    first, second = site.qsub("os=^el9"), site.qsub("os=^el9")
    second.job_state = getattr(JobPbs, state)
    first.job_state = JobPbs.JOB_STATE_RUNNING
    assert outlives_lingering(site)
    del site.jobs[first.id]
    site.period(after=PERIOD)
    assert noted(site) == set()
    assert site.words_on("n2") == WORD
    site.period(after=LONG_AFTER)
    assert site.words_on("n2") == "None"


def test_a_word_lives_while_a_reservation_needs_it(site):
    with pytest.raises(Refused):
        site.rsub("select=1:os=^el9")
    site.settle()
    site.period(after=PERIOD)
    site.rsub("select=1:os=^el9")
    assert outlives_lingering(site)
    site.reservations.clear()
    assert not outlives_lingering(site)


def test_but_not_once_qalter_has_replaced_it(site):
    job = site.qsub("os=^el9")
    assert outlives_lingering(site)
    site.qalter(job, "os=el9")
    assert not outlives_lingering(site)


@pytest.mark.parametrize("lost", [["seen"], ["words"], ["vnodes"], ["seen", "words", "vnodes"]])
def test_lost_files_lose_no_word(site, lost):
    site.qsub("os=^el9")
    site.settle()
    for path in (folder(site) / name for name in lost):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    assert site.period() == set()
    assert outlives_lingering(site)
    assert noted(site) == {(WORD, "ann")}


def test_a_damaged_note_is_written_anew(site):
    site.qsub("os=^el9")
    (note,) = (folder(site) / "words").iterdir()
    note.write_text("")
    site.qsub("os=^el9")
    assert noted(site) == {(WORD, "ann")}


def test_a_user_can_have_32_words(site):
    jobs = [site.qsub(f"host=^x{number}") for number in range(32)]
    with pytest.raises(Refused, match="your jobs can have 32"):
        site.qsub("host=^y")
    with pytest.raises(Refused, match="your jobs can have 32"):
        site.qalter(jobs[0], "host=^y")  # An operator's change counts for the job's owner.
    site.qsub("host=^x5")
    site.qsub("host=^y", user="bob")
    del site.jobs[jobs[0].id]
    site.period(after=PERIOD)
    site.qsub("host=^y")


def test_all_users_can_have_512_and_idle_words_make_room(site):
    notes = words.Notes(site.server_priv)
    for number in range(511):
        notes.write(words.Need(f"host~^x{number}", f"user{number // 32}"))
    site.qsub("host=^y")
    with pytest.raises(Refused, match="all jobs can have 512"):
        site.qsub("host=^z")
    site.qsub("host=^x7")
    site.settle()
    site.period(after=PERIOD)
    site.qsub("host=^z")
    site.period(after=PERIOD)
    held = site.words_on("n1").split(",")
    assert len(held) == 512
    assert {"host~^x7", "host~^y", "host~^z"} <= set(held)
