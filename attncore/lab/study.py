"""``open_study``: a chapter's runs, with the tables, figures and verdicts made of them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from attncore.data import pyg
from attncore.errors import UserError, one_of
from attncore.lab import cells, changes
from attncore.lab.chapters import CHAPTERS, Chapter, find_chapter, specs_of
from attncore.lab.claims import Check, Claim, Effect
from attncore.lab.evidence import Judgement, evidence
from attncore.lab.exhibits import CHANGED, GLUED, UNMET, Digits, Exhibit, Intervals, Means, title_of
from attncore.lab.frames import AXES, RESULTS, Frames
from attncore.lab.notebooks import exhibit_names
from attncore.lab.paper import joined, name
from attncore.lab.parameters import NAMES, Parameters, parse
from attncore.lab.provenance import provenance
from attncore.lab.style import Drawing
from attncore.markup import number
from attncore.runs import runner, weights
from attncore.runs.store import Store, published
from attncore.training.base import Model
from attncore.training.spec import Spec

if TYPE_CHECKING:
    from torch_geometric.data import Data


def open_study(
    chapter: str | os.PathLike[str], namespace: Mapping[str, Any] | None = None, **parameters: Any
) -> Study:
    """Check a chapter's parameters, then find or train its runs.

    Args:
        chapter: the name of one of the book's chapters, or the path of a notebook of your own.
        namespace: a running notebook's ``globals()``, which hold its parameters, plan and claims.
            ``chapter`` may then be any name; one of the book's marks a copy of that chapter.
        parameters: as on the guide's page on re-executing.
    """
    if namespace is None:
        found = find_chapter(chapter)
        chosen = parse(parameters, found.defaults)
    else:
        found, chosen = _running(str(chapter), namespace, parameters)
    store = store_for(chosen)
    for failure in train(partial(unpublished, found, chosen), store, chosen):
        print(f"Failed: {failure}", file=sys.stderr)
    study = Study(found, chosen, store, shown="In" in (namespace or {}))
    study.introduce()
    return study


def _running(
    name: str, namespace: Mapping[str, Any], given: dict[str, Any]
) -> tuple[Chapter, Parameters]:
    """The chapter that a running notebook defines, and the parameters that its variables set."""
    injected = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
    names = re.findall(r"^(\w+) = ", "".join(injected[-1:]), re.MULTILINE)  # by papermill
    if name in CHAPTERS:
        chapter = find_chapter(name)
        defaults = chapter.defaults
        if callable(namespace.get("plan")):  # a copy's own, which may have been edited
            chapter = replace(chapter, running=namespace)
    else:
        chapter = Chapter(name, running=namespace)
        defaults = dict.fromkeys([*sorted(NAMES), *names])
    values = {each: namespace[each] for each in (*defaults, *names) if each in namespace}
    return chapter, parse(values | given, defaults)


def store_for(parameters: Parameters) -> Store:
    return Store(parameters.store, parameters.use_published)


def unpublished(chapter: Chapter, parameters: Parameters, store: Store) -> list[Spec]:
    """A chapter's runs, without the book's own. Those are left to ``attncore train``."""
    specs = specs_of(chapter.conditions(parameters, store))
    if chapter.published and parameters.use_published and "profile" not in parameters.changes:
        books = specs_of(find_chapter(chapter.name).conditions(Parameters(), store))
        keys = {spec.key for spec in books}
        return [spec for spec in specs if spec.key not in keys]
    return specs


def train(
    plan: runner.Plan, store: Store, parameters: Parameters, scheduler: str | None = None
) -> list[str]:
    """Train what a plan lacks, and the runs that their records call for. Returns the failures."""
    if runner.missing(plan(store), store):
        announce(parameters)
    return runner.train(plan, store, parameters.device, parameters.jobs, scheduler)


def announce(parameters: Parameters) -> None:
    """Say how each list was read, before the work that it multiplies."""
    for label, values in parameters.changes.items():
        if isinstance(values, tuple) and len(values) > 1:
            listed = "; ".join(map(str, values))
            print(f"{label} takes {len(values)} values: {listed}", file=sys.stderr)


class Study(Frames):
    """A chapter's runs as DataFrames, with its exhibits and claims."""

    def __init__(
        self, chapter: Chapter, parameters: Parameters, store: Store, shown: bool = False
    ) -> None:
        super().__init__(chapter.conditions(parameters, store), parameters, store)
        self.chapter = chapter
        self._shown = shown  # in a running notebook, whose notes appear under its cells
        self.glued: dict[str, str] = {}
        self.unmet: list[str] = []
        self._others: dict[str, Study | None] = {}

    def __repr__(self) -> str:
        planned = self.plan["key"].nunique()
        return f"<Study of {self.chapter.name}: {len(self.records)} of {planned} runs>"

    def introduce(self) -> None:
        """Say which parameters differ from the published ones, and how many runs are missing."""
        if self._published:
            self._show(changes.note(self, self._published), metadata={CHANGED: True})
        found, planned = len(self.records), self.plan["key"].nunique()
        if found < planned:
            self._show(
                f"**Unfinished:** {found:,} of the {planned:,} runs planned so far have a record, "
                "and this page shows only those. `attncore train` makes the rest."
            )

    def glue(self, form: str = ".3f", /, **values: object) -> None:
        """Give the prose its numbers by name, in one format. Text stays as it is."""
        words = {
            k: v if isinstance(v, str) else "(not run)" if pd.isna(v) else number(v, form)
            for k, v in values.items()
        }
        self.glued |= words
        self._show(", ".join(f"{k}: {v}" for k, v in words.items()), "text/plain", {GLUED: words})

    def expect(self, condition: object, statement: str) -> None:
        """Check an outcome that the prose states. Several conditions must all hold."""
        condition = condition.to_numpy() if isinstance(condition, pd.DataFrame) else condition
        parts = np.ravel(list(condition) if isinstance(condition, Iterable) else [condition])
        if not (len(parts) and pd.notna(parts).all() and parts.all()):
            self.unmet.append(statement)
            if not self._published:  # or else the prose is not about these runs
                words = f"> **These runs do not show that {statement}.**"
                self._show(words, metadata={UNMET: statement})

    def table(
        self,
        frame: pd.DataFrame,
        rows: str | None = None,
        columns: str = "measure",
        values: cells.Values = "value",
        *,
        caption: str = "",
        paper: str | None = None,
        digits: Digits = 3,
        body: str = "",
        runs: pd.DataFrame | None = None,
        **layout: Any,
    ) -> Exhibit:
        """Mean ± standard deviation over the runs in each cell; without ``rows``, the frame as is.

        Args:
            rows, columns: a column of ``frame``, or a template such as ``"{dataset}, {score}"``.
            values: the column to average. Several, as a list or as a dict with their headings, are
                told apart by the label ``measure``.
            paper: the table in ``book/paper_values.toml`` whose values stand beside ours.
            digits: a number; a dict by row or column, with ``""`` for the rest; or a function.
            body: Markdown to show in place of the table.
            runs: the runs behind it, if ``frame`` has lost their column ``key``.
            layout: ``source``, the name for the values beside ours; ``unit``, what each value comes
                from, or ``""`` if it is counted once; ``widest``, the most columns side by side;
                and ``meanings``, of rows that are named by an id.
        """
        shared: Any = {"published": partial(self._as_published, caption), "digits": digits}
        if rows is None:
            small_print = partial(self._small_print, frame, runs)
            return Exhibit(caption, _flat(frame), small_print, body=body, **shared)
        placed = cells.place(frame, rows, columns, values)
        numbers = cells.summarise(placed, paper)
        small_print = partial(self._small_print, placed, runs)
        if layout.get("unit") == "":  # each value is counted once, however many rows repeat it
            numbers["std"] = float("nan")
        return Means(caption, numbers, small_print, body=body, values=placed, **shared, **layout)

    def intervals(
        self,
        effects: Mapping[str, Mapping[str, Effect]],
        *,
        caption: str,
        runs: pd.DataFrame | None = None,
    ) -> Exhibit:
        """A table of effects, given by row and then by column, which come from ``runs``."""
        rows = [
            (row, column, e.mean, e.low, e.high, e.runs, e.obstacle)
            for row, found in effects.items()
            for column, e in found.items()
        ]
        columns = ["row", "column", "mean", "low", "high", "runs", "obstacle"]
        numbers = pd.DataFrame(rows, columns=columns)
        small_print = partial(self._small_print, numbers, runs)
        return Intervals(caption, numbers, small_print, partial(self._as_published, caption))

    def figure(
        self, draw: Drawing | None, of: Exhibit | pd.DataFrame, *, caption: str, alt: str
    ) -> Exhibit:
        """A figure, which ``draw`` makes when it is shown or saved.

        Args:
            draw: returns a Matplotlib figure or axes, or a seaborn grid.
            of: a ``table`` of the numbers that it shows, or else the rows that it draws.
            alt: what it shows, for those who cannot see it.
        """
        if isinstance(of, pd.DataFrame):
            table = self.table(of)
            if "key" in of:  # rows of a study's frame, with more labels than a reader needs
                unsaid = self.plan.columns.drop(["task", "score", "edges", "seed", *RESULTS])
                rows = of.drop(columns=unsaid, errors="ignore")
                rows = rows.assign(score=rows["score"].map(name)) if "score" in rows else rows
                table = replace(table, numbers=rows)
            of = table
        draw, published = draw if len(of.frame) else None, partial(self._as_published, caption)
        return replace(of, caption=caption, draw=draw, alt=alt, published=published)

    def judge(self) -> list[Judgement]:
        """The verdict on each of the chapter's claims that these runs can test."""
        points = {
            sweep: Study(self.chapter, point, self.store) if sweep else self
            for sweep, point in self.parameters.combinations()
        }

        def checks(claim: Claim, **reading: Any) -> list[Check]:
            return [
                replace(check, label=joined(check.label, sweep))
                for sweep, study in points.items()
                for check in claim.checks(study, **reading)
            ]

        found = [
            Judgement(label, c, checks(c), {k: checks(c, **v) for k, v in c.also.items()})
            for label, c in list(self.chapter.definitions(self.parameters).items())
            if isinstance(c, Claim) and label == c.checks.__name__
        ]
        return [each for each in found if each.checks]

    def verdicts(self) -> Exhibit:
        """The claims' verdicts with their evidence. Each is also glued under its claim's name."""
        found, before = self.judge(), self._published.judge() if self._published else []
        self.glue(**{each.name: each.verdict for each in found})
        return evidence(found, {each.name: each for each in before})

    def beside(self, chapter: str) -> Study | None:
        """Another chapter's study under these parameters; ``None`` if they leave it nothing."""
        if chapter not in self._others:
            other = find_chapter(chapter)
            own = other.narrowed(self.parameters, self.store)
            self._others[chapter] = Study(other, own, self.store) if own else None
        return self._others[chapter]

    def exhibit(self, name: str) -> Any:
        """What the chapter's cell with the tag ``exhibit:NAME`` makes of this study."""
        if name not in (own := self.chapter.exhibits):
            homes = [each for each in CHAPTERS if name in find_chapter(each).exhibits]
            hint = f"that is in {homes[0]}" if homes else f"choose from {', '.join(own) or 'none'}"
            raise UserError(f"{self.chapter.name} has no exhibit {name!r}; {hint}")
        made, pending = self._made
        try:
            while name not in made:
                made.update([next(pending)])
        except BaseException:
            del self._made  # so that the next call starts again
            raise
        return made[name]

    def exhibits(self) -> list[Exhibit]:
        """Every table and figure of the chapter."""
        found = map(self.exhibit, self.chapter.exhibits)
        return [each for each in found if isinstance(each, Exhibit)]

    def model(self, **labels: object) -> tuple[Model, list[Data]]:
        """The model behind one row of ``runs``, and its graphs as PyG ``Data``.

        Of several rows it takes seed 0 in the usual setting, on whole graphs and with no variant.
        """
        rows = self.runs
        for label, value in labels.items():
            one_of("a label", label, list(rows.columns))
            if not (rows[label] == value).any():
                found = ", ".join(map(str, rows[label].unique())) or "none"
                raise UserError(f"no such run has {label} {value!r}; they have {found}")
            rows = rows[rows[label] == value]
        for label, value in {"usual": True, "variant": "", "method": "whole", "seed": 0}.items():
            rows = rows[rows[label] == value] if (rows[label] == value).any() else rows
        if (count := rows["key"].nunique()) != 1:
            varying = [label for label in (*AXES, "seed") if rows[label].nunique() > 1]
            hint = f"; choose also by {', '.join(varying or ['key'])}" if count else ""
            raise UserError(f"{count} runs have those labels{hint}")
        record = self.records[rows["key"].iloc[0]]
        if record.diverged or not record["parameters"]:
            raise UserError(f"{record.spec} left no model")
        model, graphs, kept = weights.restore(record, self.parameters.device)
        return model, pyg.to_data(graphs, kept)

    def _small_print(self, shown: pd.DataFrame, runs: pd.DataFrame | None) -> str:
        """Rows may come from a study ``beside`` this one, which then describes their runs."""
        shown = shown if runs is None else runs
        keys, studies = set(shown.get("key", ())), [self, *filter(None, self._others.values())]
        home = max(studies, key=lambda each: len(keys & set(each.records)))
        return provenance(home, shown, with_departures=home.chapter.published)

    def _show(self, text: str, kind: str = "text/markdown", metadata: Any = None) -> None:
        if self._shown:
            from IPython.display import display

            display({kind: text}, metadata=metadata, raw=True)

    @cached_property
    def _made(self) -> tuple[dict[str, Any], Iterator[tuple[str, Any]]]:
        return {}, self._run_cells()

    def _run_cells(self) -> Iterator[tuple[str, Any]]:
        """Each exhibit's name and value, a cell at a time. No figure is drawn yet."""
        variables = self.chapter.starting_variables(self.parameters) | {"study": self}
        for cell in self.chapter.cells:
            if not {"parameters", "injected-parameters", "install"} & set(cell.tags):
                value = cell.run(variables)
                if isinstance(value, Exhibit) and value.draw:
                    later = partial(_draw_later, value.draw, variables, dict(variables))
                    value = replace(value, draw=later)
                for tag in exhibit_names(cell.tags):
                    yield tag, replace(value, name=tag) if isinstance(value, Exhibit) else value

    @cached_property
    def _published(self) -> Study | None:
        """The book's study of this chapter, if this one is a reader's variation."""
        if self.chapter.published and self.parameters.changes:
            return Study(find_chapter(self.chapter.name), Parameters(), published())
        return None

    def _as_published(self, caption: str) -> Exhibit | None:
        """The book's exhibit of that caption, or else of its number or its first sentence."""
        found = self._published.exhibits() if self._published and caption else []
        alike = [each for each in found if _start(each.caption) == _start(caption)]
        return max(alike, key=lambda each: each.caption == caption, default=None)


def _start(caption: str) -> str:
    return title_of(caption).partition(".** ")[0]


def _draw_later(draw: Drawing, variables: dict[str, Any], then: dict[str, Any]) -> Any:
    """Draws with the notebook's variables as they were, since later cells may reuse their names."""
    now = dict(variables)
    variables.update(then)
    try:
        return draw()
    finally:
        variables.update(now)


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """With one level of columns, the first of which hold its index if that says anything."""
    unnamed = not any(frame.index.names) and pd.api.types.is_integer_dtype(frame.index)
    frame = frame.rename_axis(index=[each or " " * n for n, each in enumerate(frame.index.names)])
    frame = frame.reset_index(drop=unnamed)
    levels = [each if isinstance(each, tuple) else (each,) for each in frame.columns]
    return frame.set_axis([", ".join(filter(None, map(str, each))) for each in levels], axis=1)
