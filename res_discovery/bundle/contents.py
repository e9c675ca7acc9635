"""Which files a script holds: of this package and its dependencies, only those that it can run."""

import ast
import functools
import glob
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Dict, Iterator, List, Sequence, Set

from ..system.errors import CommandError

Files = Dict[str, bytes]

PACKAGE = "res_discovery"
# For each dependency, by the name that imports it: its distribution, and the files that we need.
_DEPENDENCIES = {
    "archspec": (
        "archspec",
        [
            "archspec/__init__.py",
            "archspec/json/COPYRIGHT",
            "archspec/json/cpu/microarchitectures.json",
        ],
    ),
    "cpuinfo": ("py_cpuinfo", ["cpuinfo/__init__.py", "cpuinfo/cpuinfo.py"]),
    "pynvml": ("nvidia_ml_py", ["pynvml.py"]),
}


@functools.lru_cache(maxsize=None)
def everything() -> Files:
    """Return every file of the whole command, by its path in the archive."""
    running_bundle = getattr(sys.modules[__name__].__loader__, "files", None)
    if running_bundle:
        return dict(running_bundle())
    files = _read(_installed_in(PACKAGE), [f"{PACKAGE}/**/*.py", f"{PACKAGE}/data/page.*"])
    for name, (distribution, patterns) in _DEPENDENCIES.items():
        home = _installed_in(name)
        files.update(_read(home, patterns))
        licences = [f"{distribution}-*.dist-info/**/{kind}*" for kind in ("LICENSE", "NOTICE")]
        for path, text in _read(home, licences).items():
            files[f"licenses/{distribution}/{os.path.basename(path)}"] = text
    header = files["pynvml.py"].split(b"#####")[1]  # Its licence is only there.
    files["licenses/nvidia_ml_py/LICENSE"] = re.sub(rb"(?m)^# ?", b"", header).strip() + b"\n"
    return files


def _installed_in(name: str) -> str:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.origin:
        raise CommandError(f"the Python package {name} is missing; install res-discovery with pip")
    folder = os.path.dirname(spec.origin)
    if spec.submodule_search_locations:
        return os.path.dirname(folder)
    return folder


def _read(folder: str, patterns: List[str]) -> Files:
    files = {}
    for pattern in patterns:
        for path in glob.glob(f"{glob.escape(folder)}/{pattern}", recursive=True):
            files[os.path.relpath(path, folder)] = Path(path).read_bytes()
    return files


def needed_by(code: str, also: Sequence[str], without: Sequence[str]) -> Files:
    """Return the files that `code` can import, with all that those can import in their turn.

    `also` has modules that are imported by a name which is only known at run time. What is in
    `without` is not followed, nor is any module within it.
    """
    left_out = tuple(name + "." for name in without)
    seen: Set[str] = set()
    pending = [*_imports(code.encode(), PACKAGE), *also]
    files = {}
    while pending:
        module = pending.pop()
        if module in seen or (module + ".").startswith(left_out):
            continue
        seen.add(module)
        parent = module.rpartition(".")[0]
        if parent:
            pending.append(parent)
        if module in _DEPENDENCIES:
            files.update(_of_dependency(module))
        elif module.split(".")[0] == PACKAGE:
            stem = module.replace(".", "/")
            for path in everything().keys() & {f"{stem}.py", f"{stem}/__init__.py"}:
                files[path] = everything()[path]
                pending += _imports(files[path], os.path.dirname(path).replace("/", "."))
    return files


def _of_dependency(name: str) -> Files:
    distribution, paths = _DEPENDENCIES[name]
    licences = [path for path in everything() if path.startswith(f"licenses/{distribution}/")]
    return {path: everything()[path] for path in [*paths, *licences]}


@functools.lru_cache(maxsize=None)
def _imports(source: bytes, package: str) -> List[str]:
    """List what the code imports when it runs. A name in the list need not be a module's."""
    names = []
    for node in _statements(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield each statement at any depth, except those that only the type checker reads."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        children = list(node.orelse)
    for child in children:
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)
