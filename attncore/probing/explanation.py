"""Is attention an explanation? It must mark edges that matter, and the same ones for any seed."""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from attncore.attention import Attention, sum_by_target
from attncore.probing.ablation import Evaluate, checked_baseline, evaluate_under
from attncore.probing.intervention import shuffled
from attncore.probing.probe import Probe, Reading
from attncore.sparsify import check_amount, check_fraction, edge_keys

_TINY = 1e-12  # added to each weight, since all but one of a target's may have underflowed


def faithfulness(
    model: nn.Module,
    evaluate: Evaluate,
    shares: Sequence[float] = (0.05, 0.1, 0.2, 0.4),
    repeats: int = 3,
) -> pd.DataFrame:
    """Score the model without the edges that attention ranks highest, and without others.

    Each layer loses a share of the edges whose target has another, and the rest of a target's
    weights are rescaled to sum to 1. Edges are ranked once, on the untouched model:

    - ``"attention"``: by the heads' mean weight.
    - ``"gradient"``: by how far the gradient says that removing the edge would move the score.
    - ``"random"``: by attention shuffled among each target's edges. So the same nodes lose as many
      edges as under ``"attention"``, and degree alone cannot set the two apart.

    Args:
        model: it is scored and left as in ``ablate``. It is refused if its graph depends on its
            attention, as with pooling.
        evaluate: runs the model and returns its loss, as a tensor with a gradient. Otherwise a
            warning says that the gradient's ranking is left out.
        shares: of each layer's edges to remove.
        repeats: the number of random rankings, whose values are averaged.

    Returns:
        A row for each ``ranking`` and ``share``, with the ``value``, and its ``change`` from the
        untouched model's, which is ``attrs["baseline"]``.
    """
    check_amount(k=repeats, least_k=1)
    for share in shares:
        check_fraction("a share", share)
    readings: list[Reading] = []
    baseline = checked_baseline(model, evaluate, Probe(model, readings.append))
    calls = [each.whole for each in readings]
    rankings = {"attention": [[att.weights.mean(1) for att in calls]]}
    if gradients := _gradients(model, evaluate):
        rankings["gradient"] = [list(map(_effect, calls, gradients))]
    else:
        warnings.warn(
            "no ranking by the gradient: evaluate must return the loss as a tensor, without "
            "no_grad, .item() or reentrant checkpoints",
            stacklevel=2,
        )
    rankings["random"] = [[shuffled(att, n).mean(1) for att in calls] for n in range(repeats)]
    rows = [
        (name, share, np.mean([_without(model, evaluate, calls, each, share) for each in draws]))
        for name, draws in rankings.items()
        for share in shares
    ]
    frame = pd.DataFrame(rows, columns=["ranking", "share", "value"])
    frame["change"] = frame["value"] - baseline
    frame.attrs["baseline"] = baseline
    return frame


def agreement(models: Sequence[Sequence[Attention]]) -> pd.DataFrame:
    """Whether models that were trained on one graph attend to the same edges.

    Edges are ranked among their target's, which takes out the target's degree, and what the rank
    of the source's degree explains is taken out too. What remains is correlated between each two
    models: 1 for the same preferences, about 0 for unrelated ones, and NaN if one has none.

    Args:
        models: what ``capture`` returns for each of two or more models, on the same input.

    Returns:
        A row for each ``layer``, with its ``name``. ``correlation`` is that of the heads' mean,
        averaged over the pairs of models, from ``low`` to ``high``. ``matched_heads`` is that of
        single heads, paired so as to make it largest, which favours it a little. ``raw`` is the
        plain rank correlation of the heads' mean, which degree alone can make high.
    """
    if len(models) < 2 or any(isinstance(layers, Attention) for layers in models):
        raise ValueError("pass a list of two or more lists of layers, each as capture returns it")
    if len(depths := {len(layers) for layers in models}) > 1:
        raise ValueError(f"the models must have as many layers, but have {sorted(depths)}")
    rows = [_agreement(number, atts) for number, atts in enumerate(zip(*models, strict=True))]
    return pd.DataFrame(rows)


def _gradients(model: nn.Module, evaluate: Evaluate) -> list[Tensor]:
    """``[E, heads]`` for each call of a layer; none unless the score has a gradient for them."""
    nudges: list[Tensor] = []
    found: list[Tensor] = []

    def nudge(reading: Reading) -> Tensor:
        weights = reading.whole.weights
        nudges.append(torch.zeros_like(weights, requires_grad=torch.is_grad_enabled()))
        return weights + nudges[-1]

    def differentiate(model: nn.Module) -> Any:
        value = evaluate(model)
        if all(getattr(each, "requires_grad", False) for each in [value, *nudges]):
            found.extend(torch.autograd.grad(value, tuple(nudges), materialize_grads=True))
        return value

    with torch.enable_grad():
        evaluate_under(model, differentiate, Probe(model, edit=nudge))
    return found


def _effect(att: Attention, gradient: Tensor) -> Tensor:
    """``[E]``: how far, to first order, the score moves if the edge's weight goes to the others."""
    weights, target = att.weights.cpu().double() + _TINY, att.edge_index[1].cpu()
    pulls = weights * gradient.cpu()
    total, pull = (sum_by_target(each, target, att.num_nodes)[target] for each in (weights, pulls))
    changes = (pull - pulls) / (total - weights) - pull / total
    return changes.sum(1).abs().float().to(gradient.device)


def _without(
    model: nn.Module, evaluate: Evaluate, calls: list[Attention], ranks: list[Tensor], share: float
) -> float:
    """The score without the highest ``share`` of each call's edges. Ties are drawn by lot."""
    queue = zip(calls, ranks, strict=True)

    def remove(reading: Reading) -> Tensor:
        att, rank = next(queue, (None, None))
        if att is None or rank is None or not att.edge_index.equal(reading.whole.edge_index):
            raise ValueError(
                f"{reading.att.name} ran on other edges than before; faithfulness needs the same "
                "ones in every trial, which a model that pools or builds its graph does not keep"
            )
        edges = (att.degree[att.edge_index[1]] > 1).nonzero()[:, 0]
        lots = torch.randperm(len(edges), generator=torch.Generator().manual_seed(0), device="cpu")
        edges = edges[lots.to(edges.device)]
        highest = edges[rank[edges].argsort(descending=True, stable=True)]
        gone = highest[: round(share * len(edges))]
        weights = (reading.whole.weights.float() + _TINY).index_fill(0, gone, 0)
        total = sum_by_target(weights, att.edge_index[1], att.num_nodes)
        return (weights / total.where(total > 0, 1)[att.edge_index[1]]).to(att.weights.dtype)

    return evaluate_under(model, evaluate, Probe(model, edit=remove))


def _agreement(number: int, layers: Sequence[Attention]) -> dict[str, object]:
    from scipy.optimize import linear_sum_assignment

    keys, orders = zip(
        *(edge_keys(a.edge_index.cpu()).sort(stable=True) for a in layers), strict=True
    )
    if not all(torch.equal(each, keys[0]) for each in keys):
        raise ValueError(f"layer {number} has other edges in some models; capture on one input")
    source, target = layers[0].edge_index.cpu()[:, orders[0]].numpy()
    uniform = pd.Series(1 / np.bincount(target)[target])  # for weights that differ only by rounding
    tables = []  # for each model: a column for the heads' mean, then one for each head
    for att, order in zip(layers, orders, strict=True):
        weights = att.weights.detach().cpu().double()[order]
        table = pd.DataFrame(torch.cat([weights.mean(1, keepdim=True), weights], 1).numpy())
        high, low = (table.groupby(target).transform(end) for end in ("max", "min"))
        tables.append(table.mask(high - low <= 1e-5 * high, uniform, axis=0))
    degree = _places(pd.DataFrame(np.bincount(source)[source]), target)
    places = [_places(table, target) for table in tables]
    own = [each - degree @ np.linalg.lstsq(degree, each, rcond=None)[0] for each in places]
    pairs, matched = [], []
    for first, second in combinations(own, 2):
        between = _correlations(first, second)
        pairs.append(between[0, 0])
        heads = between[1:, 1:]
        best = heads[linear_sum_assignment(np.nan_to_num(heads), maximize=True)]
        matched.append(pd.Series(best).mean())
    ranks = [(table[[0]].rank() - (len(table) + 1) / 2).to_numpy() for table in tables]
    return {
        "layer": number,
        "name": layers[0].name,
        "correlation": np.mean(pairs),
        "low": np.min(pairs),
        "high": np.max(pairs),
        "matched_heads": np.mean(matched),
        "raw": np.mean([_correlations(*two)[0, 0] for two in combinations(ranks, 2)]),
    }


def _places(values: pd.DataFrame, target: np.ndarray) -> np.ndarray:
    """Each value's rank among its target's, from -1/2 to 1/2 with a mean of 0."""
    degree = np.bincount(target)[target, None]
    return (values.groupby(target).rank().to_numpy() - (degree + 1) / 2) / degree


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each column of one and each of the other. Their means are 0."""
    lengths = [np.linalg.norm(each, axis=0) for each in (first, second)]
    return first.T @ second / np.outer(*(np.where(each > 1e-6, each, np.nan) for each in lengths))
