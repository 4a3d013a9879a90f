"""Labels, features, and what must not leak from one into the other or across a split."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from attncore.data.own.load import read
from attncore.errors import UserError

RNG = np.random.RandomState(0)
X, Y = RNG.normal(size=30).round(2), np.arange(30) % 3
STANDARD = (X - X.mean()) / X.std()


def table(label=Y, header=True, **columns):
    frame = pd.DataFrame({"id": range(30), "x": X, **columns, "class": label})
    return frame.to_csv(index=False, header=header)


@pytest.mark.parametrize("odd", ["DARK RED", "dark  red", "Dark red.", "\uff44ark red"])
def test_a_class_spelled_another_way(ring, odd):
    nodes = table(["dark red", "blue"] * 14 + [odd, "blue"])
    data = ring(nodes=nodes)
    assert data.class_names == ["blue", "dark red"] and "line 30: " in data.notes[0]
    assert odd in ring(nodes=nodes, keep=["class"]).class_names


def test_classes_that_differ_only_in_case_or_may_be_slips(ring):
    assert ring(nodes=table(["AA", "Aa", "aa"] * 10)).class_names == ["AA", "Aa", "aa"]
    slip = ring(nodes=table(["red", "blue"] * 14 + ["rde", "blue"]))
    assert "line 30: 'rde' is taken as a class" in slip.notes[0]


def test_a_lone_minus_one_is_no_label_unless_the_column_is_kept(ring):
    data = ring(nodes=table(Y - 1))
    assert data.y.tolist() == (Y - 1).tolist() and "no label ('-1')" in data.notes[0]
    assert "'-1' is taken as a class" in ring(nodes=table(Y - 1), keep="class").notes[0]


@pytest.mark.parametrize("classes", [("1", "2"), ("red", "white")])
@pytest.mark.parametrize("word", ["unknown", "Unlabelled", "missing", r"\N"])
def test_words_for_no_label(ring, classes, word):
    nodes = table([*classes, word] * 10)
    data = ring(nodes=nodes)
    assert (data.class_names, (data.y >= 0).sum()) == (list(classes), 20)
    assert f"no label ({word!r})" in data.notes[0]
    assert (ring(nodes=nodes, keep=["class"]).y >= 0).all()


@pytest.mark.parametrize(
    ("name", "values", "label"),
    [
        ("userID", RNG.permutation(999)[:30], Y),
        ("card", RNG.randint(10**14, 10**15, 30), Y),
        ("n", range(1, 31), Y),
        ("probe", [f"{n}_at" for n in range(1000, 1030)], Y),
        ("ticket", np.arange(30) * 13 % 30 * 9 + 200, Y),
        ("code", Y * 5 + 1, Y),
        ("word", np.array(["x", "y", "z"])[Y], Y),
        ("gaps", np.where(X > 1, np.nan, Y), Y),
        ("one_hot", (Y == 1).astype(int), Y),
        ("finer", Y * 2 + (X > 0), Y),
        ("log", np.log(np.arange(30) * 7 % 30 + 1.5), np.arange(30) * 7 % 30 + 1.5),
    ],
)
def test_identifiers_and_copies_of_the_label_are_left_out(ring, name, values, label):
    nodes = table(label, **{name: values})
    data = ring(nodes=nodes)
    assert data.x.numpy().ravel() == pytest.approx(STANDARD, abs=1e-6)
    assert any("left out" in note and repr(name) in note for note in data.notes)
    assert ring(nodes=nodes, keep=[name]).x.shape[1] > 1


def test_ordinary_columns_stay_and_suspicious_ones_get_a_note(ring):
    columns = {f"c{i}": RNG.randint(2 + i % 15, size=30) for i in range(150)}
    data = ring(
        nodes=table(population=RNG.permutation(10**6)[:30], paid=np.arange(30) ** 2, **columns)
    )
    assert data.x.shape[1] == 153 and not data.notes
    nodes = table(score=Y + RNG.rand(30), guess=np.where(np.arange(30) == 4, 0, Y))
    assert "nearly gives the label: 'score', 'guess'" in ring(nodes=nodes).notes[0]
    assert ring(nodes=nodes, ignore=["score", "4"]).x.shape[1] == 1
    with pytest.raises(UserError, match="there is no column 'scor'"):
        ring(nodes=nodes, ignore=["scor"])


@pytest.mark.parametrize("form", ["{},{},{}", "{} {} {}", "[{}, {}, {}]", "{}|{}|{}"])
def test_features_packed_into_one_cell(ring, form):
    flags = RNG.randint(2, size=(30, 2))
    cells = [form.format(x, *row) for x, row in zip(X, flags, strict=True)]
    found = ring(nodes=table(x=cells)).x.numpy()
    assert found == pytest.approx(np.column_stack([STANDARD, flags]), abs=1e-6)
    with pytest.raises(UserError, match="line 31: '1 0' is not a list of 3 numbers"):
        ring(nodes=table(x=[*cells[:-1], "1 0"]))


@pytest.mark.parametrize("label", [Y, Y + 3, np.array(["a", "b", "c"])[Y]])
@pytest.mark.parametrize("header", [False, True])
def test_a_label_by_its_number(ring, label, header):
    data = ring(nodes=table(label, header), label="3")
    assert data.y.tolist() == Y.tolist()
    assert data.x.numpy().ravel() == pytest.approx(STANDARD, abs=1e-6)


def test_a_short_title_above_a_table_with_no_header_is_no_node(ring):
    titled = ring(nodes="Survey, 2024\n" + table(header=False), label="3")
    assert titled.y.tolist() == Y.tolist()
    unlabelled = ring(nodes=table(["", *Y[1:]], header=False), label="3")
    assert unlabelled.y.tolist() == [-1, *Y[1:]]


@pytest.mark.parametrize(("header", "label"), [("0,1,2", "2"), ("gene,2019,2020", "2020")])
def test_a_number_that_is_a_columns_name_means_that_column(ring, header, label):
    data = ring(nodes=f"{header}\n{table(header=False)}", label=label)
    assert data.y.tolist() == Y.tolist()


def test_notes_stay_short(ring):
    gappy = {f"c{i}": np.where(X > 1, np.nan, RNG.rand(30)) for i in range(100)}
    names = {f"{'long' * 50}{i}": [f"w{n}" for n in range(30)] for i in range(100)}
    notes = " ".join(ring(nodes=table(**gappy, **names)).notes)
    assert len(notes) < 900 and "left out: 97" in notes and "and 95 more" in notes


def molecules(folder, more, **options):
    rows = [(f"{'C' * n}{end}", y) for n in range(1, 11) for y, end in enumerate("NO")] + more
    pd.DataFrame(rows, columns=["smiles", "y"]).to_csv(folder / "m.csv", index=False)
    return read(folder / "m.csv", label="y", **options)


def test_a_molecule_is_in_one_group_however_it_is_spelled(tmp_path):
    again = [("OCC", 1), ("C(O)C", 0), ("[CH3:1]N", 0), ("C[C@H](N)O", 1), ("C[C@@H](N)O", 1)]
    data = molecules(tmp_path, again)
    assert "aside: 4; with a conflicting label: 1 (line 23)" in data[0].notes[0]
    assert [each.groups.item() for each in data] == [*range(20), 3, 3, 0, 20, 20]


def test_unreadable_molecules_can_be_skipped(tmp_path):
    more = [("", 1), ("C1CC", 0), ("S", 0)]
    with pytest.raises(UserError, match=r"lines are 22, 23.*skip_invalid=True"):
        molecules(tmp_path, more)
    data = molecules(tmp_path, more, skip_invalid=True)
    assert [each.y.item() for each in data] == [0, 1] * 10 + [0]
    assert "lines 22, 23: skipped" in data[0].notes[0]


def test_labels_that_are_only_bounds_get_a_note(ring):
    notes = ring(nodes=table(X, x=Y, relation=["'='", "'='", "'<='"] * 10)).notes
    assert "lines 4, 7, 10, 13, 16 and 5 more: 10 of 30 labels are bounds" in notes[0]
    assert "bounds" not in str(ring(nodes=table(X, x=Y, relation="=")).notes)


@pytest.mark.parametrize(
    "printed",
    [
        "[np.float64({}), np.float64({})]",
        "(np.float32({}), np.float32({}))",
        "array([{}, {}], dtype=float32)",
        "tensor([{},\n        {}], device='cuda:0', grad_fn=<SelectBackward0>)",
        "[tensor({}), tensor({})]",
    ],
)
def test_vectors_as_python_prints_them_are_features(ring, printed):
    data = ring(nodes=table(vector=[printed.format(-x, 2 * x) for x in X]))
    assert data.feature_names == ["x", "vector[0]", "vector[1]"]
    assert np.allclose(data.x, np.outer(STANDARD, [1, -1, 1]), atol=1e-6)


@pytest.mark.parametrize(
    "written",
    [
        "{} kg".format,
        "{}°C".format,
        "{} mg/m2".format,
        lambda x: f"{x}\u00a0€/m²".replace(".", ","),
        lambda x: pd.Timedelta(days=x),
        lambda x: str(timedelta(days=x)),
    ],
)
def test_numbers_with_one_unit_are_those_numbers(ring, written):
    data = ring(nodes=table(x=[*map(written, X[:-1]), None]))
    assert np.allclose(data.x, ring(nodes=table(x=[*X[:-1], None])).x, atol=1e-5)


@pytest.mark.parametrize("words", [["5 kg", "5 g", "7 kg"], ["1st", "2nd", "4th"], ["a1x", "b2x"]])
def test_different_units_and_codes_are_categories(ring, words):
    data = ring(nodes=table(x=np.repeat(words, 30 // len(words))))
    assert data.feature_names == [f"x={word}" for word in sorted(words)]


def with_columns(**columns):
    return pd.DataFrame({"id": range(30), **columns}).to_csv(index=False)


def test_a_target_may_have_a_unit_or_be_a_date(ring):
    sizes = np.arange(30) * 1.5 + 60
    assert np.array_equal(
        ring(nodes=with_columns(y=[f"{v} kg" for v in sizes]), label="y").y, sizes
    )
    days = pd.date_range("1970-01-03", periods=30, freq="3D")
    assert ring(nodes=with_columns(y=days), label="y").y.tolist() == list(range(2, 92, 3))
    assert ring(nodes=with_columns(y=["2D", "3D"] * 15), label="y").class_names == ["2D", "3D"]
    doses = ring(nodes=with_columns(y=["5 mg", "10 mg"] * 15), label="y", task="regression")
    assert doses.y.tolist() == [5, 10] * 15


@pytest.mark.parametrize("both", ["war|drama", "drama, war", "['drama', 'war']"])
def test_several_labels_in_a_cell_are_asked_about(ring, both):
    nodes = with_columns(y=["drama", "war", both] * 10)
    with pytest.raises(UserError, match="may be several labels"):
        ring(nodes=nodes, label="y")
    assert len(ring(nodes=nodes, label="y", task="classification").class_names) == 3
    assert len(ring(nodes=nodes.replace(",drama\n", ",comedy\n"), label="y").class_names) == 3


@pytest.mark.parametrize("words", ["yes no Y N yes no", "True False 1 0 True False", "T F y n T F"])
def test_yes_and_no_in_several_spellings_are_two_classes(ring, words):
    data = ring(nodes=with_columns(y=words.split() * 5), label="y")
    assert data.class_names == words.split()[1::-1] and data.y.tolist() == [1, 0] * 15


@pytest.mark.parametrize("blank", [np.nan, 0])
@pytest.mark.parametrize("words", [False, True])
def test_a_column_that_only_one_class_fills_in_is_left_out(ring, blank, words):
    rng = np.random.default_rng(0)
    left = np.arange(30) % 3 == 0
    values = rng.choice(["moved", "price"], 30).astype(object) if words else rng.random(30)
    why, other = (np.where(rows, values, blank) for rows in (left, np.arange(30) < 10))
    data = ring(nodes=with_columns(y=left, why=why, other=other), label="y")
    assert {name.partition("=")[0] for name in data.feature_names} == {"other"}


def test_ranges_are_no_lists_of_labels(ring):
    bands = pd.cut(np.arange(1, 31) / 15, np.arange(5) / 2)
    assert len(ring(nodes=with_columns(y=bands), label="y").class_names) == 4


def test_codes_that_only_resemble_yes_and_no_stay_apart(ring):
    assert ring(nodes=with_columns(y=[*"TFN"] * 10), label="y").class_names == [*"FNT"]


def test_blanks_that_nearly_give_the_class_get_a_note(ring):
    left = np.arange(30) % 2 == 0
    why = np.where(left & (np.arange(30) > 0), ["moved", "price", "other"] * 10, "")
    assert "nearly gives the label: 'why'" in " ".join(
        ring(nodes=with_columns(y=left, why=why), label="y").notes
    )


def test_a_sites_measurements_are_no_copy_of_its_target():
    rng, site = np.random.default_rng(0), np.arange(400) // 10
    y, rain = rng.random(40)[site], np.where(rng.random(40) < 0.3, 0, rng.random(40))[site]
    edges = pd.DataFrame({"source": range(399), "target": range(1, 400)})
    nodes = pd.DataFrame({"id": range(400), "y": y, "rain": rain})
    assert read(nodes, edges, label="y").feature_names == ["rain"]


def test_a_copy_of_the_label_with_gaps_is_left_out(ring):
    y = np.array([*"abc"] * 10)
    data = ring(nodes=with_columns(y=y, again=np.where(np.arange(30) % 5, y, "")), label="y")
    assert "give the label away: 'again'" in " ".join(data.notes)


def test_a_rounded_target_nearly_gives_it(ring):
    y = np.exp(np.random.default_rng(0).normal(size=30)).round(3) ** 2
    data = ring(nodes=with_columns(y=y, rounded=y.round(1)), label="y")
    assert "nearly gives the label: 'rounded'" in " ".join(data.notes)


def test_a_target_that_one_row_dwarfs_gets_a_note(ring):
    notes = ring(nodes=table(np.where(np.arange(30) == 5, 4e6, X), x=Y)).notes
    assert "line 7: 4e+06 is so far" in notes[1] and "logarithm" in notes[1]
    assert len(ring(nodes=table(X, x=Y)).notes) == 1


PARTS = np.array([np.random.RandomState(seed).permutation(30) % 3 for seed in (1, 2)])
WORDS = np.array(["Train", "valid", "test"])
MASKS = {"train_mask": PARTS == 0, "Val Mask": PARTS == 1, "test_mask": PARTS == 2}


@pytest.mark.parametrize(
    ("columns", "count"),
    [
        ({"subset": WORDS[PARTS[0]]}, 1),
        ({"split_0": WORDS[PARTS[0]], "split_1": WORDS[PARTS[1]]}, 2),
        ({name: mask[0] for name, mask in MASKS.items()}, 1),
        ({f"is_{word}": (PARTS[0] == part) * 1 for part, word in enumerate(WORDS)}, 1),
        ({f"{name}_{i}": mask[i] * 1.0 for name, mask in MASKS.items() for i in (0, 1)}, 2),
    ],
)
def test_a_tables_own_splits_are_used_and_are_no_features(ring, columns, count):
    data = ring(nodes=table(**columns))
    assert data.x.shape[1] == 1
    for part, mask in enumerate([data.train_mask, data.val_mask, data.test_mask]):
        assert np.array_equal(mask, (PARTS[:count] == part).T.squeeze())
    assert "train_mask" not in ring(nodes=table(**columns), ignore=list(columns))


FOLD = np.arange(30) // 2 % 3


@pytest.mark.parametrize(
    "column", [{"fold": FOLD}, {"kfold": FOLD + 1.0}, {"CV fold": [f"Fold{n + 1}" for n in FOLD]}]
)
def test_each_numbered_fold_is_tested_in_turn(ring, column):
    data = ring(nodes=table(**column))
    assert data.x.shape[1] == 1 and "val_mask" not in data
    assert np.array_equal(data.test_mask, np.eye(3, dtype=bool)[FOLD])
    assert data.train_mask.equal(~data.test_mask)


def test_a_row_with_no_fold_is_in_no_part(ring):
    data = ring(nodes=table(fold=[np.nan, *FOLD[1:]]))
    assert (data.train_mask | data.test_mask).all(1).tolist() == [False] + [True] * 29


@pytest.mark.parametrize("values", [FOLD / 4 + 0.5, np.array(["barrel", "helix", "7"])[FOLD]])
def test_fold_changes_and_proteins_folds_are_features(ring, values):
    data = ring(nodes=table(fold=values))
    assert "train_mask" not in data and data.feature_names[-1].startswith("fold")


def test_columns_that_only_resemble_a_split_are_features(ring):
    data = ring(nodes=table(test=PARTS[0] % 2, travel=np.array(["train", "bus", "car"])[PARTS[1]]))
    assert "train_mask" not in data and data.x.shape[1] == 5


def test_a_split_without_validation_has_no_such_mask(ring):
    data = ring(nodes=table(split=WORDS[PARTS[0] % 2 * 2]))
    assert "val_mask" not in data and (data.train_mask ^ data.test_mask).all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": np.array(["train", "val", "tset"])[PARTS[0]]}, "'split' has 'tset'"),
        ({"set": np.array(["train", "val", "tset"])[PARTS[0]]}, "'set' has 'tset'"),
        ({"role": np.array(["Training", "Hold-out"])[PARTS[0] % 2]}, "'role' has 'hold-out'"),
        ({"split": PARTS[0]}, "nodes.csv: 'split' .* cannot be read as a split"),
        ({"train_mask": PARTS[0] < 2, "test_mask": PARTS[0] > 0}, "nodes.csv.*masks overlap"),
        ({"fold": FOLD - 1}, "'fold' has -1, 0, 1, so it cannot be read as folds"),
        ({"fold": 2**FOLD}, "'fold' has 1, 2, 4, so"),
        ({"train_mask": PARTS[0]}, "must hold only 0 and 1"),
    ],
)
def test_a_faulty_split_is_refused(ring, columns, message):
    with pytest.raises(UserError, match=message):
        ring(nodes=table(**columns))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("header", "label"), [("", "1"), ("class\n", "class")])
def test_a_lone_column_of_labels_is_numbered_as_the_edges_are(ring, first, header, label):
    path = [f"{i + first}, {i + first + 1}\n" for i in range(29)]
    labels = header + "".join(f"{y}\n" for y in Y)
    data = ring("".join(path), labels, label)
    assert data.node_ids[0] == str(first) and data.y.tolist() == Y.tolist()
    assert data.edge_index[0].bincount().tolist() == [1, *[2] * 28, 1]
    with pytest.raises(UserError, match="count from 0 or from 1"):
        ring("".join(path[1:-1]), labels, label)
