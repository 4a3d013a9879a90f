"""The arms of a comparison: the ways in which a node can gather its neighbours' messages."""

import torch
from torch import Tensor, nn

from attncore.nn import dense, ops
from attncore.nn.adjacency import Adjacency, Features
from attncore.nn.formulas import Concat, Pairs

HEADS = 4


class Arm(nn.Module):
    """Each edge from ``j`` carries a message, and a subclass gathers those that reach a node::

        message = W x[j]                              without edge features
        message = W x[j] * (1 + G e) + S e            with the edge's features e

    Attention scores the message, so its scores see all that the message holds. Without edge
    features, nothing of the size ``[E, width]`` is built.
    """

    attends = False
    extra_hops = 0  # that its weights depend on, beyond those of its messages
    meaning = ""  # for a reader of the results

    def __init__(self, inputs: int, width: int, edge_features: int, typical_degree: float) -> None:
        super().__init__()
        if width % HEADS:
            raise ValueError(f"width must be a multiple of {HEADS}, the heads, not {width}")
        self.typical_degree = typical_degree
        self.project = dense.Linear(inputs, width)
        if edge_features:  # from zero, so that a feature has no say until it has earned one
            self.gate, self.shift = (dense.Linear(edge_features, width, gain=0) for _ in range(2))
            nn.init.ones_(self.gate.bias)
        self.add_parts(inputs, width)

    def add_parts(self, inputs: int, width: int) -> None:
        """Make any further parameters."""

    def forward(self, x: Features, adj: Adjacency, edge_attr: Tensor | None = None) -> Tensor:
        """``[N, width]``, with zeros for a node that receives nothing."""
        z = self.project(x)
        if edge_attr is None:
            return self.gather(x, z, adj, adj)
        maps = *self.gate.parameters(), *self.shift.parameters()
        messages = ops.gated(adj, z, edge_attr, *maps)
        return self.gather(x, messages, adj.by_edge, adj)

    def gather(self, x: Features, messages: Tensor, rows: Adjacency, graph: Adjacency) -> Tensor:
        """``rows`` lists each node's rows of ``messages``, and ``graph`` its neighbours."""
        raise NotImplementedError


class Mean(Arm):
    meaning = "the mean of the neighbours"

    def weights(self, graph: Adjacency) -> Tensor:  # [E, 1]
        return graph.uniform(torch.float32)

    def gather(self, x: Features, messages: Tensor, rows: Adjacency, graph: Adjacency) -> Tensor:
        return ops.aggregate(rows, self.weights(graph), messages.unsqueeze(1)).squeeze(1)


class GCN(Mean):
    meaning = "a sum weighted by both ends' degrees"
    extra_hops = 1

    def weights(self, graph: Adjacency) -> Tensor:
        root = graph.degree.clamp(min=1).rsqrt()
        return (root[graph.target] * root[graph.source]).unsqueeze(1)


class Sum(Mean):
    """Divided by a constant, so that it trains as easily as a mean."""

    meaning = "the sum of the neighbours"

    def weights(self, graph: Adjacency) -> Tensor:
        return torch.full((len(graph.source), 1), 1 / self.typical_degree, device=graph.ptr.device)


class Max(Arm):
    meaning = "the neighbours' maximum"

    def gather(self, x: Features, messages: Tensor, rows: Adjacency, graph: Adjacency) -> Tensor:
        return ops.maximum(rows, messages)


class ConcatAttention(Arm):
    """``LeakyReLU(u . W x[i] + v . message)``."""

    attends, meaning = True, "attention, as in the first GAT"

    def add_parts(self, inputs: int, width: int) -> None:
        self.of_target, self.of_message = (dense.glorot(HEADS, width // HEADS) for _ in range(2))
        self.bias = nn.Parameter(torch.zeros(HEADS))

    def gather(self, x: Features, messages: Tensor, rows: Adjacency, graph: Adjacency) -> Tensor:
        if rows is not graph:  # the kernel reads both ends from one table
            messages, rows = torch.cat([self.project(x), messages]), graph.by_edge_after_nodes
        formula = Concat(_in_heads(messages), self.of_target, self.of_message, self.bias)
        return ops.attend(rows, formula)[0].flatten(1)


class GeneralAttention(Arm):
    """``Q x[i] . message``, over the square root of a head's width."""

    attends, meaning = True, "attention by a product, as in a transformer"

    def add_parts(self, inputs: int, width: int) -> None:
        self.query = dense.Linear(inputs, width)

    def gather(self, x: Features, messages: Tensor, rows: Adjacency, graph: Adjacency) -> Tensor:
        query = _in_heads(self.query(x))
        formula = Pairs(query, _in_heads(messages), scale=query.shape[2] ** -0.5)
        return ops.attend(rows, formula)[0].flatten(1)


class GATv2Attention(Arm):
    """``v . LeakyReLU(Q x[i] + message)``."""

    attends, meaning = True, "attention, as in GATv2"

    def add_parts(self, inputs: int, width: int) -> None:
        self.query, self.vector = dense.Linear(inputs, width), dense.glorot(HEADS, width // HEADS)

    def gather(self, x: Features, messages: Tensor, rows: Adjacency, graph: Adjacency) -> Tensor:
        formula = Pairs(_in_heads(self.query(x)), _in_heads(messages), vector=self.vector)
        return ops.attend(rows, formula)[0].flatten(1)


def _in_heads(rows: Tensor) -> Tensor:
    return rows.unflatten(1, (HEADS, -1))


ARMS: dict[str, type[Arm] | None] = {
    "none": None,  # the graph is not used
    "mean": Mean,
    "gcn": GCN,
    "sum": Sum,
    "max": Max,
    "concat": ConcatAttention,
    "general": GeneralAttention,
    "gatv2": GATv2Attention,
}
