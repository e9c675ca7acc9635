"""The PBS hook: publishes what this host has, and always accepts."""

import gc
import os
import sys

import pbs


def add_site_packages() -> None:
    """PBS leaves these out. Take only those that nobody but root can write, right up to /."""
    import site

    for packages in map(os.path.realpath, site.getsitepackages()):
        folder, safe = os.path.join(packages, "res_discovery"), os.path.isdir(packages)
        while safe and folder != "/":
            if os.path.exists(folder):
                status = os.stat(folder)
                shared = status.st_mode & 0o022 and not status.st_mode & 0o1000
                safe = status.st_uid == 0 and not shared
            folder = os.path.dirname(folder)
        if safe:
            sys.path.append(packages)


def discover() -> None:
    try:
        import res_discovery
    except ImportError:
        add_site_packages()
    try:
        import res_discovery.hook
    except ImportError as error:
        advice = "on the PBS server, run `res-discovery install`"
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery: {error}; {advice}")
    else:
        res_discovery.hook.run(pbs, globals().get("SITE"))  # A bundle has it.


if pbs.event().type in (pbs.EXECHOST_STARTUP, pbs.EXECHOST_PERIODIC):
    gc.disable()  # The process ends with the run, so collecting would only cost time.
    try:
        discover()
    except Exception as fault:  # No fault of ours may cost the cluster a node.
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery: {fault!a}")
    if sys.version_info[:2] != (3, 6):
        gc.freeze()
pbs.event().accept()
