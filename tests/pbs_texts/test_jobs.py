import subprocess
import sys

import pytest

from res_discovery.pbs import jobs

# Like OpenPBS 20's, it calls zlib and is not linked with it.
LIBRARY = "char *zlibVersion(void); int pbs_connect(char *server) { return -*zlibVersion(); }"


def test_a_library_that_does_not_name_zlib_loads(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "lib/libpbs.so.0"]
    subprocess.run(build, input=LIBRARY, text=True, check=True)
    monkeypatch.setenv("PBS_EXEC", str(tmp_path))
    # In a new process, since zlib stays loaded once any test has needed it.
    connect = "from res_discovery.pbs import jobs; jobs.connected().__enter__()"
    done = subprocess.run([sys.executable, "-c", connect], capture_output=True, text=True)
    assert "CommandError: cannot reach the PBS server" in done.stderr


@pytest.mark.parametrize("has_library", [True, False])
def test_a_job_is_altered_with_the_library_or_without(server, has_library):
    server.has_library = has_library
    job_id = server.submit("1:ncpus=1")
    with jobs.connected() as alter:
        alter(job_id, {"Priority": "5", "Resource_List.select": "2:ncpus=1"})
    job = jobs.read(job_id)
    assert job.get("Priority") == "5"
    assert job.resources() == {"select": "2:ncpus=1"}
