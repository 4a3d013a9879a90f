"""Imports point one way, and no module reaches for another's underscored name."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from support import ROOT

# Each may import those before it.
ORDER = """errors files book_code markup intervals scoring gains attention metrics sparsify plot
nn probing transforms data training runs comparing datasets lab cli"""


def imports():
    for path in (ROOT / "attncore").rglob("*.py"):
        where = path.relative_to(ROOT / "attncore").as_posix()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("attncore"):
                yield from (
                    (where, f"{node.module}.{each.name}".split(".")[1:]) for each in node.names
                )


def test_imports_point_one_way():
    rank = {name: place for place, name in enumerate(ORDER.split())}
    upward = [
        (where, names)
        for where, names in imports()
        if not where.startswith("__")
        and rank[names[0]] > rank[where.split("/")[0].removesuffix(".py")]
    ]
    assert upward == []


def test_no_underscored_name_is_imported():
    assert [found for found in imports() if found[1][-1].startswith("_")] == []


def test_no_modules_import_each_other_in_a_circle():
    needs = {}
    for where, names in imports():
        files = (f"{'/'.join(names[:depth])}.py" for depth in range(1, len(names) + 1))
        needs.setdefault(where, set()).update(f for f in files if (ROOT / "attncore" / f).exists())
    TopologicalSorter(needs).prepare()  # raises CycleError, which names the circle


def test_a_file_name_exists_once():
    names = Counter(path.name for path in (ROOT / "attncore").rglob("[!_]*.py"))
    assert [name for name, count in names.items() if count > 1] == []
