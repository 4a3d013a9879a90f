"""Graph-level prediction, as in the paper's appendix B.3."""

from torch import Tensor, nn
from torch.nn import functional as F

from attncore.nn import ops
from attncore.nn.adjacency import Adjacency
from attncore.nn.dense import Linear


class GatedReadout(nn.Module):
    """``MLP(sum_v sigmoid(g(h[v])) ReLU(f(h[v])))`` over each graph's nodes, ``h = ELU(x)``."""

    def __init__(self, in_channels: int, out_channels: int, hidden: int = 128) -> None:
        super().__init__()
        self.gate = Linear(in_channels, 1)
        self.value = Linear(in_channels, hidden)
        self.mlp = nn.Sequential(
            Linear(hidden, hidden),
            nn.ReLU(),
            Linear(hidden, hidden),
            nn.ReLU(),
            Linear(hidden, out_channels),
        )

    def forward(self, x: Tensor, members: Adjacency) -> Tensor:
        """``members`` has an edge from each node to its graph. Returns a row per graph."""
        h = F.elu(x)
        gates = self.gate(h).sigmoid().index_select(0, members.source)
        pooled = ops.aggregate(members, gates, self.value(h).relu_().unsqueeze(1))
        return self.mlp(pooled.squeeze(1).to(h.dtype))
