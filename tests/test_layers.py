"""Imports point one way."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "app" / "modi"
LAYERS = [
    {"__main__"},
    {"cli"},
    {"server"},
    {"autopilot"},
    {"quotas"},
    {"store"},
    {"discover"},
    {"check", "starter"},
    {"bench", "studies", "tuning", "live_pool"},
    {"training"},
    {"data"},
    {"ensemble"},
    {"engine"},
    {"pool", "pool_file"},
    {"fusion"},
    {"routing"},
    {"providers"},
    {"config", "reply", "prompteval"},
    {"request"},
    {"signals"},
    {"answers", "tables", "runtime"},
    {"core"},
    {"errors", "__init__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def part_of(names):
    """Training reads records, so it lies far above the rest of `routing`; the store lies below the server."""
    is_apart = list(names[:2]) in (["routing", "training"], ["server", "store"])
    return names[is_apart].removesuffix(".py")


@cache
def tree(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def imports_by_part():
    found = set()
    for path in SOURCE.rglob("*.py"):
        part = part_of(path.relative_to(SOURCE).parts)
        for node in ast.walk(tree(path)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("modi."):
                found.add((part, part_of(node.module.split(".")[1:])))
    return {(part, used) for part, used in found if part != used}


def test_each_part_imports_only_from_the_layers_below_it():
    assert [(part, used) for part, used in imports_by_part() if DEPTH[used] <= DEPTH[part]] == []


def test_the_core_is_pure_and_prompt_evaluation_knows_nothing_of_the_pool():
    imports = imports_by_part()
    assert {used for part, used in imports if part == "core"} <= {"errors"}
    assert {used for part, used in imports if part == "prompteval"} <= {"core", "errors", "tables"}


def test_no_files_import_each_other_in_a_cycle():
    trees = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): tree(path)
        for path in SOURCE.rglob("*.py")
    }
    graph = {
        module: {
            name if (name := f"{node.module}.{alias.name}") in trees else node.module
            for node in ast.walk(found)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        & trees.keys()
        for module, found in trees.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(trees)
