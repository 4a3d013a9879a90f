"""The same information gives the arms the same input, and the same result."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from torch_geometric.data import Data

import attncore
from attncore.data.scaling import scaled

SAME_ORDER = [lambda v: v, lambda v: 1e6 * v, lambda v: v + 5e4, lambda v: np.exp(3 * v) / 1e3]


def columns(seed, rows=120):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=rows).round(1)
    kinds = [numbers, rng.random(rows) < rng.random(), rng.integers(-2, 3, rows)]
    return np.column_stack([*kinds, numbers * (rng.random(rows) < 0.2)]).astype(float)


@given(st.integers(0, 999), st.lists(st.sampled_from(SAME_ORDER), min_size=4, max_size=4))
def test_units_offsets_tails_constants_and_storage_do_not_show(seed, changes):
    x = columns(seed)
    other = np.column_stack([change(column) for change, column in zip(changes, x.T, strict=True)])
    other = np.insert(other, [0, 2, 4], [0, 7, 0], axis=1)
    assert np.array_equal(scaled(other), scaled(x))
    assert np.array_equal(scaled(sparse.csr_array(other)), scaled(x))


def test_worked_columns():
    quantiles = stats.norm.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    found = scaled(np.array([[1, 0], [1e9, 0], [3, 0], [2, 0], [4, 8]]))
    assert found[:, 0] == pytest.approx(quantiles[[0, 4, 2, 1, 3]] / quantiles.std())
    assert found[:, 1] == pytest.approx([0, 0, 0, 0, 5**0.5])


def test_codes_get_a_flag_each_and_a_wide_code_stays_sparse():
    codes = np.arange(600) % 60
    assert np.linalg.matrix_rank(scaled(codes[:, None] % 6)) == 5
    assert scaled(codes[:, None]).shape[1] == 1 and scaled(codes[:, None], [0]).shape[1] == 60
    wide = scaled(sparse.eye_array(600, format="csr"))
    assert sparse.issparse(wide) and wide.data.tolist() == [4] * 600


@pytest.mark.parametrize("seed", range(3))
def test_a_result_does_not_depend_on_how_the_data_are_stored(seed, inline, tmp_path):
    x, rng = columns(seed), np.random.default_rng(seed)
    edges, y = torch.tensor(rng.integers(120, size=(2, 400))), torch.tensor(x[:, 0] + x[:, 2])
    attr = torch.tensor(rng.normal(size=(400, 1)).round(1))
    other = torch.tensor(np.column_stack([np.exp(2 * x), np.zeros((120, 150))])).to_sparse()
    options = {"arms": ["mean"], "splits": 2, "trials": 1, "epochs": 8, "store": tmp_path}
    first = attncore.compare(Data(torch.tensor(x), edges, attr, y), **options).runs
    second = attncore.compare(Data(other, edges, 1e9 + 10 * attr, y / 1000), **options).runs
    assert (1000 * second["test"]).tolist() == pytest.approx(first["test"].tolist(), rel=1e-3)
    assert first["converged"].tolist() == second["converged"].tolist() != [True, True]
