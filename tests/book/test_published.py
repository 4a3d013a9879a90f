"""The published records, and what is made from them."""

import runpy
from dataclasses import replace

from chapter_support import book_store
from support import ROOT, altered

from attncore.lab.chapters import CHAPTERS, gathered, specs_of
from attncore.lab.paper import paper_spec
from attncore.lab.parameters import Parameters
from attncore.probing.audit import BOOK
from attncore.runs import progress
from attncore.runs.store import Store, published, published_dir
from benchmarks import trust


def test_every_published_record_is_planned_and_comes_from_a_clean_commit():
    plans = [  # the last is the guide's, which a page shows only when it is complete
        (CHAPTERS, Parameters()),
        (["static_attention"], Parameters(profile="paper", datasets=("ppi",), seeds=3)),
    ]
    planned = specs_of(each for plan in plans for each in gathered(*plan, published()))
    keys = {spec.key for spec in planned} | {s.teacher.key for s in planned if s.teacher}
    found = list(published())
    files = list(published_dir().glob("*/*.jsonl"))
    assert len(found) == sum(len(path.read_bytes().splitlines()) for path in files) > 0
    assert all(r.key == r.spec.key and len(r["commit"]) == 12 for r in found)
    assert all(r.key in keys for r in found)
    assert sum(path.stat().st_size for path in files) < 40e6


def test_the_table_to_compare_with_is_that_of_the_published_records():
    assert runpy.run_path(ROOT / "book/reference.py")["generated"]() == BOOK.read_text("utf-8")


def test_the_guide_gives_the_outcomes_of_the_checks_on_the_comparison():
    guide = (ROOT / "book/guide/comparing.md").read_text("utf-8")
    verdicts, coverage, strength = map(trust.outcomes, trust.CHECKS)
    needed = verdicts["kind"] == "half the example"
    idle, lookups = verdicts["verdict"][~needed].tolist(), verdicts["verdict"][needed].tolist()
    held = trust.holds(coverage).groupby([coverage["rival"], coverage["kind"]]).sum()
    expected = [
        f"`helps` on {idle.count('helps')} of {len(idle)} that",
        f"{idle.count('unclear')} of those were `unclear`, and {idle.count('hurts')} `hurts`",
        f"on {lookups.count('helps')} of {len(lookups)} lookups",
        f"in {held.sum()} of {len(coverage)} cases",
        *(" | ".join(str(held[r, kind]) for kind in trust.COVERAGE) for r in ("mean", "itself")),
        *(f"| {row.ours:.3f} | {row.made:.3f} |" for row in strength.itertuples()),
    ]
    assert [each for each in expected if each not in guide] == []


def test_a_forecast_takes_its_pace_from_the_datasets_cpu_records(tmp_path, monkeypatch):
    store, spec, book = Store(tmp_path / "own", published=False), paper_spec("cora"), book_store()
    monkeypatch.setattr("attncore.runs.store.published_dir", lambda: tmp_path)
    for seed, device, pace in ((0, "cpu", 6), (1, "a GPU", 1)):
        record = book.get(replace(spec, seed=seed))
        change = {"device": device, "seconds": pace * record["training"]["last_epoch"]}
        store.add(altered(record, lambda fields, change=change: fields.update(change)))
    todo = [replace(spec, epochs=100, seed=seed) for seed in range(4)]
    assert list(progress.forecast(todo, store, 2)) == [
        "   4 x cora transductive concat width 8: about 40 min",
        "4 runs to train: about 20 min on CPUs, 2 at a time.",
    ]
    other = book.get(replace(spec, seed=2))
    store.add(altered(other, lambda fields: fields["spec"].update(model="sage")))
    deeper = replace(todo[0], heads=(8,) * 6)  # six layers, where the record has two
    assert next(progress.forecast([deeper], store, 1)).endswith("about 30 min")


def test_a_forecast_takes_a_runs_length_from_records_that_no_lower_cap_ended(tmp_path, monkeypatch):
    store, spec, book = Store(tmp_path / "own", published=False), paper_spec("cora"), book_store()
    monkeypatch.setattr("attncore.runs.store.published_dir", lambda: tmp_path)
    for seed, cap, epochs in ((0, spec.epochs, 500), (1, spec.epochs, 700), (2, 60, 60)):

        def change(fields, cap=cap, epochs=epochs):  # a second for each epoch
            fields["spec"]["epochs"], fields["training"]["last_epoch"] = cap, epochs
            fields["seconds"] = epochs

        store.add(altered(book.get(replace(spec, seed=seed)), change))
    uncapped, capped, patient = spec, replace(spec, epochs=540), replace(spec, patience=120)
    times = [next(progress.forecast([each] * 3, store, 1)) for each in (uncapped, capped, patient)]
    assert [each.rpartition("about ")[2] for each in times] == ["30 min", "26 min", "15 min"]
