"""Builds the one self-contained script that `qmgr import hook` takes.

The script is the loader, an entry point, and a zip archive in comment lines. The archive holds this
package and its dependencies as source. Comments cost PBS nothing to compile.
"""

import ast
import base64
import functools
import glob
import hashlib
import importlib.util
import io
import os
import re
import sys
import textwrap
import zipfile
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Tuple

from .. import __version__
from ..discovery.catalogue import CATALOGUE
from ..model.site_facts import SiteFacts
from ..system.errors import CommandError

# For each importable name: its distribution, and the files that the bundle takes.
_PACKAGES = {
    "res_discovery": ("", ["res_discovery/**/*.py"]),
    "archspec": (
        "archspec",
        [
            "archspec/__init__.py",
            "archspec/json/COPYRIGHT",
            "archspec/json/cpu/microarchitectures.json",
        ],
    ),
    "cpuinfo": ("py_cpuinfo", ["cpuinfo/__init__.py", "cpuinfo/cpuinfo.py"]),
    "distro": ("distro", ["distro/__init__.py", "distro/distro.py"]),
    "pynvml": ("nvidia_ml_py", ["pynvml.py"]),
}

_SCRIPT = """\
#!/usr/bin/env python3
# res-discovery {version} build {build}
# resources {resources}
# Made by `res-discovery bundle`. It is a PBS hook, and also runs as that command.
# To read the rest, and the licences of what it includes:
#   sed '1,/^# archive/d; s/^#//' THIS_FILE | base64 -d > source.zip
SITE = {site}
{loader}

if __name__ == "__main__":
    with Bundle("{build}", sys.argv[0]):
        from res_discovery.admin.cli import main

        sys.exit(main())

import pbs

PRIVATE = {daemon}_priv(pbs.pbs_conf)
with Bundle("{build}", hook_file(PRIVATE, "PY", pbs.event().hook_name), PRIVATE):
{entry_point}
# archive {build}
{archive}"""
_STAMP_LINES = re.compile(rb"^# res-discovery (\S+) build (\w+)\n# resources (\S+)", re.MULTILINE)
_SITE_LINE = re.compile(rb"^SITE = (\{.*\})$", re.MULTILINE)
# These stand at the top of the script as one text, less their imports of each other.
_LOADER = ("pbs/paths", "system/files", "bundle/loader")


class Stamp(NamedTuple):
    """What a bundle says of itself."""

    version: str
    build: str
    resources: List[str]


def read_stamp(script: bytes) -> Optional[Stamp]:
    match = _STAMP_LINES.search(script[:9999])
    if not match:
        return None
    version, build, resources = (part.decode("ascii", "replace") for part in match.groups())
    return Stamp(version, build, resources.split(","))


def read_site(script: bytes) -> SiteFacts:
    line = _SITE_LINE.search(script)
    try:
        facts = ast.literal_eval(line.group(1).decode()) if line and read_stamp(script) else {}
        return SiteFacts(**{key: facts[key] for key in SiteFacts._fields if key in facts})
    except (ValueError, SyntaxError, TypeError):
        return SiteFacts()


def same_code(one: bytes, other: bytes) -> bool:
    """Says whether two bundles have the same code, whatever `install` has told them of the site."""
    return _parts(one) == _parts(other)


@functools.lru_cache(maxsize=None)
def _parts(script: bytes) -> Tuple[bytes, Optional[Dict[str, bytes]]]:
    """Gives the code before the archive, and the files in it, since its bytes depend on zlib."""
    head, _, archive = script.rpartition(b"\n# archive ")
    try:
        (line,) = _SITE_LINE.findall(head)
        ast.literal_eval(line.decode())
        if not re.fullmatch(rb"\w+\n(#[A-Za-z0-9+/=]+\n)+", archive):
            return script, None
        build, _, text = archive.partition(b"\n")
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(text))) as files:
            return head.replace(line, b"") + build, {k: files.read(k) for k in files.namelist()}
    except Exception:  # Each kind of damage has an error of its own.
        return script, None


def build_name() -> str:
    digest = hashlib.sha256()
    for path, data in sorted(contents().items()):
        digest.update(b"%s\0%d\0%s" % (path.encode(), len(data), data))
    return digest.hexdigest()[:16]


def script(
    entry_point: str = "discovery_hook", daemon: str = "mom", site: Optional[SiteFacts] = None
) -> bytes:
    site = site or SiteFacts()
    loader = "".join(re.sub(r"(?m)^from \..*\n", "", _source(module)) for module in _LOADER)
    return _SCRIPT.format(
        version=__version__,
        build=build_name(),
        resources=",".join(name for name in CATALOGUE if name not in site.kept),
        site=ascii(site._asdict()),
        loader=loader,
        daemon=daemon,
        entry_point=textwrap.indent(_source(f"data/{entry_point}"), "    "),
        archive=_archive_as_comments(),
    ).encode("ascii")


def _source(module: str) -> str:
    return contents()[f"res_discovery/{module}.py"].decode()


@functools.lru_cache(maxsize=None)
def _archive_as_comments() -> str:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in sorted(contents().items()):
            member = zipfile.ZipInfo(path)  # With a fixed date, so that builds repeat.
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return textwrap.indent(base64.encodebytes(buffer.getvalue()).decode(), "#")


@functools.lru_cache(maxsize=None)
def contents() -> Dict[str, bytes]:
    """Every file of the archive, by its path there."""
    running_bundle = getattr(sys.modules[__name__].__loader__, "files", None)
    if running_bundle:
        return dict(running_bundle())
    files = {}
    for name, (distribution, patterns) in _PACKAGES.items():
        home = _installed_in(name)
        for path in _matching(home, patterns):
            files[os.path.relpath(path, home)] = path.read_bytes()
        if distribution:
            files.update(_licences(home, distribution))
    files["licenses/nvidia_ml_py/LICENSE"] = _licence_in_header(files["pynvml.py"])
    return files


def _installed_in(name: str) -> str:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.origin:
        raise CommandError(f"the Python package {name} is missing; install res-discovery with pip")
    folder = os.path.dirname(spec.origin)
    return os.path.dirname(folder) if spec.submodule_search_locations else folder


def _matching(folder: str, patterns: List[str]) -> List[Path]:
    prefix = glob.escape(folder) + "/"
    return [Path(path) for each in patterns for path in glob.glob(prefix + each, recursive=True)]


def _licences(home: str, distribution: str) -> Dict[str, bytes]:
    patterns = [f"{distribution}-*.dist-info/**/{name}*" for name in ("LICENSE", "NOTICE")]
    paths = _matching(home, patterns)
    return {f"licenses/{distribution}/{path.name}": path.read_bytes() for path in paths}


def _licence_in_header(source: bytes) -> bytes:
    return re.sub(rb"(?m)^# ?", b"", source.split(b"#####")[1]).strip() + b"\n"
