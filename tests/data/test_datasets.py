"""The loaders against the counts that the datasets' publishers give."""

import numpy as np
import pytest

from attncore.data import molecules
from attncore.data.catalog import DATASETS
from attncore.data.graphs import TEST, TRAIN, VALIDATION

PARTS = (TRAIN, VALIDATION, TEST)


@pytest.mark.data
def test_ppis_labels():
    ppi = DATASETS["ppi"].read()
    assert [ppi.y[ppi.part == part].sum() for part in PARTS] == [1_670_496, 232_177, 200_096]


@pytest.mark.data
@pytest.mark.slow
def test_hivs_labels():
    assert DATASETS["hiv"].read().y.sum() == 1487


@pytest.mark.data
def test_heterophilous_graphs():
    names = "chameleon_filtered", "squirrel_filtered", "actor", "minesweeper"
    sizes = [DATASETS[name].read().num_nodes for name in names]
    assert sizes == [890, 2223, 7600, 10_000]
    first, second = (DATASETS["actor"].in_setting("transductive", seed).part for seed in (0, 1))
    assert (first != second).any()


@pytest.mark.parametrize(
    ("smiles", "atoms", "bonds"),
    [("[Na+].[Cl-]", 2, 0), ("O=C1O[Al]23(OC1=O)(OC(=O)C(=O)O2)OC(=O)C(=O)O3", 19, 21)],
)
@pytest.mark.parametrize(("features", "columns"), [("cep", 58), ("hiv", 75)])
def test_awkward_molecules(smiles, atoms, bonds, features, columns):
    arrays = molecules.featurise([molecules.parse(smiles)], features)
    assert (arrays["x"].shape, len(arrays["bonds"])) == ((atoms, columns), bonds)


def test_atom_features_worked_on_paper():
    oxygen = molecules.featurise([molecules.parse("CO")], "cep")["x"][1]
    # The third element; then one neighbour, one hydrogen, one implicit hydrogen.
    assert np.flatnonzero(oxygen).tolist() == [2, 40 + 1, 46 + 1, 51 + 1]
