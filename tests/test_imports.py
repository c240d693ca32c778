"""Imports run one way. Those inside functions, and those only for type checkers, count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("pipeline", "stages")
    for path in (ROOT / package).rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


@pytest.fixture(scope="module")
def imports():
    return {module: set(imported_by(path)) for module, path in MODULES.items()}


def test_no_modules_import_one_another_in_a_circle(imports):
    assert set(TopologicalSorter(imports).static_order()) >= set(MODULES)  # or CycleError names the circle


@pytest.mark.parametrize(
    ("package", "barred"),
    [
        ("stages", ["pipeline", "trio", "asyncio"]),
        ("pipeline.grammar", ["pipeline.serving", "pipeline.wire", "pipeline.gateway", "pipeline.vllm", "trio"]),
        ("pipeline.serving", ["pipeline.wire", "pipeline.gateway", "pipeline.vllm", "trio", "httpx2"]),
        ("pipeline.wire", ["pipeline.gateway", "pipeline.vllm", "trio", "httpx2"]),
        ("pipeline.gateway", ["pipeline.cli", "pipeline.vllm"]),
    ],
)
def test_a_layer_imports_nothing_from_those_above_it(imports, package, barred):
    def within(name, packages):
        return any(f"{name}.".startswith(f"{each}.") for each in packages)

    found = [(module, name) for module, names in imports.items() if within(module, [package]) for name in names]
    assert found and [(module, name) for module, name in found if within(name, barred)] == []
