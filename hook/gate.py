"""The gate's server hook. PBS does not save a value that a host's hook changes, so a server that
restarted would send jobs to a held host until its next period. This has each change saved."""

import os
import re
import subprocess

import pbs

NAME = globals()["SUBJECT"]  # The script has set it to the site's name for `degraded`.
RECORD = globals()["PRIVATE"] + "/res_discovery/held"
# After any `unset` on a vnode, the server saves all of it. These mean nothing on a vnode.
SPARE_RESOURCES = ("walltime", "cput", "pcput")
ONE_BY_ONE = 5


def save_changes() -> None:
    vnodes = {name: vnode.resources_available for name, vnode in pbs.event().vnode_list.items()}
    held = {name for name, available in vnodes.items() if available[NAME]}
    with open(RECORD, "a+", encoding="utf-8") as record:
        record.seek(0)
        changed = held.symmetric_difference(record.read().split()).intersection(vnodes)
        spares = (k for k in SPARE_RESOURCES if all(each[k] is None for each in vnodes.values()))
        spare = next(spares, None) if changed else None
        if not spare:
            return
        are_plain = all(re.fullmatch(r"\w[\w.\[\]-]*", name) for name in changed)
        targets = sorted(changed) if are_plain and len(changed) <= ONE_BY_ONE else ["@default"]
        script = "".join(f"unset node {each} resources_available.{spare}\n" for each in targets)
        qmgr = os.path.join(pbs.pbs_conf["PBS_EXEC"], "bin/qmgr")
        # The server has dropped its own environment, which may be what named pbs.conf.
        variables = {**os.environ, **{k: text for k, text in pbs.pbs_conf.items() if text}}
        done = subprocess.run(
            [qmgr, "-a"], input=script.encode(), stderr=subprocess.PIPE, env=variables, timeout=240
        )
        if done.returncode:
            raise OSError(done.stderr.decode("ascii", "replace"))
        record.truncate(0)
        record.write("\n".join(sorted(held)))


if pbs.event().type == pbs.PERIODIC:
    try:
        save_changes()
    except Exception as fault:
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_gate: {fault!a}")
pbs.event().accept()
