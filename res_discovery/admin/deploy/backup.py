"""Our files on the server: the backup, and the lock that lets one command at a time change PBS.

The backup is one JSON file. It has what was there before `install`, and what `install` added.
"""

import base64
import contextlib
import fcntl
import json
import os
import sys
from typing import Any, Dict, Iterator, List, Optional

from ...pbs import paths, server
from ...system.errors import CommandError
from ...system.files import replace_file
from ...system.terminal import plain
from .hooks import Hook

FORMAT = 1
# For each vnode, some of its values by name.
Values = Dict[str, Dict[str, str]]


class Backup:
    def __init__(self) -> None:
        """Read the file, if there is one."""
        self.path = paths.backup(server.private_folder())
        self.exists = os.path.exists(self.path)
        # True from the first change of an `install` to its last.
        self.unfinished = False
        # The site's hooks that had one of our names.
        self.hooks: Dict[str, Hook] = {}
        self.added_resources: List[str] = []
        # By path: the text "before", our text "after", and the names "added".
        self.sched_configs: Dict[str, Dict[str, Any]] = {}
        # The site's values that the hook has taken over.
        self.node_values: Values = {}
        # These two are the fields of `Leftovers`.
        self.left_behind: Values = {}
        self.maybe_left: Values = {}
        # Hosts that were down at a change, with what their older hook writes and the live one not.
        self.hosts_behind: Dict[str, List[str]] = {}
        # The resources of any config so far that have no neutral value.
        self.places: List[str] = []
        # The resource that the gate goes by, from when it is set until its jobs are freed.
        self.gate = ""
        # True since `--no-job-hooks`.
        self.without_job_hooks = False
        # The site's `restrict_res_to_release_on_suspend`, once it is changed. Empty if it had none.
        self.released_on_suspend: Optional[List[str]] = None
        # The last config that was installed, until the hook is removed.
        self.config = b""
        if self.exists:
            self._load()

    def _load(self) -> None:
        try:
            with open(self.path, encoding="utf-8") as file:
                saved = json.load(file)
            if saved["format"] != FORMAT:
                raise CommandError(f"a newer res-discovery wrote {self.path}; use that one")
            self.unfinished = saved["unfinished"]
            for name, hook in saved["hooks"].items():
                script = base64.b64decode(hook["script"])
                config = base64.b64decode(hook["config"])
                self.hooks[name] = Hook(hook["attributes"], script, config)
            self.added_resources = list(saved["added_resources"])
            self.sched_configs = dict(saved["sched_configs"])
            self.node_values = dict(saved["node_values"])
            self.left_behind = dict(saved["left_behind"])
            self.config = base64.b64decode(saved["config"])
            # An earlier release did not write these.
            self.maybe_left = dict(saved.get("maybe_left", {}))
            self.hosts_behind = dict(saved.get("hosts_behind", {}))
            self.places = list(saved.get("places", ()))
            self.gate = str(saved.get("gate", ""))
            self.without_job_hooks = bool(saved.get("without_job_hooks"))
            self.released_on_suspend = saved.get("released_on_suspend")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CommandError(f"{self.path} is damaged ({error!r}); mend it or move it") from None

    def save(self) -> None:
        hooks = {}
        for name, (attributes, script, config) in self.hooks.items():
            hooks[name] = {
                "attributes": attributes,
                "script": _encoded(script),
                "config": _encoded(config),
            }
        document = {
            "format": FORMAT,
            "unfinished": self.unfinished,
            "hooks": hooks,
            "added_resources": self.added_resources,
            "sched_configs": self.sched_configs,
            "node_values": self.node_values,
            "left_behind": self.left_behind,
            "maybe_left": self.maybe_left,
            "hosts_behind": self.hosts_behind,
            "places": self.places,
            "gate": self.gate,
            "without_job_hooks": self.without_job_hooks,
            "released_on_suspend": self.released_on_suspend,
            "config": _encoded(self.config),
        }
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        replace_file(self.path, json.dumps(document, indent=1).encode(), in_place=True)
        if self.config:
            replace_file(last_config_path(), self.config, in_place=True)

    def retire(self) -> None:
        """Move it aside, so that the next `install` starts a new backup."""
        os.replace(self.path, self.path + ".old")

    def note_edit(self, path: str, before: str, after: str, added: List[str]) -> None:
        """Note that names are added to a `sched_config`."""
        unedited = {"before": before, "after": before, "added": []}
        saved = self.sched_configs.setdefault(path, unedited)
        if saved["after"] == before:  # Otherwise someone has edited it since, and keeps their edit.
            saved["after"] = after
        saved["added"] = list(dict.fromkeys(saved["added"] + added))


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def last_config_path() -> str:
    return paths.last_config(server.private_folder())


@contextlib.contextmanager
def locked(dry_run: bool) -> Iterator[None]:
    """Hold the lock. The kernel frees it when the command and its last qmgr end, in any way."""
    if dry_run:
        yield
        return
    server.find_program("qmgr")  # Its absence is the better thing to be told.
    path = server.private_folder() + "/res_discovery.lock"
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except (PermissionError, FileNotFoundError) as error:
        raise CommandError(
            f"no privilege: run this as root on the PBS server's host ({path}: {error.strerror})"
        ) from None
    with open(descriptor, "r+", encoding="utf-8", errors="replace") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = plain(file.read(300)) or "another command"
            raise CommandError(f"{holder} is changing PBS; run this when it has ended") from None
        os.set_inheritable(descriptor, True)
        file.truncate()
        file.write(f"`res-discovery {' '.join(sys.argv[1:])}` (process {os.getpid()})")
        file.flush()
        yield
