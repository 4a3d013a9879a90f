"""The datasets by name, each with its learning settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from attncore.data import generators, networks, sampling, splits
from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION, Graphs
from attncore.errors import require

# From the graphs, a seed and any options by name: the graphs sampled and split for that seed.
Setting = Callable[..., Graphs]


def _as_published(graphs: Graphs, seed: int) -> Graphs:
    return graphs


@dataclass(frozen=True, eq=False)
class Dataset:
    """One that the paper lacks gets a recipe for its task. ``entrance`` makes a user's."""

    title: str
    read: Callable[[], Graphs]
    # The first is the usual one.
    settings: dict[str, Setting] = field(default_factory=lambda: {"transductive": _as_published})
    family: str = "other"  # whose budget it has in a profile
    splits: int | None = None  # how many its masks give, which seeds take in turn; None if drawn
    metric: str = ""  # by which to compare models on it, if not its task's usual one
    generated: bool = False  # each seed draws another graph, so its splits share nothing
    # For people: its "label", "classes", "features", "edge features", "items" and "masks" by name.
    names: dict[str, list[Any]] = field(default_factory=dict)
    notes: Sequence[str] = ()  # on how a user's data were read

    @property
    def usual(self) -> str:
        return next(iter(self.settings))

    @property
    def resampled(self) -> str:
        """The setting in which models are compared, with a split for each seed."""
        return "resampled" if "resampled" in self.settings else self.usual

    def in_setting(self, setting: str, seed: int, **options: float) -> Graphs:
        return self.settings[setting](load(self), seed, **options)


def load(dataset: Dataset) -> Graphs:
    """A dataset as it is published. Only built-in ones are kept, so that a user's can be freed."""
    return (built_in if dataset in DATASETS.values() else built_in.__wrapped__)(dataset)


@lru_cache(maxsize=6)
def built_in(dataset: Dataset) -> Graphs:
    return dataset.read()


@lru_cache(maxsize=6)
def overlap(dataset: Dataset, setting: str) -> float:
    """For an interval: a split's test items, over those from which training ones are drawn.

    Those are the training items themselves, unless each split leaves some labels unused. Above 1
    the correction would take two splits to be more alike than they can be, so it stops there.
    """
    if dataset.generated:
        return 0.0
    parts = np.stack([dataset.in_setting(setting, s).part for s in range(dataset.splits or 10)])
    pool = np.count_nonzero((parts != UNUSED).any(0)) - np.count_nonzero(parts[0] > TRAIN)
    return min(np.count_nonzero(parts[0] == TEST) / pool, 1.0)


def _meta(graphs: Graphs, seed: int) -> Graphs:
    """The same graphs for every seed, so that seeds can be compared on them."""
    return sampling.meta_sample(graphs, np.random.default_rng(0))


def _walks(graphs: Graphs, seed: int) -> Graphs:
    walks = sampling.inductive_walks(graphs, np.random.default_rng(seed))
    return sampling.from_walks(graphs, *walks)


def _all_labels(graphs: Graphs, seed: int) -> Graphs:
    labelled = (graphs.part == UNUSED) & (np.diff(graphs.x.indptr) > 0)
    return replace(graphs, part=np.where(labelled, np.int8(TRAIN), graphs.part))


def _random_nodes(train: float, validation: float, graphs: Graphs, seed: int) -> Graphs:
    rng = np.random.default_rng(seed)
    parts = [sampling.random_split(n, train, validation, rng) for n in np.diff(graphs.ptr)]
    return replace(graphs, part=np.concatenate(parts))


def _random_graphs(graphs: Graphs, seed: int) -> Graphs:
    rng = np.random.default_rng(seed)
    return replace(graphs, part=sampling.random_split(graphs.num_graphs, 0.6, 0.2, rng))


def _unseen_genes(graphs: Graphs, seed: int) -> Graphs:
    return sampling.without_genes(graphs, 0.2, np.random.default_rng(seed))


def _citation(name: str, **more: Setting) -> Dataset:
    settings = {"transductive": _as_published, "inductive": _walks, "all_labels": _all_labels}
    more["resampled"] = sampling.few_labels
    read = partial(networks.citation, name)
    return Dataset(name.title(), read, {**settings, "meta": _meta, **more}, "citation")


def _molecules(name: str, title: str, split: Setting, always_bonds: bool = False) -> Dataset:
    """Comparisons get the bonds' features. The paper's own settings have none."""

    def read() -> Graphs:
        require("molecules", "rdkit")
        from attncore.data import molecules

        graphs = molecules.load(name)
        return molecules.with_bonds(name, graphs) if always_bonds else graphs

    def with_bonds(graphs: Graphs, seed: int) -> Graphs:
        from attncore.data import molecules

        graphs = molecules.with_bonds(name, graphs)
        return graphs if split is _as_published else splits.in_folds(graphs, seed)

    settings = {"inductive": split, "meta": _meta, "resampled": with_bonds}
    return Dataset(title, read, settings, name)


def _heterophilous(name: str) -> Dataset:
    def split(graphs: Graphs, seed: int) -> Graphs:
        return replace(graphs, part=networks.published_split(name, seed % 10))

    title = "Chameleon with duplicates" if name == "chameleon" else name.split("_")[0].title()
    read = partial(networks.heterophilous, name)
    return Dataset(title, read, {"transductive": split}, "heterophilous", splits=10)


def _generated(title: str, draw: Callable[..., Graphs]) -> Dataset:
    settings = {"transductive": lambda _, seed, **options: draw(seed, **options)}
    return Dataset(title, partial(draw, 0), settings, generated=True)


_HETEROPHILOUS = "chameleon_filtered squirrel_filtered actor minesweeper tolokers chameleon"
DATASETS = {
    "cora": _citation("cora", split_2019=lambda *_: networks.cora_2019()),
    "citeseer": _citation("citeseer"),
    "pubmed": _citation("pubmed"),
    "ppi": Dataset(
        "PPI",
        networks.ppi,
        {
            "inductive": _as_published,
            "transductive_5": partial(_random_nodes, 0.05, 0.18),
            "transductive_79": partial(_random_nodes, 0.79, 0.11),
            "meta": _meta,
            "unseen_genes": _unseen_genes,
            "shuffled_genes": sampling.shuffled_genes,
        },
        "ppi",
        splits=1,
    ),
    "cep": _molecules("cep", "CEP", _random_graphs),
    "hiv": replace(_molecules("hiv", "HIV", _as_published), splits=1),
    **{name: _heterophilous(name) for name in _HETEROPHILOUS.split()},
    "esol": _molecules("esol", "ESOL", _random_graphs, always_bonds=True),
    "lipophilicity": _molecules(
        "lipophilicity", "Lipophilicity", _random_graphs, always_bonds=True
    ),
    "ppi_unseen_genes": Dataset(
        "PPI (unseen genes)",
        networks.ppi,
        {"transductive": sampling.gene_folds},
        "ppi",
        splits=sampling.GENE_FOLDS,
        metric="mean AUC",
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
