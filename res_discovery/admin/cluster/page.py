"""`offers --html`: one page that needs no server and no network, and names no user or job."""

import base64
import hashlib
import html
import json
import pkgutil
import re
import time
from typing import Iterator, List, Sequence, Tuple

from ...model.resources import NGPUS
from ...pbs.node_sets import few, natural_order
from ...requests.matching import CARDS
from ...system.terminal import plain
from ..wording import count
from .gpu_use import GpuReport, GpuUse
from .model import group_by
from .offer_search import Choice, Kind, OfferSearch
from .page_form import FormData
from .request import Submission

# The values of a resource with such a name may be people.
_OF_PEOPLE = re.compile("owner|user|group|project|account|job", re.IGNORECASE)
_LABELS = {
    "gpu_model": "GPU model",
    "gpu_cap": "GPU capability",
    "gpu_mem_min": "Memory on each GPU, at least",
    "gpu_sliced": "A MIG slice",
    "cuda_min": "Driver for CUDA",
    "cpu_vendor": "CPU maker",
    "cpu_arch": "CPU type",
    "os": "Operating system",
    "interconnect": "Network",
    "singularity": "Apptainer",
    "spec_min": "Speed rating, at least",
}
_LONGEST_NODE_SET = 60


def lines(submission: Submission, in_full: bool) -> List[str]:
    """Return the page in ASCII, so that no locale or web server can garble it."""
    text = "\n".join(_Page(submission, in_full).parts())
    return text.encode("ascii", "xmlcharrefreplace").decode().split("\n")


def _text(value: object) -> str:
    return html.escape(plain(value))


def _asset(name: str) -> str:
    return (pkgutil.get_data("res_discovery", f"data/{name}") or b"").decode()


def _hash(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


class _Page:
    def __init__(self, submission: Submission, in_full: bool) -> None:
        resources = submission.resources
        private = [name for name in resources.on_hosts if _OF_PEOPLE.search(name)]
        self.search = OfferSearch(submission, left_out=private)
        self.resources = resources
        self.kinds = self.search.kinds()
        self.choices = list(self.search.choices(in_full))
        self.gpus = GpuReport(submission)
        self.form = FormData(self.search, self.kinds, self.choices)
        server = submission.policy.host.split(".")[0]
        self.title = f"Hosts and GPUs of {server}" if server else "Hosts and GPUs"

    def parts(self) -> Iterator[str]:
        style = _asset("page.css")
        script = _asset("page.js")
        allowed = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
        yield '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">'
        yield f'<meta http-equiv="Content-Security-Policy" content="{allowed}">'
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        yield f"<title>{_text(self.title)}</title>\n<style>{style}</style>\n</head>\n<body>\n<main>"
        yield f"<h1>{_text(self.title)}</h1>"
        yield self._summary()
        yield from self._gpus()
        yield from self._form()
        yield from self._kinds()
        data = {**self.form.to_json(), "kinds": [plain(kind.description()) for kind in self.kinds]}
        # No text of a host can then end the element.
        written = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        yield f'</main>\n<script id="data" type="application/json">{written}</script>'
        yield f"<script>{script}</script>\n</body>\n</html>"

    def _summary(self) -> str:
        now = time.time()
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))
        shown = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(now))
        hosts = count(len(self.search.cluster.hosts), "host")
        when = f'<time id="made" datetime="{stamp}">{_text(shown)}</time>'
        return f'<p class="faint">{hosts}, as of {when}<span id="age"></span></p>'

    # The GPUs.

    def _gpus(self) -> Iterator[str]:
        if not self.gpus.models:
            return
        yield '<h2>GPUs</h2>\n<ul id="gpus">'
        for use in self.gpus.models:
            yield f"<li>{_gpu_row(use)}</li>"
        yield "</ul>"
        notes = [*self.gpus.notes, "idle GPUs count as used while their host has no free CPU"]
        if any(use.waiting for use in self.gpus.models):
            notes.append("a waiting job counts for each model that could run it")
        sentences = [f"{note[0].upper()}{note[1:]}." for note in notes]
        yield f'<p class="faint">{_text(" ".join(sentences))}</p>'

    # The form.

    def _form(self) -> Iterator[str]:
        queues = self.form.queue_names()
        if not queues:
            return
        yield "<h2>Find hosts for a job</h2>"
        yield "<noscript><p>This form needs JavaScript.</p></noscript>"
        yield '<form id="needs" autocomplete="off">'
        names = [(str(number), name or "(default)") for number, name in enumerate(queues)]
        yield _select('id="queue"', "Queue", names)
        yield _number("ncpus", "CPUs", least=1, start="1")
        yield _number("mem", "Memory in GB", least=1, start="")
        counters = self.form.counters
        if counters:
            yield _number("gpu_number", "GPUs", least=0, start="")
        if len(counters) > 1:
            yield _select('id="counter"', "Counted in", [(name, name) for name in counters])
        elif counters:
            yield f'<input id="counter" type="hidden" value="{_text(counters[0])}">'
        numbered = list(enumerate(self.choices))
        for name, choices in group_by(numbered, lambda pair: pair[1].name).items():
            yield self._choice_field(name, choices)
        yield "</form>"
        yield '<div class="line"><code id="qsub"></code>'
        yield '<button id="copy" type="button">Copy</button></div>'
        yield '<p id="answer" role="status"></p>\n<ul id="matches"></ul>'

    def _choice_field(self, name: str, choices: List[Tuple[int, Choice]]) -> str:
        resource_id = self.resources.id_of(name)
        attributes = f'data-resource="{_text(name)}"'
        is_of_cards = resource_id in CARDS or self.resources.names_gpus(name)
        if is_of_cards and NGPUS in self.form.counters:
            attributes += " data-card"
        options = [(str(number), choice.value) for number, choice in choices]
        return _select(attributes, _LABELS.get(resource_id, name), [("", "any"), *options])

    # The kinds of host.

    def _kinds(self) -> Iterator[str]:
        yield '<h2>Kinds of host</h2>\n<ul id="kinds">'
        for kind in self.kinds:
            yield f"<li>{self._kind(kind)}</li>"
        yield "</ul>"

    def _kind(self, kind: Kind) -> str:
        names = sorted((host.name for host in kind.hosts), key=natural_order)
        facts = [f"{count(len(names), 'host')}, {kind.free:,} free"]
        if self.gpus.free_on(kind.hosts):
            facts.append(f"GPUs: {self.gpus.free_on(kind.hosts)}")
        if kind.queues:
            facts.append(f"queues: {', '.join(kind.queues)}")
        facts.append(few(names, _LONGEST_NODE_SET))
        parts = [f"<strong>{_text(kind.description())}</strong>"]
        parts.append(f'<p class="faint">{_text(" · ".join(facts))}</p>')
        parts += [f"<code>{_text(line)}</code>" for line in self.search.qsubs(kind)]
        if not kind.offers:
            parts.append("<p>No qsub line: down, faulty, or in no open queue.</p>")
        return "".join(parts)


def _gpu_row(use: GpuUse) -> str:
    """Draw the bar in SVG, whose sizes are attributes, since the page allows no inline style."""
    bar = []
    keys = []
    start = 0
    for state, number in (("used", use.used), ("free", use.free), ("unavailable", use.unavailable)):
        bar.append(f'<rect class="{state}" x="{start}" width="{number}" height="1"/>')
        keys.append(f'<span class="key {state}">{number:,} {state}</span>')
        start += number
    if use.free:
        keys.append(f"<span>up to {use.most_on_one_host} free on one host</span>")
    demand = ""
    if use.waiting is not None:
        style = "demand overbooked" if use.waiting > use.free else "demand"
        demand = f'<span class="{style}">{use.waiting:,} wanted by waiting jobs</span>'
    return (
        f'<div class="head"><strong>{_text(use.model)}</strong>'
        f"<span>{use.free:,} of {use.total:,} free</span>{demand}</div>"
        f'<svg viewBox="0 0 {use.total} 1" preserveAspectRatio="none" aria-hidden="true">'
        f'{"".join(bar)}</svg><p class="faint">{" ".join(keys)}</p>'
    )


def _select(attributes: str, label: str, options: Sequence[Tuple[str, str]]) -> str:
    listed = [f'<option value="{_text(value)}">{_text(text)}</option>' for value, text in options]
    return f"<label>{_text(label)}<select {attributes}>{''.join(listed)}</select></label>"


def _number(name: str, label: str, least: int, start: str) -> str:
    limits = f'min="{least}" max="999999" value="{start}"'
    return f'<label>{label}<input id="{name}" type="number" inputmode="numeric" {limits}></label>'
