"""The built bundle, run as PBS runs it: no site-packages, -OO, an ASCII locale, signals blocked."""

import base64
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest

from res_discovery.bundle import builder
from res_discovery.model.site_facts import SiteFacts

from .. import pbs_double
from ..standins.gpus import T4
from ..support import BARE_MACHINE, cli, find_python, needs_root, write_config, write_tree

ON_A_HOST = SiteFacts(installation="this")
BLOCKED = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGCHLD)


def as_a_mom_does():
    signal.pthread_sigmask(signal.SIG_BLOCK, BLOCKED)
    os.close(0)


class Installed:
    def __init__(self, home):
        self.home, self.folder = home, home / "mom_priv/res_discovery"
        self.script = pbs_double.write_definitions(home, rack="string").with_name("renamed.PY")
        self.script.write_bytes(builder.script())
        self.configure()

    def configure(self, **keys):
        self.config = write_config(self.home / "config", refresh=30_000_000, **keys)

    def start(self, kind="EXECHOST_PERIODIC", python=sys.executable, prefix=()):
        environment = {"PATH": "/bin:/usr/bin", "LC_ALL": "C", "PBS_HOOK_CONFIG_FILE": self.config}
        environment.update((k, os.environ.get(k, "")) for k in ("STANDIN_NVML", "AS_MOM_HOME"))
        argv = [
            *prefix,
            python,
            "-I",
            "-S",
            "-OO",
            pbs_double.__file__,
            self.home,
            kind,
            self.script,
        ]
        return subprocess.Popen(
            argv, env=environment, stdout=subprocess.PIPE, preexec_fn=as_a_mom_does
        )

    def run(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def files(self):
        return [path for path in self.folder.rglob("*") if path.is_file()]


def finish(process):
    result = json.loads(process.communicate(timeout=120)[0])
    assert result["accepted"]
    return result


def published_all(result):
    return (
        result["values"].get("discovery_errors") == "None"
        and result["values"]["cpu_arch"] != "None"
    )


@pytest.fixture
def installed(tmp_path):
    return Installed(tmp_path / "home")


@pytest.mark.parametrize("version", [f"3.{minor}" for minor in range(6, 14)])
def test_on_each_python(installed, driver, version, tmp_path):
    python = find_python(version)
    driver.has(T4)
    (tmp_path / "é").write_text("r12")
    installed.configure(
        gpu=driver.config, custom={"rack": {"type": "string", "file": f"{tmp_path}/é"}}
    )
    first = installed.run("EXECHOST_STARTUP", python)
    assert published_all(first), first["log"]
    assert (first["values"]["gpu_mem"], first["values"]["rack"]) == ("15360mb", "r12")
    steady = installed.run(python=python)
    assert (steady["values"], steady["log"]) == ({}, [])
    assert not {"zipfile", "res_discovery.config.field"} & set(steady["modules"])

    command = [python, "-I", "-S", BARE_MACHINE, installed.script]
    shown = subprocess.check_output([*command, "show", "--json", "--config", installed.config])
    assert json.loads(shown)["resources"]["gpu_cap"][0] == "sm_75"
    subprocess.run([*command, "bundle", "-o", tmp_path / "again"], check=True)
    assert (tmp_path / "again").read_bytes() == installed.script.read_bytes()


@pytest.mark.parametrize("version", ["3.6", "3.13"])
def test_a_steady_run_imports_nothing_slow(installed, version):
    python, slow = find_python(version), {"json", "re", "typing", "enum", "subprocess", "zipfile"}
    rule = {"if": {"hostname": "^n", "spec": 2}, "unless": {"mem": "1pb"}, "then": "fast"}
    custom = {
        "rack": {"type": "string", "file": "/proc/sys/kernel/ostype"},
        "word": {"type": "string", "rules": rule},
    }
    installed.configure(custom=custom, spec={"^n": 2})
    assert {"json", "re", "typing"} <= set(installed.run(python=python)["modules"])
    steady = installed.run(python=python)["modules"]
    assert [name for name in steady if name in slow or "admin" in name] == []


@pytest.mark.parametrize("config", ["{}", '{"cgroup": {"devices": {"enabled": false}}}'])
def test_nor_with_gpu_assign_beside_another_job_hook(installed, config):
    files = {"other.HK": "event=execjob_begin\n", "other.CF": config}
    write_tree(installed.home / "mom_priv/hooks", files)
    installed.configure(gpu={"assign": True})
    assert "json" in installed.run()["modules"]
    assert not {"json", "re", "typing"} & set(installed.run()["modules"])


def test_the_moms_own_home_is_used(installed, monkeypatch):
    monkeypatch.setenv("AS_MOM_HOME", "1")
    assert published_all(installed.run())
    assert sorted(os.listdir(installed.folder)) == ["code", "hosts"]


def test_a_python_without_ctypes_loses_nothing_of_the_cpu(installed):
    whole = installed.run()["values"]
    shutil.rmtree(installed.folder)
    script = installed.script.read_bytes()
    installed.script.write_bytes(b"import sys; sys.modules['_ctypes'] = None\n" + script)
    assert installed.run()["values"] == whole


def test_another_event_touches_nothing(installed):
    result = installed.run("PERIODIC")
    assert ("res_discovery" in result["modules"], installed.folder.exists()) == (False, False)


def test_it_carries_source_and_licences(installed):
    encoded = installed.script.read_bytes().split(b"\n# archive ")[-1].split(b"\n", 1)[1]
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(encoded)))
    licensed = {name.split("/")[1] for name in archive.namelist() if name.startswith("licenses/")}
    assert licensed == {"archspec", "nvidia_ml_py", "py_cpuinfo"}
    assert b"Redistribution and use" in archive.read("licenses/nvidia_ml_py/LICENSE")
    assert not [name for name in archive.namelist() if name.endswith((".pyc", ".so"))]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: data.replace(b"e", b"f")],
)
def test_damaged_files_are_replaced(installed, damage):
    installed.run()
    installed.run()
    for path in installed.files():
        path.write_bytes(damage(path.read_bytes()))
    assert published_all(installed.run())
    assert installed.run()["values"] == {}


def test_a_kill_at_any_point(installed):
    moments = random.Random(1)
    for _ in range(8):
        process = installed.start()
        time.sleep(moments.uniform(0.03, 0.25))
        process.kill()
        process.communicate()
    assert published_all(installed.run("EXECHOST_STARTUP"))
    assert installed.run()["values"] == {}


def test_runs_at_once(installed):
    runs = [installed.start("EXECHOST_STARTUP") for _ in range(4)]
    assert all(published_all(finish(process)) for process in runs)
    assert installed.run()["values"] == {}


def test_an_upgrade_and_a_downgrade_publish_everything_and_remove_older_code(installed):
    build, script = builder.build_name(), installed.script.read_bytes()
    names = [build, "0123456789abcdef", "fedcba9876543210", build]
    for count, name in enumerate(names, 1):
        installed.script.write_bytes(script.replace(build.encode(), name.encode()))
        assert published_all(installed.run())
        assert set(os.listdir(installed.folder / "code")) == set(names[:count][-2:])


@pytest.mark.parametrize("length", [2**16, 5 * 2**16 + 1])
def test_a_script_that_the_mom_is_still_writing_loads_from_another_of_its_build(installed, length):
    script = installed.script.read_bytes()
    installed.script.write_bytes(script[:length])
    assert "is not whole" in installed.run()["log"][0]
    installed.script.with_name("res_discovery_gpu_end.PY").write_bytes(script)
    assert published_all(installed.run())


@needs_root
@pytest.mark.parametrize("options", ["ro", "size=4k"])
def test_a_read_only_or_full_disk(installed, options):
    installed.folder.mkdir()
    mounts = f'mount -t tmpfs -o mode=700,{options} x "$0"; mount -t tmpfs -o mode=755 x /run'
    prefix = ["unshare", "--mount", "sh", "-ec", mounts + '; exec "$@"', installed.folder]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("cannot make a mount namespace here")
    assert published_all(installed.run(prefix=prefix))


@needs_root
@pytest.mark.parametrize("step", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("expose", [lambda p: p.chmod(0o777), lambda p: os.chown(p, 12345, 0)])
def test_code_that_others_could_have_written_is_not_loaded(installed, step, expose):
    from res_discovery.system.files import save

    installed.run()
    cached = next(installed.folder.glob("code/*/res_discovery.hook.one_run.*"))
    save(
        str(cached),
        compile("def run(pbs, _): pbs.logmsg(0, 'planted')", "x.py", "exec"),
    )
    assert installed.run()["log"] == ["planted"]
    (usual,) = installed.folder.glob("code/*/usual.*")
    for path in [[cached, usual], *([folder] for folder in cached.parents)][step]:
        expose(path)
    assert published_all(installed.run("EXECHOST_STARTUP"))


def modules_in(script):
    encoded = script.split(b"\n# archive ")[-1].split(b"\n", 1)[1]
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(encoded)))
    return {name: archive.read(name) for name in archive.namelist() if "res_discovery/" in name}


def rooms_in(script):
    return {os.path.dirname(path).partition("/")[2] for path in modules_in(script)}


def test_each_script_holds_only_what_it_can_run():
    of_the_server = {"server", "server/submit", "requests"}
    of_the_command = {"admin/cluster", "admin/deploy"}
    plain, assigning = (ON_A_HOST._replace(assigns_gpus=choice) for choice in (False, True))
    assert not rooms_in(builder.script(site=plain)) & {*of_the_server, *of_the_command, "gpu_jobs"}
    assert "gpu_jobs" in rooms_in(builder.script(site=assigning))
    assert not rooms_in(builder.script("job_gpus_hook")) & {*of_the_server, "admin", "hook"}
    for hook in ("submit_hook", "server_hook"):
        assert not rooms_in(builder.script(hook, "server")) & {"admin", "hook", "gpu_jobs"}
    assert rooms_in(builder.script()) >= {*of_the_server, *of_the_command, "gpu_jobs"}


@pytest.mark.parametrize("version", ["3.6", "3.13"])
def test_a_hosts_script_publishes_shows_and_captures(installed, driver, version, tmp_path):
    python = find_python(version)
    driver.has(T4)
    installed.configure(gpu=driver.config)
    # The double's server knows of no installation.
    installed.script.write_bytes(builder.script(site=ON_A_HOST).replace(b"'this'", b"''", 1))
    assert published_all(installed.run("EXECHOST_STARTUP", python))

    def command(*arguments):
        argv = [python, "-I", "-S", BARE_MACHINE, installed.script, *arguments]
        return subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)

    assert "sm_75" in command("show", "--config", installed.config).stdout
    assert command("capture", "-o", "c.tgz", "--config", installed.config).returncode == 0
    assert "sm_75" in cli("show", "--root", tmp_path / "c.tgz").stdout
    assert "use the command `res-discovery`" in command("show", "--root", "c.tgz").stderr
    assert "invalid choice" in command("install").stderr


def test_a_hosts_script_that_cannot_assign_says_so_and_publishes_the_rest(installed, driver):
    driver.has(T4)
    installed.configure(gpu={**driver.config, "assign": True, "pools": {"nt4": {"gpu_count": 1}}})
    installed.script.write_bytes(builder.script(site=ON_A_HOST).replace(b"'this'", b"''", 1))
    result = installed.run()
    assert result["values"]["gpu_count"] == 1
    assert "gpu.assign is off until you run `res-discovery install`" in result["log"][0]
