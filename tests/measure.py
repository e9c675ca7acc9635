"""A pytest plugin that measures coverage in each process that runs tests, and in its helpers.

`coverage run` would measure only the process that hands the tests out. `make test` loads this
plugin with `-p tests.measure`.
"""

import marshal
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import coverage
import pytest

_measurement = _spool = None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests():
    """Starts before conftest.py is imported, so that the lines that run on import count."""
    global _measurement, _spool
    _measurement, _spool = coverage.Coverage(), Path(tempfile.mkdtemp(prefix="coverage."))
    _measurement.start()
    from res_discovery.system import supervisor

    run_tasks = supervisor.run_tasks
    supervisor.run_tasks = lambda tasks, deadline: run_tasks(_measured(tasks), deadline)


def _measured(tasks):
    """A helper is killed, so it saves its lines before it gives the last answer."""

    def last():
        result = tasks[-1]()
        _save_in_helper()
        return result

    return [*tasks[:-1], last] if tasks else []


def _save_in_helper():
    """Leaves a forked helper's lines in a file, for its parent to add to its own.

    `Coverage.save` builds a database, which takes longer than most helpers' work. There is no
    public way to read the lines without one.
    """
    (_spool / os.urandom(8).hex()).write_bytes(marshal.dumps(_measurement._collector.data))


def pytest_sessionfinish():
    _measurement.stop()
    lines = defaultdict(set)
    for path in _spool.iterdir():
        try:
            for source, numbers in marshal.loads(path.read_bytes()).items():
                lines[source] |= numbers
        except EOFError:  # The helper was killed while it wrote.
            continue
    _measurement.get_data().add_lines(lines)
    _measurement.save()
    shutil.rmtree(_spool, ignore_errors=True)
