"""Reads an `exec_vnode`: which vnodes a job has, and what its chunks on this host ask for."""

from ..system.hints import Dict, Iterable, List
from ..system.text import whole_number


def terms_here(exec_vnode: str, exec_host: str, own_names: List[str]) -> List[str]:
    """`exec_host` has a host for each chunk, and so also for vnodes that are not named after it."""
    chunks = exec_vnode.strip("()").split(")+(")
    hosts = host_names(exec_host)
    if len(hosts) != len(chunks):
        hosts = [""] * len(chunks)
    elif len(set(hosts)) == 1:  # It is this one, by whatever name.
        own_names = hosts
    found = []
    for chunk, host in zip(chunks, hosts):
        for vnode, *terms in (part.split(":") for part in chunk.split("+")):
            names = (vnode.split("[")[0], host)
            if any(_is_one_host(own, name) for own in own_names for name in names):
                found += terms
    return found


def gpus_in_all(exec_vnode: str, pools: Iterable[str] = ()) -> int:
    terms = exec_vnode.replace(")", "").replace("+", ":").split(":")
    return sum(counts(terms, ["ngpus", *pools]).values())


def counts(terms: List[str], names: Iterable[str]) -> Dict[str, int]:
    """Adds up each of these resources over the terms. One that comes to 0 is left out."""
    pairs = [each.lower().partition("=")[::2] for each in terms]
    sums = {k: sum(whole_number(n) or 0 for key, n in pairs if key == k.lower()) for k in names}
    return {name: total for name, total in sums.items() if total}


def vnode_names(exec_vnode: str) -> List[str]:
    return [part.lstrip("(").split(":")[0] for part in exec_vnode.split("+") if ":" in part]


def host_names(exec_host: str) -> List[str]:
    """Gives each chunk's host from text such as `node1:15002/0+node2:15002/0*4`."""
    return [each.split("/")[0].split(":")[0] for each in exec_host.split("+") if "/" in each]


def is_first_host(exec_host: str, own_names: List[str]) -> bool:
    hosts = host_names(exec_host)
    return bool(hosts) and any(_is_one_host(own, hosts[0]) for own in own_names)


def _is_one_host(one: str, other: str) -> bool:
    """A short name stands for a full one, but two full ones must be the same."""
    one, other = one.lower(), other.lower()
    return one == other or one == other.split(".")[0] or other == one.split(".")[0]
