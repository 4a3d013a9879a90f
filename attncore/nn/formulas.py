"""The attention formulas that the kernels know, each as the tensors that it reads.

Both score the edge ``e`` from source ``j`` to target ``i``, for each head. Edges are in the order
of their ``Adjacency``.
"""

from typing import NamedTuple

from torch import Tensor

SLOPE = 0.2  # of the LeakyReLU, in the paper and by default in PyG


class Concat(NamedTuple):
    """The score is ``LeakyReLU(u . z[i] + v . z[j] + bias + edge[e])``; ``z[j]`` is sent."""

    z: Tensor  # [sources, heads, width]
    u: Tensor  # [heads, width]
    v: Tensor  # [heads, width]
    bias: Tensor  # [heads]
    edge: Tensor | None = None  # [E, heads]
    slope: float = SLOPE

    @property
    def values(self) -> Tensor:
        return self.z


class Pairs(NamedTuple):
    """The dot product, or with a ``vector``, GATv2.

    The dot product scores ``query[i] . (key[j] + edge[e])``, and sends ``value[j] + edge[e]``.
    GATv2 scores ``vector . LeakyReLU(query[i] + key[j] + edge[e])``, and sends ``value[j]``.
    """

    query: Tensor  # [targets, heads, width]
    key: Tensor  # [sources, heads, width]
    value: Tensor | None = None  # like the key, and the key itself if left out
    vector: Tensor | None = None  # [heads, width]
    edge: Tensor | None = None  # [E, heads, width]
    slope: float = SLOPE
    scale: float = 1.0  # multiplies the score

    @property
    def values(self) -> Tensor:
        return self.key if self.value is None else self.value


Formula = Concat | Pairs
