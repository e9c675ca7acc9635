"""The site's epilogue script runs from our hook. tests/pbs compares that with PBS's own run."""

import pytest

from ..job_double import running_job
from ..support import write_program, write_tree


@pytest.fixture
def job(host):
    job = running_job("1.head", "root", exec_vnode="(node1:ncpus=1)", ncpus="1")
    vars(job).update(Job_Name="a name", queue="workq", Account_Name=None, Exit_status=3)
    vars(job).update(session_id=77, sandbox=None, interactive=None, resources_used={"cput": 5})
    files = write_tree(host.home, {"spool/out": "", "spool/err": ""}) / "spool"
    job.stdout_file, job.stderr_file = (lambda: files / "out"), (lambda: files / "err")
    job.printed = lambda: [(files / name).read_text() for name in ("out", "err")]
    job.script = host.home / "mom_priv/epilogue"
    write_program(job.script, 'printf "%s|" "$@"; echo bad >&2')
    return job


def test_it_gets_its_ten_arguments_and_the_jobs_files(host, job):
    assert host.event("EXECJOB_EPILOGUE", job).accepted
    arguments = "1.head|root|-default-|a name|77|ncpus=1|cput=5|workq|null|3|"
    assert job.printed() == [arguments, "bad\n"]


def test_joined_output(host, job):
    job.Join_Path = "eo"
    host.event("EXECJOB_EPILOGUE", job)
    assert job.printed()[0] == ""
    assert job.printed()[1].endswith("|3|bad\n")


@pytest.mark.parametrize("cause", ["another host", "another hook", "open to others"])
def test_it_does_not_run_where_pbs_would_not_run_it(host, job, cause):
    if cause == "another host":
        job.in_ms_mom = lambda: False
    elif cause == "another hook":
        write_tree(host.home, {"mom_priv/hooks/theirs.HK": "event=execjob_epilogue\n"})
    else:
        job.script.chmod(0o775)
    assert host.event("EXECJOB_EPILOGUE", job).accepted
    assert job.printed() == ["", ""]


def test_it_is_stopped_at_the_moms_prologalarm(host, job):
    write_tree(host.home, {"mom_priv/config": "$prologalarm 1\n"})
    write_program(job.script, "sleep 1000")
    done = host.event("EXECJOB_EPILOGUE", job)
    assert done.accepted
    assert "did not finish in 1 s" in done.log[0]
