"""What the book calls each dataset, setting, score and metric, and each dataset's colour."""

from __future__ import annotations

from collections.abc import Sequence

from attncore.data.catalog import SETTINGS
from attncore.study.arms import Arm, Arms

NOT_RUN = "not run yet"
DAGGER = "[†](learning_curves.ipynb)"  # still improving
_NAMES = {
    **{"cora": "Cora", "citeseer": "Citeseer", "pubmed": "Pubmed"},
    **{"ppi": "PPI", "cep": "CEP", "hiv": "HIV"},
    **{"chameleon_filtered": "Chameleon", "squirrel_filtered": "Squirrel"},
    **{"actor": "Actor", "minesweeper": "Minesweeper"},
    **{"dot": "dot product", "gatv2": "GATv2", "gcn": "GCN", "sage": "GraphSAGE"},
    **{"transductive_5": "transductive 5%", "transductive_79": "transductive 79%"},
    **{"top_k": "top-k", "uniform_neighbor": "uniform neighbour", "dspar": "DSpar"},
    **{"uniform_graphwise": "uniform graph-wise", "whole": "whole graph"},
    "discrepancy_uniform": "discrepancy from uniform",
    "discrepancy_gcn": "discrepancy from GCN",
    "head_variance": "head-wise variance",
    "max_pairwise_difference": "max. pairwise difference",
    "self_loop_attention": "self-loop attention",
}

# Okabe and Ito's colour-blind-safe colours. Markers tell the datasets apart in greyscale.
BLUE, SKY, GREEN, RED, PINK, ORANGE, GREY = (
    *("#0072B2", "#56B4E9", "#009E73", "#D55E00"),
    *("#CC79A7", "#E69F00", "#666666"),
)
_DARK = ("#332288", "#999933", "#882255", "#000000")  # for the graphs beyond the paper
_COLOURS = dict(zip(SETTINGS, (BLUE, SKY, GREEN, RED, PINK, ORANGE, *_DARK), strict=True))
_MARKERS = dict(zip(SETTINGS, "os^DvP<>X*", strict=True))


def name(key: str) -> str:
    return _NAMES.get(key, key.replace("_", " "))


def colour(dataset: str) -> str:
    return _COLOURS[dataset]


def marker(dataset: str) -> str:
    return _MARKERS[dataset]


def setting(arm: Arm) -> str:
    """The dataset, with the setting if it is not the usual one."""
    usual = arm["setting"] == SETTINGS[arm["dataset"]][0]
    return name(arm["dataset"]) + ("" if usual else f" {name(arm['setting'])}")


def task(arm: Arm) -> str:
    return f"{setting(arm)}, {arm['variant']}" if arm["variant"] else setting(arm)


def context(arms: Arms, arm: Arm, width: bool = False) -> str:
    """Whichever of the dataset, score and, if asked, teacher's width vary among ``arms``."""
    words = {"dataset": task(arm), "score": name(arm["score"])}
    if width and arm["teacher_width"]:
        words["teacher_width"] = f"width {arm['teacher_width']}"
    return "".join(f"{word}, " for label, word in words.items() if len(arms.each(label)) > 1)


def point(rule: str, value: float) -> str:
    return f"top-{value}" if rule == "top_k" else f"threshold {value:g}"


def sentence(words: str) -> str:
    """With a capital first letter, and the others as they are."""
    return words[:1].upper() + words[1:]


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
