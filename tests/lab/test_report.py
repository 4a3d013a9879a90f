"""A reader's run of one of the book's chapters, on published records whose scores we set."""

import re
from dataclasses import replace

import nbformat
import pytest
from chapter_support import doctored
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output

from attncore.lab import changes, report, site, webpage
from attncore.lab.chapters import CHAPTERS
from attncore.lab.exhibits import UNMET


@pytest.fixture(autouse=True)
def shell():
    """Which `display` needs, to give its outputs as a kernel would."""
    InteractiveShell.instance()
    yield
    InteractiveShell.clear_instance()


def reported(chapter, change=None, **parameters):
    """The committed notebook with this study's note and exhibits as its outputs, as a report."""
    study, notebook = doctored(chapter, change, **parameters), nbformat.read(CHAPTERS[chapter], 4)
    study._shown = True
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        with capture_output() as shown:
            if "open_study(" in cell.source:
                study.introduce()
            for tag in cell.metadata.get("tags", []):
                if tag.startswith("exhibit:"):
                    exhibit = study.exhibit(tag.removeprefix("exhibit:"))
                    replace(exhibit, name="")._ipython_display_()
        cell.outputs = [
            nbformat.from_dict({"data": each.data, "metadata": each.metadata or {}})
            for each in shown.outputs
        ]
    report.rewrite(notebook, chapter)
    return notebook


def test_it_opens_with_the_change_then_the_verdict_and_the_number_that_moved_most():
    def change(spec, fields):
        if spec.sparsifier and (spec.sparsifier.method, spec.sparsifier.value) == ("top_k", 2):
            fields["scores"]["test"] = 0.389

    notebook = reported("sparsify_pubmed", change, seeds=20)
    opening = notebook.cells[0].source
    rows = [line for line in opening.splitlines() if line.startswith("| ") and line[2].isalpha()]
    assert opening.index("- `seeds`: 20") < opening.index("What moved most")
    assert rows[0].index(">Partly<") < rows[0].index(">Reproduced<")
    assert rows[1].startswith("| top-2, test | 0.3890") and "| 0.78" in rows[1]
    assert webpage.noted(notebook, UNMET) == []


def test_the_books_prose_is_folded_whole_and_keeps_its_numbers():
    notebook = reported("control_uniform", datasets="ppi,cep")
    opening, closing = (c.source for c in notebook.cells if c.cell_type == "markdown")
    assert "You differ from the book in 0 of " in opening and "ten datasets" not in opening
    folded = closing.partition("<details>")[2].removesuffix("</details>")
    assert "On most of our ten datasets" in folded and "PPI, CEP and Minesweeper" in folded
    assert "Every run here is one of those" in opening
    assert "**Limits**" in folded and "\n#" not in folded
    assert webpage.noted(notebook, UNMET) == []


@pytest.mark.parametrize(("parameters", "said"), [({"k": 1}, True), ({"seeds": 3}, False)])
def test_it_says_when_a_change_also_brings_a_cap_on_epochs(parameters, said):
    assert ("lower cap on epochs" in reported("light_gat", **parameters).cells[0].source) is said


@pytest.mark.parametrize(
    ("dataset", "score", "said"),
    [
        ("cora", 0.389, "On Cora, one condition's test accuracy is 0.389, against 0.82"),
        ("cora", 0.8, ""),
        ("cep", 2.0, "one condition's test MAE is 2.000, against 0.5"),
        ("cep", 0.1, ""),
    ],
)
def test_a_collapse_is_said_though_the_chapter_shows_no_test_score(dataset, score, said):
    def change(spec, fields):
        fields["scores"]["test"] = score

    notebook = reported("static_attention", change, datasets=dataset, scores="concat")
    opening = notebook.cells[0].source
    assert said in opening and ("predict far worse" in opening) is bool(said)


def test_runs_with_no_counterpart_in_the_book_are_no_collapse():
    yours, book = (doctored("static_attention", datasets=d, seeds=2) for d in ("cep", "cora"))
    opening = changes.note(yours, book)
    assert "`datasets`: CEP" in opening and "predict far worse" not in opening


def shown_in(notebook):
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", [])]
    return "\n".join(each.data.get("text/markdown", "") for each in outputs)


def test_a_comparison_opens_with_its_verdict_and_leaves_out_what_does_not_apply():
    notebook = reported("comparison", datasets="cora", seeds=3)
    rows = [line for line in notebook.cells[0].source.splitlines() if line.startswith("| Cora")]
    assert re.fullmatch(r"\| Cora \| \w+, gain \S+ \| hurts, gain -0.025 \|", rows[0])
    assert "ten splits" not in shown_in(notebook) and "Nothing here" not in shown_in(notebook)
    assert "Each of your values is from 3 runs" in shown_in(notebook)


def test_the_first_page_opens_with_each_claim_whose_verdict_changed():
    chosen = {"datasets": "ppi", "scores": "concat,dot"}  # whose only check of the scores fails
    mine, book = (doctored("test_performance", **each) for each in (chosen, {}))
    before = {each.name: each.verdict for each in book.judge()}
    changed = [each.claim.statement for each in mine.judge() if each.verdict != before[each.name]]
    notebook = reported("introduction", **chosen)
    opening = notebook.cells[0].source
    assert changed and all(f"| {statement} | " in opening for statement in changed)
    assert "in 0 of" not in opening and "<small>narrow" not in shown_in(notebook)


def test_the_advice_shows_a_readers_gains_and_no_table_that_their_runs_cannot_change():
    notebook = reported("should_i", datasets="cora", seeds=3)
    assert re.search(r"\| Cora \| \w+, gain \S+ \| hurts, gain -0.025", notebook.cells[0].source)
    assert "training epoch" not in shown_in(notebook) + notebook.cells[0].source
    assert "first protocol" not in shown_in(reported("comparison", datasets="cora"))


def test_a_summary_has_no_key_to_a_figure_and_an_untested_claim_is_named():
    notebook = reported("static_attention", datasets="cora", seeds=3)
    opening = notebook.cells[0].source
    assert "Every head of every layer" in opening and "grey line" not in opening
    assert "**Not tested:** On PPI and the molecules" in shown_in(notebook)


def test_a_figure_is_followed_by_the_published_one_if_it_differs():
    def pictures(**parameters):
        cells = reported("test_performance", **parameters).cells
        return sum("image/png" in each.data for c in cells for each in c.get("outputs", []))

    assert (pictures(datasets="ppi"), pictures(datasets="ppi", seeds=2)) == (1, 2)
    with capture_output() as shown:
        display(doctored("test_performance", datasets="ppi", seeds=2).exhibit("table8_curves"))
    assert sum("image/png" in each.data for each in shown.outputs) == 1


def test_a_diverged_cell_comes_first():
    def change(spec, fields):
        if spec.score == "dot":
            fields["training"]["stopped"] = "diverged"
            del fields["scores"], fields["attention"]
        else:
            fields["scores"]["test"] = 0.1

    found = doctored("test_performance", change, datasets="cora", seeds=2).exhibit("table8")
    assert max(found.contrasts(), key=lambda each: each.shift).yours == "diverged"


def test_jobs_reaches_the_training_of_a_chapter_without_that_parameter(cli, tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr("attncore.lab.study.train", lambda *args: given.append(args[2].jobs) or [])
    monkeypatch.setattr(site, "run", lambda _, values, out: given.append(values) or [out, out])
    assert cli("run", "datasets", "--jobs", 3, "--out", tmp_path)[0] == 0
    assert given == [3, {}]
