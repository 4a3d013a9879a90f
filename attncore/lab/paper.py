"""Reads the book's TOML files: the paper's recipes and values, the profiles, and display names."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import BaseModel

from attncore.data.catalog import DATASETS
from attncore.errors import one_of
from attncore.files import book_root
from attncore.training.plugins import Plugin, entries
from attncore.training.spec import NO_CAP, Spec


@cache
def read(file: str) -> dict[str, Any]:
    return tomllib.loads((book_root() / "book" / f"{file}.toml").read_text("utf-8"))


class Budget(BaseModel, extra="forbid"):
    seeds: int
    epochs: int = NO_CAP
    width: int = 0
    max_graphs: int = 0


class Profile(BaseModel, extra="forbid"):
    """``book/profiles.toml`` explains each field."""

    budgets: dict[str, Budget]
    comparison_seeds: int
    top_k: tuple[int, ...]
    thresholds: tuple[float, ...]
    teacher_widths: tuple[int, ...]
    full_width_seeds: int = 0
    longer: dict[str, int] = {}
    more_seeds: dict[str, dict[str, int]] = {}
    changes: dict[str, dict[str, dict[str, Any]]] = {}


PROFILES = {name: Profile(**values) for name, values in read("profiles").items()}
CITATION, PAPER_DATASETS, HETEROPHILOUS, PAPER_SCORES = (
    tuple(read("recipes")["groups"][group])
    for group in ("citation", "paper", "heterophilous", "scores")
)


def family(spec: Spec) -> str:
    """The name of a run's budget in a profile, such as ``ppi`` or ``ppi_transductive``."""
    own = DATASETS[spec.dataset].family if spec.dataset in DATASETS else "other"
    choices = spec.setting, f"{own}_{spec.setting.partition('_')[0]}", own, "other"
    return next(each for each in choices if each in PROFILES["paper"].budgets)


def paper_spec(
    dataset: str,
    setting: str | None = None,
    score: str = "concat",
    plugins: tuple[Plugin, ...] = (),
) -> Spec:
    """The paper's GAT for a dataset, by default in its usual setting, or else one for its task."""
    entry, recipes = entries("dataset", DATASETS, plugins)[dataset], read("recipes")
    setting = setting or entry.usual
    one_of(f"the setting of {dataset}", setting, entry.settings)
    recipe: dict[str, Any] = {}
    for each in recipes["meta" if setting == "meta" else "usual"]:
        if dataset in each["datasets"] and each.get("setting", setting) == setting:
            recipe |= {k: v for k, v in each.items() if k not in ("datasets", "setting")}
    if not recipe:
        graphs = entry.read()
        recipe |= recipes["other"]["graphs" if graphs.graph_level else "nodes"]
        # About 2,000 nodes a batch, and at least eight batches if there are that many graphs.
        batch_size = min(2000 * graphs.num_graphs // graphs.num_nodes, graphs.num_graphs // 8)
        recipe["batch_size"] = max(batch_size, 1)
    recipe |= {k: v.get(score, v["concat"]) for k, v in recipe.items() if isinstance(v, dict)}
    return Spec(dataset, setting, score=score, plugins=plugins, **recipe)


def as_sage(gat: Spec) -> Spec:
    """The paper's GraphSAGE, with a GAT's data and optimiser."""
    return replace(gat, **read("recipes")["sage"])


def quoted(table: str, labels: Mapping[str, object]) -> tuple[float, float]:
    """The paper's mean and standard deviation for these labels; NaN where it has none."""
    one_of("the paper's table", table, read("paper_values"))
    found = read("paper_values")[table]
    if any(labels.get(label, value) != value for label, value in found.get("only", {}).items()):
        return math.nan, math.nan
    for label in found["levels"]:
        found = found.get(str(labels.get(label)), found.get("*", {}))
    if isinstance(found, list):
        return float(found[0]), float(found[1])
    return math.nan if found == {} else float(found), math.nan


def name(key: object) -> str:
    """What the book calls a dataset, setting, score, method or metric. Other text is unchanged."""
    key = str(key)
    return read("names")["labels"].get(key, DATASETS[key].title if key in DATASETS else key)


def joined(*parts: object) -> str:
    """The names of the parts that are not empty, with commas between."""
    return ", ".join(name(part) for part in parts if part)
