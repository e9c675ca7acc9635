"""Hides the real machine's hardware from a live Host, in this process and its forks.

It shows the tree in $STANDIN_MACHINE there, or nothing. Run as a script, it does the same for the
script or package that its arguments name. It needs only the standard library.
"""

import os
import sys

HIDDEN = (
    *(b"/sys/bus", b"/sys/class", b"/sys/module", b"/sys/devices", b"/proc/driver", b"/dev/nvidia"),
    *(b"/dev/kfd", b"/dev/dri", b"/proc/devices", b"/proc/sys/user"),
    *(b"/proc/sys/kernel/unprivileged_userns", b"/proc/sys/kernel/apparmor"),
)
HERE = os.path.dirname(os.path.abspath(__file__))
FILES = os.fsencode(HERE) + b"/standins/machine"


def _shown(path):
    if not isinstance(path, bytes):  # A Host gives its paths as bytes.
        return path
    if path.startswith(b"/proc/") and os.path.basename(path) in (b"cpuinfo", b"meminfo"):
        return FILES + path
    tree = os.environb.get(b"STANDIN_MACHINE", b"/no/such/machine")
    if path.startswith(HIDDEN) or path == b"/dev":
        return tree + path
    return path


def hide():
    def redirected(call):
        return lambda path=".", *more, **named: call(_shown(path), *more, **named)

    for name in ("open", "listdir", "stat", "readlink"):
        original = getattr(os, name)
        setattr(os, name, redirected(original))
        for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in functions:
                functions.add(getattr(os, name))
    os.environ.setdefault("PBS_CONF_FILE", "/no/such/pbs.conf")


if __name__ == "__main__":
    import runpy

    hide()
    del sys.argv[0]
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    run = runpy.run_path if "/" in sys.argv[0] else runpy.run_module
    run(sys.argv[0], run_name="__main__")
