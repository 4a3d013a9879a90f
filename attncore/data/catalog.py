"""The datasets by name, each with its learning settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from attncore.data import generators, networks, sampling
from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION, Graphs
from attncore.data.splits import in_folds
from attncore.errors import require

# From the graphs, a seed and any options by name: the graphs sampled and split for that seed.
Setting = Callable[..., Graphs]


def _as_published(graphs: Graphs, seed: int) -> Graphs:
    return graphs


@dataclass(frozen=True, eq=False)
class Dataset:
    """One that the paper lacks gets a recipe for its task. ``entrance`` makes a user's."""

    title: str
    read: Callable[[], Graphs]  # as it is published
    # The first is the usual one.
    settings: dict[str, Setting] = field(default_factory=lambda: {"transductive": _as_published})
    family: str = "other"  # whose budget it has in a profile
    splits: int | None = None  # how many its masks give, which seeds take in turn; None if drawn
    metric: str = ""  # by which to compare models on it, if not its task's usual one
    generated: bool = False  # each seed draws another graph, so its splits share nothing
    # For people: its "label", "classes", "features", "edge features", "items" and "masks" by name.
    names: dict[str, list[Any]] = field(default_factory=dict)
    notes: Sequence[str] = ()  # on how a user's data were read
    # By setting, as `overlap` measures them. Stating one saves loading the data.
    overlaps: dict[str, float] = field(default_factory=dict)

    @property
    def usual(self) -> str:
        return next(iter(self.settings))

    @property
    def resampled(self) -> str:
        """The setting in which models are compared, with a split for each seed."""
        return "resampled" if "resampled" in self.settings else self.usual

    def in_setting(self, setting: str, seed: int, **options: float) -> Graphs:
        return self.settings[setting](self.read(), seed, **options)


@lru_cache(maxsize=6)
def built_in(read: Callable[..., Graphs], *arguments: object) -> Graphs:
    """``read(*arguments)``, kept in memory. A user's data never are, so that they can be freed."""
    return read(*arguments)


def overlap(dataset: Dataset, setting: str) -> float:
    """For an interval: a split's test items, over those from which training ones are drawn.

    Those are the training items themselves, unless each split leaves some labels unused. Above 1
    the correction would take two splits to be more alike than they can be, so it stops there. It
    is 0 if all seeds have one split, or each has its own graph.
    """
    if setting not in dataset.overlaps:
        seeds = range(dataset.splits or 10)
        parts = np.stack([dataset.in_setting(setting, seed).part for seed in seeds])
        pool = np.count_nonzero((parts != UNUSED).any(0)) - np.count_nonzero(parts[0] > TRAIN)
        share = min(np.count_nonzero(parts[0] == TEST) / pool, 1.0)
        dataset.overlaps[setting] = share if (parts != parts[0]).any() else 0.0
    return dataset.overlaps[setting]


def _random_graphs(graphs: Graphs, seed: int) -> Graphs:
    rng = np.random.default_rng(seed)
    return replace(graphs, part=sampling.random_split(graphs.num_graphs, 0.6, 0.2, rng))


def _citation(name: str, resampled_overlap: float) -> Dataset:
    settings = {"transductive": _as_published, "resampled": sampling.few_labels}
    overlaps = {"transductive": 0.0, "resampled": resampled_overlap}
    read = partial(built_in, networks.citation, name)
    return Dataset(name.title(), read, settings, "citation", overlaps=overlaps)


def _read_molecules(name: str, edges: str) -> Graphs:
    require("molecules", "rdkit")
    from attncore.data import molecules

    return molecules.load(name, with_bonds=edges == "bonds")


def _molecules(name: str, title: str, edges: str = "bonds", splits: int | None = None) -> Dataset:
    """Comparisons always get the bonds' features. With ``splits=1`` the published split is used."""

    def resampled(_: Graphs, seed: int) -> Graphs:
        graphs = built_in(_read_molecules, name, "bonds")
        return graphs if splits else in_folds(graphs, seed)

    settings = {"inductive": _as_published if splits else _random_graphs, "resampled": resampled}
    overlaps = dict.fromkeys(settings, 0.0) if splits else {"inductive": 0.333, "resampled": 0.25}
    read = partial(built_in, _read_molecules, name, edges)
    return Dataset(title, read, settings, name, splits, overlaps=overlaps)


def _heterophilous(name: str, title: str, overlap: float) -> Dataset:
    def split(graphs: Graphs, seed: int) -> Graphs:
        return replace(graphs, part=networks.published_split(name, seed % 10))

    read, overlaps = partial(built_in, networks.heterophilous, name), {"transductive": overlap}
    return Dataset(title, read, {"transductive": split}, "heterophilous", 10, overlaps=overlaps)


def _generated(title: str, draw: Callable[..., Graphs]) -> Dataset:
    settings = {"transductive": lambda _, seed, **options: draw(seed, **options)}
    read = partial(built_in, draw, 0)
    return Dataset(title, read, settings, generated=True, overlaps={"transductive": 0.0})


DATASETS = {
    "cora": _citation("cora", 0.8278),
    "citeseer": _citation("citeseer", 0.5522),
    "pubmed": _citation("pubmed", 0.1048),
    "ppi": Dataset(
        "PPI",
        partial(built_in, networks.ppi),
        {"inductive": _as_published},
        "ppi",
        splits=1,
        overlaps={"inductive": 0.0},
    ),
    "cep": _molecules("cep", "CEP", edges="plain"),  # as in the paper, like HIV's
    "hiv": _molecules("hiv", "HIV", edges="plain", splits=1),
    "chameleon_filtered": _heterophilous("chameleon_filtered", "Chameleon", 0.474),
    "squirrel_filtered": _heterophilous("squirrel_filtered", "Squirrel", 0.429),
    "actor": _heterophilous("actor", "Actor", 0.417),
    "minesweeper": _heterophilous("minesweeper", "Minesweeper", 0.5),
    "tolokers": _heterophilous("tolokers", "Tolokers", 0.5),
    "chameleon": _heterophilous("chameleon", "Chameleon with duplicates", 0.418),
    "esol": _molecules("esol", "ESOL"),
    "lipophilicity": _molecules("lipophilicity", "Lipophilicity"),
    "ppi_unseen_genes": Dataset(
        "PPI (unseen genes)",
        partial(built_in, networks.ppi),
        {"transductive": sampling.gene_folds},
        "ppi",
        splits=sampling.GENE_FOLDS,
        metric="mean AUC",
        overlaps={"transductive": 0.335},
    ),
    "gaussians": _generated("Two Gaussian classes", generators.gaussians),
    "anchors": _generated("Marked neighbours", generators.anchors),
    "lookup": _generated("Lookup", generators.lookup),
}


def row_normalised(graphs: Graphs) -> Graphs:
    """Scale each node's features so that their absolute values sum to 1."""
    totals = np.asarray(abs(graphs.x).sum(1, dtype=np.float64), np.float32)
    totals[totals == 0] = 1
    if not sparse.issparse(graphs.x):
        return replace(graphs, x=graphs.x / totals[:, None])
    x = graphs.x.copy()
    x.data /= np.repeat(totals, np.diff(x.indptr))
    return replace(graphs, x=x)


def first_graphs(graphs: Graphs, count: int) -> Graphs:
    """Up to ``count`` graphs from each part of the split, evenly spread over a binary label."""
    chosen = []
    for part in (TRAIN, VALIDATION, TEST):
        held = graphs.holding(part)
        if graphs.graph_level and graphs.kind == "binary":
            chosen += [held[graphs.y[held, 0] == label][: -(-count // 2)] for label in (0, 1)]
        else:
            chosen.append(held[:count])
    return graphs.select(np.unique(np.concatenate(chosen)))
