"""Builds small ELF files, fatbins, offload bundles and Python environments."""

import re
import struct

CODE_ADDRESS = 0x1000


def cubin(is_empty=False, version=1, note=b"Cuda compilation tools, release 13.0, V13.0.88"):
    header = struct.pack("<4s16xI16xQ12xH2x", b"\x7fELF", version, 64, 1)
    section = struct.pack("<8xQ16xQ24x", 0 if is_empty else 6, 128)
    return header + section + note.ljust(64, b"\0")


def fatbin(targets, ptx_version=(9, 0), binary=None):
    body = b""
    for target in targets.split():
        kind, number, suffix = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target).groups()
        flags = {"": 0, "a": 1 << 20, "f": 1 << 21}[suffix]
        if kind == "sm":
            code, (major, minor), payload = 2, (1, 8), binary or cubin()
        else:
            code, (major, minor), payload = 1, ptx_version, b"text...."
        fields = (code, 64, len(payload), minor, major, int(number), flags)
        body += struct.pack("<H2xIQ8xHHI8xQ16x", *fields) + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def bundle(targets):
    names = ["host-x86_64-unknown-linux-gnu-"]
    names += [f"hipv4-amdgcn-amd-amdhsa--{target}" for target in targets.split()]
    data = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names))
    for name in names:
        data += struct.pack("<QQQ", 400, 8, len(name)) + name.encode()
    return data.ljust(400, b"\0") + b"codecode".ljust(112, b"\0")


def cuda(*fatbins, first_is_linked=False):
    sections = {".nv_fatbin": b"".join(fatbins)}
    if first_is_linked:
        sections[".nvFatBinSegment"] = struct.pack("<IIQQ", 0x466243B1, 2, CODE_ADDRESS, 0)
    return sections


def elf(sections=None, needed=(), rpath=None, runpath=None, versions=(), machine=62):
    """Every section claims to lie at CODE_ADDRESS."""
    data = bytearray(64 + 2 * 56)
    strings = bytearray(b"\0")

    def append(piece):
        data.extend(piece)
        return len(data) - len(piece)

    def string(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text.encode()) - 1

    dynamic = [(1, string(name)) for name in needed]
    for tag, folders in ((15, rpath), (29, runpath)):
        if folders:
            dynamic.append((tag, string(folders)))
    if versions:
        dynamic.append((0x6FFFFFFE, append(struct.pack("<HHIII", 1, len(versions), 0, 16, 0))))
        for version in versions:
            append(struct.pack("<8xII", string(version), 16))
    spans = []
    for name, content in (sections or {}).items():
        spans.append((string(name), append(content), len(content)))
    spans.append((0, append(strings), len(strings)))
    dynamic += [(5, spans[-1][1]), (0, 0)]
    dynamic_offset = append(b"".join(struct.pack("<QQ", *entry) for entry in dynamic))
    table = len(data)
    for name, offset, size in spans:
        append(struct.pack("<II8xQQQ24x", name, 1, CODE_ADDRESS, offset, size))
    header = (b"\x7fELF\2\1", machine, 64, table, 2, len(spans), len(spans) - 1)
    struct.pack_into("<6s12xH12xQQ8xH2xHH", data, 0, *header)
    struct.pack_into("<I4xQQ8xQ", data, 64, 1, 0, 0, table)
    struct.pack_into("<I4xQQ8xQ", data, 120, 2, dynamic_offset, dynamic_offset, 16 * len(dynamic))
    return bytes(data)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return str(path)


def environment(folder, targets="", cuda=None, hip=None):
    """Make a venv with PyTorch, and return its site-packages."""
    packages = folder / "lib/python3.11/site-packages"
    write(folder / "pyvenv.cfg", b"")
    version = f"__version__ = '2.9.0'\ncuda: Optional[str] = {cuda!r}\nhip = {hip!r}\nraise Error\n"
    write(packages / "torch/version.py", version.encode())
    constants = {".rodata": f"other\0{targets}\0more\0".encode()}
    library = elf(constants, versions=["GLIBC_2.28"])
    write(packages / "torch/lib/libtorch_python.so", library)
    return packages
