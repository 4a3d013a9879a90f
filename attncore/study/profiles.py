"""How much of the protocol to run: seeds, widths, grids and epoch caps."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from attncore.data.catalog import DATASETS, MOLECULES
from attncore.study.recipes import LIGHT_WIDTHS, as_sage, paper_spec
from attncore.training import guesses
from attncore.training.measure import THRESHOLDS, TOP_K
from attncore.training.spec import NO_CAP, Spec


@dataclass(frozen=True)
class Budget:
    seeds: int
    epochs: int = NO_CAP
    width: int = 0  # the most that a head may have; 0 for the paper's
    max_graphs: int = 0


@dataclass(frozen=True)
class Profile:
    budgets: dict[str, Budget]  # by `family`
    comparison_seeds: int  # the most that a student or a control has
    top_k: tuple[int, ...]
    thresholds: tuple[float, ...]
    teacher_widths: tuple[int, ...] = LIGHT_WIDTHS
    full_width_ppi: int = 0  # the most concat runs to add at the paper's width
    more_seeds: dict[tuple[str, str], int] = field(default_factory=dict)  # `family`, score
    longer: dict[str, int] = field(default_factory=dict)  # a second, higher cap, by `family`
    ppi_products: dict[str, dict[str, Any]] = field(default_factory=dict)  # changes, by score


PROFILES = {
    "smoke": Profile(
        {
            "citation": Budget(2, 5),
            "citation_inductive": Budget(1, 2, max_graphs=4),
            "ppi": Budget(1, 2, width=8, max_graphs=1),
            "ppi_transductive": Budget(1, 2, width=8, max_graphs=1),
            **dict.fromkeys(MOLECULES, Budget(1, 2, max_graphs=32)),
            "meta": Budget(1, 1, width=8, max_graphs=10),
            "heterophilous": Budget(1, 2),
            "other": Budget(1, 2),
            "sage": Budget(1, 2, width=16),
        },
        comparison_seeds=1,
        top_k=(1,),
        thresholds=(0.3,),
        teacher_widths=(4,),
    ),
    "cpu": Profile(
        {
            "citation": Budget(100),
            "citation_inductive": Budget(10),
            "ppi": Budget(3, 150, width=64),
            "ppi_transductive": Budget(3, 150, width=64),
            "cep": Budget(3, 150),
            "hiv": Budget(3, 60),
            "meta": Budget(5),
            "heterophilous": Budget(10, 500),
            "other": Budget(5, 300),
            "sage": Budget(3, 100),
        },
        comparison_seeds=20,
        top_k=(1, 2, 4, 8),
        thresholds=(0.9, 0.1, 0.03, 0.005),  # whose shares of PPI's edges are evenly spread
        full_width_ppi=3,
        more_seeds={
            ("hiv", "concat"): 10,
            ("ppi", "concat"): 10,
            ("cep", "dot"): 6,
            ("meta", "dot"): 8,
        },
        longer={"ppi": 600, "cep": NO_CAP, "sage": 200},
        ppi_products={  # chosen on validation, in the trials of the chapter `score_scaling`
            "dot": {"scale_scores": True, "lr": 0.005},
            "general": {"scale_scores": True, "lr": 0.002, "init_gain": 0.25},
        },
    ),
    "paper": Profile(
        {
            **dict.fromkeys(("citation", "citation_inductive"), Budget(100)),
            **dict.fromkeys(("ppi", "ppi_transductive", *MOLECULES), Budget(10)),
            **dict.fromkeys(("heterophilous", "other", "sage"), Budget(10)),
            "meta": Budget(5),
        },
        comparison_seeds=100,
        top_k=TOP_K,
        thresholds=THRESHOLDS,
    ),
}


def family(spec: Spec) -> str:
    """The name of the budget that a run draws on."""
    own = DATASETS[spec.dataset].family if spec.dataset in DATASETS else "other"
    if spec.setting == "meta":
        return "meta"
    if (own, spec.setting) == ("citation", "inductive"):
        return "citation_inductive"
    return "ppi_transductive" if spec.setting.startswith("transductive_") else own


def departures(spec: Spec) -> list[str]:
    """Each way in which a run differs from the paper's recipe, in words."""
    if spec.model in guesses.MODELS:
        return []
    paper = paper_spec(spec.dataset, spec.setting, spec.score, spec.plugins)
    paper = paper if spec.model == "gat" else as_sage(paper)
    found = []
    for name in (each.name for each in fields(Spec) if each.name not in _NOT_RECIPE):
        ours, theirs = getattr(spec, name), getattr(paper, name)
        if ours != theirs:
            words = _WORDS.get((name, ours)) or _WORDS.get(name, "{name} {0} for {1}")
            found.append(words.format(ours, theirs, name=name.replace("_", " ")))
    return found


_NOT_RECIPE = ("seed", "model", "sparsifier", "frozen_attention", "restore", "fine_tune")
_WORDS: dict[Any, str] = {  # by a field, or by a field and its value
    "epochs": "at most {0} epochs",
    "max_graphs": "each part of the split cut to {0} of its graphs",
    "lr": "learning rate {0} for {1}",
    "scale_scores": "scores divided by the square root of the width",
    ("normalize_features", True): "row-normalised features",
    ("normalize_features", False): "raw features",
    "logit_cut": "logits cut at {0}",
    "stop_on": "stopping on the validation {0}",
}
