"""What a comparison's runs predict, as DataFrames in the user's own terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attncore.data.catalog import Dataset
from attncore.data.graphs import TEST, Array, Graphs, Kind
from attncore.data.splits import in_folds
from attncore.runs import weights
from attncore.training.records import Record


@dataclass(frozen=True)
class Predictor:
    """Names the saved outputs of runs by item and class. It holds no features and no edges."""

    kind: Kind
    tests: Sequence[tuple[Array, Array]]  # for each split: its test items, and their labels
    classes: Sequence[Any]
    ids: Sequence[str]
    in_folds: bool
    generated: bool

    @classmethod
    def of(cls, dataset: Dataset, splits: Iterable[Graphs]) -> Predictor:
        tests = []
        for graphs in splits:
            tests.append((np.flatnonzero(graphs.part == TEST), graphs.y[graphs.part == TEST]))
        classes = dataset.names.get("classes") or range(max(graphs.outputs, 2))
        folded = dataset.settings[dataset.resampled] is in_folds
        ids = dataset.names.get("items", [])
        return cls(graphs.kind, tests, classes, ids, folded, dataset.generated)

    def tested(self, record: Record) -> pd.DataFrame:
        """A row for each item that a run tested; with several labels, for each ``output`` too."""
        items, y = self.tests[record.spec.seed]
        out = self._outputs(record)[items]
        if self.kind == "multiclass":
            y, out = self._named(y[:, None]), self._named(out.argmax(1)[:, None])
        elif self.kind == "binary":
            y = self._named(y)
        rows, outputs = np.nonzero(pd.notna(y))
        columns = {"split": record.spec.seed, "item": items[rows]}
        columns |= {"id": np.array(self.ids)[items[rows]]} if self.ids else {}
        columns |= {"output": outputs} if y.shape[1] > 1 else {}
        return pd.DataFrame(columns | {"label": y[rows, outputs], "prediction": out[rows, outputs]})

    def predicted(self, records: Sequence[Record]) -> pd.DataFrame:
        """A row for every item, from the mean of these runs."""
        records = records[:1] if self.generated else records  # each of whose runs has its own graph
        out = sum(map(self._outputs, records[1:]), self._outputs(records[0])) / len(records)
        index = pd.Index(self.ids, name="id") if self.ids else pd.RangeIndex(len(out), name="item")
        if self.kind == "multiclass":
            shares = {f"p({name})": out[:, place] for place, name in enumerate(self.classes)}
            return pd.DataFrame({"prediction": self._named(out.argmax(1)), **shares}, index)
        frame = pd.DataFrame(out, index).add_prefix("prediction_")
        return frame.set_axis(["prediction"], axis=1) if out.shape[1] == 1 else frame

    def _outputs(self, record: Record) -> Array:
        """Numbers in the labels' units, or else probabilities."""
        out = weights.outputs(record.spec).double()
        if self.kind != "regression":
            out = out.softmax(1) if self.kind == "multiclass" else out.sigmoid()
        return out.numpy()

    def _named(self, numbers: Array) -> Array:
        return np.array(self.classes)[numbers.astype(int)]
