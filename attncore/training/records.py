"""What a run leaves. The guide's page on records describes each field."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import ValidationError

from attncore.scoring import direction
from attncore.training.spec import Spec

FORMAT = 1
_SETTLED, _SETTLED_ERROR = 0.005, 0.01  # a late gain under which a run has converged
_FIELDS = ("key", "spec", "data", "metric", "training", "seconds", "device", "versions", "commit")
_TRAINING_FIELDS = ("stopped", "best_epoch", "last_epoch", "late_gain", "curve")


@dataclass(frozen=True, eq=False)
class Record:
    spec: Spec
    fields: dict[str, Any]  # the whole JSON object

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @property
    def key(self) -> str:
        return self["key"]

    @property
    def diverged(self) -> bool:
        return self["training"]["stopped"] == "diverged"

    @property
    def converged(self) -> bool:
        """It stopped early, or its best validation score barely moved in its last quarter."""
        training = self["training"]
        if training["stopped"] == "cap":
            is_error = direction(self["metric"]) < 0  # whose units are the labels' own
            limit = _SETTLED_ERROR * self["scores"]["validation"] if is_error else _SETTLED
            return training["late_gain"] is not None and training["late_gain"] < limit
        return training["stopped"] in ("patience", "untrained")

    @property
    def discrepancy(self) -> float:
        """From uniform, as the mean over layers of the mean over heads; NaN with no attention."""
        layers = self.fields.get("attention", {}).get("trained")
        return fmean(fmean(each["discrepancy_uniform"]) for each in layers) if layers else math.nan

    @property
    def edge_share(self) -> float:
        """The share of the training and validation graphs' edges that the run trained with."""
        edges = self.fields.get("edges")
        return edges["kept"]["fit"] / edges["whole"]["fit"] if edges else 1.0

    def to_line(self) -> str:
        return json.dumps(self.fields, separators=(",", ":"), allow_nan=False)

    @classmethod
    def from_line(cls, line: str | bytes) -> Record:
        """Raises ``ValueError``, with the reason, for anything but a whole record."""
        fields = json.loads(line)
        try:
            if fields["format"] > FORMAT:
                raise ValueError(f"it has format {fields['format']}; upgrade attncore to read it")
            record = cls(Spec(**fields["spec"]), fields)
            needed = [fields[name] for name in _FIELDS]
            needed += [fields["training"][name] for name in _TRAINING_FIELDS]
            if not record.diverged:
                needed += [float(fields["scores"][name]) for name in ("validation", "test")]
                needed += [record.discrepancy]
        except (KeyError, TypeError, AttributeError, ValidationError) as error:
            raise ValueError(f"a field is missing or malformed: {error}") from error
        return record


def rounded(values: Any, digits: int = 4) -> Any:
    """Numbers, in nested lists, cut to ``digits`` significant figures."""
    if np.ndim(values):
        return [rounded(value, digits) for value in values]
    return float(f"{float(values):.{digits}g}")
