"""The complete description of one run, and the key that names its record."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, fields
from functools import cached_property

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from attncore.training.plugins import Plugin
from attncore.training.ranges import Count, Dropout, Index, NotNegative, Positive, Share, StopOn

# Raise a model's number, from 1, when a change alters what its training computes. That voids its
# records.
NUMERICS = {"own": 2}
# The models of a search, whose many trials share a file. "block" is version 0.2's arm, whose
# records open but cannot be trained again.
SEARCHED = ("arm", "own", "block")
NO_CAP = 100_000  # epochs: only early stopping ends the run


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Spec:
    """One run. A key leaves out fields at their default, so a default must never change."""

    dataset: str
    setting: str
    seed: Index = 0
    normalize_features: bool = False
    max_graphs: Index = 0  # in each part of the split; 0 for all
    options: tuple[tuple[str, int | float], ...] = ()  # of a generated dataset, by name
    false_edges: Dropout = 0.0  # the share of all edges that are added at random

    # An entry of `models.MODELS`. For "arm" the `score` is the arm, and for "own" a plug-in.
    model: str = "gat"
    score: str = "concat"
    heads: tuple[Count, ...] = (8, 1)
    width: Count = 8
    residual_layers: Index = 0
    dropout: Dropout = 0.0
    scale_scores: bool = False
    init_gain: Positive = 1.0
    frozen_attention: bool = False  # the untrained network's attention, throughout
    backbone: str = ""  # of an arm: one of `BACKBONES`
    twin: bool = False  # a reader's own model, with its attention made uniform

    lr: Positive = 0.005
    lr_decay: Positive = 1.0  # a factor per epoch
    weight_decay: NotNegative = 0.0
    batch_size: Count = 1  # graphs
    epochs: Count = NO_CAP
    patience: Count = 100
    stop_on: StopOn = "score"  # on the validation part
    metric: str = ""  # the score, if not the task's usual one
    logit_cut: float = 0.0  # above which micro-F1 counts a label as predicted

    sparsifier: Sparsifier | None = None
    # A student with either of these is validated on whole graphs.
    restore: Share = 0.0  # the share of its dropped edges that each epoch brings back
    fine_tune: Index = 0  # how many of its last epochs have every edge

    explained: bool = False  # also measure faithfulness, and agreement with another seed

    plugins: tuple[Plugin, ...] = ()  # its dataset, score or sparsifier, and further metrics

    @property
    def numerics(self) -> int:
        """The version of what its training computes."""
        return NUMERICS.get(self.model, 1)

    @cached_property
    def key(self) -> str:
        return _digest(_identity(self, seeded=True))

    @cached_property
    def group(self) -> str:
        """A name shared by the runs that differ only in their seed."""
        kind = self.score if self.model in ("gat", *SEARCHED) else self.model
        kind += f"-{self.sparsifier.method}" if self.sparsifier else ""
        return f"{self.dataset}/{self.setting}-{kind}-{_digest(_identity(self, seeded=False))[:8]}"

    @property
    def file(self) -> str:
        """Where a store keeps its record. A comparison's many trials share a file for each arm."""
        if self.model in SEARCHED:
            return f"{self.dataset}/{self.setting}-{self.model}-{self.score}.jsonl"
        return f"{self.group}.jsonl"

    @property
    def teacher(self) -> Spec | None:
        """The run whose trained weights this one needs."""
        return self.sparsifier.teacher if self.sparsifier else None

    @property
    def all_plugins(self) -> tuple[Plugin, ...]:
        """Its own and its teacher's."""
        return self.plugins + (self.teacher.plugins if self.teacher else ())

    def __str__(self) -> str:
        model = {"gat": self.score, "sage": "GraphSAGE"}.get(self.model, self.model)
        if self.model in SEARCHED:
            model = f"{self.score}{' twin' if self.twin else ''}, {len(self.heads)} layers of"
        edges = f" on {self.sparsifier}" if self.sparsifier else ""
        return f"{self.dataset} {self.setting} {model} width {self.width}{edges} seed {self.seed}"


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Sparsifier:
    """The edges that a student trains on."""

    teacher: Spec
    rule: str  # one of `students.RULES`, or a plug-in
    value: int | float  # k, or the threshold
    baseline: str = ""  # another way to choose just as many edges as the teacher's `rule` keeps
    undirected: bool = False  # keep an edge both ways or not at all

    @property
    def method(self) -> str:
        return self.baseline or self.rule

    def __str__(self) -> str:
        chosen = f"{self.rule} {self.value:g} of a width-{self.teacher.width} GAT"
        return f"{self.baseline} matched to {chosen}" if self.baseline else chosen


def _identity(item: Spec | Sparsifier, seeded: bool) -> dict[str, object]:
    identity: dict[str, object] = {"numerics": item.numerics} if isinstance(item, Spec) else {}
    for field in fields(item):
        value = getattr(item, field.name)
        if isinstance(value, Spec | Sparsifier):
            identity[field.name] = _identity(value, seeded)
        elif value != field.default and (seeded or field.name != "seed"):
            identity[field.name] = value
    return identity


def _digest(identity: dict[str, object]) -> str:
    text = json.dumps(identity, sort_keys=True, default=asdict)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
