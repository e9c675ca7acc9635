"""Keeps a cgroup v2 group from some character devices, by a BPF program.

Other programs on the group and above it still apply, and a device must pass all of them.
"""

import ctypes
import errno
import os
import struct
import sys

from .hints import List, Sequence, Tuple

# A device is a major and a minor number. A span is a major with its first and last minor.
Device = Tuple[int, int]
Span = Tuple[int, int, int]

_SYSCALLS = {
    "x86_64": 321,
    "aarch64": 280,
    "riscv64": 280,
    "ppc64le": 361,
    "ppc64": 361,
    "s390x": 351,
}
# The kernel's numbers, from linux/bpf.h.
_PROG_LOAD = 5
_PROG_ATTACH = 8
_TYPE_CGROUP_DEVICE = 15
_ATTACH_CGROUP_DEVICE = 6
_ALLOW_MULTI = 2
_CHARACTER_DEVICE = 2
# The operations. A jump skips `offset` instructions.
_LOAD_WORD = 0x61
_AND = 0x57
_SET = 0xB7
_EXIT = 0x95
_IF_EQUAL = 0x15
_IF_NOT_EQUAL = 0x55
_IF_BELOW = 0xA5
_IF_ABOVE = 0x25
# The registers.
_RESULT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)


def _instruction(code: int, target: int, value: int = 0, offset: int = 0, source: int = 0) -> bytes:
    registers = source << 4 | target
    if sys.byteorder == "big":
        registers = target << 4 | source
    return struct.pack("=BBhi", code, registers, offset, value)


def _verdict(is_allowed: bool) -> List[bytes]:
    return [_instruction(_SET, _RESULT, int(is_allowed)), _instruction(_EXIT, 0)]


def _rule(major: int, first: int, last: int, is_allowed: bool) -> List[bytes]:
    """Return the code that decides for one span. Each jump leads to the next rule."""
    return [
        _instruction(_IF_NOT_EQUAL, _MAJOR, major, offset=4),
        _instruction(_IF_BELOW, _MINOR, first, offset=3),
        _instruction(_IF_ABOVE, _MINOR, last, offset=2),
        *_verdict(is_allowed),
    ]


def program(allowed: Sequence[Device], denied: Sequence[Span]) -> bytes:
    """Build the filter, in which the first matching rule decides and the default is to allow."""
    code = [
        _instruction(_LOAD_WORD, _KIND, offset=0, source=_REQUEST),
        _instruction(_LOAD_WORD, _MAJOR, offset=4, source=_REQUEST),
        _instruction(_LOAD_WORD, _MINOR, offset=8, source=_REQUEST),
        _instruction(_AND, _KIND, 0xFFFF),
        _instruction(_IF_EQUAL, _KIND, _CHARACTER_DEVICE, offset=2),
        *_verdict(True),
    ]
    for major, minor in allowed:
        code += _rule(major, minor, minor, is_allowed=True)
    for major, first, last in denied:
        code += _rule(major, first, last, is_allowed=False)
    code += _verdict(True)
    return b"".join(code)


def _bpf(command: int, attributes: bytes) -> int:
    number = _SYSCALLS.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, f"the bpf call's number on {os.uname().machine} is not known")
    libc = ctypes.CDLL(None, use_errno=True)
    size = ctypes.c_long(len(attributes))
    result: int = libc.syscall(ctypes.c_long(number), ctypes.c_long(command), attributes, size)
    if result < 0:
        raise OSError(ctypes.get_errno(), "bpf: " + os.strerror(ctypes.get_errno()))
    return result


def load(code: bytes) -> int:
    """Hand the program to the kernel and return its descriptor. It is idle until attached."""
    text = ctypes.create_string_buffer(code)
    licence = ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(text), ctypes.addressof(licence)
    attributes = struct.pack("=IIQQ", _TYPE_CGROUP_DEVICE, len(code) // 8, *addresses)
    try:
        return _bpf(_PROG_LOAD, attributes)
    except PermissionError:  # Before Linux 5.11, all of root's programs count as locked memory.
        import resource

        unlimited = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
        try:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, unlimited)
        except ValueError:
            pass
        return _bpf(_PROG_LOAD, attributes)


def attach(group: str, allowed: Sequence[Device], denied: Sequence[Span]) -> None:
    """Put the filter on the group for as long as the group exists. Raises OSError."""
    loaded = load(program(allowed, denied))
    try:
        folder = os.open(group, os.O_RDONLY | os.O_DIRECTORY)
        try:
            attributes = struct.pack("=4I", folder, loaded, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)
            _bpf(_PROG_ATTACH, attributes)
        finally:
            os.close(folder)
    finally:
        os.close(loaded)
