"""A chapter's records as tidy DataFrames. The guide describes their columns."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from attncore.attention import Attention
from attncore.data import catalog
from attncore.errors import UserError, one_of
from attncore.lab.paper import joined, name, read
from attncore.lab.parameters import Parameters
from attncore.lab.plans import Condition, labels_of
from attncore.metrics import METRICS
from attncore.runs.store import Store, published_dir
from attncore.training.measure import DEGREE_BINS, GRAPH_FEATURES, THRESHOLDS, TOP_K
from attncore.training.plugins import LOADED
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
        self._metrics = list(dict.fromkeys([*METRICS, *parameters.metrics]))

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
    def heads(self) -> pd.DataFrame:
        """A row for each run, state, layer and head, with each metric's mean over the nodes."""
        heads = self.frame(_heads, "state", "layer", "head", *self._metrics)
        return heads.astype(dict.fromkeys(self._metrics, float))

    @cached_property
    def layers(self) -> pd.DataFrame:
        """``heads``, averaged over each layer's heads."""
        by = [*self._labels.columns, "state", "layer"]
        layers = self.heads.groupby(by, sort=False, as_index=False, dropna=False)
        return layers[self._metrics].mean()

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Up to 24 epochs of each run."""
        return self.frame(_curves, "metric", "epoch", "loss", "validation")

    @cached_property
    def edge_shares(self) -> pd.DataFrame:
        """The share of edges that each GAT's attention keeps, over the paper's whole grids."""
        return self.frame(_edge_shares, "rule", "point", "value", "edge_share")

    @cached_property
    def degrees(self) -> pd.DataFrame:
        """Two metrics for each run, state, layer and range of degrees."""
        return self.frame(_degrees, "state", "layer", "degree", "nodes", "discrepancy_uniform")

    @cached_property
    def graphs(self) -> pd.DataFrame:
        """In the meta setting: the attention features of each run, state and graph."""
        return self.frame(_graphs, "state", "graph")

    @cached_property
    def genes(self) -> pd.DataFrame:
        """With genes held out: scores on seen and unseen ones, for each choice of the epoch."""
        columns = "chosen_on epoch genes nodes f1 auc discrepancy_uniform f1_uniform"
        return self.frame(lambda record: record.fields.get("genes", []), *columns.split())

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Times and sizes, for each student on its teacher's edges that measured them."""
        return self.frame(lambda record: _costs(record, self.store), *_COSTS)

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Each edge's weight in the one neighbourhood or molecule that a run of seed 0 keeps."""
        edge = "source", "target", "node", "agreement", "smiles", "weight"
        return self.frame(_examples, "layer", "head", *edge)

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
        _described(labels_of(r.spec), r.spec, r) | _results(r) | {"key": r.key, "record": r.fields}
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
        "overlap": _overlap(spec, record),
        **labels,
        "converged": record is not None and record.converged,
        "diverged": record is not None and record.diverged,
        "key": spec.key,
    }


def _overlap(spec: Spec, record: Record | None) -> float:
    """What an interval allows for seeds whose splits share items; 0 if the split is fixed."""
    if record and "overlap" in record.fields:
        return record["overlap"]
    for plugin in spec.plugins:
        if plugin.kind == "dataset" and plugin in LOADED:
            return 0.0 if plugin.entry.splits == 1 else catalog.overlap(plugin.entry, spec.setting)
    return read("recipes")["overlap"].get(spec.dataset, {}).get(spec.setting, 0.0)


def _results(record: Record) -> Row:
    scores, training = record.fields.get("scores", {}), record["training"]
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
        "test_items": record.fields.get("test_items") or _usual_test_items(record.spec.dataset),
    }


@cache
def _usual_test_items(dataset: str) -> int | None:
    """For a record that does not count its own: those of its dataset's usual setting."""
    with suppress(OSError):
        found = json.loads((published_dir() / dataset / "statistics.json").read_bytes())
        return found["counts"][
            "test graphs" if found["task"] == "graph prediction" else "test nodes"
        ]
    return None


def _layers(record: Record) -> Iterator[tuple[str, int, Row]]:
    """Each state and layer with its measures. A uniform twin's one set serves for both states."""
    attention = record.fields.get("attention", {})
    once = attention.get("trained", []) if record.spec.score == "uniform" else []
    for state in ("trained", "untrained"):
        for layer, measured in enumerate(attention.get(state, once)):
            yield state, layer, measured


def _heads(record: Record) -> Rows:
    for state, layer, measured in _layers(record):
        metrics = {k: v for k, v in measured.items() if k not in ("by_degree", "per_graph")}
        for head in range(record.spec.heads[layer]):  # head-wise variance is one for all heads
            values = {metric: each[head % len(each)] for metric, each in metrics.items()}
            yield {"state": state, "layer": layer, "head": head, **values}


def _degrees(record: Record) -> Rows:
    for (state, layer, measured), place in product(_layers(record), range(len(DEGREE_BINS))):
        values = {metric: each[place] for metric, each in measured["by_degree"].items()}
        nodes = record["attention"]["degree_counts"][place]
        where = {"state": state, "layer": layer, "degree": DEGREE_BINS[place]}
        yield {**where, "nodes": nodes, **values}


def _curves(record: Record) -> Rows:
    curve = record["training"]["curve"]
    for values in zip(*curve.values(), strict=True):
        yield {"metric": record["metric"], **dict(zip(curve, values, strict=True))}


def _edge_shares(record: Record) -> Rows:
    for rule, shares in record.fields.get("edge_shares", {}).items():
        for value, share in zip(TOP_K if rule == "top_k" else THRESHOLDS, shares, strict=True):
            point = f"top-{value}" if rule == "top_k" else f"threshold {value}"
            yield {"rule": rule, "point": point, "value": value, "edge_share": share}


def _graphs(record: Record) -> Rows:
    names = [f"{metric}_{moment}" for moment in ("mean", "std") for metric in GRAPH_FEATURES]
    rows: dict[tuple[str, int], Row] = {}
    for state, layer, measured in _layers(record):
        columns = [f"layer{layer}_{each}" for each in names]
        for graph, values in enumerate(measured.get("per_graph", [])):
            row = rows.setdefault((state, graph), {"state": state, "graph": graph})
            row.update(zip(columns, values, strict=True))
    yield from rows.values()


def _costs(record: Record, store: Store) -> Rows:
    teacher = store.get(record.spec.teacher) if record.spec.teacher else None
    if not (measured := record.fields.get("costs")) or not teacher:
        return
    row = pd.json_normalize(measured, sep="_").iloc[0].to_dict()
    # The teacher's epochs at the pace measured beside the student, so on one machine.
    training = teacher["training"]["last_epoch"] * row["epoch_seconds_teacher"]
    yield row | {
        "teacher_seconds": training + record["teacher"]["sparsify_seconds"],
        "teacher_bytes": 4 * teacher["parameters"],
        **{f"edge_bytes_{who}": 16 * edges["fit"] for who, edges in record["edges"].items()},
        "epochs": record["training"]["last_epoch"],
        "device": record["device"],
        "processor": record.fields.get("processor", ""),
    }


_COSTS = (
    *("epoch_seconds_whole", "epoch_seconds_kept", "epoch_seconds_teacher"),
    *("inference_seconds_whole", "inference_seconds_kept", "inference_seconds_teacher"),
    *("peak_bytes_whole", "peak_bytes_kept", "peak_bytes_teacher"),
    *("teacher_seconds", "teacher_bytes", "edge_bytes_whole", "edge_bytes_kept", "feature_bytes"),
    *("epochs", "device", "processor"),
)


def _examples(record: Record) -> Rows:
    """``source`` and ``target`` number the drawn nodes from 0; ``node`` is the source's own."""
    if not (example := record.fields.get("example")):
        return
    if "smiles" in example:
        ends = zip(*example["edge_index"], strict=True)
        edges = [
            {"source": a, "target": b, "node": a, "smiles": example["smiles"]} for a, b in ends
        ]
    else:
        centre = {"target": example["sources"].index(example["node"]), "smiles": ""}
        nodes = enumerate(zip(example["sources"], example["agreement"], strict=True))
        edges = [{"source": i, "node": n, "agreement": a, **centre} for i, (n, a) in nodes]
    for layer, by_head in enumerate(example["weights"]):
        for head, weights in enumerate(by_head):
            for edge, weight in zip(edges, weights, strict=True):
                yield {"layer": layer, "head": head, **edge, "weight": weight}


def select(rows: pd.DataFrame, /, **labels: object) -> pd.DataFrame:
    """The rows that have these labels. A list or tuple allows any of its values."""
    for label, value in labels.items():
        one_of("a label", label, list(rows.columns))
        rows = rows[rows[label].isin(value if isinstance(value, list | tuple) else [value])]
    return rows


def mean_of(rows: pd.DataFrame, column: str, /, **labels: object) -> float:
    """A column's mean over the rows that have these labels; NaN if there are none."""
    return float(select(rows, **labels)[column].astype(float).mean())


def as_attention(rows: pd.DataFrame) -> Attention:
    """From ``study.examples`` for one run. The heads of several layers stand side by side."""
    wide = rows.pivot(index=["source", "target"], columns=["layer", "head"], values="weight")
    wide = wide / wide.groupby("target").transform("sum")  # a record's weights are rounded
    edges = torch.tensor(np.array(wide.index.tolist()).T)
    return Attention(edges, torch.tensor(wide.to_numpy()), int(edges.max()) + 1)
