"""A chapter's records as tidy DataFrames. The guide describes their columns."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from attncore.attention import Attention
from attncore.book_code import experiments
from attncore.data import catalog
from attncore.errors import UserError, one_of
from attncore.lab.paper import joined, name
from attncore.lab.parameters import Parameters
from attncore.lab.plans import Condition, labels_of
from attncore.runs.store import Store
from attncore.training.plugins import LOADED, entries
from attncore.training.records import Record
from attncore.training.spec import Spec

Row = dict[str, Any]
Rows = Iterator[Row]

# What tells one condition from another. `task` and `edges` say several of them in words.
AXES = (
    *("dataset", "setting", "score", "model"),
    *("method", "point", "teacher_width", "variant", "sweep"),
)
RESULTS = (
    *("metric", "test", "validation", "test_sparse", "test_uniform", "edge_share", "discrepancy"),
    *("epochs", "best_epoch", "seconds", "parameters", "hops", "test_items"),
)
_RECIPE = [f.name for f in fields(Spec) if f.name not in (*RESULTS, "sparsifier", "plugins")]
_WORDS = ("state", "smiles", "metric", "rule", "point", "genes", "chosen_on")  # columns of text


class Frames:
    """The records that exist of some planned runs. Every frame has each run's labels."""

    def __init__(self, plan: Iterable[Condition], parameters: Parameters, store: Store) -> None:
        self.parameters, self.store = parameters, store
        self._planned = [(each.labels, spec) for each in plan for spec in each.specs]

    @cached_property
    def records(self) -> dict[str, Record]:
        """By key."""
        return {spec.key: record for _, spec in self._planned if (record := self.store.get(spec))}

    @cached_property
    def plan(self) -> pd.DataFrame:
        """``runs``, and also the runs that have no record yet, whose results are NaN."""
        found = [
            _results(self.records[k]) if k in self.records else {} for k in self._labels["key"]
        ]
        types = dict.fromkeys(RESULTS, float) | {"metric": str}
        return self._labels.join(pd.DataFrame(found, columns=RESULTS).astype(types))

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run. A diverged one has no scores."""
        runs = self.plan[self.plan["key"].isin(list(self.records))].reset_index(drop=True)
        return runs.astype(dict.fromkeys(("epochs", "best_epoch", "parameters"), int))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Up to 24 epochs of each run."""
        return self.frame(_curves, "metric", "epoch", "loss", "validation")

    def __getattr__(self, name: str) -> Any:
        """One of the frames that the book defines, such as ``heads``. Each is made once."""
        if name not in experiments().FRAMES:
            raise AttributeError(f"a study has no attribute {name!r}")
        return vars(self).setdefault(name, experiments().FRAMES[name](self))

    def frame(self, rows_of: Callable[[Record], Iterable[Row]], *columns: str) -> pd.DataFrame:
        """The rows that ``rows_of`` makes of each record. It has ``columns`` even with no rows."""
        runs: list[int] = []
        rows: list[Row] = []
        for run, key in enumerate(self._labels["key"]):
            if key in self.records:
                rows += rows_of(self.records[key])
                runs += [run] * (len(rows) - len(runs))
        measured = pd.DataFrame(rows)
        measured = measured.reindex(columns=list(dict.fromkeys([*columns, *measured])))
        labels = self._labels.drop(columns=measured.columns, errors="ignore").iloc[runs]
        if not rows:
            measured = measured.astype({each: str for each in columns if each in _WORDS})
        return labels.reset_index(drop=True).join(measured)

    @cached_property
    def _labels(self) -> pd.DataFrame:
        blank = {label: "" for labels, _ in self._planned for label in labels}
        rows = [_described(blank | each, s, self.records.get(s.key)) for each, s in self._planned]
        empty = Spec("", "")  # gives an empty plan its columns
        typical = _described(labels_of(empty) | {"chapter": ""}, empty, None)
        return pd.DataFrame(rows or [typical]).iloc[: len(rows)]


def records(store: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """A row for every record in a folder, whatever planned it; by default yours and the book's.

    It has the columns of ``study.runs``, and ``record``, which holds the whole record as a dict.
    """
    if store is not None and not Path(store).expanduser().is_dir():
        raise UserError(f"there is no folder {store}")
    rows = [
        _described(labels_of(r.spec), r.spec, r)
        | _results(r)
        | {"key": r.key, "record": json.loads(r.to_line())}  # a copy, to do with as one likes
        for r in (Store() if store is None else Store(Path(store), published=False))
    ]
    empty = Spec("", "")
    return pd.DataFrame(
        rows, columns=[*_described(labels_of(empty), empty, None), *RESULTS, "record"]
    )


def _described(labels: Row, spec: Spec, record: Record | None) -> Row:
    """The columns that every frame has."""
    setting = "" if labels["usual"] else f" {name(labels['setting'])}"
    edges = labels["point"] or name(labels["method"])
    if labels["rule"] not in ("", labels["method"]):
        edges = f"{name(labels['method'])} matched to {edges}"
    return {
        **{field: getattr(spec, field) for field in _RECIPE},
        "heads": spec.heads[0],
        "layers": len(spec.heads),
        "max_epochs": spec.epochs,
        "task": joined(name(labels["dataset"]) + setting, labels["variant"], labels["sweep"]),
        "edges": edges,
        "overlap": _overlap(spec),
        **labels,
        "converged": record is not None and record.converged,
        "diverged": record is not None and record.diverged,
        "key": spec.key,
    }


def _overlap(spec: Spec) -> float:
    """What an interval allows for seeds whose splits share items; NaN if the data are not known."""
    datasets = entries("dataset", catalog.DATASETS, set(spec.plugins) & LOADED.keys())
    known = spec.dataset in datasets and spec.setting in datasets[spec.dataset].settings
    return catalog.overlap(datasets[spec.dataset], spec.setting) if known else np.nan


def _results(record: Record) -> Row:
    scores, training = record.fields.get("scores", {}), record["training"]
    usual_items = experiments().usual_test_items
    return {
        "metric": record["metric"],
        "test_sparse": scores.get("test"),  # for a run on whole graphs
        **scores,
        "edge_share": record.edge_share,
        "discrepancy": record.discrepancy,
        "epochs": training["last_epoch"],
        "best_epoch": training["best_epoch"],
        "seconds": record["seconds"],
        "parameters": record["parameters"],
        "hops": record.fields.get("lookup", {}).get("hops"),
        "test_items": record.fields.get("test_items") or usual_items(record.spec.dataset),
    }


def _curves(record: Record) -> Rows:
    curve = record["training"]["curve"]
    for values in zip(*curve.values(), strict=True):
        yield {"metric": record["metric"], **dict(zip(curve, values, strict=True))}


def select(rows: pd.DataFrame, /, **labels: object) -> pd.DataFrame:
    """The rows that have these labels. A list or tuple allows any of its values."""
    chosen = np.ones(len(rows), bool)
    for label, value in labels.items():
        one_of("a label", label, rows.columns.tolist())
        chosen &= rows[label].isin(value if isinstance(value, list | tuple) else [value]).to_numpy()
    return rows[chosen]


def mean_of(rows: pd.DataFrame, column: str, /, **labels: object) -> float:
    """A column's mean over the rows that have these labels; NaN if there are none."""
    return float(select(rows, **labels)[column].astype(float).mean())


def as_attention(rows: pd.DataFrame) -> Attention:
    """From ``study.examples`` for one run. The heads of several layers stand side by side."""
    wide = rows.pivot(index=["source", "target"], columns=["layer", "head"], values="weight")
    wide = wide / wide.groupby("target").transform("sum")  # a record's weights are rounded
    edges = torch.tensor(np.array(wide.index.tolist()).T)
    return Attention(edges, torch.tensor(wide.to_numpy()), int(edges.max()) + 1)
