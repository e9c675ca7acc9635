"""Refuses a request that can never match. It knows nothing of PBS."""

from typing import Callable, Dict, Optional

from ...config.file import Config
from ...config.schema import Settings
from ...model import values
from ...model.resources import WHOLE_AS_STRING, Resource
from ...pbs import select_spec
from ...pbs.select_spec import term
from ...requests import select_advice, spelling
from ...system.errors import JobError

# From a resource's name and a value, whether some vnode has that value.
Lookup = Callable[[str, str], bool]


def our_host_resources(config: Config, flags: Dict[str, str]) -> Dict[str, Resource]:
    """Gives by lower-case name those that the server has defined for hosts."""
    by_name = {name.lower(): resource for name, resource in config.published().items()}
    return {name: resource for name, resource in by_name.items() if "h" in flags.get(name, "")}


class Checks:
    def __init__(
        self, config: Config, types: Dict[str, str], flags: Dict[str, str], has_gpu_hooks: bool
    ) -> None:
        """`types` and `flags` are the server's definitions, by lower-case name."""
        self.config, self.types = config, types
        self.has_gpu_hooks = has_gpu_hooks  # Without them, a `gpu_cmode` is the site's own.
        self.resources = our_host_resources(config, flags)
        self.overridden = config.overridden()

    def check(self, asked: Dict[str, str], some_vnode_has: Lookup) -> None:
        """Raises JobError."""
        in_chunks = [chunk.terms for chunk in select_advice.parse(asked.get("select"))]
        for terms in (asked, *in_chunks):
            for name, text in terms.items():
                self._check_spelling(name, select_spec.unquote(text), some_vnode_has)
        is_prohibited = self.has_gpu_hooks and asked.get("gpu_cmode") == "prohibited"
        if is_prohibited and asked.get("gpu_mps") == "True":
            raise JobError("gpu_mps=true cannot work with gpu_cmode=prohibited; use exclusive")

    def _check_spelling(self, name: str, value: str, some_vnode_has: Lookup) -> None:
        resource = self.resources.get(name.lower())
        if name == "gpu_cmode" and self.has_gpu_hooks:
            mistake = spelling.check(name, value)
        elif resource and self._has_only_our_words(resource, value):
            mistake = self._mistake(resource, value)
            if mistake and some_vnode_has(resource.name, value):
                return
        else:
            return
        if mistake:
            raise JobError(f"{term(name, value[:100])} can never match: {mistake}")

    def _has_only_our_words(self, resource: Resource, value: str) -> bool:
        """What a site sets by override or by hand can have any form."""
        is_rolling_out = self.config.shared.log_only or self.config.by_host(Settings.is_included)
        if is_rolling_out or resource.kind not in (values.STRING, values.ARRAY):
            return False
        overrides = self.overridden.get(resource.id, [])
        return value not in overrides and None not in overrides

    def _mistake(self, resource: Resource, value: str) -> Optional[spelling.Mistake]:
        mistake = spelling.of_resource(resource, value)
        if not mistake or spelling.OPERATOR.search(value):
            return mistake
        if resource.rule_words:
            # A host that is left out keeps its hand-set word, which may be any other.
            return mistake if mistake.fix or not self.config.by_host(Settings.is_excluded) else None
        if self._is_narrowed(resource):
            return spelling.of_one_value(resource.id, mistake)
        return mistake

    def _is_narrowed(self, resource: Resource) -> bool:
        """Says whether hosts publish only the first element of this array."""
        if resource.kind != values.ARRAY or resource.id in WHOLE_AS_STRING:
            return False
        is_a_string = self.types.get(resource.name.lower()) == values.STRING
        return is_a_string or resource.id in self.config.shared.single_value
