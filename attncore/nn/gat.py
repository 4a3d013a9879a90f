"""The graph attention network of the paper's section 3.1."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from attncore.attention import Attention
from attncore.nn import dense, ops
from attncore.nn.adjacency import Adjacency, Features, SparseFeatures
from attncore.nn.scores import SCORES, FusedScore, Score


class GATLayer(nn.Module):
    """One layer of multi-head attention, which builds no ``[E, heads, width]`` message tensor.

    Per head, with ``z = W x + b``, node ``i`` becomes ``sum_j a[i, j] z[j]``, where ``a[i]`` is the
    softmax over ``i``'s incoming edges of a score:

    - ``"concat"``: ``LeakyReLU(u . z[i] + v . z[j] + c)``
    - ``"dot"``: ``z[i] . z[j]``
    - ``"general"``: ``z[i] . B z[j]``
    - ``"gatv2"``: ``v . LeakyReLU(W' x[i] + b' + z[j])``
    - ``"uniform"``: a constant

    It has second derivatives, and takes no edge features. In each process, the first call on a CPU
    compiles the loops for that shape of layer.

    Args:
        in_channels: the size of an input row.
        out_channels: the size of one head's output.
        heads: the number of heads.
        score: one of the five above, or a function ``(target, source) -> [E, heads]`` of each
            edge's projected ends, both ``[E, heads, width]``, which take more memory. It may also
            be an ``nn.Module`` class with that ``forward``, built as ``Score(heads, width)``.
        concat: join the heads, to ``heads * out_channels`` columns; if false, average them.
        residual: add a learned projection of the input to each head.
        dropout: the rate for the input and for the attention weights, in training.
        self_loops: let a node with no self loop attend to itself too, as the paper does. If
            false, a node with no incoming edge receives zeros. A repeated edge counts twice.
        scale_scores: divide dot and general scores by ``sqrt(out_channels)``.
        init_gain: a factor on the Glorot initialisation of ``W``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        score: str | Score = "concat",
        *,
        concat: bool = True,
        residual: bool = False,
        dropout: float = 0.0,
        self_loops: bool = True,
        scale_scores: bool = False,
        init_gain: float = 1.0,
    ) -> None:
        super().__init__()
        entry = SCORES.get(score) if isinstance(score, str) else score
        if not callable(entry) and not isinstance(entry, FusedScore):
            raise ValueError(f"unknown score {score!r}; choose from {', '.join(SCORES)}")
        if min(in_channels, out_channels, heads) < 1:
            raise ValueError("in_channels, out_channels and heads must each be at least 1")
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        name = getattr(score, "__name__", "own")  # which must not pass for a built-in one's
        self.score = score if isinstance(score, str) else "own" if name in SCORES else name
        self.concat, self.dropout, self.self_loops = concat, dropout, self_loops
        self.scale = out_channels**-0.5 if scale_scores else 1.0

        self.project = dense.Linear(in_channels, heads * out_channels, init_gain)
        self.residual = dense.Linear(in_channels, heads * out_channels) if residual else None
        self.scorer = entry(heads, out_channels) if isinstance(entry, type) else entry
        if isinstance(entry, FusedScore):
            for name, part in entry.parts(in_channels, heads, out_channels, init_gain).items():
                setattr(self, name, part)

    def forward(self, x: Any, edge_index: Tensor | Adjacency | None = None) -> Tensor:
        """Take ``x [N, in_channels]`` and ``edge_index [2, E]``, or a PyG ``Data`` alone."""
        x, adj = read_graph(x, edge_index, self.in_channels, self.self_loops)
        return self.propagate(x, adj)[0]

    def propagate(self, x: Features, adj: Adjacency) -> tuple[Tensor, Tensor]:
        """The output for checked inputs, and its ``[E, heads]`` weights."""
        x = dense.dropout(x, self.dropout, self.training)
        z = self.project(x).unflatten(1, (self.heads, self.out_channels))  # [N, heads, width]
        out, weights = self.attend(x, z, adj)
        out, share = out.flatten(1), 1 if self.concat else 1 / self.heads
        if self.residual is None:
            return (out if share == 1 else out * share).to(z.dtype), weights
        weight, bias = self.residual.weight, self.residual.bias
        if not self.concat:  # the mean over heads commutes with the projection
            weight, bias = (p.unflatten(-1, (self.heads, -1)).mean(-2) for p in (weight, bias))
        residual = adj.at_targets(x, lambda rows: dense.linear(rows, weight, bias))
        return residual.add_(out, alpha=share), weights

    def attention(self, x: Any, edge_index: Tensor | Adjacency | None = None) -> Attention:
        """The weights that ``forward`` uses without dropout, with their edges, sorted by target."""
        x, adj = read_graph(x, edge_index, self.in_channels, self.self_loops)
        z = self.project(x).unflatten(1, (self.heads, self.out_channels))
        return Attention(adj.edge_index, self.weights(x, z, adj), adj.num_targets)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}, score={self.score!r}"

    def attend(
        self, x: Features, z: Tensor, adj: Adjacency, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The weighted sums of the projection ``z``, and their weights, which a probe may give."""
        if weights is None and isinstance(self.scorer, FusedScore) and self.score != "uniform":
            shape, drops = (adj.source.shape[0], self.heads), self.training and self.dropout > 0
            keep = dense.dropout_mask(shape, self.dropout, z.device) if drops else None
            return ops.attend(adj, self.scorer.formula(self, x, z, adj), keep, not self.concat)
        weights = self.weights(x, z, adj) if weights is None else weights
        dropped = dense.dropout(weights, self.dropout, self.training)
        return ops.aggregate(adj, dropped, z, sum_heads=not self.concat), weights

    def weights(self, x: Features, z: Tensor, adj: Adjacency) -> Tensor:
        """``[E, heads]``: the softmax of the scores, given the input and its projection."""
        if self.score == "uniform":
            return adj.uniform(z.dtype).expand(-1, self.heads)
        if isinstance(self.scorer, FusedScore):
            return ops.edge_softmax(adj, ops.edge_scores(adj, self.scorer.formula(self, x, z, adj)))
        ends = adj.at_targets(z).index_select(0, adj.target), z.index_select(0, adj.source)
        scores, wanted = self.scorer(*ends), [len(adj.source), self.heads]
        if not isinstance(scores, Tensor) or list(scores.shape) != wanted:
            found = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise ValueError(f"a score must return a tensor [E, heads], here {wanted}, not {found}")
        return ops.edge_softmax(adj, scores)


class GAT(nn.Module):
    """A stack of ``GATLayer`` with ELU between them. The last layer averages its heads.

    Args:
        in_channels: the size of an input row.
        width: the size of one head's output in every layer but the last.
        out_channels: the size of an output row.
        heads: the number of heads in each layer; its length is the depth.
        score: as in ``GATLayer``, like ``dropout``, ``scale_scores`` and ``init_gain``.
        residual_layers: how many of the last layers have a residual connection.
    """

    def __init__(
        self,
        in_channels: int,
        width: int,
        out_channels: int,
        heads: Sequence[int] = (8, 1),
        score: str | Score = "concat",
        *,
        residual_layers: int = 0,
        dropout: float = 0.0,
        scale_scores: bool = False,
        init_gain: float = 1.0,
    ) -> None:
        super().__init__()
        if not isinstance(heads, Sequence) or not heads:
            raise ValueError(f"heads must list each layer's heads, such as (8, 1), not {heads!r}")
        self.in_channels = in_channels
        self.layers = nn.ModuleList()
        for depth, count in enumerate(heads, start=1):
            last = depth == len(heads)
            layer = GATLayer(
                in_channels,
                out_channels if last else width,
                count,
                score,
                concat=not last,
                residual=depth > len(heads) - residual_layers,
                dropout=dropout,
                scale_scores=scale_scores,
                init_gain=init_gain,
            )
            self.layers.append(layer)
            in_channels = count * width

    def forward(self, x: Any, edge_index: Tensor | Adjacency | None = None) -> Tensor:
        """Take ``x [N, in_channels]`` and ``edge_index [2, E]``, or a PyG ``Data`` alone."""
        x, adj = read_graph(x, edge_index, self.in_channels, self_loops=True)
        return self.through(x, [adj] * len(self.layers))

    def through(self, x: Features, stages: Sequence[Adjacency]) -> Tensor:
        """Run each layer on its own adjacency."""
        out = self.layers[0](x, stages[0])
        for layer, adj in list(zip(self.layers, stages, strict=True))[1:]:
            out = layer(F.elu(out), adj)
        return out


def read_graph(
    x: Any, edge_index: Tensor | Adjacency | None, channels: int, self_loops: bool
) -> tuple[Any, Adjacency]:
    """Check a model's input and sort its edges. An ``Adjacency`` is taken as it is."""
    if edge_index is None:
        if getattr(x, "edge_index", None) is None:
            raise TypeError("pass x and edge_index, or a PyG Data that has both")
        x, edge_index = x.x, x.edge_index
    if not isinstance(x, Tensor | SparseFeatures):
        raise TypeError(f"x must be a torch.Tensor, not {type(x).__name__}")
    if len(x.shape) != 2 or x.shape[1] != channels:
        raise ValueError(f"x must have shape [N, {channels}], not {list(x.shape)}")
    if isinstance(edge_index, Adjacency):
        return x, edge_index
    if isinstance(x, Tensor):
        x = x.to_dense()
        if not x.is_floating_point():
            raise ValueError(f"x must hold floating-point numbers, not {x.dtype}; use x.float()")
        if not x.isfinite().all():
            raise ValueError("x contains NaN or infinity")
    adj = Adjacency.from_edges(edge_index, x.shape[0], self_loops)
    if isinstance(x, Tensor) and x.device != edge_index.device:
        raise ValueError(f"x is on {x.device}, but edge_index is on {edge_index.device}")
    return x, adj
