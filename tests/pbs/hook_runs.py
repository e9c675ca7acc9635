"""Runs a hook under the real pbs_python, as a MoM does."""

import re
import subprocess
import time
from typing import NamedTuple


class Run(NamedTuple):
    seconds: float
    peak_kib: int
    output: str

    def assigned(self):
        pattern = r'^pbs\.event\(\)\.vnode_list\["(.*)"\]\.resources_available\[(\w+).*?\]=(.*)$'
        return {(vnode, name): text for vnode, name, text in re.findall(pattern, self.output, re.M)}


def run_hook(folder, pbs_exec, script, environment, event_lines):
    """`folder` is a MoM's home."""
    event, output = folder / "hook.in", folder / "hook.out"
    lines = [*event_lines, "pbs.event().hook_name=res_discovery", "pbs.event().hook_type=site"]
    lines += ["pbs.event().requestor=pbs_mom", "pbs.event().requestor_host=node1"]
    event.write_text("\n".join([*lines, "pbs.event().user=pbsadmin", "pbs.event().alarm=60", ""]))
    output.unlink(missing_ok=True)
    argv = [pbs_exec / "bin/pbs_python", "--hook", "-i", event, "-o", output, "-e", "975"]
    argv += ["-L", folder / "mom_logs", "-r", folder / "mom_priv/hooks/resourcedef", script]
    # GNU time, because a child of this process would inherit its peak memory.
    timer = ["/usr/bin/time", "--format=%M", "--output", folder / "peak"]
    started = time.perf_counter()
    subprocess.run([*timer, *argv], env=environment, check=True, cwd=folder)
    seconds = time.perf_counter() - started
    return Run(seconds, int((folder / "peak").read_text()), output.read_text())


def host_event(kind="exechost_periodic", vnodes=("node1",), values=()):
    return [
        *(f'pbs.event().vnode_list["{vnode}"].resources_available[ncpus]=1' for vnode in vnodes),
        *(f'pbs.event().vnode_list["node1"].resources_available[{k}]={text}' for k, text in values),
        "pbs.get_local_nodename()=node1",
        f"pbs.event().type={kind}",
    ]
