"""`expect` prints a draft of the config's section of that name, and changes nothing."""

import argparse
import json
from typing import Iterator, List

from ...health.words import explain
from ...pbs import nodes, server
from ...pbs.node_sets import compact, few
from ..command import FINDING, SUCCESS, Result
from ..local import this_host
from ..wording import as_config_lines, count
from . import expectations
from . import model as profiles
from .inventory import add_source_argument

SUMMARY = "draft the config's expect section from what the hosts have now"
EXAMPLES = ["expect", "expect --from nodes.txt > expect.json"]
add_arguments = add_source_argument


def run(arguments: argparse.Namespace) -> Result:
    settings = this_host.site_config(arguments.config).shared
    names, cluster = profiles.SiteNames(settings), nodes.fold(server.read_vnodes(arguments.source))
    hosts = profiles.profiles(cluster, names)
    mounts = [name for name, source in settings.custom.items() if "mounted" in source]
    drafts = expectations.draft(cluster, hosts, names, list(map(names.to_catalogue, mounts)))
    silent = [host.name for host in hosts if not host.reports]
    failing = [
        {"hosts": short, "fault": fault, "cause": explain(fault).what}
        for each in drafts
        for fault, short in each.failing.items()
    ]
    section = {each.pattern: each.expected for each in drafts}
    document = {"expect": section, "failing": failing, "no_values": silent}
    return Result(document, _as_a_config(drafts, silent), FINDING if failing else SUCCESS)


def _as_a_config(drafts: List[expectations.Draft], silent: List[str]) -> Iterator[str]:
    """Writes the drafts with their remarks as comments, so that all of it can be pasted."""
    entries = [f'"#": {json.dumps("no values yet on " + few(silent))}'] if silent else []
    for each in drafts:
        remarks = [f"{count(len(each.hosts), 'host')}: {few(each.hosts)}"]
        remarks += [f"{compact(v)} would fail: {explain(k).what}" for k, v in each.failing.items()]
        entries += [f'"#": {json.dumps(remark)}' for remark in remarks]
        entries.append(f"{json.dumps(each.pattern)}: {json.dumps(each.expected)}")
    yield from as_config_lines("expect", entries)
