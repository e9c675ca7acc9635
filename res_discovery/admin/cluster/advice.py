"""Says which terms keep a chunk from fitting, and how else to ask for the same thing.

An obstacle is such a term. An equivalent is another way to write a term, as `rocky9` is for
`rokcy9`, and an obstacle's fix is an equivalent with which the chunk fits.
"""

import difflib
import itertools
import re
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...discovery.catalogue import DERIVED
from ...model.conditions import NOT, OR, read_choice
from ...model.values import GIB
from ...pbs.select_spec import AND, Chunk, term
from ...probes.gpu.naming import model_names, names_in
from ...requests import spelling
from .model import BLANK, MINIMUMS, Cluster, phrase
from .placement import VnodeSet
from .request import Submission, Terms
from .site_resources import AMOUNTS, SiteResources, amount
from .terms import Plain, all_plain

# A resource's name, and the value that is asked for.
Term = Tuple[str, str]

_COMBINATIONS_TRIED = 50
_MINIMUM_OF = {source: minimum for minimum, source in MINIMUMS.items()}
# ECC and the driver take a share of a card.
_LEAST_OF_A_BOX_SIZE = 0.915
_LEAST_WHEN_ROUNDED = 0.98
_OF_SLURM = {
    "gpus": "PBS counts GPUs in ngpus, as in select=1:ngpus=2.",
    "gres": "PBS counts GPUs in ngpus, as in select=1:ngpus=2:gpu_model=a100.",
    "constraint": "Name the resource, as in gpu_model=a100; `res-discovery offers` lists them.",
    "exclude": "To leave hosts out, write host=^n[01-04].",
    "nodelist": "To choose hosts, write host=n1|n2.",
}


class Obstacle(NamedTuple):
    term: str
    offered: List[str]
    fix: Optional[str]


class Adviser:
    """Works out why a chunk does not fit on some vnodes."""

    def __init__(
        self, submission: Submission, vnodes: VnodeSet, chunk: Chunk, arrangement: Optional[str]
    ) -> None:
        self.submission = submission
        self.vnodes = vnodes
        self.chunk = chunk
        self.arrangement = arrangement
        # The terms that no host meets, even alone.
        self.unmet = [name for name, text in chunk.terms.items() if not self._rows({name: text})]

    def conflict(self) -> List[str]:
        """Return the fewest terms that each suit some host, and together suit none."""
        if self.unmet or self._rows(self.chunk.terms):
            return []
        least = self.chunk
        for name in reversed(list(least.terms)):
            if not self._rows(least.without(name).terms):
                least = least.without(name)
        return [term(name, text) for name, text in least.terms.items()]

    def obstacles(self) -> List[Obstacle]:
        """Return the terms that no host has, or else those without which the chunk would fit."""
        if self.unmet:
            fixes = self._fixes(self.unmet)
            return [self._obstacle(name, self.vnodes, fixes) for name in self.unmet]
        obstacles = []
        for name in self.chunk.terms:
            if name in AMOUNTS and self.chunk.copies > 1:
                continue  # Too few CPUs in all is a want of room, and no fault of the term.
            rest = self.chunk.without(name).terms
            if self._fits(rest):
                suiting_the_rest = self.vnodes.only(self._rows(rest))
                obstacles.append(self._obstacle(name, suiting_the_rest, self._fixes([name])))
        return obstacles

    def hints(self) -> List[str]:
        """Say what the unmet terms expect in vain of PBS, or of this site."""
        hints = [self._hint(name, self.chunk.terms[name]) for name in self.unmet]
        return [hint for hint in dict.fromkeys(hints) if hint]

    def _hint(self, name: str, text: str) -> Optional[str]:
        resources = self.submission.resources
        if resources.is_built_in(name) and name not in resources.on_hosts:
            return f"This site does not publish {name}."
        if resources.definitions and name.lower() not in resources.known:
            return _OF_SLURM.get(name.lower(), f"The server has no resource named {name}.")
        mixed = _hosts_with_it_among_others(self.vnodes, name, text)
        if mixed:
            return mixed
        if not isinstance(text, Plain) or not self.vnodes.cluster.can_be_asked(name):
            return None
        if self.submission.policy.has_submit_hook():
            cause = (
                "No submit hook has read it: it is a default, or of an older job. For such a job, "
                "give its select again with qalter -l."
            )
        else:
            cause = "This server has no submit hook to translate it."
        if self.submission.translator().is_an_expression(name, text):
            return f"PBS alone would not take {term(name, text)} as an expression. {cause}"
        if name in resources.packed:
            return f"PBS alone has no value for {name}, which is in discovery_facts. {cause}"
        return None

    def _is_unread_and_packed(self, name: str) -> bool:
        is_packed = name in self.submission.resources.packed
        return is_packed and isinstance(self.chunk.terms[name], Plain)

    def _rows(self, terms: Terms) -> List[int]:
        return self.vnodes.rows_for(Chunk(1, terms), self.arrangement == "vscatter")

    def _fits(self, terms: Terms) -> bool:
        return self.vnodes.fits([Chunk(self.chunk.copies, terms)], self.arrangement)

    def _obstacle(self, name: str, among: VnodeSet, fixes: Dict[str, str]) -> Obstacle:
        return Obstacle(term(name, self.chunk.terms[name]), _on_offer(among, name), fixes.get(name))

    def _fixes(self, names: List[str]) -> Dict[str, str]:
        """Find a replacement for each of these terms so that the chunk fits, or none at all."""
        if any(map(self._is_unread_and_packed, names)):  # No other spelling is needed.
            return {}
        rest = self.chunk.without(*names).terms
        choices = [_equivalents(self.vnodes, name, self.chunk.terms[name]) for name in names]
        for chosen in itertools.islice(itertools.product(*choices), _COMBINATIONS_TRIED):
            replacements = dict(chosen)
            if not self.submission.policy.has_submit_hook():
                replacements = all_plain(replacements)
            terms = {**rest, **replacements}
            keeps_every_term = len(terms) == len(self.chunk.terms)
            if keeps_every_term and self._fits(terms):
                return {name: term(*replacement) for name, replacement in zip(names, chosen)}
        return {}


def _hosts_with_it_among_others(vnodes: VnodeSet, name: str, text: str) -> Optional[str]:
    """Explain why a host that has the model beside another does not count."""
    if vnodes.cluster.resources.id_of(name) != "gpu_model":
        return None
    mixes = vnodes.cluster.column_of("gpu_mix")
    for row in vnodes.rows:
        models = mixes[row].split(",")
        if mixes[row] not in BLANK and any(text in (model, *names_in(model)) for model in models):
            host = vnodes.cluster.host_names[row]
            return (
                f"{host} has such a card among others, and a job there may get any of them. "
                f"To accept that, write {term(name, OR.join(models))}"
            )
    return None


def _on_offer(vnodes: VnodeSet, name: str) -> List[str]:
    """Return the values on offer, starting with the most exact or the highest of each host."""
    resources = vnodes.cluster.resources
    column = vnodes.cluster.column(name)
    texts = {column[row] for row in vnodes.rows} - BLANK
    if resources.holds_numbers(name):
        return sorted(texts, key=lambda text: -resources.number(name, text))
    arrays = sorted(text.split(",") for text in texts)
    if resources.id_of(name) in DERIVED:
        words = [array[-1] for array in sorted(arrays, key=len, reverse=True)]
    else:
        words = [array[0] for array in arrays]
        for array in arrays:
            words += array
    return list(dict.fromkeys(words))


# Equivalents.


def _equivalents(vnodes: VnodeSet, name: str, text: str) -> List[Term]:
    """Return other terms that mean the same, the likeliest first."""
    resources = vnodes.cluster.resources
    if name.endswith("!") and name[:-1] in resources.on_hosts:  # PBS splits a!=b at the =.
        return [(name[:-1], NOT + text)]
    if name.endswith(">") and resources.holds_numbers(name[:-1]):
        return [(name[:-1], text)]
    if name.lower() in resources.known:  # A resource that no host has is no typo: vmem is not mem.
        meant_names = [name]
    else:
        meant_names = [known for known in sorted(resources.on_hosts) if _is_a_typo(name, known)]
    equivalents = []
    for meant in meant_names:
        candidates = [*_other_values(vnodes, meant, text), *_sites_words(vnodes, meant, text)]
        for candidate in dict.fromkeys(candidates):
            if candidate != (name, text) and resources.accepts(*candidate):
                equivalents.append(candidate)
    return equivalents


def _is_a_typo(name: str, known: str) -> bool:
    return (
        difflib.SequenceMatcher(None, name.lower(), known.lower()).ratio() >= 0.85
        and name[:2].lower() == known[:2].lower()
        and abs(len(name) - len(known)) < 2
        and re.findall("[0-9]+", name) == re.findall("[0-9]+", known)
    )


def _other_values(vnodes: VnodeSet, name: str, text: str) -> Iterator[Term]:
    """Yield the term itself, the hosts' spellings of its value, and what it is often meant as."""
    resources = vnodes.cluster.resources
    resource_id = resources.id_of(name)
    yield name, text
    if _is_a_choice(text):
        return
    if resources.holds_words(name):
        for word in _spellings(vnodes.cluster, name, text):
            yield name, word
    published_form = spelling.respelt(resource_id, text)
    if resource_id == "gpu_cap" and re.fullmatch("sm_[0-9]+", published_form):
        yield name, published_form.replace("sm_", "compute_")  # It is often taken for "or newer".
    minimum = as_a_minimum(resources, name, text)
    if minimum:
        yield minimum
    if resource_id in ("gpu_mem", "gpu_mem_min"):
        yield from _real_sizes(vnodes.cluster, *(minimum or (name, text)))


def _is_a_choice(text: str) -> bool:
    return any(sign in text for sign in (NOT, OR, AND, ",", "!"))


def as_a_minimum(resources: SiteResources, name: str, text: str) -> Optional[Term]:
    """Return the term that means "at least that", such as cuda_min for cuda_version."""
    resource_id = resources.id_of(name)
    if resource_id not in _MINIMUM_OF or _is_a_choice(text):
        return None
    if resources.holds_numbers(name) and not isinstance(text, Plain):  # It means that already.
        return None
    minimum = _MINIMUM_OF[resource_id]
    if not resources.name_of(minimum):
        return None
    if resource_id == "gpu_mem":
        text = f"{int(resources.number(name, text))}b"
    return resources.name_of(minimum), spelling.respelt(minimum, text)


def _real_sizes(cluster: Cluster, name: str, text: str) -> Iterator[Term]:
    """Yield the sizes of cards that were sold with the asked one. An L40S of "48 GB" has 45."""
    asked = amount(spelling.respelt("gpu_mem_min", text)) / GIB
    share = _LEAST_OF_A_BOX_SIZE if asked % 4 == 0 else _LEAST_WHEN_ROUNDED
    sizes = {offer.rpartition(",")[2] for offer in cluster.offered(name)}
    if cluster.resources.holds_numbers(name):
        sizes = {phrase("gpu_mem", size) for size in sizes}
    for size in sorted(sizes, key=amount, reverse=True):
        if asked * share <= amount(size) / GIB < asked:
            yield name, size


def _sites_words(vnodes: VnodeSet, name: str, text: str) -> List[Term]:
    """For a resource that no host has, return the site's words that are spelt like the value."""
    cluster = vnodes.cluster
    resources = cluster.resources
    if not resources.holds_words(name) or not resources.is_built_in(name) or cluster.offered(name):
        return []
    terms = []
    for own in sorted(filter(resources.names_hardware, resources.on_hosts)):
        if resources.holds_words(own) and not _is_a_choice(text):
            terms += [(own, word) for word in _spellings(cluster, own, text)]
    return terms


# Spellings.


def is_misspelt(cluster: Cluster, name: str, text: str) -> bool:
    """Say whether no host could ever publish that word, or the hosts spell it another way."""
    resources = cluster.resources
    if not resources.holds_words(name):
        return False
    if _is_a_choice(text) and not isinstance(text, Plain):
        choices = [choice for choice in map(read_choice, text.split(AND)) if not choice.is_negated]
        return any(
            all(is_misspelt(cluster, name, Plain(word)) for word in choice.words)
            for choice in choices
        )
    if resources.is_built_in(name) and spelling.check(resources.id_of(name), text):
        return True
    spellings = _spellings(cluster, name, text)
    return bool(spellings) and text not in spellings


def _spellings(cluster: Cluster, name: str, text: str) -> List[str]:
    """Return this value as the hosts spell it. Another letter or number would be another thing."""
    resource_id = cluster.resources.id_of(name)
    published_form = spelling.respelt(resource_id, text)
    bare = spelling.bare(published_form)
    words = cluster.words(name)
    spellings = [word for word in (text, published_form) if word in words]
    spellings += [word for word in words if spelling.bare(word) == bare]
    if resource_id == "gpu_model":
        spellings += [word for word in words if published_form in model_names(word)]
    if len(bare) >= 5 and name not in ("host", "vnode"):
        spellings += [word for word in words if _are_transposed(spelling.bare(word), bare)]
    return spellings


def _are_transposed(one: str, other: str) -> bool:
    """Say whether they differ only in that two adjacent letters have changed places."""
    differing = [index for index, (a, b) in enumerate(zip(one, other)) if a != b]
    if len(one) != len(other) or len(differing) != 2:
        return False
    pair = slice(differing[0], differing[0] + 2)
    return one[pair].isalpha() and one[pair] == other[pair][::-1]
