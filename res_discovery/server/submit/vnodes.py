"""What the submit hook knows of the vnodes. The server does nothing else while it looks."""

import os
import time
from typing import Any, Dict, List, Optional, Set, Tuple

from ...model.resources import ByName
from ...model.values import text_of_pbs_value
from ...requests import matching
from ...requests.matching import Survey, Vocabulary
from ...requests.translation import Vnodes
from .. import words

_LOOK_SECONDS = 0.05
# After a look that was cut short, the next may come this much later.
_PAUSE_SECONDS = 2


class KnownVnodes(Vnodes):
    """Has the periodic hook's summary, which can be one period old, and can look for itself."""

    def __init__(self, server_priv: str, vocabulary: Vocabulary, types: ByName[str]) -> None:
        super().__init__(Survey())
        self.server_priv = server_priv
        self.vocabulary = vocabulary
        self.types = types
        self.pbs: Any = None
        self.version: Optional[Tuple[int, int]] = None
        self.ready: List[str] = []
        self.default_groups: List[str] = []
        self.last_look = Survey()
        self.last_look_is_recent_until = 0.0
        self.look: Optional[Survey] = None
        self.saw_all = False
        self.look_lasts_until = 0.0

    def begin(self, pbs: Any) -> None:
        """Get ready for one request."""
        self.pbs = pbs
        if time.monotonic() > self.look_lasts_until:
            self.look = None
        version: Optional[Tuple[int, int]]
        try:
            status = os.stat(words.summary_path(self.server_priv))
            version = status.st_mtime_ns, status.st_ino
        except FileNotFoundError:
            version = None
        if version != self.version:
            self.version = version
            summary = words.read_summary(self.server_priv) or words.Summary(Survey(), [], [])
            self.survey, self.ready, self.default_groups = summary

    def words(self, name: str) -> Set[str]:
        if self.version is not None:
            return super().words(name)
        # Just after `install` there is no summary yet.
        now = self.fresh() or Survey()
        return now.words.get(name, set())

    def fresh(self) -> Optional[Survey]:
        if self.look is None:
            self.look = self._take_a_look()
        if self.saw_all or self.version is not None:
            return self.look
        return None

    def recent(self) -> Optional[Survey]:
        if time.monotonic() > self.last_look_is_recent_until:
            self.last_look = self.fresh() or Survey()
            self.last_look_is_recent_until = time.monotonic() + _PAUSE_SECONDS
        return self.last_look

    def all_have(self, name: str) -> bool:
        """Say whether every vnode has a value of this resource."""
        now = self.fresh()
        if now is None or name.lower() not in now.everywhere:
            return False
        return self.saw_all or name.lower() in self.survey.everywhere

    def _take_a_look(self) -> Survey:
        names = self.vocabulary.to_read()
        deadline = time.monotonic() + _LOOK_SECONDS
        values: Dict[str, Dict[str, str]] = {}
        self.saw_all = True
        self.look_lasts_until = 0.0
        for vnode in self.pbs.server().vnodes():
            if time.monotonic() > deadline:
                self.saw_all = False
                self.look_lasts_until = deadline + _PAUSE_SECONDS
                break
            values[vnode.name] = {}
            for name in names:
                value = vnode.resources_available[name]
                if value is not None:
                    values[vnode.name][name] = text_of_pbs_value(value, self.types.get(name, ""))
        views = matching.views(values, self.vocabulary.our_names())
        return matching.survey(views.values(), self.vocabulary)
