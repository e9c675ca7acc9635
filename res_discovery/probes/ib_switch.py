"""Asks what is at the other end of an InfiniBand port: one NodeInfo query, one hop out.

It only reads, and goes by a directed route, so no subnet manager has a part in it.
"""

import os
import re
import struct
from typing import Any, Optional

from ..system.errors import ProbeError
from . import Host, Settings, find_program
from .network import Port

LIBRARY = "libibumad.so.3"
_DIRECTED_ROUTE = 0x81  # a management class
_GET = 0x01  # a method
_NODE_INFO = 0x11  # an attribute
_SWITCH = 2  # a type of node
_ANY_LID = 0xFFFF
_PACKET_SIZE = 256
# Where these fields start in a packet.
_STATUS, _LIDS, _DATA, _PATH = 4, 32, 64, 128
_WAIT_MS = 500
_RETRIES = 2


def switch_guid(host: Host, settings: Settings, port: Port) -> Optional[str]:
    """Return the GUID of the port's switch, or None if its cable leads to another host."""
    try:
        import ctypes

        library = ctypes.CDLL(LIBRARY)
    except (ImportError, OSError):
        return _by_smpquery(host, settings, port)
    answer = _exchange(ctypes, library, port, request(int(port.number)))
    node_type, guid = struct.unpack_from(">2xB9xQ", answer, _DATA)
    return f"{guid:016x}" if node_type == _SWITCH else None


def request(port: int) -> bytes:
    """Return the packet that asks for the NodeInfo of whatever is cabled to the port."""
    packet = bytearray(_PACKET_SIZE)
    version = 1
    hops = 1
    transaction = os.getpid()
    header = (version, _DIRECTED_ROUTE, version, _GET, hops, transaction, _NODE_INFO)
    struct.pack_into(">4B3xBQH", packet, 0, *header)
    struct.pack_into(">2H", packet, _LIDS, _ANY_LID, _ANY_LID)
    packet[_PATH + 1] = port
    return bytes(packet)


def _exchange(ctypes: Any, umad: Any, port: Port, packet: bytes) -> bytes:
    """Send the packet through libibumad, and return the answer."""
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
        start = umad.umad_size()  # The library's own header comes first.
        buffer = ctypes.create_string_buffer(bytes(start) + packet)
        size = ctypes.c_int(len(packet))
        umad.umad_set_addr(buffer, _ANY_LID, 0, 0, 0)
        timeout_ms = _WAIT_MS * (_RETRIES + 2)
        if (
            umad.umad_send(handle, agent, buffer, len(packet), _WAIT_MS, _RETRIES) < 0
            or umad.umad_recv(handle, buffer, ctypes.byref(size), timeout_ms) < 0
            or umad.umad_status(buffer)
            or struct.unpack_from(">H", buffer.raw, start + _STATUS)[0] & 0x7FFF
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
    is_a_switch = re.search(r"(?m)^NodeType:\.*Switch", output.text)
    return guid[1] if is_a_switch else None
