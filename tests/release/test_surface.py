"""The public names, and how the package is put together."""

import ast
import graphlib
import runpy

from support import ROOT

API = runpy.run_path(str(ROOT / "docs/make_api.py"))
LAYERS = [
    {"_importing", "_version"},
    {"core"},
    {"rl", "nets", "search", "control"},
    {"agents", "envs"},
    {"report"},
    {"catalog"},
    {"registry"},
    {"run"},
    {"ope"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]


def test_public_names_and_signatures_are_pinned():
    pinned = (ROOT / "tests/release/public_api.txt").read_text(encoding="utf-8")
    assert API["signatures"]().splitlines() == pinned.splitlines()


def test_the_reference_is_current_and_complete():
    assert API["reference"]() == (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [call for _, call, docstring, _ in API["public"]() if not docstring] == []


def imports():
    """For each module of the package, those of the package that it imports."""
    package = ROOT / "deluca_lite"
    files = {
        path.relative_to(package).with_suffix("").parts: path for path in package.rglob("*.py")
    }

    def resolve(dotted):
        parts = tuple(dotted.split(".")[1:])
        options = [parts, (*parts, "__init__"), parts[:-1], (*parts[:-1], "__init__")]
        return next(option for option in options if option in files)

    for module, path in files.items():
        names = []
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names += [prefix + alias.name for alias in node.names]
        yield module, {resolve(name) for name in names if name.startswith("deluca_lite")}


def test_imports_point_down_and_form_no_cycle():
    level = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    graph = dict(imports())
    for module, used in graph.items():
        for other in used:
            assert other[0] == module[0] or level[other[0]] < level[module[0]], (module, other)
    graphlib.TopologicalSorter(graph).prepare()
