"""Builds the self-contained scripts that `qmgr import hook` takes.

A script is the loader, an entry point, and a zip archive in comment lines. The archive has the
source of the modules that the script can run. Comments cost PBS nothing to compile.
"""

import ast
import base64
import functools
import hashlib
import io
import re
import textwrap
import zipfile
from typing import List, Optional, Tuple

from .. import __version__
from ..discovery.catalogue import CATALOGUE
from ..model.site_facts import SiteFacts
from ..probes.gpu.vendors import VENDORS
from . import contents
from .contents import PACKAGE, Files
from .header import SITE_LINE

_SCRIPT = """\
#!/usr/bin/env python3
# res-discovery {version} build {build}
# resources {resources}
# This PBS hook was made by `res-discovery`.
# To read the rest, and the licences of what it includes:
#   sed '1,/^# archive/d; s/^#//' THIS_FILE | base64 -d > source.zip
SITE = {site}
{loader}
{command}
import pbs

PRIVATE = {daemon}_priv(pbs.pbs_conf)
with Bundle("{build}", hook_file(PRIVATE, "PY", pbs.event().hook_name), PRIVATE):
{entry_point}
# archive {build}
{archive}"""
_COMMAND = """
if __name__ == "__main__":
    with Bundle("{build}", sys.argv[0]):
        from res_discovery.admin.cli import main

        sys.exit(main({arguments}))
"""
# These stand at the top of a script as one text.
_LOADER = ("pbs/paths", "system/files", "bundle/loader")
_DISCOVERY = "discovery_hook"
_COMMANDS_OF_HOSTS = ("show", "capture")
# The discovery hook and its commands load these only with `gpu.assign`.
_FOR_ASSIGNING = (f"{PACKAGE}.gpu_jobs", f"{PACKAGE}.discovery.gpu_assign")
_CPU_TABLE = "archspec"  # Only its data is read, so no import names it.
# The server's hooks import the probes for their tables, and run none.
_FOR_PROBING = ("cpuinfo", "pynvml")


def script(
    entry_point: str = _DISCOVERY, daemon: str = "mom", site: Optional[SiteFacts] = None
) -> bytes:
    """Return a hook's script. With no arguments, it is the bundle: the hook and every command."""
    site = site or SiteFacts()
    build = build_name()
    code = _source(f"data/{entry_point}")
    command = ""
    if entry_point == _DISCOVERY and not site.installation:
        command = _COMMAND.format(build=build, arguments="")
        files = contents.everything()
    elif entry_point == _DISCOVERY:
        command = _COMMAND.format(build=build, arguments=f"names={_COMMANDS_OF_HOSTS}")
        files = _files_for_discovery(code, site)
    elif daemon == "mom":
        files = contents.needed_by(code, also=[_CPU_TABLE, *_back_ends(for_jobs=True)], without=())
    else:
        files = contents.needed_by(code, also=[_CPU_TABLE], without=_FOR_PROBING)
    text = _SCRIPT.format(
        version=__version__,
        build=build,
        resources=",".join(name for name in CATALOGUE if name not in site.kept),
        site=ascii(site._asdict()),
        loader=_loader(f"hook_file {daemon}_priv"),
        command=command,
        daemon=daemon,
        entry_point=textwrap.indent(code, "    "),
        archive=_as_comments(tuple(sorted(files.items()))),
    )
    return text.encode("ascii")


def _files_for_discovery(code: str, site: SiteFacts) -> Files:
    commands = [f"{PACKAGE}.admin.local.{name}" for name in _COMMANDS_OF_HOSTS]
    also = [f"{PACKAGE}.admin.cli", *commands, _CPU_TABLE, *_back_ends(site.assigns_gpus)]
    without = [f"{PACKAGE}.admin.local.replay"]
    if not site.assigns_gpus:
        without += _FOR_ASSIGNING
    return contents.needed_by(code, also, without)


def _back_ends(for_jobs: bool) -> List[str]:
    """Name the GPU vendors' modules, which the probe imports only where it finds their cards."""
    modules = [f"{PACKAGE}.probes.gpu.{vendor.name}" for vendor in VENDORS]
    if for_jobs:
        modules += [module + "_jobs" for module in modules]
    return modules


def _source(module: str) -> str:
    return contents.everything()[f"{PACKAGE}/{module}.py"].decode()


def _loader(names_used: str) -> str:
    """Join the loader's modules, less the functions that nothing calls, as each run compiles it."""
    blocks = []
    for module in _LOADER:
        without_own_imports = re.sub(r"(?m)^from \..*\n", "", _source(module))
        blocks += without_own_imports.rstrip().split("\n\n\n")
    kept = {block for block in blocks if not block.startswith("def ")}
    while True:
        words = set(re.findall(r"(\w+)\(", " ".join(kept))).union(names_used.split())
        called = {block for block in blocks if block[len("def ") :].partition("(")[0] in words}
        if called <= kept:
            return "\n\n\n".join(block for block in blocks if block in kept) + "\n"
        kept |= called


@functools.lru_cache(maxsize=None)
def _as_comments(files: Tuple[Tuple[str, bytes], ...]) -> str:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in files:
            member = zipfile.ZipInfo(path)  # With a fixed date, so that builds repeat.
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return textwrap.indent(base64.encodebytes(buffer.getvalue()).decode(), "#")


def build_name() -> str:
    """Name this source. All scripts that are made from it have the same build."""
    digest = hashlib.sha256()
    for path, data in sorted(contents.everything().items()):
        digest.update(b"%s\0%d\0%s" % (path.encode(), len(data), data))
    return digest.hexdigest()[:16]


def same_code(one: bytes, other: bytes) -> bool:
    """Say whether two scripts have the same code, whatever `install` has told them of the site."""
    return _code_of(one) == _code_of(other)


@functools.lru_cache(maxsize=None)
def _code_of(script: bytes) -> Tuple[bytes, Optional[Files]]:
    """Return the text before the archive, and the files in it, since its bytes depend on zlib."""
    head, _, archive = script.rpartition(b"\n# archive ")
    if not re.fullmatch(rb"\w+\n(#[A-Za-z0-9+/=]+\n)+", archive):
        return script, None
    build, _, encoded = archive.partition(b"\n")
    try:
        (site,) = SITE_LINE.findall(head)
        ast.literal_eval(site.decode())  # It is left out only if it is plain data.
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(encoded))) as zipped:
            files = {path: zipped.read(path) for path in zipped.namelist()}
    except Exception:  # Each kind of damage has an error of its own.
        return script, None
    return head.replace(site, b"") + build, files
