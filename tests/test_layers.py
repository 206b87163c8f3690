"""Imports point one way."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "app" / "modi"
LAYERS = [
    {"__main__"},
    {"cli"},
    {"learning", "autopilot"},
    {"server"},
    {"check", "discover", "starter"},
    {"bench", "studies", "live_pool"},
    {"training"},
    {"records"},
    {"ensemble"},
    {"engine"},
    {"pool", "pool_file"},
    {"fusion", "pool_parts"},
    {"router"},
    {"providers"},
    {"config", "reply", "prompteval", "questions"},
    {"request", "policies"},
    {"signals"},
    {"budget", "answers", "tables", "runtime"},
    {"core"},
    {"errors", "messages", "record_ids", "__init__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports_by_part():
    found = set()
    for path in SOURCE.rglob("*.py"):
        part = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("modi."):
                found.add((part, node.module.split(".")[1]))
    return {(part, used) for part, used in found if part != used}


def test_each_part_imports_only_from_the_layers_below_it():
    assert [(part, used) for part, used in imports_by_part() if DEPTH[used] <= DEPTH[part]] == []


def test_budgets_and_policies_are_pure_and_prompt_evaluation_knows_nothing_of_the_pool():
    imports = imports_by_part()
    assert {used for part, used in imports if part in ("budget", "policies")} <= {
        "budget",
        "answers",
        "core",
        "signals",
    }
    assert {used for part, used in imports if part == "prompteval"} <= {"errors", "tables"}
