import ast
from collections import defaultdict
from pathlib import Path

ENGINE = Path(__file__).parents[2] / "uqbench"


def test_no_two_classes_of_the_engine_share_a_name():
    places = defaultdict(list)
    for file in ENGINE.rglob("*.py"):
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{file.relative_to(ENGINE)}:{node.lineno}")
    assert "Method" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
