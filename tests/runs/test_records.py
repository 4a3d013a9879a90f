import json
import threading
from dataclasses import replace

import pytest
from pydantic.dataclasses import dataclass
from support import ROOT, toy_graphs

from attncore.runs.store import Store
from attncore.training.records import Record
from attncore.training.run import run
from attncore.training.spec import Spec

SPEC = Spec("toy", "transductive", epochs=2)


@pytest.fixture(scope="module")
def records():
    specs = [replace(SPEC, seed=seed) for seed in range(6)]
    return [run(spec, "cpu", data=toy_graphs(), resume=False).record for spec in specs]


def test_format_1_opens_whole():
    """These lines were written in format 1. They must open, under their keys, in every release."""
    for line in (ROOT / "tests" / "released" / "format_1.jsonl").read_text().splitlines():
        record = Record.from_line(line)
        assert record.fields == json.loads(line) and record.spec.key == record.key


def test_a_new_field_with_a_neutral_default_keeps_old_keys():
    @dataclass(frozen=True)
    class Later(Spec):
        momentum: float = 0.0

    assert Later("toy", "transductive", epochs=2).key == SPEC.key
    assert Later("toy", "transductive", epochs=2, momentum=0.9).key != SPEC.key
    assert replace(SPEC, lr=1).key == replace(SPEC, lr=1.0).key != SPEC.key


def test_a_damaged_line_is_reported_kept_and_spoils_no_other(records, tmp_path):
    Store(tmp_path).add(records[0])
    path = tmp_path / f"{SPEC.group}.jsonl"
    cut = records[1].to_line()[:200]
    path.write_text(path.read_text() + cut)
    store = Store(tmp_path)
    with pytest.warns(UserWarning, match="line 2, is a damaged"):
        assert store.get(records[0].spec) and not store.get(records[1].spec)
    store.add(records[1])
    assert store.get(records[1].spec) and path.read_text().splitlines()[1] == cut


@pytest.mark.parametrize("change", [{"format": 2}, {"scores": {}}, {"spec": 1}, {"training": []}])
def test_an_unreadable_record_says_why(records, change):
    with pytest.raises(ValueError, match=r"upgrade attncore|missing or malformed"):
        Record.from_line(json.dumps(records[0].fields | change))


def test_a_file_saved_by_a_windows_editor_still_opens(records, tmp_path):
    path = tmp_path / f"{SPEC.group}.jsonl"
    path.parent.mkdir()
    path.write_bytes("\r\n\r\n".join(r.to_line() for r in records).encode("utf-8-sig"))
    assert len(list(Store(tmp_path, published=False))) == len(records)


def test_writers_at_once_lose_and_repeat_nothing(records, tmp_path):
    threads = [threading.Thread(target=Store(tmp_path).add, args=(r,)) for r in records * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    lines = (tmp_path / f"{SPEC.group}.jsonl").read_text().splitlines()
    assert sorted(lines) == sorted(record.to_line() for record in records)
