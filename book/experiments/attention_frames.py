"""What records hold of a GAT's attention, as a study's DataFrames."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import pandas as pd

from attncore.metrics import METRICS
from attncore.training.records import Record

from .attention import DEGREE_BINS, GRAPH_FEATURES, THRESHOLDS, TOP_K

Row = dict[str, Any]
Rows = Iterator[Row]


def heads(study: Any) -> pd.DataFrame:
    """A row for each run, state, layer and head, with each metric's mean over the nodes."""
    found = study.frame(_heads, "state", "layer", "head", *_metrics(study))
    return found.astype(dict.fromkeys(_metrics(study), float))


def layers(study: Any) -> pd.DataFrame:
    """``heads``, averaged over each layer's heads."""
    by = list(study.heads.columns.drop(["head", *_metrics(study)]))
    return study.heads.groupby(by, sort=False, as_index=False, dropna=False)[_metrics(study)].mean()


def edge_shares(study: Any) -> pd.DataFrame:
    """The share of edges that each GAT's attention keeps, over the paper's whole grids."""
    return study.frame(_edge_shares, "rule", "point", "value", "edge_share")


def degrees(study: Any) -> pd.DataFrame:
    """Two metrics for each run, state, layer and range of degrees."""
    return study.frame(_degrees, "state", "layer", "degree", "nodes", "discrepancy_uniform")


def graphs(study: Any) -> pd.DataFrame:
    """In the meta setting: the attention features of each run, state and graph."""
    return study.frame(_graphs, "state", "graph")


def examples(study: Any) -> pd.DataFrame:
    """Each edge's weight in the one neighbourhood or molecule that a run of seed 0 keeps."""
    edge = "source", "target", "node", "agreement", "smiles", "weight"
    return study.frame(_examples, "layer", "head", *edge)


def _metrics(study: Any) -> list[str]:
    return list(dict.fromkeys([*METRICS, *study.parameters.metrics]))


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
