"""Records what the commands print and the hook assigns, to compare before and after a change.

    python -m tests.outputs before; ...; python -m tests.outputs after; diff -r before after

It covers the captures and listings in `../shared` where they exist, and generated sites.
"""

import json
import os
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from . import generated_sites, machine
from .pbs_double import Mom
from .server_double import Server
from .support import CASES, CORPUS, PROJECT, cli, write_config, write_tree

KIND = {"type": "string", "rules": [{"if": {"gpu_count": 1}, "then": "gpu"}, {"then": "cpu"}]}
TAGS = [
    {"if": {"cpu_flag": "avx2"}, "unless": {"gpu_vendor": "amd"}, "then": ["fast", "new one"]},
    {"if": [{"mem": "1gb", "hostname": "^node"}, {"gpu_mem": "40gb"}], "then": "big"},
]
CONFIGS = {
    "default": {},
    "trimmed": {"publish": ["gpu_cap", "gpu_mem_min", "os"], "single_value": ["os"]},
    "renamed": {
        "rename": {"gpu_model": "Card", "gpu_mem": "vram", "degraded": "sick"},
        "disable": ["os", "cgroups"],
        "overrides": {"^node1$": {"vram": "12gb", "cpu_vendor": None}, "^other": {"Card": "x"}},
        "expect": {"^": {"Card": "a100", "mem": "9tb", "os": "el9"}},
        "health": {"block": {"mem": False}, "ignore": {"^node": ["gpu_link"]}},
    },
    "own": {
        "disable": ["gpu_cap"],
        "spec": {"^node": 4.5},
        "cgroup": {"memory": {"exclude_hosts": ["node1", "other"]}},
        "custom": {
            "gpu_cap": {"type": "string", "rules": [{"if": {"gpu_cap": "sm_90"}, "then": "H"}]},
            "gpu_sliced": {"exists": "/proc"},
            "kind": KIND,
            "tags": {"type": "array", "rules": TAGS},
            "rack": {"hostname": "^(n)ode"},
        },
    },
    "pools": {"gpu": {"assign": True, "pools": {"nbig": {"gpu_mem": "100gb"}}}},
    "counted": {"gpu": {"set_ngpus": True}, "only_hosts": ["^node1$"]},
}
REQUESTS = [
    "select=1:ncpus=1",
    "select=2:gpu_cap=sm_80",
    "select=1:gpu_model=A100:ncpus=4+3:cpu_arch=zen3",
    "select=1:ngpus=4:gpu_mem=70gb",
    "nodes=2:ppn=4,os=el9",
    "select=90:gpu_type=H100",
]
CHANGING = {
    r"\d+\.\d{3} s": "TIME",
    r'"(seconds|bytes)": [\d.e-]+': "NUMBER",
    r"\b[0-9a-f]{16}(\.[0-9a-f]{8})?\b": "BUILD",
    r"\d{4}-\d\d-\d\d[T ][\d:+]+": "DATE",
    r"\d{8}-\d{6}": "DATE",
    r"[\d.]+ KiB": "SIZE",
}


class Recorder:
    def __init__(self, folder, scratch):
        self.folder, self.scratch = folder, scratch

    def write(self, subject, text):
        text = text.replace(str(self.scratch), "SCRATCH").replace(str(PROJECT.parent), "TOP")
        for pattern, word in CHANGING.items():
            text = re.sub(pattern, word, text)
        with open(self.folder / subject, "a", errors="backslashreplace") as file:
            file.write(text + "\n")

    def command(self, subject, *arguments):
        done = cli(*arguments)
        typed = " ".join(map(str, arguments))
        self.write(subject, f"$ {typed}\n{done.stdout}{done.stderr}status {done.returncode}")

    def both_forms(self, subject, *arguments):
        self.command(subject, *arguments)
        self.command(subject, *arguments, "--json")

    def config(self, name):
        return write_config(self.scratch / f"{name}.json", **CONFIGS[name])


def machines(recorder):
    trees = [*CORPUS.glob("sysfs/*"), *PROJECT.glob("tests/captures/*")]
    trees += [path for path in CASES.glob("*") if {"sys", "proc"} & set(_names_in(path))]
    for tree in sorted(trees):
        recorder.both_forms("show-" + tree.name, "show", "--root", tree)
    for tree in (PROJECT / "tests/captures/h200", PROJECT / "tests/formats/capture-1"):
        for name in CONFIGS:
            options = ["--config", recorder.config(name), "--hostname", "node1"]
            recorder.both_forms("show-" + name, "show", "--root", tree, *options)
    for folder, place in (("cpuinfo", "proc/cpuinfo"), ("os-release", "etc/os-release")):
        for path in sorted(CORPUS.glob(folder + "/*")):
            root = write_tree(recorder.scratch / folder, {place: path.read_bytes()})
            recorder.command("show-" + folder, "show", "--root", root, "--json")


def _names_in(path):
    return os.listdir(path) if path.is_dir() else []


def captures(recorder):
    path = recorder.scratch / "capture.tar.gz"
    for name in CONFIGS:
        options = ["--config", recorder.config(name), "--hostname", "node1"]
        recorder.both_forms("capture", "check-config", recorder.config(name))
        recorder.both_forms("capture", "capture", "-o", path, *options)
        recorder.both_forms("capture", "show", "--root", path)
        with tarfile.open(path) as archive:
            config = json.load(archive.extractfile("res-discovery/config.json"))
        recorder.write("capture-config", json.dumps(config, indent=1, sort_keys=True))


def listings(recorder):
    paths = sorted([*CASES.glob("*.txt"), *CASES.glob("*/nodes.txt")])
    for seed in range(3):
        paths.append(recorder.scratch / f"site{seed}.txt")
        paths[-1].write_text(generated_sites.listing(generated_sites.generate(seed)))
    for path in paths:
        subject = "listing-" + (path.parent.name if path.name == "nodes.txt" else path.stem)
        commands = [["inventory"], ["offers"], ["expect"], ["learn", "gpu_type", "class"]]
        for command in commands + [["match", request] for request in REQUESTS]:
            recorder.both_forms(subject, *command, "--from", path)
        recorder.command(subject, "inventory", "--prometheus", "--from", path)
        for name in ("renamed", "own", "pools"):
            for command in ("inventory", "offers"):
                recorder.command(
                    subject, command, "--from", path, "--config", recorder.config(name)
                )


def installations(recorder, patch):
    server = Server(recorder.scratch / "head").take_over(patch)
    hosts = list(generated_sites.generate(1, kinds=3, sizes=(2, 2)).values())
    server.add_vnodes(*(f"node{number}" for number in range(len(hosts))))
    for name in CONFIGS:
        subject = "install-" + name
        install = ["install", "--config", recorder.config(name), "--force", "--adopt"]
        install += ["--job-hooks", "--gate"] if name == "pools" else []
        recorder.both_forms(subject, *install, "--dry-run")
        recorder.command(subject, *install)
        for vnode, values in zip(server.nodes, hosts):
            server.report(vnode, **{k: str(v) for k, v in values.items() if k in server.resources})
        server.submit("1:gpu_mem_min=40gb")
        for command in (["doctor"], ["clear", "--dry-run"], ["uninstall", "--dry-run"]):
            recorder.both_forms(subject, *command)
    server.jobs.clear()
    recorder.command("uninstall", "uninstall", "--restore")
    recorder.write("qmgr", "\n".join(server.log))


def hook_runs(recorder, patch):
    mom = Mom(recorder.scratch / "mom", patch)
    mom.memory["node1[0]"] = {}
    mom.define(card="string_array", vram="size", sick="boolean", ngpus="long", nbig="long")
    for name, keys in CONFIGS.items():
        mom.configure(**keys)
        for event in ("EXECHOST_STARTUP", "EXECHOST_PERIODIC"):
            pbs = mom.run(event)
            assigned = json.dumps(pbs.written, indent=1, sort_keys=True)
            recorder.write("hook", "\n".join([name, event, assigned, *pbs.log]))


def main(folder):
    os.makedirs(folder)
    os.environ["COLUMNS"] = "100"
    machine.hide()
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        recorder = Recorder(Path(folder).resolve(), Path(scratch))
        machines(recorder)
        captures(recorder)
        listings(recorder)
        hook_runs(recorder, patch)
        installations(recorder, patch)


if __name__ == "__main__":
    main(sys.argv[1])
