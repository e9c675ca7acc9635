"""What the server's periodic hook remembers between runs. Losing it costs one saving of all."""

from typing import Dict, List, NamedTuple, Tuple

from ..system.files import load, private_folder, save

# For each vnode, the text of each of our resources that it has.
Values = Dict[str, Dict[str, str]]


class Record(NamedTuple):
    values: Values = {}
    # The vnodes that the last run asked the server to save, and which server and hook that was.
    saving: List[str] = []
    asked_by: Tuple[int, ...] = ()
    # For each held host, the catalogue's name of the resource that holds it, as it was logged.
    holds: Dict[str, str] = {}
    cycle_is_due: bool = False
    problems: List[str] = []
    # The consumables that it has added to those which a suspended job gives back.
    released: List[str] = []
    # For each vnode that has a fault, the values that it had before.
    before_fault: Values = {}


def read(server_priv: str) -> Record:
    stored = load(server_priv + "/res_discovery/seen")
    if not isinstance(stored, dict):
        return Record()
    return Record(**{name: stored[name] for name in Record._fields if name in stored})


def write(server_priv: str, record: Record) -> None:
    folder = private_folder(server_priv, "res_discovery")
    if not save(folder + "/seen", dict(record._asdict())):
        raise OSError(f"{server_priv}/res_discovery is full, or not writable by root alone")
