"""Predictions with no network: a lookup, a constant, a node's degree, and its neighbours' vote."""

import time
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional as F

from attncore.comparing.leakage import describe
from attncore.data.graphs import TEST, TRAIN, VALIDATION, Graphs
from attncore.errors import UserError
from attncore.scoring import direction
from attncore.training.base import Model, Run
from attncore.training.objectives import blind, other_scores
from attncore.training.records import rounded

from . import genes


class Guess(Model):
    """It has at most one setting, and chooses among those ``tried`` on the validation part."""

    trains = False
    tried: tuple[int, ...] = (0,)
    kinds: tuple[str, ...] = ("multilabel",)  # of the nodes' labels that it can guess

    def logits(self, known: Graphs, asked: Graphs, part: int, setting: int) -> Tensor:
        """For a part of ``asked``, from the training labels and the edges of ``known``."""
        raise NotImplementedError

    def choice(self, setting: int, validation: list[float]) -> dict[str, Any]:
        """What its record says of the choice."""
        return {}

    def measure(self, run: Run) -> dict[str, Any]:
        spec, objective, started = self.spec, self.objective, time.process_time()
        if run.whole.graph_level or run.whole.kind not in self.kinds:
            raise UserError(f"the {spec.model} guess does not fit the labels of {spec.dataset}")

        @cache
        def answers(setting: int, asked: Graphs, part: int) -> tuple[Tensor, Tensor]:
            y = torch.as_tensor(asked.y[asked.part == part])
            return self.logits(run.kept, asked, part, setting), y

        validation = [objective.score(*answers(each, run.kept, VALIDATION)) for each in self.tried]
        best = int(np.argmax(direction(objective.metric) * np.array(validation)))
        chosen = self.tried[best]
        tested = answers(chosen, run.whole, TEST)
        scores = {"validation": validation[best], "test": objective.score(*tested)}
        if spec.metric:
            scores |= other_scores(run.whole, spec.metric, *tested)
        if run.teacher:
            scores["test_sparse"] = objective.score(*answers(chosen, run.kept, TEST))
        fields: dict[str, Any] = {"scores": {name: rounded(s, 6) for name, s in scores.items()}}
        if genes.UNSEEN_TEST in run.whole.part:
            fields["genes"] = [
                {"chosen_on": "seen f1", "epoch": 0, "genes": name}
                | genes.scored(*answers(chosen, run.whole, part))
                for name, part in genes.PARTS.items()
            ]
        seconds = round(time.process_time() - started, 3)
        return fields | self.choice(chosen, validation) | {"seconds": seconds}


class Constant(Guess):
    def logits(self, known: Graphs, asked: Graphs, part: int, setting: int) -> Tensor:
        return blind(known).expand(int((asked.part == part).sum()), -1)


class Lookup(Guess):
    """Copies the labels of the training node that looks most alike, over a number of hops."""

    tried, kinds = (0, 1, 2, 3), ("multiclass", "multilabel", "binary", "regression")

    def logits(self, known: Graphs, asked: Graphs, part: int, setting: int) -> Tensor:
        train = known.part == TRAIN
        keys, labels = describe(known, setting)[train], torch.as_tensor(known.y[train])
        queries = describe(asked, setting)[asked.part == part].split(512)
        copied = labels[torch.cat([(each @ keys.T).argmax(1) for each in queries])]
        if known.kind == "multiclass":
            return F.one_hot(copied, known.outputs).float()
        return copied if known.kind == "regression" else copied - 0.5

    def choice(self, setting: int, validation: list[float]) -> dict[str, Any]:
        return {"lookup": {"hops": setting, "validation": rounded(validation, 6)}}


class Vote(Guess):
    """The share of a node's training neighbours with a label, among a number of prior votes.

    Those have the label at its overall frequency.
    """

    tried: tuple[int, ...] = (1, 3, 10, 30)

    def logits(self, known: Graphs, asked: Graphs, part: int, setting: int) -> Tensor:
        train, edges = known.part == TRAIN, known.without_loops().adjacency.astype(np.float32)
        ayes = edges[:, train] @ known.y[train] + setting * known.y[train].mean(0)
        votes = special.logit(ayes / (edges @ train + setting)[:, None]).clip(-20, 20)
        return torch.as_tensor(self.refined(known, votes))[asked.part == part]

    def refined(self, known: Graphs, votes: Any) -> Any:
        return votes


class VoteAndDegree(Vote):
    """A logistic model for each label, of the vote and the logarithm of the degree."""

    columns = 2  # of those two, the degree first

    def refined(self, known: Graphs, votes: Any) -> Any:
        from sklearn.linear_model import LogisticRegression  # slow to import

        train = known.part == TRAIN
        for label in np.flatnonzero(known.y[train].std(0)):
            x = np.column_stack([np.log(known.degree), votes[:, label]][: self.columns])
            fitted = LogisticRegression().fit(x[train], known.y[train, label])
            votes[:, label] = fitted.decision_function(x)
        return votes


class Degree(VoteAndDegree):
    tried, columns = (1,), 1
