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
_PROG_LOAD, _PROG_ATTACH = 5, 8
_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_LOAD_WORD, _AND, _SET, _EXIT = 0x61, 0x57, 0xB7, 0x95
_IF_EQUAL, _IF_NOT_EQUAL, _IF_BELOW, _IF_ABOVE = 0x15, 0x55, 0xA5, 0x25
# The registers.
_RESULT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)
_CHARACTER_DEVICE = 2


def _instruction(code: int, target: int, value: int = 0, offset: int = 0, source: int = 0) -> bytes:
    low, high = (target, source) if sys.byteorder == "little" else (source, target)
    return struct.pack("=BBhi", code, high << 4 | low, offset, value)


def _verdict(is_allowed: bool) -> List[bytes]:
    return [_instruction(_SET, _RESULT, int(is_allowed)), _instruction(_EXIT, 0)]


def program(allowed: Sequence[Device], denied: Sequence[Span]) -> bytes:
    """Builds the filter, in which the first matching rule decides and the default is to allow."""
    code = [
        _instruction(_LOAD_WORD, _KIND, offset=0, source=_REQUEST),
        _instruction(_LOAD_WORD, _MAJOR, offset=4, source=_REQUEST),
        _instruction(_LOAD_WORD, _MINOR, offset=8, source=_REQUEST),
        _instruction(_AND, _KIND, 0xFFFF),
        _instruction(_IF_EQUAL, _KIND, _CHARACTER_DEVICE, offset=2),
        *_verdict(True),
    ]
    # A jump skips `offset` instructions, which here leads to the next rule.
    rules = [(major, minor, minor, True) for major, minor in allowed]
    for major, first, last, is_allowed in [*rules, *((*span, False) for span in denied)]:
        code += [
            _instruction(_IF_NOT_EQUAL, _MAJOR, major, offset=4),
            _instruction(_IF_BELOW, _MINOR, first, offset=3),
            _instruction(_IF_ABOVE, _MINOR, last, offset=2),
            *_verdict(is_allowed),
        ]
    return b"".join([*code, *_verdict(True)])


def _bpf(command: int, attributes: bytes) -> int:
    number = _SYSCALLS.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, f"the bpf call's number on {os.uname().machine} is not known")
    libc, size = ctypes.CDLL(None, use_errno=True), ctypes.c_long(len(attributes))
    result: int = libc.syscall(ctypes.c_long(number), ctypes.c_long(command), attributes, size)
    if result < 0:
        raise OSError(ctypes.get_errno(), "bpf: " + os.strerror(ctypes.get_errno()))
    return result


def load(code: bytes) -> int:
    """Hands the program to the kernel and returns its descriptor. It is idle until attached."""
    text, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(text), ctypes.addressof(licence)
    attributes = struct.pack("=IIQQ", _TYPE_CGROUP_DEVICE, len(code) // 8, *addresses)
    try:
        return _bpf(_PROG_LOAD, attributes)
    except PermissionError:  # Before Linux 5.11, all of root's programs count as locked memory.
        import resource

        try:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
        except ValueError:
            pass
        return _bpf(_PROG_LOAD, attributes)


def attach(group: str, allowed: Sequence[Device], denied: Sequence[Span]) -> None:
    """Puts the filter on the group for as long as the group exists. Raises OSError."""
    loaded, folder = load(program(allowed, denied)), None
    try:
        folder = os.open(group, os.O_RDONLY | os.O_DIRECTORY)
        _bpf(_PROG_ATTACH, struct.pack("=4I", folder, loaded, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
    finally:
        os.close(loaded)
        if folder is not None:
            os.close(folder)
