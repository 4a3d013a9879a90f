"""The networks of a comparison. Each is built round an arm, which gathers the neighbours."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attncore.nn import dense, ops
from attncore.nn.adjacency import Adjacency, Features
from attncore.nn.arms import Arm

NewArm = Callable[[int, int], Arm] | None  # from the sizes of its input and output


class Plain(nn.Module):
    """Layers of ``h = ELU(arm(h) + R h)``, with nothing before the aggregation.

    With ``own_path=False`` there is no ``R``, as in a GCN, and a node must be its own neighbour.
    That cannot tell a node from its neighbours, so it cannot learn a few labels by heart either.
    """

    def __init__(
        self, arm: NewArm, inputs: int, width: int, layers: int, dropout: float, own_path: bool
    ) -> None:
        super().__init__()
        sizes, self.dropout = [inputs, *[width] * (layers - 1)], dropout
        self.arms = nn.ModuleList(arm(size, width) for size in sizes) if arm else None
        paths = (dense.Linear(size, width) for size in sizes)
        self.own = nn.ModuleList(paths) if own_path or not arm else None
        self.layers = layers

    def forward(self, x: Features, adj: Adjacency, edge_attr: Tensor | None) -> Features:
        for layer in range(self.layers):
            x = dense.dropout(x, self.dropout, self.training)
            parts = [self.arms[layer](x, adj, edge_attr)] if self.arms else []
            parts += [self.own[layer](x)] if self.own else []
            x = F.elu(sum(parts[1:], parts[0]))
        return dense.dropout(x, self.dropout, self.training)


class Block(nn.Module):
    """A pre-norm residual layer that keeps a node's own state apart from its neighbours'::

        u = LayerNorm(h)
        h = h + Q ReLU(P [u, arm(ReLU(V u))])

    The maps on the way from a neighbour start near the identity, so a new block roughly adds its
    neighbours' states. From a random start, deep stacks learn slowly.
    """

    def __init__(self, arm: NewArm, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.norm = dropout, nn.LayerNorm(width)
        self.combine = dense.Linear(2 * width if arm else width, width)
        self.after = dense.Linear(width, width)
        self.arm = arm(width, width) if arm else None
        if self.arm:
            self.before = dense.Linear(width, width)
            with torch.no_grad():
                for linear in (self.before, self.arm.project, self.combine, self.after):
                    linear.weight.mul_(0.3)[-width:].add_(torch.eye(width))

    def forward(self, h: Tensor, adj: Adjacency, edge_attr: Tensor | None) -> Tensor:
        seen = self.norm(h)
        if self.arm:
            seen = torch.cat([seen, self.arm(F.relu(self.before(seen)), adj, edge_attr)], dim=1)
        update = self.after(F.relu(self.combine(seen)))
        return h + dense.dropout(update, self.dropout, self.training)


class Residual(nn.Module):
    """A linear encoder and a stack of ``Block``."""

    def __init__(self, arm: NewArm, inputs: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.encode, self.norm = dense.Linear(inputs, width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(Block(arm, width, dropout) for _ in range(layers))

    def forward(self, x: Features, adj: Adjacency, edge_attr: Tensor | None) -> Tensor:
        h = self.encode(x)
        for block in self.blocks:
            h = block(h, adj, edge_attr)
        return self.norm(h)


BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "block": Residual,
    "plain": partial(Plain, own_path=True),
    "looped": partial(Plain, own_path=False),  # which is given a self loop on every node
}


class Network(nn.Module):
    """A backbone and a linear output. If ``pooled``, it gives a row for each graph."""

    def __init__(self, backbone: nn.Module, width: int, outputs: int, pooled: bool) -> None:
        super().__init__()
        self.backbone, self.output = backbone, dense.Linear(width, outputs)
        self.pool = dense.Linear(2 * width, width) if pooled else None

    def forward(
        self, x: Features, adj: Adjacency, edge_attr: Tensor | None, members: Adjacency | None
    ) -> Tensor:
        """``members`` has an edge from each node to its graph."""
        h = self.backbone(x, adj, edge_attr)
        if self.pool and members:
            mean = ops.aggregate(members, members.uniform(h.dtype), h.unsqueeze(1)).squeeze(1)
            total = mean * members.degree.unsqueeze(1) / 32  # about a mean's size, for a molecule
            h = F.relu(self.pool(torch.cat([mean, total], dim=1)))
        return self.output(h)
