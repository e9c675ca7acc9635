"""Refuses a request that can never match. It works on text, without PBS's objects."""

from typing import Callable, Dict, Optional

from ...config.file import Config
from ...config.schema import Settings
from ...model import values
from ...model.resources import WHOLE_AS_STRING, ByName, Resource
from ...pbs import select_spec
from ...requests import select_advice, spelling
from ...requests.select_advice import Terms
from ...requests.spelling import Mistake
from ...system.errors import JobError

# From a resource's name and a value, whether some vnode has that value.
Lookup = Callable[[str, str], bool]


def our_host_resources(config: Config, flags: ByName[str]) -> ByName[Resource]:
    """Return the resources that the config publishes and the server has defined for hosts."""
    resources: ByName[Resource] = ByName()
    for name, resource in config.published().items():
        if "h" in flags.get(name, ""):
            resources[name] = resource
    return resources


class Checks:
    def __init__(
        self, config: Config, types: Dict[str, str], flags: Dict[str, str], has_gpu_hooks: bool
    ) -> None:
        """`types` and `flags` are the server's definitions."""
        self.config = config
        self.types = ByName(types)
        self.has_gpu_hooks = has_gpu_hooks  # Without them, a `gpu_cmode` is the site's own.
        self.resources = our_host_resources(config, ByName(flags))
        self.overridden = config.overridden()

    def check(self, asked: Terms, some_vnode_has: Lookup) -> None:
        """Raise JobError if the `-l` values ask for what no host can give."""
        self._check_terms(asked, some_vnode_has)
        for chunk in select_advice.parse(asked.get("select")):
            self._check_terms(chunk.terms, some_vnode_has)
        is_prohibited = self.has_gpu_hooks and asked.get("gpu_cmode") == "prohibited"
        if is_prohibited and asked.get("gpu_mps") == "True":
            raise JobError("gpu_mps=true cannot work with gpu_cmode=prohibited; use exclusive")

    def _check_terms(self, terms: Terms, some_vnode_has: Lookup) -> None:
        for name, text in terms.items():
            value = select_spec.unquote(text)
            mistake = self._mistake(name, value, some_vnode_has)
            if mistake:
                raise JobError(f"{select_spec.term(name, value[:100])} can never match: {mistake}")

    def _mistake(self, name: str, value: str, some_vnode_has: Lookup) -> Optional[Mistake]:
        if name == "gpu_cmode" and self.has_gpu_hooks:
            return spelling.check(name, value)
        resource = self.resources.get(name)
        if resource is None or not self._has_only_our_words(resource, value):
            return None
        mistake = self._misspelling(resource, value)
        if mistake and some_vnode_has(resource.name, value):
            return None
        return mistake

    def _has_only_our_words(self, resource: Resource, value: str) -> bool:
        """Say whether the value can be judged. What a site sets itself can have any form."""
        if resource.kind not in (values.STRING, values.ARRAY):
            return False
        is_rolling_out = self.config.shared.log_only or self.config.by_host(Settings.is_included)
        if is_rolling_out:
            return False
        overrides = self.overridden.get(resource.id, [])
        # A null override leaves a host with what was set by hand.
        return value not in overrides and None not in overrides

    def _misspelling(self, resource: Resource, value: str) -> Optional[Mistake]:
        mistake = spelling.of_resource(resource, value)
        if not mistake or spelling.OPERATOR.search(value):
            return mistake
        if resource.rule_words:
            # A host that is left out keeps its hand-set word, which may be any other.
            if not mistake.fix and self.config.by_host(Settings.is_excluded):
                return None
            return mistake
        if self._is_narrowed(resource):
            return spelling.of_one_value(resource.id, mistake)
        return mistake

    def _is_narrowed(self, resource: Resource) -> bool:
        """Say whether hosts publish only the first element of this array."""
        if resource.kind != values.ARRAY or resource.id in WHOLE_AS_STRING:
            return False
        is_a_string = self.types.get(resource.name) == values.STRING
        return is_a_string or resource.id in self.config.shared.single_value
