from itertools import product

import numpy as np
import pytest
import torch
from scipy import sparse
from support import pairs_of
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import ToSparseTensor

from attncore.data import entrance, pyg
from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION
from attncore.data.splits import MASKS
from attncore.errors import UserError
from attncore.training.loading import load_plugin

NODES = torch.arange(30)
RING = torch.stack([NODES, (NODES + 1) % 30])


def ring(y, **more):
    return Data(torch.ones(30, 2), RING, y=y, **more)


def pad(y):
    return torch.cat([y, torch.full_like(y, -1)])


def read(data, seed=0, **hints):
    dataset = entrance.dataset("mine", data, entrance.Hints(**hints))
    return dataset.in_setting(dataset.usual, seed)


@pytest.mark.parametrize(
    ("data", "kind", "graph_level", "outputs"),
    [
        (ring(NODES % 3 * 10), "multiclass", False, 3),
        (ring(NODES[:, None] % 3), "multiclass", False, 3),
        (ring(NODES % 2 == 0), "binary", False, 1),
        (ring(NODES % 2 + 1), "binary", False, 1),
        (ring(NODES / 7), "regression", False, 1),
        (ring(torch.stack([NODES % 2, NODES // 15], 1)), "multilabel", False, 2),
        ([ring(NODES % 3)] * 12, "multiclass", False, 3),
        ([ring(torch.tensor(i % 3)) for i in range(15)], "multiclass", True, 3),
        ([ring(torch.tensor([i % 2])) for i in range(14)], "binary", True, 1),
        ([ring(torch.tensor([[i, 0.5]])) for i in range(10)], "regression", True, 2),
    ],
)
def test_the_task_is_inferred(data, kind, graph_level, outputs):
    graphs = read(data)
    assert (graphs.kind, graphs.graph_level, graphs.outputs) == (kind, graph_level, outputs)


def test_edges_keep_their_direction_and_gain_self_loops():
    (back,) = pyg.to_data(read(ring(NODES % 3)))
    assert pairs_of(back.edge_index) == pairs_of(RING) | {(n, n) for n in range(30)}


def test_without_masks_validation_is_fixed_and_each_other_item_is_tested_once():
    nodes = torch.arange(150)
    data = Data(torch.ones(150, 1), RING, y=nodes % 3)
    parts = np.array([read(data, seed).part for seed in range(6)])
    validation = parts[0] == VALIDATION
    assert (parts[:, validation] == VALIDATION).all() and np.array_equal(parts[0], parts[5])
    assert (parts[:5] == TEST).sum(0).tolist() == (~validation).tolist()
    assert np.bincount(3 * parts[2] + nodes.numpy() % 3).tolist() == [32] * 3 + [10] * 3 + [8] * 3
    assert (np.ptp(read([ring(NODES % 3)] * 6).part.reshape(6, 30), axis=1) == 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_group_stays_in_one_part(seed):
    names = [f"family {node // 3}" for node in range(30)]
    graphs = read(ring(NODES / 7), seed, groups=names)
    assert (np.ptp(graphs.part.reshape(10, 3), axis=1) == 0).all() and len(set(graphs.part)) == 3
    partly = read(ring(torch.where(NODES < 6, torch.nan, NODES / 7)), seed, groups=names[6:])
    assert (np.ptp(partly.part.reshape(10, 3), axis=1) == 0).all()


def test_labels_outside_every_mask_are_no_class():
    y = torch.where(NODES < 24, NODES % 2, 2)
    graphs = read(ring(y, train_mask=NODES < 16, test_mask=NODES // 8 == 2))
    assert graphs.kind == "binary" and (graphs.part[24:] == UNUSED).all()


def test_hints_settle_what_has_two_readings():
    many = [ring(NODES / 7 + i) for i in range(12)]
    assert [read(many, level=each).y.shape for each in ("node", "graph")] == [(360, 1), (12, 30)]
    one_way = Data(None, torch.stack([NODES, NODES + 30]), y=pad(NODES % 3), num_nodes=60)
    assert [read(one_way, directed=each).degree[0] for each in (True, False)] == [1, 2]


def test_any_container_gives_the_same_graphs():
    graphs = [ring(torch.tensor([i % 3]), edge_attr=NODES[:, None] * i) for i in range(15)]
    batches = list(DataLoader(graphs, batch_size=4))
    forms = [
        iter(graphs),
        Batch.from_data_list(graphs),
        DataLoader(graphs, 4, shuffle=True),
        batches,
    ]
    assert {read(each).fingerprint for each in forms} == {read(graphs).fingerprint}
    weighted = ring(NODES % 3, edge_weight=NODES / 2)
    assert read(ToSparseTensor()(weighted.clone())).fingerprint == read(weighted).fingerprint


def test_sparse_features_stay_sparse_and_a_blank_is_the_mean():
    wide = torch.sparse_coo_tensor(RING, NODES + 1.0, (30, 10**6), check_invariants=True)
    x = read(Data(wide, RING, y=NODES % 3)).x
    assert sparse.issparse(x) and x[4, 5] == 5 and x.nnz == 30
    blank = Data(torch.where(NODES == 0, torch.nan, NODES)[:, None], RING, y=NODES % 3)
    assert read(blank).x[0, 0] == 15 and "1 NaN" in entrance.dataset("mine", blank).notes[0]


def test_masks_are_used_and_unlabelled_nodes_are_not():
    y = torch.where(NODES == 0, -1, NODES % 3)
    masks = {"train_mask": NODES < 10, "val_mask": NODES // 10 == 1, "test_mask": NODES >= 25}
    expected = [UNUSED] + [TRAIN] * 9 + [VALIDATION] * 10 + [UNUSED] * 5 + [TEST] * 5
    assert read(ring(y, **masks), seed=3).part.tolist() == expected
    carved = read(ring(NODES % 3, train_mask=NODES < 20)).part
    assert np.bincount(carved[:20]).tolist() == [16, 4] and (carved[20:] == TEST).all()


def test_masks_with_several_columns_are_taken_in_turn():
    parts = torch.stack([NODES // 10, 2 - NODES // 10], 1)
    data = ring(NODES % 3, **{name: parts == code for name, code in MASKS.items()})
    assert [read(data, seed).part[0] for seed in range(3)] == [TRAIN, TEST, TRAIN]


PARTS = torch.stack(
    [torch.randperm(30, generator=torch.Generator().manual_seed(s)) // 10 for s in range(4)]
)
FORMS = {
    "[nodes, splits]": lambda mask: mask.T,
    "[splits, nodes]": lambda mask: mask,
    "bytes": lambda mask: mask.to(torch.uint8),
    "a list": list,
    "indices": lambda mask: mask.nonzero()[:, 1].view(4, 10),
}


def masked(form=FORMS["[nodes, splits]"], names=tuple(MASKS), parts=PARTS):
    return ring(NODES % 3, **{name: form(parts == code) for code, name in enumerate(names)})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "names",
    [
        ("train_mask", "valid_mask", "test_mask"),
        ("train_masks", "val_masks", "test_masks"),
        ("train_idx", "validation_index", "idx_test"),
    ],
)
def test_masks_in_any_form_are_used_as_given(form, names):
    data = masked(FORMS[form], names)
    assert [read(data, seed).part.tolist() for seed in range(4)] == PARTS.tolist()
    assert entrance.dataset("mine", data).splits == 4


def test_splits_named_as_in_a_table():
    words = np.array(["train", "valid", "test"])[PARTS]
    numbered = {f"{name}_{i}": PARTS[i] == part for name, part in MASKS.items() for i in range(4)}
    flags = {"is_train": PARTS[0] == 0, "is_val": PARTS[0] == 1, "is_test": PARTS[0] == 2}
    for attributes in ({"split": words[0].tolist()}, flags, numbered):
        assert read(ring(NODES % 3, **attributes)).part.tolist() == PARTS[0].tolist()
    assert read(ring(NODES % 3, **numbered), seed=3).part.tolist() == PARTS[3].tolist()
    graphs = [ring(torch.tensor([i % 3]), split=str(word)) for i, word in enumerate(words[0])]
    assert read(graphs).part.tolist() == PARTS[0].tolist()


def test_numbered_folds_are_splits_unless_there_are_masks():
    fold = PARTS[0]
    graphs = [ring(torch.tensor([i % 3]), fold=int(each)) for i, each in enumerate(fold)]
    for data, seed in product([ring(NODES % 3, fold=fold), graphs], range(3)):
        assert (read(data, seed).part == 2).tolist() == (fold == seed).tolist()
    data = masked()
    data.fold = fold
    assert read(data, 1).part.tolist() == PARTS[1].tolist()


@pytest.mark.parametrize(("name", "ending"), [("split_idx", ""), ("split", ""), ("parts", "_mask")])
def test_a_dict_of_parts_is_a_split(name, ending):
    parts = {"train": NODES < 18, "valid": (NODES >= 18) & (NODES < 24), "test": NODES >= 24}
    data = ring(NODES % 3)
    data[name] = {part + ending: mask if ending else NODES[mask] for part, mask in parts.items()}
    assert read(data).part.tolist() == [TRAIN] * 18 + [VALIDATION] * 6 + [TEST] * 6
    assert name in data and len(data.keys()) == 4


def test_every_array_that_no_model_sees_is_named():
    data = ring(NODES % 3, weight=torch.ones(30), walk=np.ones((30, 2)), train_mask=NODES < 20)
    data.update({"edge_weight": NODES / 7, "title": "mine", "sizes": {"train": 20}})
    (note,) = entrance.dataset("mine", data).notes
    assert note.startswith("Not read: weight, walk. ")


def test_features_under_another_name_are_not_taken_for_none():
    bare = Data(edge_index=RING, y=NODES % 3, n_id=NODES, num_nodes=30)
    assert read(bare).x.shape == (30, 1)
    bare.feat = torch.rand(30, 4)
    with pytest.raises(UserError, match="no x, but feat has a row for each node"):
        read(bare)


def test_a_datasets_own_split_follows_its_graphs_when_they_are_reordered():
    class Numbered(InMemoryDataset):
        def get_idx_split(self):
            return {"train": NODES[:18], "valid": NODES[18:24], "test": NODES[24:]}

    whole = Numbered()
    whole.data, whole.slices = whole.collate([ring(torch.tensor([i + 0.5])) for i in range(30)])
    for data in (whole.shuffle(), whole[3:]):
        graphs = read(data)
        assert np.array_equal(graphs.part, np.digitize(graphs.y[:, 0], [18, 24]))


def test_splits_are_counted_once_and_all_are_in_the_key():
    assert entrance.dataset("mine", ring(NODES % 3)).splits == 5
    assert entrance.dataset("mine", masked(parts=PARTS[[0, 1, 0]])).splits == 2
    other = torch.cat([PARTS[:3], 2 - PARTS[3:]])
    assert load_plugin("dataset", masked()) == load_plugin("dataset", masked())
    assert load_plugin("dataset", masked()) != load_plugin("dataset", masked(parts=other))


def test_graphs_take_their_own_masks_or_their_datasets_indices():
    class Indexed(list):
        def get_idx_split(self):
            return {"train": NODES[:6], "valid": NODES[6:9], "test": NODES[9:12]}

    expected = [TRAIN] * 6 + [VALIDATION] * 3 + [TEST] * 3
    graphs = [ring(torch.tensor([i % 3])) for i in range(12)]
    assert read(Indexed(graphs)).part.tolist() == expected
    for graph, part in zip(graphs, expected, strict=True):
        graph.update({name: torch.tensor(part == code) for name, code in MASKS.items()})
    assert read(graphs).part.tolist() == expected


@pytest.mark.parametrize("unknown", [-1, torch.nan])
def test_one_unknown_label_among_several_leaves_the_others(unknown):
    y = torch.tensor([[1, unknown], [unknown, unknown], *[[0, 1], [1, 0]] * 14])
    graphs = read(ring(y))
    assert graphs.kind == "multilabel" and (graphs.part == UNUSED).nonzero()[0].tolist() == [1]
    assert graphs.y[0, 0] == 1 and np.isnan(graphs.y).nonzero() == ([0], [1])


def test_edge_features_stay_with_their_edges():
    graphs = [ring(NODES % 3, edge_attr=RING.T * 1.0 + 100 * i + 1) for i in range(2)]
    for i, back in enumerate(pyg.to_data(read(graphs))):
        loops = (back.edge_index[0] == back.edge_index[1])[:, None]
        assert torch.equal(back.edge_attr, (back.edge_index.T + 100.0 * i + 1) * ~loops)


def test_every_kind_of_edge_feature_is_read_and_only_exact_repeats_count_once():
    edges, amounts = torch.cat([RING, RING[:, :2]], 1), torch.cat([NODES, torch.tensor([0, 99])])
    graphs = read(
        Data(torch.ones(30, 1), edges, y=NODES % 3, edge_weight=amounts, edge_type=amounts % 2)
    )
    (back,) = pyg.to_data(graphs.without_loops())
    assert graphs.edge_columns == {"edge_weight": range(1), "edge_type": range(1, 2)}
    assert back.num_edges == 31 and back.edge_attr[back.edge_index[1] == 2].tolist() == [
        [1, 1],
        [99, 1],
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "not this NoneType"),
        (np.ones((3, 3)), "not this ndarray; attncore.datasets.read"),
        ([], "must be a PyG Data"),
        (HeteroData(), "to_homogeneous"),
        (ring(None), "needs nodes, y, and edge_index"),
        (ring(NODES[:7]), "a row for each node"),
        (ring(NODES * 0), "two different values"),
        (ring(NODES % 2, train_mask=NODES % 2 == 0), "only one class"),
        (ring(NODES % 3, train_mask=NODES < 20, test_mask=NODES > 10), "masks overlap"),
        (ring(NODES % 3, train_mask=NODES[:9] < 5), "mask over 30 items"),
        (ring(NODES % 3, train_idx=NODES + 1), "from 0 to 29"),
        (ring(NODES % 3, train_idx=NODES[:9], train_mask=NODES < 10), "disagrees"),
        (ring(NODES % 3, train_mask=torch.eye(30) > 0), "is square"),
        (ring(NODES % 3, train_mask=PARTS == 0, test_mask=PARTS[:2] == 2), "numbers of splits"),
        (masked(parts=torch.cat([PARTS, PARTS[:1] % 2])), "test part has no label in split 4"),
        ([masked(), ring(NODES % 3)], "only some of its graphs have test_mask"),
        ([ring(torch.tensor(i % 2), train_mask=NODES < 9) for i in range(9)], "for each node"),
        (ring(RING.T), "classes or amounts"),
        (ring(RING.T % 3 - 1.0), "unknown=-1"),
        (ring(NODES % 3, edge_attr=torch.ones(15, 2)), "a row for each of 30 edges"),
        (Data(torch.full((30, 1), torch.inf), RING, y=NODES % 3), "infinity"),
        (ring(NODES % 3, split=NODES % 3), "cannot be read as a split"),
        (ring(NODES % 3, groups=NODES % 4), "at least six"),
        ([ring(NODES / 7 + i) for i in range(12)], 'level="graph"'),
        (Data(None, torch.stack([NODES, NODES + 30]), y=pad(NODES % 3), num_nodes=60), "directed="),
        (Data(torch.ones(30, 1), RING + 1, y=NODES % 3), "30"),
    ],
)
def test_refusals_name_their_cause(data, message):
    with pytest.raises(ValueError, match=message):
        read(data)


def test_names_are_used_only_while_they_fit():
    names = {"class_names": [*"abc"], "feature_names": [*"pq"], "node_ids": [*map(str, range(30))]}
    found = entrance.dataset("mine", ring(NODES % 3, **names)).names
    assert [found[each] for each in ("classes", "features", "items")] == [*names.values()]
    edited = ring(NODES % 3 == 2, **names | {"node_ids": names["node_ids"][1:]})
    edited.x = torch.ones(30, 3)
    found = entrance.dataset("mine", edited).names
    assert [found[each] for each in ("classes", "features", "items")] == [[0, 1], [], []]


def test_a_target_that_was_read_and_then_cut_into_classes_is_classes():
    assert read(ring(NODES % 3, task="regression")).kind == "regression"
    assert read(ring(NODES % 3 * 1.0, task="regression", label_name="age")).kind == "regression"
    assert read(ring(NODES % 3, task="regression", label_name="age")).kind == "multiclass"
    old = ring((NODES > 14).float(), task="regression", label_name="age")
    with pytest.raises(UserError, match="now holds only 0 and 1"):
        read(old)
    assert read(old, task="classification").kind == "binary"
    assert read(old, task="regression").kind == "regression"


@pytest.mark.parametrize("stored", [torch.long, torch.float])
def test_components_with_one_label_each_stay_in_one_part(stored):
    nodes = torch.arange(120)
    chains = torch.stack([nodes, nodes + 1])[:, nodes % 4 != 3]
    y = (nodes // 4 % 3 * 1.5).to(stored)
    for seed in range(5):
        graphs = read(Data(torch.ones(120, 1), chains, y=y), seed, directed=False)
        assert np.ptp(graphs.part.reshape(30, 4), axis=1).max() == 0
        assert len(set(graphs.groups)) == 30
    slipped = torch.cat([y[-1:], y[1:], y])  # and with as many nodes again that have no edge
    assert len(set(read(Data(torch.ones(240, 1), chains, y=slipped)).groups)) == 150
    assert read(Data(torch.ones(120, 1), chains, y=y.roll(1))).groups is None
    giant = torch.cat([chains, torch.stack([nodes[:-12], nodes[12:]])], dim=1)
    assert read(Data(torch.ones(120, 1), giant, y=y)).groups is None
