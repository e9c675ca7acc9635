"""Asks what is at the other end of an InfiniBand port: one NodeInfo query, one hop out.

It only reads, and goes by a directed route, so no subnet manager has a part in it.
"""

import os
import re
import struct
from typing import Any, Optional

from ..host.live import Host
from ..system.errors import ProbeError
from . import Settings
from .network import Port
from .search_path import find_program

LIBRARY = "libibumad.so.3"
_DIRECTED_ROUTE, _GET, _NODE_INFO, _ANY_LID = 0x81, 0x01, 0x11, 0xFFFF
_PACKET_SIZE, _DATA, _PATH = 256, 64, 128
_SWITCH = 2
_WAIT_MS, _RETRIES = 500, 2


def switch_guid(host: Host, settings: Settings, port: Port) -> Optional[str]:
    """Returns the GUID of the port's switch, or None if its cable leads to another host."""
    try:
        import ctypes

        library = ctypes.CDLL(LIBRARY)
    except (ImportError, OSError):
        return _by_smpquery(host, settings, port)
    answer = _exchange(ctypes, library, port, request(int(port.number)))
    node_type, guid = struct.unpack_from(">2xB9xQ", answer, _DATA)
    return f"{guid:016x}" if node_type == _SWITCH else None


def request(port: int) -> bytes:
    packet = bytearray(_PACKET_SIZE)
    version, hops, transaction = 1, 1, os.getpid()
    header = (version, _DIRECTED_ROUTE, version, _GET, hops, transaction, _NODE_INFO)
    struct.pack_into(">4B3xBQH", packet, 0, *header)
    struct.pack_into(">2H", packet, 32, _ANY_LID, _ANY_LID)
    packet[_PATH + 1] = port
    return bytes(packet)


def _exchange(ctypes: Any, umad: Any, port: Port, packet: bytes) -> bytes:
    where = f"{port.adapter} port {port.number}"
    umad.umad_init()
    handle = umad.umad_open_port(port.adapter.encode(), int(port.number))
    if handle < 0:
        cause = os.strerror(-handle)
        raise ProbeError(f"cannot open {where}: {cause}; it needs root, and the module ib_umad")
    try:
        agent = umad.umad_register(handle, _DIRECTED_ROUTE, 1, 0, None)
        if agent < 0:
            raise ProbeError(f"{where} may not send management packets; is it a virtual function?")
        start = umad.umad_size()
        buffer, size = ctypes.create_string_buffer(bytes(start) + packet), ctypes.c_int(len(packet))
        umad.umad_set_addr(buffer, _ANY_LID, 0, 0, 0)
        patience = _WAIT_MS * (_RETRIES + 2)
        if (
            umad.umad_send(handle, agent, buffer, len(packet), _WAIT_MS, _RETRIES) < 0
            or umad.umad_recv(handle, buffer, ctypes.byref(size), patience) < 0
            or umad.umad_status(buffer)
            or struct.unpack_from(">H", buffer.raw, start + 4)[0] & 0x7FFF
        ):
            raise ProbeError(f"the switch at {where} does not answer; an M_Key can forbid it")
        return bytes(buffer.raw[start:])
    finally:
        umad.umad_close_port(handle)


def _by_smpquery(host: Host, settings: Settings, port: Port) -> Optional[str]:
    program = find_program(host, settings, "smpquery") or host.which("smpquery", ["/usr/sbin"])
    if not program:
        raise ProbeError(
            "topology.infiniband needs libibumad or smpquery: install infiniband-diags"
        )
    route = f"0,{port.number}"
    output = host.run([program, "-C", port.adapter, "-P", port.number, "-D", "nodeinfo", route])
    guid = re.search(r"(?m)^Guid:\.*0x([0-9a-f]{16})$", output.text)
    if output.status or not guid:
        said = (output.errors or output.text)[-200:]
        raise ProbeError(f"smpquery exited with status {output.status}: {said}")
    return guid.group(1) if re.search(r"(?m)^NodeType:\.*Switch", output.text) else None
