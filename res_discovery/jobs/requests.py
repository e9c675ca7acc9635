"""What the submit hook makes of a job's `-l` values. It knows nothing of PBS or of nodes."""

from typing import Collection, Dict, List, NamedTuple, Optional

from .. import select_spec, spelling, values
from ..config import Config
from ..resources import JOB_RESOURCES, NGPUS
from ..select_spec import Chunk, term
from ..text import printable
from . import JobError


class Rewrite(NamedTuple):
    select: str
    moved: List[str]


class Rules:
    def __init__(self, config: Config, job_wide: Collection[str] = ()) -> None:
        """`job_wide` is what the site has defined without flag h, and so is not ours to judge."""
        others = {NGPUS.name, *job_wide}
        resources = {k: each for k, each in config.resources().items() if k.lower() not in others}
        self.host_resources = {name.lower(): each for name, each in resources.items()}
        # What a site sets by override or by hand can have any form.
        self.overridden: Dict[str, List[values.Value]] = {}
        for _, overrides in config.overrides:
            for name, value in overrides.items():
                given = value if isinstance(value, list) else [value]
                self.overridden.setdefault(name, []).extend(given)
        words = [k for k, each in resources.items() if each.kind in (values.STRING, values.ARRAY)]
        rolling_out = config.shared.log_only or config.only_hosts
        self.spelt = {"gpu_cmode", *(() if rolling_out else words)}

    def concerns(self, name: str) -> bool:
        return name == "select" or name in JOB_RESOURCES or name.lower() in self.host_resources

    def is_boolean(self, name: str) -> bool:
        resource = self.host_resources.get(name.lower()) or JOB_RESOURCES.get(name)
        return resource is not None and resource.kind == values.BOOLEAN

    def check(self, asked: Dict[str, str]) -> None:
        """Raises JobError for a request that can never match."""
        terms = [pair for chunk in _chunks(asked.get("select")) for pair in chunk.terms.items()]
        for key, text in [*asked.items(), *terms]:
            name = (
                self.host_resources[key.lower()].name if key.lower() in self.host_resources else key
            )
            own, value = self.overridden.get(name, []), select_spec.unquote(text)
            if name in self.spelt and value not in own and None not in own:
                resource = self.host_resources.get(name.lower())
                mistake = spelling.check(resource.origin if resource else name, value)
                if mistake:
                    raise JobError(
                        printable(f"{term(name, value[:100])} can never match: {mistake}")
                    )
        if asked.get("gpu_cmode") == "prohibited" and asked.get("gpu_mps") == "True":
            raise JobError("gpu_mps=true cannot work with gpu_cmode=prohibited; use exclusive")

    def rewrite(
        self, asked: Dict[str, str], earlier_select: Optional[str] = None
    ) -> Optional[Rewrite]:
        """Moves host resources from beside `select` into its chunks.

        A chunk keeps a value of its own, unless that is from before the job was altered.
        """
        moved = sorted(name for name in asked if name.lower() in self.host_resources)
        chunks = _chunks(asked.get("select", earlier_select)) if moved else []
        if not chunks:
            return None
        for name in moved:
            resource = self.host_resources[name.lower()]
            of_gpus = resource.probe == "gpu"
            for chunk in (of_gpus and list(filter(_has_gpus, chunks))) or chunks:
                key = next((key for key in chunk.terms if key.lower() == name.lower()), name)
                if key not in chunk.terms or "select" not in asked:
                    chunk.terms[key] = select_spec.unquote(asked[name])
        return Rewrite("+".join(map(str, chunks)), moved)


def _chunks(select: Optional[str]) -> List[Chunk]:
    try:
        return select_spec.parse(select) if select else []
    except ValueError:
        return []  # PBS has its own message for this.


def _has_gpus(chunk: Chunk) -> bool:
    return any(name.lower() == "ngpus" and text.strip("0") for name, text in chunk.terms.items())
