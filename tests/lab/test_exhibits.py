import io

import pandas as pd
import pytest
from chapter_support import doctored, read_through

import attncore
from attncore import markup
from attncore.errors import UserError
from attncore.lab.chapters import CHAPTERS, find_chapter
from attncore.lab.claims import Effect
from attncore.lab.exhibits import Means

SMALL = {"datasets": "cora", "scores": "concat", "seeds": 3}


@pytest.fixture(scope="module")
def study():
    return doctored("static_attention", **SMALL)


@pytest.mark.parametrize("chapter", [c for c in CHAPTERS if "scores" in find_chapter(c).defaults])
def test_with_no_records_every_cell_runs_and_nothing_is_made_up(chapter, monkeypatch):
    monkeypatch.setattr("attncore.lab.study.Study._published", None)  # which is slow to judge
    study = read_through(doctored(chapter, keep=lambda _: False, seeds=1))
    measured = [each for each in study.exhibits() if each.name != "claims"]
    assert all(each.frame.empty for each in measured if isinstance(each, Means))
    assert not any(each.draw for each in measured)
    assert {each.verdict for each in study.judge()} <= {"inconclusive"}


def test_no_two_exhibits_share_a_name():
    names = [name for chapter in CHAPTERS for name in find_chapter(chapter).exhibits]
    names = [name for name in names if name not in ("evidence", "leads")]
    assert len(names) == len(set(names))


def test_a_count_of_runs_stands_once_for_the_cells_that_share_it(study):
    def table(*counts):
        rows = [("ab"[i // 2], "xy"[i % 2], 1) for i, n in enumerate(counts) for _ in range(n)]
        return study.table(pd.DataFrame(rows, columns=["r", "c", "value"]), "r", "c").markdown()

    assert table(2, 2, 2, 2).count("Each value is from 2 runs") == 1
    mixed = table(2, 2, 3, 4)
    assert "| a <small>(2 runs)</small> | 1.000 | 1.000 |" in mixed
    assert (
        "| b | 1.000<br><small>from 3 runs</small> | 1.000<br><small>from 4 runs</small> |" in mixed
    )


def test_a_tie_reads_the_same_in_tables_and_prose_however_it_was_summed(study):
    means = [0.7795 - 1e-15, 0.7795 + 1e-15]
    table = study.table(pd.DataFrame({"r": "a", "c": ["x", "y"], "value": means}), "r", "c")
    study.glue(one=means[0], other=means[1])
    assert f"| {study.glued['other']} | {study.glued['one']} |" in table.markdown()
    assert study.glued["one"] == study.glued["other"]


def test_a_table_never_pools_conditions_or_counts_a_run_twice():
    study = doctored("static_attention", datasets="cora,pubmed", scores="dot", seeds=3)
    found = study.table(study.heads.query("state == 'trained'"), "score", values="entropy").frame
    assert found[["row", "runs"]].to_numpy().tolist() == [
        ["dot product, Cora", 3],
        ["dot product, Pubmed", 3],
    ]


def test_a_departure_names_the_scores_and_models_that_make_it():
    words = doctored("test_performance", datasets="ppi,hiv").exhibit("table8").small_print()
    assert "learning rate 0.002 for 0.0001 (PPI general)" in words
    assert "epochs capped at 60 (HIV concat, HIV general, HIV dot product)" in words
    light = doctored("light_gat", k=1).exhibit("table5").small_print()
    assert "epochs capped at 100" in light
    assert "width" not in light  # the paper's own narrow teachers


@pytest.mark.parametrize(
    ("chapter", "name", "seeds"), [("sparsify_pubmed", "table4", 100), ("light_gat", "table5", 10)]
)
def test_a_table_at_the_papers_protocol_has_its_seeds_and_no_departure(chapter, name, seeds):
    assert doctored(chapter).exhibit(name).small_print().endswith(f"profile. Seeds: {seeds}.")


def test_a_table_marks_improving_and_diverged_runs():
    def spoil(spec, fields):
        fields["training"].update(stopped="cap" if spec.seed else "diverged", late_gain=0.1)
        if not spec.seed:
            del fields["scores"], fields["attention"]

    text = doctored("test_performance", spoil, **SMALL).exhibit("table8").markdown()
    for words in ("[†](learning_curves.ipynb)", "2 runs", "1 diverged", "`cpu` profile"):
        assert words in text


def test_a_table_names_its_metric_and_its_file_keeps_the_mark(tmp_path):
    table = doctored("test_performance", datasets="cep,hiv", scores="concat").exhibit("table8")
    assert "The score is MAE (lower is better) on CEP; ROC AUC on HIV." in table.markdown()
    latex = table.save(tmp_path / "a.tex").read_text()
    assert "runs. The score is MAE (lower is better) on CEP; ROC AUC on HIV. $^\\dagger$" in latex
    saved = pd.read_csv(table.save(tmp_path / "a.csv")).set_index("row")["still_improving"]
    assert saved.to_dict() == {"CEP": True, "CEP, early stopping": False, "HIV": False}


def test_a_file_keeps_the_papers_spread_and_other_peoples_scores_apart(study, tmp_path):
    def saved(**source):
        table = study.table(study.runs, "task", values="test", paper="table8", **source)
        return pd.read_csv(table.save(tmp_path / "a.csv")).iloc[0], table.frame

    assert saved()[0][["paper", "paper_std"]].tolist() == [0.83, 0.007]
    row, exported = saved(source="others")
    assert row[["others", "others_std"]].tolist() == [0.83, 0.007]
    assert pd.isna(row["paper"]) and exported["paper"].isna().all()


def test_the_small_print_names_only_the_exhibits_own_runs():
    study = doctored("test_performance", datasets="cora,ppi")
    cora, means = study.runs.query("task == 'Cora'"), pd.DataFrame({"mean": [0.8]})
    assert study.table(means, runs=cora).small_print().endswith("`cpu` profile. Seeds: 100.")
    assert "PPI" not in study.table(means).small_print()
    assert "3 to 10 for PPI;" in study.exhibit("table8").small_print()


def test_an_interval_that_only_just_holds_zero_keeps_its_minus_sign(study):
    table = study.intervals({"a": {"b": Effect(0.004, -0.0002, 0.008, runs=3)}}, caption="")
    assert "| +0.004<br><small>(-0.000 to +0.008)" in table.markdown()


def test_a_file_explains_rows_that_are_named_by_an_id(study, tmp_path):
    rows = pd.DataFrame({"id": ["a_b", "c_d"], "value": [1.0, 2.0]})
    table = study.table(rows, "id", meanings={"c_d": "the second", "a_b": "the first"})
    saved = pd.read_csv(table.save(tmp_path / "a.csv")).set_index("row")["meaning"]
    assert saved.to_dict() == {"a_b": "the first", "c_d": "the second"}


def test_an_exhibit_saves_in_each_form(study, tmp_path):
    table, figure = study.exhibit("table2"), study.exhibit("table2_heads")
    pd.testing.assert_frame_equal(pd.read_csv(table.save(tmp_path / "a.csv")), table.frame)
    assert repr(table).splitlines()[2].split() == ["Cora", "(paper)", "0.0083", "0.1118"]
    latex, ours = table.save(tmp_path / "a.tex").read_text(), table.frame.iloc[0]
    assert f"Cora & {ours['mean']:.4f} $\\pm$ {ours['std']:.4f} &" in latex
    assert "Cora (paper) & 0.0083 & 0.1118 \\\\" in latex and "\\caption{The discrepancy" in latex
    assert b"<svg" in figure.save(tmp_path / "a.svg").read_bytes()
    assert table.save(tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(UserError, match=r"cannot save a\.docx; use \.csv"):
        table.save(tmp_path / "a.docx")
    with pytest.raises(UserError, match="that is in test_performance"):
        study.exhibit("table8")


def test_latex_has_minus_signs_and_no_markdown_and_fits_its_column(study, tmp_path):
    rows = pd.DataFrame({"r": ["top-1", "top-1", "b"], "value": [-1.0, -1.0, 2.0]})
    caption = r"**Table 9.** *Ours*, [linked](a.md), `code`, 2*3*4 and \*stars\*."
    latex = study.table(rows, "r", caption=caption).save(tmp_path / "a.tex").read_text()
    words = "Ours, linked, code, 2{*}3{*}4 and {*}stars{*}. Each value is from 1 to 2 runs."
    assert f"\\caption{{{words}}}" in latex and "top-1 & $-$1.000" in latex
    assert latex.index("\\resizebox") < latex.index("\\begin{tabular}")


def test_a_readers_labels_stay_text(study, tmp_path):
    table = study.table(pd.DataFrame({"r": ["=1+1 | <b> $x_1$ 5% &"], "value": 1}), "r", "r")
    assert r"=1+1 \| \<b\> \$x_1\$ 5% \&" in table.markdown()
    assert ",'=1+1" in table.save(tmp_path / "a.csv").read_text()
    assert (
        r"\textless{}b\textgreater{} \$x\_1\$ 5\% \&" in table.save(tmp_path / "a.tex").read_text()
    )


@pytest.mark.data
def test_a_sweep_is_exported_with_its_axis_and_stands_beside_the_published(cli, tmp_path, inline):
    values = {"datasets": "cora", "scores": "concat", "seeds": 2, "epochs": 2, "dropout": "0,0.3"}
    study = attncore.open_study("static_attention", store=tmp_path / "mine", **values)
    published = doctored("static_attention").exhibit("table2").frame.iloc[0]
    rows = [
        line
        for line in study.exhibit("table2").markdown().splitlines()
        if "dropout 0" in line and line[0] == "|"
    ]
    assert len(rows) == 2 and all(
        f"paper 0.0083</small><br><small>published {published['mean']:.4f}" in row for row in rows
    )

    base = ["export", "static_attention", "--store", tmp_path / "mine"]
    assert "4 records in" in cli(*base)[2]
    base += [word for pair in values.items() for word in ("-p", *pair)]
    status, out, said = cli(*base, "--per-seed")
    found = pd.read_csv(io.StringIO(out)).query("exhibit == 'table2' and column == 'concat vs GCN'")
    first = study.heads.query("state == 'trained' and layer == 0 and head == 0")
    assert status == 0 and "did not go" not in said
    assert (
        found[["row", "seed", "value"]].to_numpy().tolist()
        == first[["task", "seed", "discrepancy_gcn"]].to_numpy().tolist()
    )
    cli(*base, "--out", tmp_path / "out")
    names = [".attncore.json", *(f"static_attention-evidence.{e}" for e in ("csv", "tex"))]
    names += ["table2.csv", "table2.tex"]
    names += ["table2_heads.csv", "table2_heads.pdf", "table2_heads.svg"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == names


def test_a_negative_number_among_words_stays_a_number():
    frame = pd.DataFrame({"value": [-0.5, "n/a", "-1+cmd()"]})
    assert markup.csv(frame).split() == ["value", "-0.5", "n/a", "'-1+cmd()"]
