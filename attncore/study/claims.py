"""The paper's empirical claims in our words, each with the criterion that decides it.

A change to a criterion goes into its claim's ``amended``, with the reason and the verdict that it
had before, and the book shows it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import pandas as pd

from attncore.data.catalog import CITATION
from attncore.metrics import NEAR_UNIFORM
from attncore.study import meta, paper
from attncore.study.names import joined
from attncore.study.plans import FULL_WIDTH, random_for
from attncore.study.study import Study
from attncore.study.verdicts import Check, effect, spread_ratio

MARGIN = 0.015  # in a test score
_OTHERS = ("ppi", "cep", "hiv")

Checks = Iterator[Check]
Frame: TypeAlias = pd.DataFrame


@dataclass(frozen=True)
class Claim:
    name: str
    section: str  # of the paper
    chapter: str
    statement: str
    criterion: str
    checks: Callable[[Study], Checks]
    amended: str = ""
    on_sparsified: Callable[[Study], Checks] | None = None  # the same, on sparsified test graphs


CLAIMS: list[Claim] = []


def _claim(
    section: str, chapter: str, statement: str, criterion: str, amended: str = ""
) -> Callable[[Callable[..., Checks]], Callable[..., Checks]]:
    def register(checks: Callable[..., Checks]) -> Callable[..., Checks]:
        beside = partial(checks, column="test_sparse") if section == "6.1" else None
        words = statement, criterion
        CLAIMS.append(Claim(checks.__name__, section, chapter, *words, checks, amended, beside))
        return checks

    return register


def _by_layer(study: Study, metric: str, state: str = "trained", heads: str = "head >= 0") -> Frame:
    """The plan, with a metric of each ``layer0``, ``layer1``, ..., its ``mean`` and ``growth``."""
    chosen = study.heads.query(f"state == '{state}' and {heads}")
    wide = chosen.groupby(["key", "layer"])[metric].mean().unstack()
    wide = wide.reindex(columns=range(study.plan["layers"].max()))
    overall = {"mean": wide.mean(axis=1), "growth": wide.ffill(axis=1).iloc[:, -1] - wide[0]}
    return study.plan.join(wide.add_prefix("layer").assign(**overall), on="key")


def _usual(runs: Frame, datasets: tuple[str, ...]) -> Iterator[tuple[str, Frame]]:
    """The runs of each of these datasets, and each score, that the study has."""
    chosen = runs[runs["usual"] & (runs["variant"] == "") & runs["dataset"].isin(datasets)]
    for labels, own in chosen.groupby(["dataset", "score"], sort=False):
        yield joined(*labels), own


def _each_layer(label: str, runs: Frame, **bounds: float) -> Checks:
    for layer in range(runs["layers"].max()):
        yield Check(f"{label}, layer {layer + 1}", effect(runs, f"layer{layer}"), **bounds)


def _longest(runs: Frame) -> Frame:
    """Those of the profile's higher cap, if the study has them."""
    return runs[runs["max_epochs"] == runs["max_epochs"].max()]


def _widest(runs: Frame) -> Frame:
    wide = runs[runs["variant"] == FULL_WIDTH]
    return wide if len(wide) else runs


@_claim(
    "5.1",
    "static_attention",
    "On the citation networks, the first head attends almost uniformly.",
    "With concat, its discrepancy from uniform is under 0.05 on each of the three.",
)
def first_head_uniform(study: Study) -> Checks:
    first = _by_layer(study, "discrepancy_uniform", heads="head == 0").query("score == 'concat'")
    for label, runs in _usual(first, CITATION):
        yield Check(label.removesuffix(", concat"), effect(runs, "layer0"), below=0.05)


@_claim(
    "abstract",
    "static_attention",
    "On the citation networks, attention is close to plain averaging whatever the score.",
    "The discrepancy from uniform, averaged over heads, is under 0.1 for each network, score and "
    "layer.",
    "It was reproduced while layers were averaged, which hid last layers above the bound.",
)
def citation_averages(study: Study) -> Checks:
    for label, runs in _usual(_by_layer(study, "discrepancy_uniform"), CITATION):
        yield from _each_layer(label, runs, below=NEAR_UNIFORM)


@_claim(
    "abstract",
    "static_attention",
    "On PPI and the molecules, attention is far from uniform.",
    "For PPI, CEP and HIV with each score, the discrepancy from uniform, averaged over heads and "
    "layers, is over 0.1, and is higher than before training.",
    "It was reproduced without the second part, but some untrained models pass the first.",
)
def others_attend(study: Study) -> Checks:
    before = dict(_usual(_by_layer(study, "discrepancy_uniform", "untrained"), _OTHERS))
    for label, runs in _usual(_by_layer(study, "discrepancy_uniform"), _OTHERS):
        yield Check(label, effect(runs, "mean"), above=NEAR_UNIFORM)
        yield Check(f"{label}, over untrained", effect(runs, "mean", before[label]), above=0)


@_claim(
    "5.1",
    "layers_and_heads",
    "Heads differ from each other on PPI and the molecules, more than on a citation network.",
    "Head-wise variance, averaged over layers with several heads, exceeds Cora's for PPI, CEP and "
    "HIV with each score.",
)
def heads_differ(study: Study) -> Checks:
    variance = _by_layer(study, "head_variance", heads="head == 1")  # a layer's heads share it
    cora = {runs["score"].iloc[0]: runs for _, runs in _usual(variance, ("cora",))}
    for label, runs in _usual(variance, _OTHERS if cora else ()):
        yield Check(label, effect(runs, "mean", cora[runs["score"].iloc[0]]), above=0)


@_claim(
    "5.1",
    "layers_and_heads",
    "Attention sharpens with depth on PPI and CEP.",
    "The maximum pairwise difference is larger in the last layer than in the first, for each "
    "score.",
)
def sharper_with_depth(study: Study) -> Checks:
    for label, runs in _usual(_by_layer(study, "max_pairwise_difference"), ("ppi", "cep")):
        yield Check(label, effect(runs, "growth"), above=0)


@_claim(
    "5.1",
    "layers_and_heads",
    "Attention barely changes with depth on Cora and Pubmed.",
    "The maximum pairwise difference moves by less than 0.1 from the first layer to the last, for "
    "each score.",
)
def flat_with_depth(study: Study) -> Checks:
    for label, runs in _usual(_by_layer(study, "max_pairwise_difference"), ("cora", "pubmed")):
        yield Check(label, effect(runs, "growth"), -0.1, 0.1)


@_claim(
    "5.1",
    "layers_and_heads",
    "Sharper attention does not drift onto self loops.",
    "On PPI and CEP, self-loop attention grows by less than 0.05 from the first layer to the last, "
    "for each score.",
    "It was inconclusive with three seeds, so PPI's concat and CEP's dot product were given six. "
    "It still was, so PPI's concat was given ten. The interval does not allow for these looks.",
)
def not_self_loops(study: Study) -> Checks:
    for label, runs in _usual(_by_layer(study, "self_loop_attention"), ("ppi", "cep")):
        yield Check(label, effect(runs, "growth"), below=0.05)


@_claim(
    "5.1",
    "layers_and_heads",
    "The dataset decides how attention behaves, not whether learning is inductive or transductive.",
    "With each score and in each layer, the discrepancy from uniform is under 0.1 on inductive "
    "Cora, and over 0.1 on transductive PPI at both splits.",
    "It was reproduced while layers were averaged, which hid last layers above the bound.",
)
def setting_is_irrelevant(study: Study) -> Checks:
    swapped = _by_layer(study, "discrepancy_uniform").query("dataset in ['cora', 'ppi'] and ~usual")
    for (dataset, *labels), runs in swapped.groupby(["dataset", "task", "score"], sort=False):
        side = "below" if dataset == "cora" else "above"
        yield from _each_layer(joined(*labels), runs, **{side: NEAR_UNIFORM})


@_claim(
    "B.4",
    "test_performance",
    "The three attention scores predict about equally well.",
    "In each dataset's usual setting, general and dot product are within 0.02 of concat (0.05 for "
    "CEP's error, the spread in the paper's own table). PPI and CEP are judged on their longest "
    "runs, in which PPI's scores share concat's recipe.",
    "It was inconclusive on runs of 150 epochs, and on PPI each score had its own recipe.",
)
def scores_are_alike(study: Study) -> Checks:
    usual = study.plan.query("usual and variant != @FULL_WIDTH")
    for dataset, own in usual.groupby("dataset", sort=False):
        by_score = dict(list(_longest(own).groupby("score", sort=False)))
        concat, margin = by_score.pop("concat", None), 0.05 if dataset == "cep" else 0.02
        for score, runs in by_score.items() if concat is not None else ():
            yield Check(
                joined(dataset, score), effect(runs, "test", concat, final=True), -margin, margin
            )


@_claim(
    "5.1",
    "test_performance",
    "The GATs match earlier published scores.",
    "Concat is no more than 0.015 worse than Table 8's reference (0.03 on HIV, the paper's own "
    "gap). PPI is judged at the paper's width, and CEP at early stopping.",
    "It was inconclusive with three seeds on HIV, which was given ten, and 150 epochs on CEP.",
)
def matches_references(study: Study) -> Checks:
    for dataset, own in study.plan.query("usual and score == 'concat'").groupby(
        "dataset", sort=False
    ):
        ours = effect(_longest(_widest(own)), final=True)
        reference = paper.quoted("table8_reference", own.iloc[0])[0]
        if dataset == "cep":
            yield Check(joined(dataset), ours, below=reference + MARGIN)
        elif pd.notna(reference):
            yield Check(
                joined(dataset), ours, above=reference - (0.03 if dataset == "hiv" else MARGIN)
            )


_OVER_GATS = "It was reproduced with an interval over ten overlapping splits of one GAT's features."


def _meta(study: Study, column: str, above: float) -> Checks:
    splits = meta.splits(meta.samples(study), "all layers")
    for score, planned in study.plan.groupby("score", sort=False):
        means = splits[splits["score"] == score].groupby("seed")[column].mean().astype(float)
        yield Check(joined(score), effect(planned.join(means, on="seed"), column), above=above)


@_claim(
    "5.2",
    "meta_classification",
    "A graph's attention statistics reveal which dataset it comes from.",
    "With all layers, accuracy exceeds 0.9 for each score. Each seed's GATs give one value, the "
    "mean of the classifier's ten splits.",
    f"{_OVER_GATS} It was then inconclusive with five seeds, so the dot product was given eight. "
    "The interval does not allow for that second look.",
)
def attention_names_dataset(study: Study) -> Checks:
    yield from _meta(study, "accuracy", above=0.9)


@_claim(
    "5.2",
    "meta_classification",
    "Most errors in naming the dataset confuse one citation network with another.",
    "With all layers, over 80% of errors do so, for each score, with values as for the accuracy.",
    _OVER_GATS,
)
def errors_among_citations(study: Study) -> Checks:
    if len(set(CITATION) & set(study.plan["dataset"])) > 1:
        yield from _meta(study, "citation_errors", above=0.8)


def pipelines(runs: Frame) -> Iterator[tuple[str, Frame, Frame, Frame]]:
    """For each point: its label, its students, their random rivals, and those on whole graphs."""
    context = [label for label in ("dataset", "score") if runs[label].nunique() > 1]
    widths = runs.loc[runs["rule"] != "", "teacher_width"].nunique() > 1
    for _, own in runs.groupby(["dataset", "score", "variant", "sweep"], sort=False):
        points = own[own["rule"] != ""].groupby(["teacher_width", "rule", "point"], sort=False)
        for (width, rule, point), here in points:
            label = joined(*own.iloc[0][context], f"width {width}" * widths, point)
            methods = here[here["method"] == rule], here[here["method"] == random_for(rule)]
            yield label, *methods, own[own["method"] == "whole"]


def largest_within_half(runs: Frame) -> Iterator[tuple[Frame, Frame]]:
    """For each rule: the students that keep most edges without passing half, and whole graphs'."""
    best: dict[tuple[str, ...], tuple[float, Frame, Frame]] = {}
    for _, ours, _, whole in pipelines(runs):
        share = ours["edge_share"].mean() if ours["edge_share"].count() else 0  # not run yet
        rule = tuple(ours.iloc[0][["dataset", "score", "variant", "sweep", "rule"]])
        if best.get(rule, (-1,))[0] < share <= 0.5:
            best[rule] = share, ours, whole
    return ((ours, whole) for _, ours, whole in best.values())


@_claim(
    "6.1",
    "sparsify_ppi",
    "On PPI, edges chosen by attention train a better GAT than as many random edges.",
    "At each point of the grid, the lead in F1 on whole test graphs is positive, with intervals "
    "widened for the number of points.",
    "It was inconclusive while the points were treated as samples of one lead. It still was with "
    "three seeds a point, so the two points at which random edges led were given six. The "
    "intervals do not allow for that second look.",
)
def beats_random_on_ppi(study: Study, column: str = "test") -> Checks:
    grid = list(pipelines(study.plan.query("variant == ''")))
    for label, ours, random, _ in grid:
        yield Check(label, effect(ours, column, random, tests=len(grid)), above=0)


@_claim(
    "6.1",
    "sparsify_ppi",
    "On PPI, scores vary less from run to run with attention's edges than with random ones.",
    "The ratio of their standard deviations is under 1 at each point, with intervals widened for "
    "the number of points, and so is the geometric mean of those ratios.",
    "It was inconclusive while differences of standard deviations were treated as samples. The "
    "geometric mean was added last, since three seeds can hardly decide one ratio. With three "
    "seeds a point, that mean alone failed. The seeds added for the claim that attention beats "
    "random edges count here too, and the intervals do not allow for that second look.",
)
def steadier_than_random(study: Study, column: str = "test") -> Checks:
    grid = {label: (a, b) for label, a, b, _ in pipelines(study.plan.query("variant == ''"))}
    for label, pair in grid.items():
        yield Check(label, spread_ratio([pair], column, tests=len(grid)), below=1)
    if len(grid) > 1:
        yield Check("all points", spread_ratio(list(grid.values()), column), below=1)


@_claim(
    "6.1",
    "sparsify_ppi",
    "Half of PPI's edges are enough for the original score.",
    "For each rule, the point that keeps most edges without passing 50% loses under 0.015 of F1 on "
    "whole test graphs, at the paper's width.",
    "It was inconclusive at width 64, where the runs were still improving.",
)
def half_the_edges_suffice(study: Study, column: str = "test") -> Checks:
    for ours, whole in largest_within_half(_widest(study.plan)):
        lead = effect(ours, column, whole, final=True)
        yield Check(joined(ours["rule"].iloc[0]), lead, above=-MARGIN)


@_claim(
    "6.2",
    "sparsify_pubmed",
    "On Pubmed's gentle attention too, top-k beats random edges and nearly matches the whole "
    "graph.",
    "For each k, test accuracy is above the matched random baseline's, and under 0.015 below the "
    "whole graph's, with intervals widened for the number of points.",
    "It was reproduced with unpaired intervals that were not widened.",
)
def gentle_attention_suffices(study: Study) -> Checks:
    grid = list(pipelines(study.plan))
    for label, ours, random, whole in grid:
        lead = partial(effect, ours, "test", tests=len(grid))
        yield Check(f"{label} against random", lead(random), above=0)
        yield Check(f"{label} against whole graph", lead(whole, final=True), above=-MARGIN)


def _light(runs: Frame) -> Iterator[tuple[str, Frame, Frame]]:
    for label, ours, _, whole in pipelines(runs):
        yield label.removesuffix(", top-1"), ours, whole


@_claim(
    "6.3",
    "light_gat",
    "Even a very narrow GAT picks edges on which GraphSAGE keeps its score.",
    "For each teacher width, F1 on sparsified test graphs is under 0.015 below the unsparsified "
    "F1, in GraphSAGE's longest runs.",
    "It was inconclusive at 100 epochs, where the runs were still improving.",
)
def light_teacher_suffices(study: Study) -> Checks:
    for label, ours, whole in _light(_longest(study.plan.query("method != 'teacher'"))):
        yield Check(label, effect(ours, "test_sparse", whole, final=True), above=-MARGIN)


@_claim(
    "6.3",
    "light_gat",
    "GraphSAGE trained on such edges needs its test graphs sparsified too.",
    "For each teacher width, F1 is higher on sparsified test graphs than on whole ones.",
)
def test_graphs_must_match(study: Study) -> Checks:
    for label, ours, _ in _light(
        study.plan.query("variant == ''").eval("gap = test_sparse - test")
    ):
        yield Check(label, effect(ours, "gap"), above=0)


_COST_RATIOS = {
    "training time": "(epochs * epoch_seconds_kept + teacher_seconds) / (epochs * "
    "epoch_seconds_whole)",
    "prediction time": "(inference_seconds_kept + inference_seconds_teacher) / "
    "inference_seconds_whole",
    "storage": "(edge_bytes_kept + feature_bytes + teacher_bytes) / (edge_bytes_whole + "
    "feature_bytes)",
}


@_claim(
    "abstract",
    "light_gat",
    "Sparsifying lowers the cost of computation and storage.",
    "For each teacher width, with the teacher counted: training takes less time in all, so does "
    "prediction, and edges, features and the teacher's weights take fewer bytes.",
    "Before any run, the times changed from those of separate runs to epochs timed in turns in one "
    "process. It was then reproduced on GraphSAGE's epochs alone, which left out the teacher, and "
    "on a count of edges, which could not fail.",
)
def costs_fall(study: Study) -> Checks:
    costs = study.costs.drop_duplicates("key").set_index("key")
    for label, ours, _ in _light(study.plan.query("variant == ''")):
        for name, formula in _COST_RATIOS.items():
            ratios = ours.assign(ratio=ours["key"].map(costs.eval(formula)))
            yield Check(f"{label}, {name}", effect(ratios, "ratio"), below=1)
