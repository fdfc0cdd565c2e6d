"""The shape of the source, as docs/architecture.md describes it. Lazy imports and those for type checkers count too."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import emu

ROOT = Path(__file__).parents[1]
# A part may import the parts on its own line and on earlier ones.
LAYERS = [
    "emu.errors emu.integers emu.evidence emu.threads emu.formats",
    "emu.compiled",
    "emu.tensors emu.values emu.layout emu.sparsity emu.operand",
    "emu.arithmetic",
    "emu.entry emu.isa emu.fragments emu.target",
    "emu.matmul",
    "emu.mfma emu.wmma emu.vortex",
    "emu.catalog",
    "emu.faults",
    "emu.workgroup",
    "emu.machine",
    "emu emu.internal",
    "golden.atomic golden.files golden.compiling",
    "golden.comparison golden.suspects",
    "golden.checking",
    "golden.bringup",
    "golden.explaining golden.maps golden.probe golden.virtual",
    "golden",
    "golden.cli golden.__main__",
]
LAYER_OF = {part: number for number, line in enumerate(LAYERS) for part in line.split()}
SHARED_VOCABULARY = {"emu.errors", "emu.evidence", "emu.formats", "emu.integers", "emu.internal"}


def parse_modules(root):
    paths = [path for package in ("emu", "golden") for path in sorted((root / package).rglob("*.py"))]
    return {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
        for path in paths
    }


def imports_of(tree, modules):
    """(module, name) for each of our own, with None for the name if the module itself is imported."""
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"line {node.lineno} has a relative import, which these tests cannot follow"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                found.append((whole, None) if whole in modules else (node.module, alias.name))
    return [(module, name) for module, name in found if module in modules]


def every_import(modules):
    return [(user, module, name) for user, tree in modules.items() for module, name in imports_of(tree, modules)]


def part_of(module):
    return ".".join(module.split(".")[:2])


def public_names(tree):
    """What a module's `__all__` lists."""
    for node in tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    return []


def a_cycle(modules):
    graph = {user: [module for module, _ in imports_of(tree, modules)] for user, tree in modules.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as problem:
        return problem.args[1]
    return []


def imports_against_the_layers(modules):
    pairs = {(user, module) for user, module, _ in every_import(modules)}
    return sorted((user, module) for user, module in pairs if LAYER_OF[part_of(module)] > LAYER_OF[part_of(user)])


def classes_sharing_a_name(modules):
    homes = defaultdict(list)
    for module, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    return {name: places for name, places in homes.items() if len(places) > 1}


def undeclared_uses_of_emu(modules):
    public = {"emu", *(f"emu.{name}" for name in emu.__all__)}
    found = []
    for user, module, name in every_import(modules):
        if not user.startswith("golden") or not module.startswith("emu") or module in SHARED_VOCABULARY:
            continue
        if module not in public or (name and name not in public_names(modules[module])):
            found.append((user, f"{module}.{name}" if name else module))
    return found


@pytest.fixture(scope="module")
def modules():
    return parse_modules(ROOT)


def test_there_is_no_import_cycle(modules):
    assert a_cycle(modules) == []


def test_imports_point_only_to_earlier_layers(modules):
    assert {part_of(module) for module in modules} - LAYER_OF.keys() == set(), "give each new part a place in LAYERS"
    assert imports_against_the_layers(modules) == []


def test_no_two_classes_share_a_name(modules):
    assert classes_sharing_a_name(modules) == {}


def test_golden_imports_only_the_declared_interface_of_emu(modules):
    assert undeclared_uses_of_emu(modules) == []


def test_the_internal_interface_holds_only_what_golden_uses(modules):
    nodes = [node for node in modules["emu.internal"].body if isinstance(node, ast.ImportFrom)]
    offered = {alias.asname or alias.name for node in nodes for alias in node.names}
    used = {name for _, module, name in every_import(modules) if module == "emu.internal"}
    assert offered - used == set()


def test_each_rule_catches_a_planted_breach():
    sources = {
        "emu.isa": "class Row: ...\ndef late():\n    import emu.catalog",
        "emu.catalog": "if TYPE_CHECKING:\n    from emu import isa\nclass _Row: ...",
        "emu.arithmetic": "__all__ = ['Family']",
        "golden.files": "from emu.isa import Row\nfrom emu.arithmetic import Family, hidden",
    }
    planted = {name: ast.parse(source) for name, source in sources.items()}
    assert set(a_cycle(planted)) == {"emu.isa", "emu.catalog"}
    assert imports_against_the_layers(planted) == [("emu.isa", "emu.catalog")]
    assert classes_sharing_a_name(planted) == {"Row": ["emu.isa", "emu.catalog"]}
    assert undeclared_uses_of_emu(planted) == [
        ("golden.files", "emu.isa.Row"),
        ("golden.files", "emu.arithmetic.hidden"),
    ]
