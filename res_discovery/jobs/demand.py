"""How many GPUs a job's chunks on this host ask for."""

from ..base.hints import List
from ..base.text import whole_number


def gpus_wanted(exec_vnode: str, exec_host: str, own_names: List[str]) -> int:
    """`exec_host` has a host for each chunk, and so also for vnodes that are not named after it."""
    chunks, hosts = exec_vnode.strip("()").split(")+("), exec_host.split("+")
    total = 0
    for number, chunk in enumerate(chunks):
        parts = [part.split(":") for part in chunk.split("+")]
        names = [vnode.split("[")[0] for vnode, *_ in parts]
        host = hosts[number].split("/")[0].split(":")[0] if len(hosts) == len(chunks) else ""
        for name, (_, *terms) in zip(names, parts):
            if any(_is_one_host(own, each) for own in own_names for each in (name, host) if each):
                total += _ngpus(terms)
    return total


def gpus_in_all(exec_vnode: str) -> int:
    return _ngpus(exec_vnode.replace(")", "").replace("+", ":").split(":"))


def _ngpus(terms: List[str]) -> int:
    return sum(whole_number(each[6:]) or 0 for each in terms if each.lower().startswith("ngpus="))


def _is_one_host(one: str, other: str) -> bool:
    """A short name stands for a full one, but two full ones must be the same."""
    one, other = one.lower(), other.lower()
    return one == other or one == other.split(".")[0] or other == one.split(".")[0]
