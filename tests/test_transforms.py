from copy import deepcopy
from functools import partial

import pytest
import torch
from support import pairs_of
from torch.optim.swa_utils import AveragedModel
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GAT, GATConv
from torch_geometric.transforms import Compose
from torch_geometric.utils import is_undirected, remove_self_loops, to_undirected

from attncore import capture, sparsify
from attncore.transforms import (
    DSpar,
    LocalDegree,
    Threshold,
    TopK,
    UniformGraphwise,
    UniformNeighbor,
)

torch.manual_seed(0)
MODEL = GAT(3, 4, 2, heads=2, edge_dim=2)


def graph(nodes=12, edges=80):
    index = torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(nodes))
    attributes = {"edge_attr": index.T.float(), "edge_weight": torch.arange(edges)}
    return Data(torch.randn(nodes, 3), index, y=torch.arange(nodes), **attributes)


def attention(data):
    return capture(MODEL, data.x, data.edge_index, edge_attr=data.edge_attr)


CASES = [
    (TopK(MODEL, 1), lambda data: sparsify.top_k(attention(data), 1)),
    (Threshold(MODEL, 0.3), lambda data: sparsify.threshold(attention(data), 0.3)),
    (UniformNeighbor(1, seed=4), lambda d: sparsify.uniform_neighbor(d.edge_index, 1, seed=4)),
    (UniformGraphwise(0.4), lambda data: sparsify.uniform_graphwise(data.edge_index, 0.4)),
    (LocalDegree(0.4), lambda data: sparsify.local_degree(data.edge_index, 0.4)),
    (DSpar(0.4, seed=2), lambda data: sparsify.dspar(data.edge_index, 0.4, seed=2)),
]


@pytest.mark.parametrize(("transform", "function"), CASES)
@pytest.mark.parametrize("edges", [80, 12])  # as many edges as nodes could confuse the attributes
def test_attributes_stay_with_their_edges(transform, function, edges):
    data = graph(edges=edges)
    sparse = Compose([transform])(data)
    assert pairs_of(sparse.edge_index) == pairs_of(function(data)) & pairs_of(data.edge_index)
    assert torch.equal(sparse.edge_attr, sparse.edge_index.T.float())
    assert torch.equal(data.edge_index[:, sparse.edge_weight], sparse.edge_index)
    assert torch.equal(sparse.y, data.y) and data.num_edges == edges
    assert edges == 12 or sparse.num_edges < edges


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize(
    "make", [partial(TopK, MODEL), UniformNeighbor, UniformGraphwise, LocalDegree, DSpar]
)
def test_a_share_is_of_the_datas_own_edges(make, undirected):
    edges = to_undirected(remove_self_loops(graph().edge_index)[0])
    sparse = make(share=0.5, undirected=undirected)(Data(torch.randn(12, 3), edges))
    half = edges.shape[1] // 2
    assert sparse.num_edges == (half - half % 2 if undirected else half)
    assert is_undirected(sparse.edge_index) == undirected


def test_the_share_that_k_keeps_buys_the_same_edges():
    data = graph().coalesce()
    by_k = TopK(MODEL, 1)(data)
    by_share = TopK(MODEL, share=by_k.num_edges / data.num_edges)(data)
    assert torch.equal(by_share.edge_index, by_k.edge_index)


class PassesOn(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.head = model, torch.nn.Identity()

    def forward(self, x, edge_index, **keywords):
        return self.model(x, edge_index, **keywords)


@pytest.mark.parametrize("wrap", [torch.nn.DataParallel, AveragedModel, PassesOn])
def test_a_wrapped_model_still_gets_the_edge_attributes(wrap):
    data = graph()
    plain, blind = (TopK(MODEL, 1)(d).edge_index for d in (data, Data(data.x, data.edge_index)))
    assert torch.equal(TopK(wrap(MODEL), 1)(data).edge_index, plain)
    assert not torch.equal(plain, blind)


def test_a_copy_of_the_data_goes_to_the_models_device():
    def inputs(data):
        raise LookupError(data.x.device, data.edge_attr.device)

    data = graph()
    with pytest.raises(LookupError, match=r"meta.*meta"):
        TopK(deepcopy(MODEL).to("meta"), 1, inputs=inputs)(data)
    assert data.x.is_cpu


@pytest.mark.cuda
@pytest.mark.parametrize(("models", "datas"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_the_result_stays_on_the_datas_device(models, datas):
    data = graph()
    expected = TopK(MODEL, share=0.3)(data).edge_index.to(datas)
    found = TopK(deepcopy(MODEL).to(models), share=0.3)(data.to(datas))
    assert torch.equal(found.edge_index, expected)


def test_a_batch_can_still_be_taken_apart():
    graphs, transform = [graph(), graph(9)], TopK(MODEL, 1)
    sparse = transform(Batch.from_data_list(graphs))
    assert torch.equal(sparse[1].edge_index, transform(graphs[1]).edge_index)


def test_attributes_added_to_a_batch_and_link_labels_survive():
    batch = Batch.from_data_list([graph(), graph(9)])
    batch.edge_kind = batch.edge_index[0].clone()
    batch.edge_label_index, batch.edge_label = batch.edge_index.clone(), torch.ones(160)
    sparse = UniformNeighbor(1)(batch)
    assert torch.equal(sparse.edge_kind, sparse.edge_index[0]) and sparse.num_edges < 80
    assert sparse.edge_label_index.shape[1] == len(sparse.edge_label) == batch[0].num_edges * 2


def test_a_model_gets_its_optional_inputs_and_cannot_spoil_the_data():
    class Weighted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GATConv(3, 2, edge_dim=1)

        def forward(self, x, edge_index, edge_weight=None):
            return self.conv(x, edge_index, edge_weight.float())

    class Assigns(Weighted):
        def forward(self, data):
            data.x = self.conv(data.x, data.edge_index)

    data = graph()
    assert TopK(Weighted(), 1)(data).num_edges < 80
    assert torch.equal(TopK(Assigns(), 1)(data).x, data.x)


def test_unusual_models():
    class Odd(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GATConv(3, 2)

        def forward(self, x, edge_index, scale):
            return self.conv(x * scale, edge_index)

    with pytest.raises(ValueError, match="needs scale"):
        TopK(Odd(), 1)(graph())
    assert TopK(Odd(), 1, inputs=lambda d: (d.x, d.edge_index, 2))(graph()).num_edges < 80
    with pytest.raises(ValueError, match="at least 1"):
        TopK(MODEL, 0)


def test_a_reversed_layer_is_refused_even_inside_a_plain_list():
    class Hidden(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [GATConv(2, 2, flow="target_to_source")]

        def forward(self, x, edge_index):
            return self.layers[0](x, edge_index)

    with pytest.raises(ValueError, match="from source to target"):
        TopK(Hidden(), 1)(Data(torch.ones(2, 2), torch.tensor([[0], [1]])))
