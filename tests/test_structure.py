"""The dependency rules of docs/architecture.md."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PATHS = {
    ".".join([package, *path.relative_to(ROOT / directory).with_suffix("").parts]): path
    for directory, package in (("mlp_accel", "mlp_accel"), ("kernels", "mlp_accel.kernels"))
    for path in (ROOT / directory).rglob("*.py")
}
TREES = {
    name: ast.parse(path.read_text("utf-8"), feature_version=(3, 12))
    for name, path in PATHS.items()
}


def walk_runtime_nodes(node):
    """All descendants, function bodies included, except those under `if TYPE_CHECKING`."""
    is_type_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_type_only else ast.iter_child_nodes(node):
        yield child
        yield from walk_runtime_nodes(child)


def list_imports(module):
    for node in walk_runtime_nodes(TREES[module]):
        if isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names:
                names = (
                    f"{parent}.{alias.name}",
                    f"{parent}.{alias.name}.__init__",
                    parent,
                    f"{parent}.__init__",
                )
                yield from [name for name in names if name in TREES][:1]


IMPORTS = {module: set(list_imports(module)) for module in TREES}


def test_there_are_no_import_cycles():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(TREES)


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("kernels", {"kernels"}),
        ("core", {"core", "errors", "kernels", "serialization", "utils"}),
        ("backends", {"backends", "core", "errors", "kernels", "nn", "utils"}),
    ],
)
def test_package_imports_only_lower_layers(package, allowed):
    modules = [module for module in IMPORTS if module.split(".")[1] == package]
    assert {name.split(".")[1] for module in modules for name in IMPORTS[module]} <= allowed


def test_class_names_are_unique():
    counts = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []
