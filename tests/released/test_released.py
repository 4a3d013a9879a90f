"""What both earlier releases published: their records, and the numbers that the later exported."""

import json
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from chapter_support import doctored

import attncore
from attncore.lab import definitions, export
from attncore.lab.chapters import CHAPTERS, find_chapter
from attncore.runs.store import published_dir

HERE = Path(__file__).parent
KEYS = set((HERE / "keys.txt").read_text().split())
EXPORT = pd.read_csv(HERE / "export.csv", index_col=[0, 1, 2]).sort_index()


def test_every_released_record_opens_whole_under_its_key():
    opened = attncore.records(published_dir()).set_index("key")["record"]
    lines = [line for path in published_dir().glob("*/*.jsonl") for line in path.open()]
    raw = {each["key"]: each for each in map(json.loads, lines) if each["key"] in KEYS}
    assert set(raw) == KEYS and all(opened[key] == fields for key, fields in raw.items())


def test_the_first_protocols_records_still_open_whole(tmp_path):
    """They have left the book, and a user's store may hold them."""
    raw = {}
    for line in (HERE / "retired.jsonl").read_text().splitlines():
        fields = json.loads(line)
        raw[fields["key"]], spec = fields, fields["spec"]
        path = tmp_path / spec["dataset"] / f"{spec['setting']}-block-{spec['score']}.jsonl"
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            print(line, file=file)
    opened = attncore.records(tmp_path).set_index("key")["record"]
    assert len(raw) == 5 and opened.to_dict() == raw


def test_the_same_records_export_the_same_numbers():
    released = set(EXPORT.index.unique(0))
    chapters = [c for c in CHAPTERS if released & set(find_chapter(c).exhibits)]
    chapters.remove("introduction")  # which repeats the others' numbers, slowly
    # Two now have the paper's protocol. These parameters plan their released runs in its place.
    smaller = {"sparsify_pubmed": {"seeds": 20}, "light_gat": {"k": 1}}
    studies = [
        doctored(c, keep=lambda spec: spec.key in KEYS, **smaller.get(c, {})) for c in chapters
    ]
    # So has PPI's GAT at full width. Naming the old cap plans its released runs.
    capped = [
        doctored(chapter, datasets="ppi", scores="concat", epochs=150)
        for chapter in ("static_attention", "test_performance")
    ]
    wide = export.table(capped).query("row.str.contains('full width')")
    found = pd.concat([export.table(studies), wide])
    found = found.set_index(["exhibit", "row", "column"]).sort_index()
    expected = EXPORT.drop(find_chapter("introduction").exhibits, level=0, errors="ignore")
    expected = expected[~expected.index.get_level_values(1).str.endswith(", 200 epochs")]
    assert found.index.is_unique
    pd.testing.assert_frame_equal(found.loc[expected.index], expected, check_dtype=False, rtol=1e-7)

    judged = [each for study in studies for each in study.judge()]
    effects = {(j.name, check.label): check.effect.mean for j in judged for check in j.checks}
    longer = doctored("light_gat").exhibit("table5_capped").frame.query("column == '200 epochs'")
    effects |= {("light_teacher_suffices", row.row): row.mean for row in longer.itertuples()}
    (matches,) = (each for each in capped[1].judge() if each.name == "matches_references")
    effects |= {(matches.name, check.label): check.effect.mean for check in matches.checks}
    performance = studies[chapters.index("test_performance")]
    released_plan = SimpleNamespace(plan=performance.plan[performance.plan["key"].isin(KEYS)])
    alike = definitions("test_performance").scores_are_alike.checks(released_plan)
    effects |= {("scores_are_alike", check.label): check.effect.mean for check in alike}
    pd.testing.assert_series_equal(
        pd.Series(effects).dropna().sort_index(),
        EXPORT.loc["claim_checks", "mean"],
        check_names=False,
    )


def test_a_verdict_that_has_moved_says_what_it_was():
    judged = [each for c in definitions("introduction").CLAIMED for each in doctored(c).judge()]
    assert len(judged) == len(EXPORT.loc["claims"])
    for each in judged:
        earlier = EXPORT.loc["claims", each.name].index[0]
        assert each.verdict == earlier or f" {earlier} " in each.claim.amended
