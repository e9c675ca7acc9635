"""A task's text never reaches the log, and reaches the task whole."""

import os

import pytest

from res_discovery.gpu_jobs.task_text import is_whole

from ..job_double import RUNNING, JobPbs
from ..support import write_tree


def written(argument, variables=b"A=1"):
    return (
        b"pbs.event().progname=echo\npbs.event().argv[0]=echo\npbs.event().argv[1]=%s\n"
        b'pbs.event().env="""%s"""\npbs.event().job.id=1.head\n' % (argument, variables)
    )


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        (written(b"one two"), "one two", True),
        (written("\u00e9".encode(), b"A=one\ntwo"), "\u00e9", True),
        (written(b"one\ntwo"), "one", False),
        (written(b"one\n"), "one", False),
        (written(b" one "), "one", False),
        (written(b"one", b'A=x"""\ny'), "one", False),
    ],
)
def test_what_the_hook_is_given_is_held_against_what_the_mom_wrote(text, given, expected):
    assert is_whole(text, "echo", ["echo", given]) == expected


@pytest.fixture
def undecodable_task(host, monkeypatch):
    """Launches a later task whose text PBS could not decode."""

    def launch(job):
        def leave(status):
            pbs.has_left = status == 0
            raise SystemExit

        monkeypatch.setattr(os, "_exit", leave)
        job.substate, host.fenced = RUNNING, {}
        pbs = JobPbs(host.home, "EXECJOB_LAUNCH", job=job, progname="echo", env=None)
        pbs.has_left = False
        return pbs.run("job_gpus.py", SITE=host.site)

    return launch


@pytest.mark.parametrize("ngpus", [0, 1])
def test_such_a_task_is_fenced_and_pbs_gets_no_answer(host, undecodable_task, ngpus):
    job = host.start(ngpus)
    done = undecodable_task(job)
    assert done.has_left
    assert job.id in host.fenced


def test_it_is_refused_where_only_a_variable_names_its_gpus(host, undecodable_task):
    host.can_fence = False
    assert "put it in a script" in undecodable_task(host.start()).refusal


def test_it_is_refused_where_the_sites_launch_hook_would_be_skipped(host, undecodable_task):
    write_tree(host.home, {"mom_priv/hooks/theirs.HK": "event=execjob_launch\n"})
    assert "not UTF-8" in undecodable_task(host.start()).refusal


def test_where_pbs_has_no_mask_to_clear_the_log_is_closed_after_a_launch(host):
    path = write_tree(host.home, {"mom_logs/today": ""}) / "mom_logs/today"
    with open(path, "w") as log:
        host.start()
        log.write("env new: TOKEN=secret")
    assert path.read_text() == ""
