"""Exhibits' numbers in one table, or each exhibit in its own files. Nothing is trained."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from attncore.lab.chapters import CHAPTERS, find_chapter
from attncore.lab.exhibits import COLUMNS, PER_SEED, Means
from attncore.lab.parameters import Parameters
from attncore.lab.study import Study
from attncore.markup import counted
from attncore.runs.store import Store


def table(studies: Sequence[Study], per_seed: bool = False) -> pd.DataFrame:
    """The cells of every table of means, and of every figure that is drawn from one."""
    means = [each for study in studies for each in study.exhibits() if isinstance(each, Means)]
    frames = [frame for each in means if len(frame := each.per_seed if per_seed else each.frame)]
    empty = pd.DataFrame(columns=PER_SEED if per_seed else COLUMNS)
    return pd.concat(frames, ignore_index=True) if frames else empty


def save(studies: Sequence[Study], folder: Path, per_seed: bool) -> None:
    """CSV for all numbers, LaTeX for a table, and SVG and PDF for a figure.

    A name that several chapters use gets the chapter's in front, whichever are exported together.
    """
    chapters = {*map(find_chapter, CHAPTERS), *(study.chapter for study in studies)}
    names = Counter(name for each in chapters for name in each.exhibits)
    for study in studies:
        for each in study.exhibits():
            stem = each.name if names[each.name] == 1 else f"{study.chapter.name}-{each.name}"
            forms = ["csv", "svg", "pdf"] if each.draw else ["csv", "tex"]
            for form in forms if len(each.frame) else ():
                each.save(folder / f"{stem}.{form}", per_seed)


def notes(studies: Sequence[Study], parameters: Parameters) -> Iterator[str]:
    """What the export lacks, and which of the reader's own records it did not use."""
    used = {key for study in studies for key in study.records}
    if absent := len({key for study in studies for key in study.plan["key"]} - used):
        yield f"{counted(absent, 'planned run')} had no record; `attncore train` makes them."
    store = Store(parameters.store, published=False)
    if unused := sum(record.key not in used for record in store):
        yield (
            f"{counted(unused, 'record')} in {store.root} did not go into this export, since other "
            "chapters or parameters made them. Name the chapter, with the -p that you ran it with."
        )
