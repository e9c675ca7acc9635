"""Calls PBS's own library. Importing this needs ctypes, which not every Python has."""

import ctypes
from typing import Dict

from ..system.errors import CommandError
from . import paths

_SET = 0  # Of `enum batch_op`.


class _Attribute(ctypes.Structure):
    """This is `struct attrl` of pbs_ifl.h."""

    _fields_ = [
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("resource", ctypes.c_char_p),
        ("value", ctypes.c_char_p),
        ("op", ctypes.c_int),
    ]


class Connection:
    """A connection to the server. Making one raises OSError if the library does not load."""

    def __init__(self) -> None:
        self._library = _library()
        self._handle = self._library.pbs_connect(None)
        if self._handle < 0:
            raise CommandError("cannot reach the PBS server")

    def alter_job(self, job: str, alteration: Dict[str, str]) -> None:
        chain = [_attribute(key, text) for key, text in alteration.items()]
        for attribute, following in zip(chain, chain[1:]):
            attribute.next = ctypes.addressof(following)
        self._library.pbs_alterjob(self._handle, job.encode(), ctypes.pointer(chain[0]), None)

    def close(self) -> None:
        self._library.pbs_disconnect(self._handle)


def _library() -> ctypes.CDLL:
    ctypes.CDLL("libz.so.1", ctypes.RTLD_GLOBAL)  # OpenPBS 20's library is not linked with it.
    return ctypes.CDLL(paths.load_conf().get("PBS_EXEC", "/opt/pbs") + "/lib/libpbs.so.0")


def _attribute(key: str, text: str) -> _Attribute:
    name, _, resource = key.encode().partition(b".")
    return _Attribute(next=None, name=name, resource=resource or None, value=text.encode(), op=_SET)
