"""`expect`: a draft of the config's section of that name. It only prints."""

import argparse
import json
from typing import Any, Dict, Iterator, List

from ...health.words import explain
from ...probes.custom import SOURCES
from ..fleet import expectations, profiles
from ..fleet.expectations import Draft
from ..fleet.profiles import SiteNames
from ..local import this_host
from ..pbs import nodes, server
from ..ui.command import FINDING, SUCCESS, Result
from ..ui.ranges import compact
from ..ui.terminal import count, few
from .inventory import add_source_argument

SUMMARY = "draft the config's expect section from what the hosts have now"
EXAMPLES = ["expect", "expect --from nodes.txt > expect.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_argument(parser)


def run(arguments: argparse.Namespace) -> Result:
    settings = this_host.site_config(arguments.config).shared
    names, cluster = SiteNames(settings), nodes.fold(server.read_vnodes(arguments.source))
    hosts = [profiles.profile(node, names) for node in cluster]
    mounts = [
        names.inward(name) for name, source in settings[SOURCES].items() if "mounted" in source
    ]
    drafts = expectations.draft(cluster, hosts, names, mounts)
    document: Dict[str, Any] = {
        "expect": {each.pattern: each.expected for each in drafts},
        "failing": [
            {"hosts": failing, "fault": fault, "cause": explain(fault).what}
            for each in drafts
            for fault, failing in each.failing.items()
        ],
        "no_values": [host.name for host in hosts if not host.reports],
    }
    status = FINDING if document["failing"] else SUCCESS
    return Result(document, _as_a_config(drafts, document["no_values"]), status)


def _as_a_config(drafts: List[Draft], silent: List[str]) -> Iterator[str]:
    """Its remarks are comments, so that all of it can be pasted."""
    entries = [f'"#": {json.dumps("no values yet on " + few(silent))}'] if silent else []
    for each in drafts:
        remarks = [f"{count(len(each.hosts), 'host')}: {few(each.hosts)}"]
        remarks += [f"{compact(v)} would fail: {explain(k).what}" for k, v in each.failing.items()]
        entries += [f'"#": {json.dumps(remark)}' for remark in remarks]
        entries.append(f"{json.dumps(each.pattern)}: {json.dumps(each.expected)}")
    yield from ("{", '  "expect": {')
    yield from (f"    {entry}{',' * (n < len(entries))}" for n, entry in enumerate(entries, 1))
    yield from ("  }", "}")
