"""Turns what a program needs into a request under the site's names, for `match PROGRAM`."""

import shlex
from typing import Any, Dict, Iterator, List, NamedTuple

from ...discovery.catalogue import CATALOGUE
from ...model.resources import NGPUS, ByName
from ...pbs import select_spec
from ...pbs.qsub_options import Options
from ...pbs.select_spec import Chunk, add_term, term
from ...requests.select_advice import Terms
from ...system import terminal
from ...system.errors import CommandError
from ..program import Needs
from .request import Submission, as_chunks, read_select
from .site_resources import SiteResources


class Need(NamedTuple):
    resource: str  # The site's name for it, or its id if the site has none.
    value: str
    evidence: str
    is_judged: bool  # False if no host here has a value for it.


class ProgramRequest(NamedTuple):
    path: str
    needs: List[Need]
    unknown: List[str]  # What could not be told, in sentences.
    options: Options

    def select(self) -> str:
        return self.options.resources["select"]

    def not_judged(self) -> List[str]:
        return [need.resource for need in self.needs if not need.is_judged]

    def to_json(self) -> Dict[str, Any]:
        needs = [need._asdict() for need in self.needs]
        return {"path": self.path, "needs": needs, "select": self.select(), "unknown": self.unknown}

    def lines(self) -> Iterator[str]:
        yield from terminal.heading(f"{self.path} needs")
        for need in self.needs:  # A term can be too long for a column.
            yield "  " + terminal.plain(term(need.resource, need.value))
            yield from terminal.table([("as", need.evidence)], 4)
        if not self.needs:
            yield "  nothing that its files show"
        yield ""
        # It is never wrapped, so that it can be pasted.
        yield from terminal.heading("Ask for it with")
        yield "  " + terminal.plain(f"-l {shlex.quote('select=' + self.select())}")
        yield ""

    def lines_on_the_unknown(self) -> List[str]:
        if not self.unknown:
            return []
        return terminal.section("What it cannot tell", [("-", text) for text in self.unknown])


def for_program(
    path: str, found: Needs, options: Options, submission: Submission
) -> ProgramRequest:
    """Add the program's terms to each chunk of what the user has asked for beside it."""
    resources = submission.resources
    needs = []
    unknown = list(found.unknown)
    for (resource_id, text), evidence in zip(found.terms, found.evidence):
        name = resources.name_of(resource_id)
        is_judged = name in resources.on_hosts
        needs.append(Need(name or resource_id, text, evidence, is_judged))
        if not is_judged:
            unknown.append(f"This site does not publish {resource_id}, so the select lacks it.")

    asked = dict(options.resources)
    chunks = _take_chunks(asked, submission)
    needs_a_gpu = any(CATALOGUE[resource_id].probe == "gpu" for resource_id, _ in found.terms)
    for chunk in chunks:
        if needs_a_gpu and _lacks_a_count(chunk, resources):
            chunk.terms[NGPUS] = "1"
        for need in needs:
            if need.is_judged:
                add_term(chunk.terms, need.resource, need.value)
    asked["select"] = select_spec.join(chunks)
    return ProgramRequest(path, needs, unknown, options._replace(resources=asked))


def _take_chunks(asked: Terms, submission: Submission) -> List[Chunk]:
    """Take out of the -l values those that make the chunks, and return these."""
    if "nodes" in asked:
        raise CommandError("beside a program, give a select in place of nodes=")
    if "select" in asked:
        return read_select(asked.pop("select"))
    of_hosts = submission.of_hosts(asked)
    for name in of_hosts:
        del asked[name]
    return as_chunks(of_hosts)


def _lacks_a_count(chunk: Chunk, resources: SiteResources) -> bool:
    given = ByName(chunk.terms)
    has_one = any(counter in given for counter in (NGPUS, *resources.pools))
    return NGPUS in resources.on_hosts and not has_one
