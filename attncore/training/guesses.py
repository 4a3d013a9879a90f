"""Names that are about to go."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from attncore.data.graphs import Graphs

MODELS = ("lookup", "constant", "degree", "vote", "vote_and_degree")


def describe(graphs: Graphs, hops: int) -> Tensor:
    """Each node's features, their mean over its neighbourhood, that mean's mean, and so on.

    Each of the ``hops + 1`` parts is scaled to length 1. A neighbourhood includes the node.
    """
    parts = [graphs.x.toarray() if sparse.issparse(graphs.x) else graphs.x]
    for _ in range(hops):
        parts.append(graphs.adjacency @ parts[-1] / graphs.degree[:, None].astype(np.float32))
    return torch.cat([F.normalize(torch.as_tensor(part)) for part in parts], dim=1)
