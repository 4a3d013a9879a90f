"""Meta graph classification (section 5.2): name a graph's dataset from its attention alone."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from attncore.data.catalog import CITATION
from attncore.data.graphs import Array
from attncore.files import cache_dir, replacing
from attncore.study.arms import Arms

LAYER_CHOICES = {"all layers": (0, 1), "first layer": (0,), "second layer": (1,)}
_REPEATS, _TRAIN_SHARE = 10, 0.2


@dataclass(frozen=True)
class Sample:
    """A row of features per graph, from the GAT of one seed for each dataset."""

    x: Array = field(compare=False)
    y: Array = field(compare=False)
    datasets: list[str] = field(compare=False)
    content: tuple[object, ...] = field(init=False, repr=False)  # equal samples are fitted once

    def __post_init__(self) -> None:
        content = self.x.tobytes(), self.y.tobytes(), *self.datasets
        object.__setattr__(self, "content", content)


@dataclass(frozen=True)
class Classification:
    confusion: Array  # [repeats, true dataset, predicted dataset]
    datasets: list[str]

    @property
    def accuracy(self) -> Array:
        return self.confusion.trace(axis1=1, axis2=2) / self.confusion.sum((1, 2))

    @property
    def citation_errors(self) -> Array:
        """Per repeat with any error: the share of errors that confuse two citation networks."""
        wrong = self.confusion * (1 - np.eye(len(self.datasets)))
        inside = np.isin(self.datasets, CITATION)
        errors = wrong.sum((1, 2))
        return wrong[:, inside][:, :, inside].sum((1, 2))[errors > 0] / errors[errors > 0]


def sample(
    arms: Arms, layers: str = "all layers", seed: int = 0, when: str = "trained"
) -> Sample | None:
    """The features of one arm per dataset; ``None`` unless each has a record for ``seed``."""
    blocks = []
    for arm in arms:
        record = next((r for r in arm.records if r.spec.seed == seed), None)
        if record is None:
            return None
        measured = record["attention"].get(when, record["attention"]["trained"])
        blocks.append(np.hstack([measured[layer]["per_graph"] for layer in LAYER_CHOICES[layers]]))
    if len(blocks) < 2:
        return None
    y = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    return Sample(np.vstack(blocks), y, arms.each("dataset"))


@lru_cache(maxsize=32)
def classify(fitted_on: Sample, tested_on: Sample | None = None) -> Classification:
    """Logistic regression on 20% of the graphs, tested on the rest, for ten stratified splits."""
    from sklearn.linear_model import LogisticRegression  # slow to import
    from sklearn.metrics import confusion_matrix
    from sklearn.model_selection import StratifiedShuffleSplit
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y, confusion = fitted_on.x, fitted_on.y, []
    splits = StratifiedShuffleSplit(_REPEATS, train_size=_TRAIN_SHARE, random_state=0)
    for train, test in splits.split(x, y):
        # Newton's method runs to the optimum, so predictions do not vary with the processor.
        regression = LogisticRegression(solver="newton-cholesky", tol=1e-10, max_iter=200)
        model = make_pipeline(StandardScaler(), regression).fit(x[train], y[train])
        confusion.append(confusion_matrix(y[test], model.predict((tested_on or fitted_on).x[test])))
    return Classification(np.array(confusion), fitted_on.datasets)


def classify_seeds(
    arms: Arms, layers: str = "all layers", when: str = "trained"
) -> Classification | None:
    """The ten repeats for every seed that all the datasets have."""
    seeds = range(max((len(arm.specs) for arm in arms), default=0))
    results = [classify(found) for seed in seeds if (found := sample(arms, layers, seed, when))]
    if not results:
        return None
    return Classification(np.concatenate([r.confusion for r in results]), results[0].datasets)


def purity(found: Sample) -> Array:
    """Per dataset: the share of its graphs' ten nearest neighbours that come from it too."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=10).fit(_standardised(found))
    same = (found.y[search.kneighbors(return_distance=False)] == found.y[:, None]).mean(1)
    return np.bincount(found.y, same) / np.bincount(found.y)


def embed(found: Sample) -> Array:
    """A t-SNE of the graphs. It takes seconds, so it is cached under a digest of its input."""
    x = _standardised(found)
    path = cache_dir() / "tsne" / f"{hashlib.sha256(x.tobytes()).hexdigest()[:16]}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    from sklearn.manifold import TSNE

    places = TSNE(perplexity=min(30, len(x) / 4), max_iter=500, random_state=0).fit_transform(x)
    with suppress(OSError), replacing(path) as scratch:
        np.save(scratch, places)
    return places


def _standardised(found: Sample) -> Array:
    return (found.x - found.x.mean(0)) / found.x.std(0).clip(1e-9)
