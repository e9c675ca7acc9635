"""Alters many jobs over one connection, through PBS's own library.

`qalter` connects anew for each job. Thousands of those use up the host's privileged ports, and then
every other client of the server has to wait. So it is used only where the library does not load.
"""

import contextlib
import ctypes
from typing import Any, Callable, Dict, Iterator, Optional

from ...base import pbs_conf
from ...base.errors import CommandError
from . import server

# New values by their attribute, such as `Priority` or `Resource_List.select`. An empty one unsets.
Alteration = Dict[str, str]


class _Attribute(ctypes.Structure):
    """This is `struct attrl` of pbs_ifl.h. Its `op` is 0 for "set"."""

    _fields_ = [
        ("next", ctypes.c_void_p),
        *((name, ctypes.c_char_p) for name in ("name", "resource", "value")),
        ("op", ctypes.c_int),
    ]


def _library() -> Any:
    ctypes.CDLL("libz.so.1", ctypes.RTLD_GLOBAL)  # OpenPBS 20's library is not linked with it.
    return ctypes.CDLL(pbs_conf.load().get("PBS_EXEC", "/opt/pbs") + "/lib/libpbs.so.0")


@contextlib.contextmanager
def connected() -> Iterator[Callable[[str, Alteration], None]]:
    """Gives a function that alters a job. A refusal is no error, since the job may have started."""
    try:
        library = _library()
    except (ImportError, OSError):
        yield _qalter
        return
    connection = library.pbs_connect(None)
    if connection < 0:
        raise CommandError("cannot reach the PBS server")

    def alter(job: str, alteration: Alteration) -> None:
        chain = [_attribute(key, text) for key, text in alteration.items()]
        for attribute, following in zip(chain, chain[1:]):
            attribute.next = ctypes.addressof(following)
        library.pbs_alterjob(connection, job.encode(), ctypes.pointer(chain[0]), None)

    try:
        yield alter
    finally:
        library.pbs_disconnect(connection)


def _qalter(job: str, alteration: Alteration) -> None:
    options = []
    for key, text in alteration.items():
        if key == "Priority":
            options += ["-p", text]
        else:
            options += ["-l", f"{key.partition('.')[2]}={text}"]
    server.qalter(job, options)


def _attribute(key: str, text: str) -> _Attribute:
    name, _, part = key.encode().partition(b".")
    resource: Optional[bytes] = part or None
    return _Attribute(None, name, resource, text.encode(), 0)
