"""Which folder may import which. The architecture page has the same order."""

import ast
import importlib.util
import re

import graphlib

from .support import PROJECT

PACKAGE = PROJECT / "res_discovery"
# A folder imports only from those before it, and never from one on its own line.
FLOORS = [
    *(["system"], ["model"], ["pbs"], ["host"], ["probes"], ["health"], ["discovery"]),
    *(["config"], ["requests"], ["gpu_jobs"], ["hook", "server", "bundle"], ["admin"]),
    *(["admin/local"], ["admin/program"], ["admin/cluster"], ["admin/deploy"]),
]
FLOOR = {folder: number for number, folders in enumerate(FLOORS) for folder in folders}
MODULES = {
    ".".join(path.relative_to(PROJECT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent not in (PACKAGE, PACKAGE / "data")
}


def folder_of(module):
    path = str(MODULES[module].parent.relative_to(PACKAGE))
    return path if path in FLOOR else path.rpartition("/")[0]


def imports(module):
    """Wherever they stand, but not the settings' types, which only the type checker reads."""
    package = ".".join(MODULES[module].parent.relative_to(PROJECT).parts)
    tree = ast.parse(MODULES[module].read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = [line for line in node.body if ".config." not in ast.unparse(line)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for each in node.names:
                yield f"{source}.{each.name}" if f"{source}.{each.name}" in MODULES else source


GRAPH = {
    module: {each for each in imports(module) if each.startswith("res_discovery.")} - {module}
    for module in MODULES
}


def test_nothing_lies_loose():
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}
    assert {path.name for path in PACKAGE.glob("admin/*.py")} == {
        "__init__.py",
        "cli.py",
        "command.py",
        "wording.py",
    }
    assert set().union(*GRAPH.values()) <= MODULES.keys()


def test_a_folder_imports_only_from_below():
    pairs = [(module, each) for module, imported in GRAPH.items() for each in imported]
    across = [(a, b) for a, b in pairs if folder_of(a) != folder_of(b)]
    assert [(a, b) for a, b in across if FLOOR[folder_of(a)] <= FLOOR[folder_of(b)]] == []


def test_no_modules_import_each_other():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_no_command_runs_pbss_programs_itself():
    running = [name for name in MODULES if ".admin." in name and "subprocess" in imports(name)]
    assert running == []


def test_the_tests_mirror_the_folders():
    tested = {
        path.parent.relative_to(PROJECT / "tests") for path in PROJECT.glob("tests/**/test_*.py")
    }
    assert {str(each) for each in tested if not (PACKAGE / each).is_dir()} == {
        "hardware",
        "pbs_texts",
    }


def test_the_architecture_page_lists_the_folders_in_order():
    listed = re.findall(r"^\| `([a-z_/]+)/`", (PROJECT / "docs/architecture.md").read_text(), re.M)
    assert [folder for folder in listed if folder in FLOOR] == list(FLOOR)
