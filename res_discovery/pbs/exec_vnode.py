"""Reads an `exec_vnode`: which vnodes a job has, and what its chunks on this host ask for.

`(n1[0]:ngpus=1+n1[1]:ncpus=2)+(n2:ngpus=1)` has two chunks and three vnodes. `ngpus=1` is a term.
"""

from ..system.hints import Dict, Iterable, List
from ..system.text import whole_number
from .host_name import is_one_host


def terms_here(exec_vnode: str, exec_host: str, own_names: List[str]) -> List[str]:
    """Return the terms of the vnodes that are on the host with one of `own_names`.

    `exec_host` has a host for each chunk, and so also for vnodes that are not named after it.
    """
    chunks = exec_vnode.strip("()").split(")+(")
    hosts = host_names(exec_host)
    if len(hosts) != len(chunks):
        hosts = [""] * len(chunks)
    elif len(set(hosts)) == 1:  # It is this one, by whatever name.
        own_names = hosts
    own_terms = []
    for chunk, host in zip(chunks, hosts):
        for part in chunk.split("+"):
            vnode, *terms = part.split(":")
            natural_vnode = vnode.split("[")[0]
            if _is_among(natural_vnode, own_names) or _is_among(host, own_names):
                own_terms += terms
    return own_terms


def gpus_in_all(exec_vnode: str, pools: Iterable[str] = ()) -> int:
    """Count the GPUs on all hosts, whether they are asked for with `ngpus` or by a pool's name."""
    terms = exec_vnode.replace(")", "").replace("+", ":").split(":")
    return sum(counts(terms, ["ngpus", *pools]).values())


def counts(terms: List[str], names: Iterable[str]) -> Dict[str, int]:
    """Add up each of these resources over the terms. One that comes to 0 is left out."""
    totals = {}
    for name in names:
        total = 0
        for term in terms:
            resource, _, amount = term.partition("=")
            if resource.lower() == name.lower():
                total += whole_number(amount) or 0
        if total:
            totals[name] = total
    return totals


def terms_by_vnode(exec_vnode: str) -> Dict[str, List[str]]:
    by_vnode: Dict[str, List[str]] = {}
    for part in exec_vnode.split("+"):
        vnode, *terms = part.strip("()").split(":")
        by_vnode.setdefault(vnode, []).extend(terms)
    return by_vnode


def vnode_names(exec_vnode: str) -> List[str]:
    return [part.lstrip("(").split(":")[0] for part in exec_vnode.split("+") if ":" in part]


def host_names(exec_host: str) -> List[str]:
    """Return each chunk's host from text such as `node1:15002/0+node2:15002/0*4`."""
    return [chunk.split("/")[0].split(":")[0] for chunk in exec_host.split("+") if "/" in chunk]


def is_first_host(exec_host: str, own_names: List[str]) -> bool:
    hosts = host_names(exec_host)
    return bool(hosts) and _is_among(hosts[0], own_names)


def _is_among(host: str, names: List[str]) -> bool:
    return any(is_one_host(host, name) for name in names)
