"""Molecules as graphs: atom features, scaffolds, and the molecular datasets."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds import MurckoScaffold

from attncore.data.download import fetch
from attncore.data.graphs import (
    TEST,
    TRAIN,
    VALIDATION,
    Array,
    Graphs,
    Kind,
    offsets,
    processed,
    undirected,
)

SOURCES = {  # each dataset's file, and the column of its label
    "cep": ("cep/cep-processed.csv", "PCE"),  # power conversion efficiency
    "hiv": ("hiv/HIV.csv", "HIV_active"),
    "esol": ("moleculenet/delaney-processed.csv", "measured log solubility in mols per litre"),
    "lipophilicity": ("moleculenet/Lipophilicity.csv", "exp"),  # log D, of octanol and water
}
BOND_FEATURES = ("single", "double", "triple", "aromatic", "conjugated", "in a ring")
# Each one-hot block sends a value that it does not list to its last column.
_COMMON = (
    "C N O S F Si P Cl Br Mg Na Ca Fe As Al I B V K Tl Sb Sn Ag Pd Co Se Ti Zn H Li Ge Cu Au Ni Cd "
    "Mn Cr Pt Hg"
)
_ELEMENTS = {"cep": [*_COMMON.split(), "other"], "hiv": f"{_COMMON} Pb Yb In Zr other".split()}
_HYBRIDISATIONS = ["SP", "SP2", "SP3", "SP3D", "SP3D2"]
_PROPERTIES = (
    *("element", "degree", "hydrogens", "implicit hydrogens"),
    *("aromatic", "charge", "radicals", "hybridisation"),
)
_BLOCKS = {  # the properties that each set of atom features has, in order, and their columns
    "cep": {"element": 40, "degree": 6, "hydrogens": 5, "implicit hydrogens": 6, "aromatic": 1},
    "hiv": {"element": 44, "degree": 11, "implicit hydrogens": 7, "charge": 1, "radicals": 1}
    | {"hybridisation": 5, "aromatic": 1, "hydrogens": 5},
}
ATOM_FEATURES = [f"{k}[{i}]" if n > 1 else k for k, n in _BLOCKS["hiv"].items() for i in range(n)]


def parse(smiles: str) -> Any:
    """The molecule, or ``None`` if unreadable. Unusual valences are accepted, as in 2019."""
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
        if molecule is None and (molecule := Chem.MolFromSmiles(smiles, sanitize=False)):
            molecule.UpdatePropertyCache(strict=False)
            steps = Chem.SanitizeFlags.SANITIZE_ALL ^ Chem.SanitizeFlags.SANITIZE_PROPERTIES
            if Chem.SanitizeMol(molecule, steps, catchErrors=True):
                return None
    return molecule if molecule is not None and molecule.GetNumAtoms() else None


def featurise(molecules: Iterable[Any], features: str = "hiv") -> dict[str, Array]:
    """``x``, with CEP's 58 atom features or HIV's 75; the molecules' ``sizes``; and ``bonds``.

    A bond's row is its two atoms, numbered across the molecules, and then ``BOND_FEATURES``.
    """
    elements = {symbol: column for column, symbol in enumerate(_ELEMENTS[features])}
    hybrids = {Chem.HybridizationType.names[name]: i for i, name in enumerate(_HYBRIDISATIONS)}
    atoms: list[tuple[int, ...]] = []
    bonds, sizes = [], []
    for molecule in molecules:
        bonds.append(_bonds(molecule, first=len(atoms)))
        sizes.append(molecule.GetNumAtoms())
        atoms += [
            (
                elements.get(atom.GetSymbol(), elements["other"]),
                atom.GetDegree(),
                atom.GetTotalNumHs(),
                atom.GetNumImplicitHs(),
                atom.GetIsAromatic(),
                atom.GetFormalCharge(),
                atom.GetNumRadicalElectrons(),
                hybrids.get(atom.GetHybridization(), len(hybrids)),
            )
            for atom in map(molecule.GetAtomWithIdx, range(sizes[-1]))
        ]
    columns = dict(zip(_PROPERTIES, np.array(atoms).T, strict=True))
    x = np.hstack([_encode(columns[name], size) for name, size in _BLOCKS[features].items()])
    return {"x": x, "bonds": np.concatenate(bonds), "sizes": np.array(sizes)}


def scaffold_split(smiles: Sequence[str]) -> Array:
    """Fill 80 / 10 / 10 with whole Murcko scaffold groups, the largest and then latest first."""
    groups: dict[str | int, list[int]] = {}
    with rdBase.BlockLogs():
        for row, text in enumerate(smiles):
            molecule = Chem.MolFromSmiles(text)  # one with an unusual valence stands alone
            key = row if molecule is None else MurckoScaffold.MurckoScaffoldSmiles(mol=molecule)
            groups.setdefault(key, []).append(row)
    part = np.full(len(smiles), TEST, np.int8)
    train = validation = 0
    for rows in sorted(groups.values(), key=lambda rows: (len(rows), rows[0]), reverse=True):
        if train + len(rows) <= 0.8 * len(smiles):
            part[rows], train = TRAIN, train + len(rows)
        elif train + validation + len(rows) <= 0.9 * len(smiles):
            part[rows], validation = VALIDATION, validation + len(rows)
    return part


def as_graphs(arrays: dict[str, Array], kind: Kind) -> Graphs:
    """Graphs from ``featurise``'s arrays together with ``y``, ``part`` and ``smiles``."""
    adjacency = undirected(arrays["bonds"][:, :2], len(arrays["x"]))
    structure = arrays["x"], adjacency, offsets(arrays["sizes"])
    return Graphs(*structure, arrays["y"], arrays["part"], kind, True, arrays["smiles"])


def load(name: str, with_bonds: bool) -> Graphs:
    """One of ``SOURCES``. HIV has its scaffold split; for the others, each run draws its own.

    ``with_bonds`` adds the bonds' features, and makes the molecules of one structure a group.
    """
    arrays = processed(path := fetch(SOURCES[name][0]), partial(_read, name))
    graphs = as_graphs(arrays, "binary" if name == "hiv" else "regression")
    if not with_bonds:
        return graphs
    ends, attr = arrays["bonds"][:, :2], arrays["bonds"][:, 2:].astype(np.float32)
    graphs = graphs.with_edges(ends.T.ravel(), ends.T[::-1].ravel(), np.vstack([attr, attr]))
    return replace(graphs, groups=processed(path, _read_groups, "-groups")["groups"])


def structure(molecule: Any) -> str:
    """One spelling for all molecules that the models cannot tell apart."""
    plain = Chem.Mol(molecule)
    for index in range(plain.GetNumAtoms()):
        plain.GetAtomWithIdx(index).SetAtomMapNum(0)
    return Chem.MolToSmiles(plain, isomericSmiles=False)


def _read(name: str, path: Path) -> dict[str, Array]:
    rows = _rows(path)
    smiles, label = [row["smiles"] for row in rows], SOURCES[name][1]
    return featurise(map(parse, smiles), "cep" if name == "cep" else "hiv") | {
        "y": np.array([[float(row[label])] for row in rows], np.float32),
        "part": scaffold_split(smiles) if name == "hiv" else np.zeros(len(rows), np.int8),
        "smiles": np.array(smiles, dtype=bytes),
    }


def _read_groups(path: Path) -> dict[str, Array]:
    structures = [structure(parse(row["smiles"])) for row in _rows(path)]
    return {"groups": np.unique(structures, return_inverse=True)[1]}


def _bonds(molecule: Any, first: int) -> Array:
    rows = []
    for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
        ends = first + bond.GetBeginAtomIdx(), first + bond.GetEndAtomIdx()
        orders = [bond.GetBondTypeAsDouble() == order for order in (1, 2, 3, 1.5)]
        rows.append([*ends, *orders, bond.GetIsConjugated(), bond.IsInRing()])
    return np.array(rows, np.int32).reshape(-1, 2 + len(BOND_FEATURES))


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _encode(values: Array, size: int) -> Array:
    if size == 1:
        return values[:, None].astype(np.int8)
    return np.eye(size, dtype=np.int8)[values.clip(max=size - 1)]
