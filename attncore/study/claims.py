"""The paper's empirical claims in our words, each with the criterion that decides it.

The criteria were fixed before the published runs. A later change to one goes into its claim's
``amended``, with the reason, and the book shows it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from attncore.data.catalog import CITATION, PAPER_DATASETS
from attncore.study import meta, paper
from attncore.study.arms import (
    Arm,
    Arms,
    Reading,
    cost_ratio,
    deployed_score,
    edge_share,
    metric,
    score,
)
from attncore.study.plans import FULL_WIDTH
from attncore.study.recipes import PAPER_SCORES
from attncore.study.verdicts import Check, Effect, effect, estimate, obstacle_in

# The paper calls 0.0083 very small, and treats CEP's 0.1754 as clearly not uniform.
NEAR_UNIFORM = 0.1
_OTHERS = ("ppi", "cep", "hiv")
_DISCREPANCY = metric("discrepancy_uniform")
_RANDOM = {"top_k": "uniform_neighbor", "threshold": "uniform_graphwise"}

Checks = Iterator[Check]


@dataclass(frozen=True)
class Claim:
    name: str
    section: str  # of the paper
    chapter: str
    statement: str
    criterion: str
    checks: Callable[[Arms], Checks]
    amended: str = ""


CLAIMS: list[Claim] = []


def _claim(
    section: str, chapter: str, statement: str, criterion: str, amended: str = ""
) -> Callable:
    def register(checks: Callable[[Arms], Checks]) -> Callable[[Arms], Checks]:
        name = checks.__name__
        CLAIMS.append(Claim(name, section, chapter, statement, criterion, checks, amended))
        return checks

    return register


def _usual(arms: Arms, dataset: str, kind: str = "concat", variant: str = "") -> Arm:
    return arms.one(usual=True, dataset=dataset, score=kind, variant=variant)


def _each(arms: Arms, datasets: tuple[str, ...]) -> Iterator[tuple[str, Arm]]:
    for dataset, kind in product(datasets, PAPER_SCORES):
        yield f"{dataset}, {kind}", _usual(arms, dataset, kind)


def _growth(name: str) -> Reading:
    return lambda record: metric(name, -1)(record) - metric(name, 0)(record)


@_claim(
    "5.1",
    "static_attention",
    "On the citation networks, the first head attends almost uniformly.",
    "With concat, its discrepancy from uniform is under 0.05 on each of the three.",
)
def first_head_uniform(arms: Arms) -> Checks:
    for dataset in CITATION:
        first = metric("discrepancy_uniform", 0, 0)
        yield Check(dataset, effect(_usual(arms, dataset), first), below=0.05)


@_claim(
    "abstract",
    "static_attention",
    "On the citation networks, attention is close to plain averaging whatever the score.",
    "The discrepancy from uniform, averaged over heads and layers, is under 0.1 for each network "
    "and score.",
)
def citation_averages(arms: Arms) -> Checks:
    for label, arm in _each(arms, CITATION):
        yield Check(label, effect(arm, _DISCREPANCY), below=NEAR_UNIFORM)


@_claim(
    "abstract",
    "static_attention",
    "On PPI and the molecules, attention is far from uniform.",
    "The same average is over 0.1 for PPI, CEP and HIV with each score.",
)
def others_attend(arms: Arms) -> Checks:
    for label, arm in _each(arms, _OTHERS):
        yield Check(label, effect(arm, _DISCREPANCY), above=NEAR_UNIFORM)


@_claim(
    "5.1",
    "layers_and_heads",
    "Heads differ from each other on PPI and the molecules, more than on a citation network.",
    "Head-wise variance, averaged over layers with several heads, exceeds Cora's for PPI, CEP and "
    "HIV with each score.",
)
def heads_differ(arms: Arms) -> Checks:
    for label, arm in _each(arms, _OTHERS):
        cora = _usual(arms, "cora", arm["score"])
        yield Check(label, effect(arm, metric("head_variance"), cora), above=0)


@_claim(
    "5.1",
    "layers_and_heads",
    "Attention sharpens with depth on PPI and CEP.",
    "The maximum pairwise difference is larger in the last layer than in the first, for each "
    "score.",
)
def sharper_with_depth(arms: Arms) -> Checks:
    for label, arm in _each(arms, ("ppi", "cep")):
        yield Check(label, effect(arm, _growth("max_pairwise_difference")), above=0)


@_claim(
    "5.1",
    "layers_and_heads",
    "Attention barely changes with depth on Cora and Pubmed.",
    "The maximum pairwise difference moves by less than 0.1 from the first layer to the last, for "
    "each score.",
)
def flat_with_depth(arms: Arms) -> Checks:
    for label, arm in _each(arms, ("cora", "pubmed")):
        yield Check(label, effect(arm, _growth("max_pairwise_difference")), -0.1, 0.1)


@_claim(
    "5.1",
    "layers_and_heads",
    "Sharper attention does not drift onto self loops.",
    "On PPI and CEP, self-loop attention grows by less than 0.05 from the first layer to the last, "
    "for each score.",
)
def not_self_loops(arms: Arms) -> Checks:
    for label, arm in _each(arms, ("ppi", "cep")):
        yield Check(label, effect(arm, _growth("self_loop_attention")), below=0.05)


@_claim(
    "5.1",
    "layers_and_heads",
    "The dataset decides how attention behaves, not whether learning is inductive or transductive.",
    "With each score, the mean discrepancy from uniform is under 0.1 on inductive Cora, and over "
    "0.1 on transductive PPI at both splits.",
)
def setting_is_irrelevant(arms: Arms) -> Checks:
    for kind in PAPER_SCORES:
        cora = arms.one(dataset="cora", setting="inductive", score=kind)
        yield Check(f"cora inductive, {kind}", effect(cora, _DISCREPANCY), below=NEAR_UNIFORM)
        for setting in ("transductive_5", "transductive_79"):
            ppi = arms.one(dataset="ppi", setting=setting, score=kind)
            yield Check(f"ppi {setting}, {kind}", effect(ppi, _DISCREPANCY), above=NEAR_UNIFORM)


@_claim(
    "B.4",
    "test_performance",
    "The three attention scores predict about equally well.",
    "In each dataset's usual setting, general and dot product are within 0.02 of concat (0.05 for "
    "CEP's error, the spread in the paper's own table).",
)
def scores_are_alike(arms: Arms) -> Checks:
    for dataset, kind in product(PAPER_DATASETS, PAPER_SCORES[1:]):
        gap = effect(_usual(arms, dataset, kind), score(), _usual(arms, dataset), final=True)
        margin = 0.05 if dataset == "cep" else 0.02
        yield Check(f"{dataset}, {kind}", gap, -margin, margin)


@_claim(
    "5.1",
    "test_performance",
    "The GATs match earlier published scores.",
    "Concat is no more than 0.015 worse than Table 8's reference (0.03 on HIV, the paper's own "
    "gap). PPI is judged at the paper's width.",
)
def matches_references(arms: Arms) -> Checks:
    for dataset in PAPER_DATASETS:
        wide = _usual(arms, dataset, variant=FULL_WIDTH)
        ours = effect(wide if wide.specs else _usual(arms, dataset), score(), final=True)
        reference = paper.reference_score(dataset)
        if dataset == "cep":
            yield Check(dataset, ours, below=reference + 0.015)
        else:
            yield Check(dataset, ours, above=reference - (0.03 if dataset == "hiv" else 0.015))


def _meta(arms: Arms, quantity: str) -> Iterator[tuple[str, Effect]]:
    for kind in PAPER_SCORES:
        chosen = arms.where(chapter="meta_classification", score=kind)
        result = meta.classify_seeds(chosen) if len(chosen) == len(PAPER_DATASETS) else None
        yield kind, estimate(getattr(result, quantity) if result else np.array([]))


@_claim(
    "5.2",
    "meta_classification",
    "A graph's attention statistics reveal which dataset it comes from.",
    "With all layers, accuracy over the ten classifier splits exceeds 0.9 for each score.",
)
def attention_names_dataset(arms: Arms) -> Checks:
    for kind, accuracy in _meta(arms, "accuracy"):
        yield Check(kind, accuracy, above=0.9)


@_claim(
    "5.2",
    "meta_classification",
    "Most errors in naming the dataset confuse one citation network with another.",
    "With all layers, over 80% of errors do so, for each score.",
)
def errors_among_citations(arms: Arms) -> Checks:
    for kind, share in _meta(arms, "citation_errors"):
        yield Check(kind, share, above=0.8)


def with_random(arms: Arms, rule: str) -> list[tuple[Arm, Arm]]:
    """Each attention-sparsified arm, with the random arm of as many edges."""
    return [
        (arm, arms.one(**arm.labels | {"method": _RANDOM[rule]})) for arm in arms.where(method=rule)
    ]


def _over_grid(arms: Arms, rule: str, lead: Callable[[Arm, Arm], float]) -> Check:
    pairs = with_random(arms.where(chapter="sparsify_ppi"), rule)
    leads = np.array(
        [lead(ours, random) for ours, random in pairs if ours.records and random.records]
    )
    obstacle = obstacle_in([arm for pair in pairs for arm in pair])
    return Check(rule, estimate(leads, obstacle=obstacle), above=0)


@_claim(
    "6.1",
    "sparsify_ppi",
    "On PPI, edges chosen by attention train a better GAT than as many random edges.",
    "For top-k and for the threshold, the lead in test F1 is positive across the grid's points.",
)
def beats_random_on_ppi(arms: Arms) -> Checks:
    for rule in _RANDOM:
        yield _over_grid(arms, rule, lambda a, b: a.mean(score()) - b.mean(score()))


@_claim(
    "6.1",
    "sparsify_ppi",
    "On PPI, scores vary less from run to run with attention's edges than with random ones.",
    "For both rules, the standard deviation over seeds is lower across the grid's points.",
)
def steadier_than_random(arms: Arms) -> Checks:
    for rule in _RANDOM:
        yield _over_grid(arms, rule, lambda a, b: b.values(score()).std() - a.values(score()).std())


def largest_within_half(arms: Arms) -> Arm:
    """The arm that keeps most edges without passing half of them, or an empty one."""
    shares = {arm: arm.mean(edge_share) for arm in arms.having_records()}
    under = [arm for arm, share in shares.items() if share <= 0.5]
    return max(under, key=shares.__getitem__, default=Arm({}))


@_claim(
    "6.1",
    "sparsify_ppi",
    "Half of PPI's edges are enough for the original score.",
    "For each rule, the point that keeps most edges without passing 50% loses under 0.015 of F1.",
)
def half_the_edges_suffice(arms: Arms) -> Checks:
    own = arms.where(chapter="sparsify_ppi")
    for rule in _RANDOM:
        point = largest_within_half(own.where(method=rule))
        yield Check(rule, effect(point, score(), own.one(method="whole"), final=True), above=-0.015)


@_claim(
    "6.2",
    "sparsify_pubmed",
    "On Pubmed's gentle attention too, top-k beats random edges and nearly matches the whole "
    "graph.",
    "For each k, test accuracy is above the matched random baseline's, and under 0.015 below the "
    "whole graph's.",
)
def gentle_attention_suffices(arms: Arms) -> Checks:
    whole = arms.one(chapter="sparsify_pubmed", method="whole")
    for ours, random in with_random(arms.where(chapter="sparsify_pubmed"), "top_k"):
        label = f"top-{ours['value']}"
        yield Check(f"{label} against random", effect(ours, score(), random), above=0)
        yield Check(
            f"{label} against whole", effect(ours, score(), whole, final=True), above=-0.015
        )


def _light(arms: Arms) -> Iterator[tuple[str, Arm, Arm]]:
    own = arms.where(chapter="light_gat")
    for arm in own.where(method="top_k"):
        yield f"width {arm['teacher_width']}", arm, own.one(method="whole")


@_claim(
    "6.3",
    "light_gat",
    "Even a very narrow GAT picks edges on which GraphSAGE keeps its score.",
    "For each teacher width, F1 on sparsified test graphs is under 0.015 below the unsparsified "
    "F1.",
)
def light_teacher_suffices(arms: Arms) -> Checks:
    for label, arm, whole in _light(arms):
        yield Check(label, effect(arm, deployed_score, whole, final=True), above=-0.015)


@_claim(
    "6.3",
    "light_gat",
    "GraphSAGE trained on such edges needs its test graphs sparsified too.",
    "For each teacher width, F1 is higher on sparsified test graphs than on whole ones.",
)
def test_graphs_must_match(arms: Arms) -> Checks:
    for label, arm, _ in _light(arms):
        yield Check(label, effect(arm, lambda r: deployed_score(r) - score()(r)), above=0)


@_claim(
    "abstract",
    "light_gat",
    "Sparsifying lowers the cost of computation and storage.",
    "For each teacher width, GraphSAGE takes less time an epoch, and the graphs hold fewer edges.",
    "Before any of these runs, the times changed from those of separate runs to epochs timed in "
    "turns in one process, since a shared machine's load can vary by more than the saving.",
)
def costs_fall(arms: Arms) -> Checks:
    for label, arm, _ in _light(arms):
        ratio = effect(arm.having("costs"), cost_ratio("epoch_seconds"))
        yield Check(f"{label}, share of an epoch's time", ratio, below=1)
        yield Check(f"{label}, share of edges", effect(arm, edge_share), below=1)
