"""What was there before `install`, and what `install` added. It is one JSON file on the server."""

import base64
import json
import os
from typing import Any, Dict, List, Optional

from ...pbs import paths, server
from ...system.errors import CommandError
from ...system.files import replace_file
from .hooks import Hook

FORMAT = 1


def _pack(data: bytes) -> str:
    return base64.b64encode(data).decode()


def last_config_path() -> str:
    return paths.last_config(server.private_folder())


class Backup:
    def __init__(self) -> None:
        self.path = paths.backup(server.private_folder())
        self.exists = os.path.exists(self.path)
        # True from the first change of an `install` to its last.
        self.unfinished = False
        self.hooks: Dict[str, Hook] = {}
        self.added_resources: List[str] = []
        # By path: the text "before", our text "after", and the names "added".
        self.sched_configs: Dict[str, Dict[str, Any]] = {}
        self.node_values: Dict[str, Dict[str, str]] = {}
        # What the hook last wrote where it no longer writes.
        self.left_behind: Dict[str, Dict[str, str]] = {}
        # The same after a config was imported with qmgr, when the site may have set them since.
        self.maybe_left: Dict[str, Dict[str, str]] = {}
        # Hosts that were down at a change, with what their older hook writes and the live one not.
        self.hosts_behind: Dict[str, List[str]] = {}
        # The resources of any config so far that have no neutral value.
        self.places: List[str] = []
        self.gate = ""  # the resource that it goes by, from when it is set until its jobs are freed
        self.without_job_hooks = False  # since `--no-job-hooks`
        # The site's `restrict_res_to_release_on_suspend`, once it is changed. Empty if it had none.
        self.released_on_suspend: Optional[List[str]] = None
        self.config = b""  # the last one installed, until the hook is removed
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
                script, config = base64.b64decode(hook["script"]), base64.b64decode(hook["config"])
                self.hooks[name] = Hook(hook["attributes"], script, config)
            self.added_resources = list(saved["added_resources"])
            self.sched_configs = dict(saved["sched_configs"])
            self.node_values = dict(saved["node_values"])
            self.left_behind = dict(saved["left_behind"])
            self.maybe_left = dict(saved.get("maybe_left", {}))
            self.hosts_behind = dict(saved.get("hosts_behind", {}))
            self.places = list(saved.get("places", ()))
            self.gate = str(saved.get("gate", ""))
            self.without_job_hooks = bool(saved.get("without_job_hooks"))
            self.released_on_suspend = saved.get("released_on_suspend")
            self.config = base64.b64decode(saved["config"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CommandError(f"{self.path} is damaged ({error!r}); mend it or move it") from None

    def save(self) -> None:
        document = {
            "format": FORMAT,
            "unfinished": self.unfinished,
            "hooks": {
                name: {"attributes": attributes, "script": _pack(script), "config": _pack(config)}
                for name, (attributes, script, config) in self.hooks.items()
            },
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
            "config": _pack(self.config),
        }
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        replace_file(self.path, json.dumps(document, indent=1).encode(), in_place=True)
        if self.config:
            replace_file(last_config_path(), self.config, in_place=True)

    def retire(self) -> None:
        """The next `install` starts a new backup. This one stays beside it."""
        os.replace(self.path, self.path + ".old")

    def note_edit(self, path: str, before: str, after: str, added: List[str]) -> None:
        unedited = {"before": before, "after": before, "added": []}
        saved = self.sched_configs.setdefault(path, unedited)
        if saved["after"] == before:  # Otherwise someone has edited it since, and keeps their edit.
            saved["after"] = after
        saved["added"] = list(dict.fromkeys(saved["added"] + added))
