"""A chapter is a notebook. This finds one, and asks it for its parameters and its runs."""

import inspect
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from attncore.errors import UserError, one_of
from attncore.files import book_root
from attncore.lab.notebooks import Cell, exhibit_names, read_cells
from attncore.lab.paper import PAPER_DATASETS, PAPER_SCORES
from attncore.lab.parameters import NAMES, Parameters
from attncore.lab.plans import Condition, Unsuited, labels_of
from attncore.runs.store import Store
from attncore.training.spec import Spec

_MOST_RUNS = 100_000
CHAPTERS = {  # in the order of the book, which is also the order in which `attncore train` works
    name: path.resolve()
    for name in re.findall(r": book/(\w+)$", (book_root() / "_toc.yml").read_text("utf-8"), re.M)
    if (path := book_root() / "book" / f"{name}.ipynb").is_file()
}


@dataclass(frozen=True, eq=False)
class Chapter:
    name: str
    path: Path | None = None
    running: Mapping[str, Any] | None = None  # the variables of a notebook that is being run

    @property
    def published(self) -> bool:
        return self.name in CHAPTERS and self.path == CHAPTERS[self.name]

    @cached_property
    def cells(self) -> list[Cell]:
        return read_cells(self.path) if self.path else []

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The variables that its parameters cell sets."""
        variables = self._run("parameters", {})
        return {name: value for name, value in variables.items() if not name.startswith("__")}

    @property
    def exhibits(self) -> list[str]:
        return [name for cell in self.cells for name in exhibit_names(cell.tags)]

    def variables(self, parameters: Parameters) -> dict[str, Any]:
        """Those of its parameters cell that a reader changed."""
        return {name: value for name, value in parameters.given.items() if name in self.defaults}

    def starting_variables(self, parameters: Parameters) -> dict[str, Any]:
        return {"__name__": "attncore_chapter", **self.defaults, **self.variables(parameters)}

    def definitions(self, parameters: Parameters) -> Mapping[str, Any]:
        """The variables that its cells tagged ``definitions`` leave: its plan, claims and so on."""
        if self.running is not None:
            return self.running
        if parameters.own or (parameters.given and not self.published):  # the book's read only `p`
            return self._defined(parameters)
        return self._usual_definitions

    def conditions(self, parameters: Parameters, store: Store) -> list[Condition]:
        """What its plan yields for each dataset, point of the sweep and score, with all labels."""
        defined = self.definitions(parameters)
        found = gathered(defined.get("GATHERS", ()), parameters, store)
        if plan := defined.get("plan"):
            takes, cases = inspect.signature(plan).parameters, self._cases(parameters)
            datasets, scores = (cases[each] if each in takes else [""] for each in cases)
            for dataset, (sweep, point), score in product(
                datasets, parameters.combinations(), scores
            ):
                case = {k: v for k, v in (("dataset", dataset), ("score", score)) if v}
                shared = case | {"chapter": self.name, "sweep": sweep}
                for each in plan(point, **case, **({"store": store} if "store" in takes else {})):
                    found.append(replace(each, labels=labels_of(each.spec) | shared | each.labels))
        if sum(each.seeds or 1 for each in found) > _MOST_RUNS:
            raise UserError(f"that is over {_MOST_RUNS:,} runs; choose fewer seeds or values")
        return found

    def narrowed(self, parameters: Parameters, store: Store) -> Parameters | None:
        """For a chapter among others, ``datasets`` and ``scores`` only narrow its own lists.

        A reader's plug-in goes to the chapters that study all of the paper's datasets, or scores.
        Returns ``None`` if that leaves the chapter nothing.
        """
        chosen, cases = {}, self._cases(parameters.but(datasets=(), scores=()))
        for kind, papers in (("dataset", PAPER_DATASETS), ("score", PAPER_SCORES)):
            its, given = [*cases[kind]], getattr(parameters, f"{kind}s")
            if set(its) >= set(papers):
                its += [each.name for each in parameters.plugins if each.kind == kind]
            chosen[f"{kind}s"] = tuple(each for each in its if each in given)
            if given and not chosen[f"{kind}s"]:
                return None
        try:
            if parameters.datasets:
                self.conditions(parameters.but(**chosen), store)
        except Unsuited:
            return None
        return parameters.but(**chosen)

    def _cases(self, parameters: Parameters) -> dict[str, Iterable[str]]:
        defined = self.definitions(parameters)
        return {
            "dataset": parameters.datasets or defined.get("DATASETS", PAPER_DATASETS),
            "score": parameters.scores or defined.get("SCORES", PAPER_SCORES),
        }

    @cached_property
    def _usual_definitions(self) -> dict[str, Any]:
        return self._defined(Parameters())

    def _defined(self, parameters: Parameters) -> dict[str, Any]:
        if passed := [name for cell in self.cells for name in cell.passed_to_study()]:
            raise UserError(f"set {passed[0]} in the cell tagged parameters, and not in open_study")
        found = self._run("definitions", self.starting_variables(parameters))
        if taken := sorted(NAMES & found.keys() - self.defaults.keys()):
            raise UserError(
                f"{self.name} defines {taken[0]!r}, which its notebook would take for a parameter; "
                "rename it, or set it in the cell tagged parameters"
            )
        return found

    def _run(self, tag: str, variables: dict[str, Any]) -> dict[str, Any]:
        for cell in self.cells:
            if tag in cell.tags:
                cell.run(variables)
        return variables


def find_chapter(given: str | os.PathLike[str]) -> Chapter:
    """One of the book's by its name, or any notebook by its path."""
    path = Path(given).expanduser()
    if path.suffix != ".ipynb":
        one_of("the chapter", str(given), [*CHAPTERS, "a notebook's path"])
        path = CHAPTERS[str(given)]
    if not path.is_file():
        raise UserError(f"there is no notebook at {path}")
    return _chapter_at(path.resolve(), path.read_bytes())


@lru_cache(maxsize=64)
def _chapter_at(path: Path, content: bytes) -> Chapter:
    """Cached by its content too, so that an edited notebook is read again."""
    return Chapter(path.stem, path)


def definitions(chapter: str) -> SimpleNamespace:
    """What another chapter defines, such as its ``plan``, as attributes."""
    return SimpleNamespace(**find_chapter(chapter).definitions(Parameters()))


def gathered(chapters: Iterable[str], parameters: Parameters, store: Store) -> list[Condition]:
    """The conditions of several chapters, each narrowed to its own datasets and scores."""
    return [
        each
        for chapter in map(find_chapter, chapters)
        if (own := chapter.narrowed(parameters, store))
        for each in chapter.conditions(own, store)
    ]


def specs_of(conditions: Iterable[Condition]) -> list[Spec]:
    """Every run once, seed by seed, so that an interrupted study has some of each condition."""
    specs = {spec.key: spec for each in conditions for spec in each.specs}
    return sorted(specs.values(), key=lambda spec: spec.seed)
