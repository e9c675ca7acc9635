import subprocess

import pytest

from res_discovery.pbs import jobs
from res_discovery.system.errors import CommandError

# Like OpenPBS 20's, it calls zlib and is not linked with it.
LIBRARY = "char *zlibVersion(void); int pbs_connect(char *server) { return -*zlibVersion(); }"


def test_a_library_that_does_not_name_zlib_loads(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "lib/libpbs.so.0"]
    subprocess.run(build, input=LIBRARY, text=True, check=True)
    monkeypatch.setenv("PBS_EXEC", str(tmp_path))
    with pytest.raises(CommandError, match="cannot reach the PBS server"), jobs.connected():
        pass
