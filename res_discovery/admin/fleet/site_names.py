"""Between the site's names for resources and the catalogue's, which the commands reason in."""

from typing import Dict, Optional

from ...discovery.catalogue import CATALOGUE
from ...discovery.settings import Settings

# No resource's name has a colon.
_THE_SITES_OWN = "site:"


class SiteNames:
    def __init__(self, settings: Optional[Settings] = None) -> None:
        self._outward = (settings or Settings()).names()
        self._inward = {
            **{name: _THE_SITES_OWN + name for name in CATALOGUE},
            **{name: origin for origin, name in self._outward.items()},
        }
        self._are_ours = all(name == key for name, key in self._inward.items())

    def inward(self, name: str) -> str:
        """The catalogue's name for ours. What the site has under such a name is set apart."""
        return self._inward.get(name, name)

    def outward(self, key: str) -> str:
        return self._outward.get(key) or key.rpartition(":")[2]

    def translate(self, values: Dict[str, str]) -> Dict[str, str]:
        return values if self._are_ours else {self.inward(k): text for k, text in values.items()}
