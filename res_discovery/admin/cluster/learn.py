"""`learn` drafts the rules that give a site's hand-set values back, and changes nothing."""

import argparse
import contextlib
import json
from typing import Any, Dict, Iterator, List

from ...config import writing
from ...config.field import nearest
from ...config.file import Config
from ...pbs import nodes, server
from ...pbs.node_sets import few
from ...system.errors import CommandError
from ..command import FINDING, SUCCESS, Result, as_json
from ..local import this_host
from ..wording import as_config_lines
from .inventory import add_source_argument
from .lessons import Fleet, Lesson
from .model import grouped
from .site_resources import Columns

SUMMARY = "draft rules that give your hand-set resources their values from the hardware"
EXAMPLES = ["learn gpu_type cpu_type", "learn gpu_type --from nodes.txt > draft.json"]
_REMARKS_SHOWN = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="+", help="a resource that you set by hand")
    add_source_argument(parser)


def run(arguments: argparse.Namespace) -> Result:
    config, types = this_host.site_config(arguments.config), {}
    cluster = nodes.fold(server.read_vnodes(arguments.source))
    if not arguments.source:
        with contextlib.suppress(CommandError):  # Not every site lets users ask.
            types = server.types_in(server.definitions())
    columns = Columns(cluster, {})
    names = list(dict.fromkeys(map(columns.spelt, arguments.names)))
    kinds = {
        name: _installed_kind(name, config) or types.get(name.lower()) or _kind(name, columns)
        for name in _known(names, columns)
    }
    fleet = Fleet(cluster, config, types, names)
    lessons = [fleet.lesson(name, kind) for name, kind in kinds.items()]
    document: Dict[str, Any] = {
        "custom": {each.name: _as_json(each.source) for each in lessons if each.source["rules"]},
        "disagree": as_json([host for each in lessons for host in each.disagree]),
        "unexplained": as_json([word for each in lessons for word in each.unexplained]),
        "warnings": fleet.warnings + [warning for each in lessons for warning in each.warnings],
        "no_values": fleet.silent,
    }
    is_odd = document["disagree"] or document["unexplained"] or document["warnings"]
    # With the rest of the site's config, so that installing the draft loses nothing.
    rest = writing.changed_keys(config)
    entries = []
    for name, source in (rest.pop("custom", None) or {}).items():
        if name not in document["custom"]:
            entries.append(f"{json.dumps(name)}: {writing.dumps(source)}")
    lines = as_config_lines("custom", [*entries, *_entries(lessons, fleet)], rest)
    return Result(document, lines, FINDING if is_odd else SUCCESS)


def _as_json(source: Dict[str, Any]) -> Any:
    """An installed rule's whole numbers are numbers again. Others stay text, as 12.10 must."""
    return json.loads(writing.dumps(source), parse_float=str)


def _known(names: List[str], columns: Columns) -> List[str]:
    for name in (name for name in names if not columns.offered(name)):
        hint = f"; did you mean {nearest(name, columns.names)}?" if columns.names else ""
        raise CommandError(f"no host has a value for {name}{hint}")
    return names


def _installed_kind(name: str, config: Config) -> str:
    source = config.shared.custom.get(name)
    return source.kind if source else ""


def _kind(name: str, columns: Columns) -> str:
    """Without the definition, the values tell the type. A name like ours may be of another."""
    columns.kinds.pop(name, None)
    has_lists = any("," in text for text in columns.offered(name))
    return "string_array" if has_lists else columns.kind(name)


def _entries(lessons: List[Lesson], fleet: Fleet) -> Iterator[str]:
    """Yields the members of `custom`. The remarks are comments, so all of it can be pasted."""
    yield from map(_remark, fleet.warnings)
    if fleet.silent:
        yield _remark(f"left out, as their hardware is not known: {few(fleet.silent)}")
    for lesson in lessons:
        remarks = [*lesson.warnings, *_disagreements(lesson), *_unexplained(lesson)]
        if len(remarks) > _REMARKS_SHOWN:
            remarks[_REMARKS_SHOWN:] = [f"and {len(remarks) - _REMARKS_SHOWN:,} more; see --json"]
        yield from map(_remark, remarks)
        by_name = [each.rule for each in lesson.unexplained[:_REMARKS_SHOWN]]
        kind, rules = lesson.source["type"], lesson.source["rules"]
        if by_name:
            how = "add its rules to the entry after it" if rules else "take the # out of its name"
            yield _remark(f"the next entry is a comment; to keep those by host name, {how}")
            yield _entry("#" + lesson.name, {"type": kind, "rules": by_name})
        if rules:
            yield _entry(lesson.name, lesson.source)


def _disagreements(lesson: Lesson) -> Iterator[str]:
    alike = grouped(((each.value, each.usual), each.host) for each in lesson.disagree)
    for (value, usual), hosts in alike.items():
        found = f"{lesson.name} is {value or 'not set'} on {few(hosts)}"
        yield f"{found}, but the other hosts suggest {usual or 'no value'}: probably a mistake"


def _unexplained(lesson: Lesson) -> Iterator[str]:
    for each in lesson.unexplained:
        yield f"no hardware fact explains {lesson.name}={each.value} on {few(each.hosts)}"


def _remark(text: str) -> str:
    return f'"#": {json.dumps(text)}'


def _entry(name: str, source: Dict[str, Any]) -> str:
    """Writes an entry of `custom`, with a line for each rule."""
    others = {key: value for key, value in source.items() if key != "rules"}
    start = writing.dumps(others)[:-1]
    lines = ",".join(f"\n  {writing.dumps(rule)}" for rule in source["rules"])
    return f'{json.dumps(name)}: {start}, "rules": [{lines}]}}'
