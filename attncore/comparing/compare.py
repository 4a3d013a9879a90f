"""``attncore.compare`` and ``attncore.leakage``: from someone's data to the answer."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field, StrictBool, ValidationError
from pydantic.dataclasses import dataclass

from attncore.comparing.leakage import leak_sentences, leaks_in
from attncore.comparing.predictions import Predictor
from attncore.comparing.recipes import SPLITS, TRIALS, Space
from attncore.comparing.result import Comparison
from attncore.comparing.search import Search, data_spec, search_for
from attncore.data.entrance import Hints
from attncore.data.reading import reading
from attncore.errors import UserError
from attncore.runs import runner, weights
from attncore.runs.store import Store
from attncore.scoring import metrics_of
from attncore.training import plugins
from attncore.training.ranges import Count, Index, NotNegative, explained
from attncore.training.run import dataset_of

_Few = Annotated[Count, Field(le=1000)]


@dataclass(frozen=True)
class _Checked:
    """The arguments that have a range. Any others that it is given are passed over."""

    splits: _Few = 1
    trials: _Few = 1
    epochs: Count | None = None
    margin: NotNegative | None = None
    jobs: _Few | None = None
    split: Index = 0
    unknown: float | None = None
    directed: StrictBool | None = None


def compare(
    data: Any,
    models: Any = None,
    *,
    splits: int = SPLITS,
    trials: int = TRIALS,
    epochs: int | None = None,
    margin: float | None = None,
    store: str | Path | None = None,
    metric: str | None = None,
    space: Space | None = None,
    arms: Sequence[str] | None = None,
    task: str | None = None,
    groups: Any = None,
    unknown: float | None = None,
    directed: bool | None = None,
    level: str | None = None,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Comparison:
    """Does attention help on ``data``? Tune networks with and without it alike, and compare them.

    Every run leaves a record, so the same call resumes after an interruption.

    Args:
        data: a PyG ``Data``, or a list, batch, dataset or loader of them; a built-in name; or
            ``file.py:name``. Masks are used as given. Without any, the runs test five folds.
        models: added to the built-in arms: ``{"label": factory}``, or a factory or
            ``file.py:name``, alone or in a list. ``factory(in_channels, out_channels)`` returns a
            new module, and is also given ``width``, ``layers`` and ``dropout`` if it names them.
        splits: how many runs each model gets after its search. A verdict takes 3.
        trials: of each model's search.
        epochs: the cap on a run, in place of the space's.
        margin: the largest gain that is too small to matter, in the metric's units. By default
            0.005, or 2% of an error.
        store: the folder for the records; by default ``ATTNCORE_STORE`` or your data folder.
        metric: by default the task's first. Classes: ``accuracy``. Two classes: ``ROC AUC``,
            ``average precision``. Several labels: ``micro-F1``, ``mean AUC``, ``average
            precision``. Numbers: ``MAE``, ``RMSE``.
        space: what the searches choose from; by default, the one for nodes or for graphs.
        arms: which built-in arms to train; by default all.
        task: ``classification``, ``regression`` or ``multilabel``, where the labels leave it open.
        groups: a value for each labelled item. A group stays in one fold, and is one item in the
            interval.
        unknown: the value in ``y`` that means "no label", where that is not plain.
        directed: ``False`` takes each edge both ways, and ``True`` insists on them as they are.
        level: ``node`` or ``graph``, if the shape of ``y`` would fit either.
        device: ``auto``, ``cpu`` or ``cuda``.
        jobs: worker processes; by default one for each GPU, or else for each core.
        scheduler: the address of a Dask scheduler, to train there.
    """
    arguments = dict(locals())
    given, records = _checked(arguments), Store(store)
    hints = Hints(task, groups, given.unknown, given.directed, level)
    sizes: dict[str, Any] = {"splits": given.splits, "trials": given.trials, "epochs": given.epochs}
    with plugins.for_one_call():
        search = search_for(
            data, models, metric=metric, space=space, arms=arms, hints=hints, **sizes
        )
        found = _trained(search, records, device, given.jobs, scheduler)
    return replace(found, margin=given.margin, arguments=_as_typed(arguments))


def leakage(
    data: Any,
    split: int = 0,
    *,
    task: str | None = None,
    groups: Any = None,
    unknown: float | None = None,
    directed: bool | None = None,
    level: str | None = None,
) -> pd.DataFrame:
    """Look for test items that repeat a training one, and for a feature that is the label.

    The arguments are those of ``compare``. Each row is a ``check``: ``same features``, ``same
    neighbours`` or ``same graph``, which find exact repeats only. ``share`` is the share of test
    items with a match, ``agreement`` how often their labels then agree, and ``chance`` the
    agreement with a random training item. A check ``leaks`` if at least 5% and five items match,
    and agree at least 90% of the time, with under a quarter of chance's errors. If a column is the
    label recoded, a further row, ``label as a feature``, names it under ``features``. For an edge's
    column, that is the label of one end, or whether the two ends have the same class.
    """
    given = _checked(locals())
    with plugins.for_one_call():
        spec = data_spec(data, Hints(task, groups, given.unknown, given.directed, level))
        dataset = dataset_of(spec)
        graphs = dataset.in_setting(spec.setting, given.split)
        return leaks_in(graphs, dataset.names)


def _trained(
    search: Search, store: Store, device: str, jobs: int | None, scheduler: str | None
) -> Comparison:
    """Say what was read and whether it leaks, and then train what the search lacks."""
    dataset, first = dataset_of(search.data), search.graphs(0)
    sentences = reading(dataset, first, search.data.metric or metrics_of(first.kind)[0])
    leaks = leaks_in(first, dataset.names)
    if search.result(store) is None:
        print(*sentences, *leak_sentences(leaks), sep="\n", file=sys.stderr)
    failures = runner.train(search.specs, store, device, jobs, scheduler, search.ahead)
    if (found := search.result(store)) is None:
        reasons = "\n".join(failures[:5])
        raise UserError(f"Some runs failed; the others are saved in {store.root}.\n{reasons}")
    if found.runs["test"].isna().groupby(found.runs["model"]).all().mean() > 0.5:
        raise UserError("training diverged for most models; look for extreme values in the data")
    for record in (record for each in found.records.values() for record in each):
        # A user's data and models are about to be let go, so this is the last chance to retrain.
        cached = record.diverged or weights.outputs_path(record.spec).exists()
        if record.spec.plugins and not cached:
            weights.outputs(record.spec, device)
    predictor = Predictor.of(dataset, map(search.graphs, range(search.splits)))
    return replace(found, leakage=leaks, reading=sentences, predictor=predictor)


def _as_typed(arguments: dict[str, Any]) -> dict[str, str]:
    """Those that decide ``compare``'s answer and were given. An object goes by its name."""
    defaults = {"models": None, **(compare.__kwdefaults__ or {})}
    return {
        name: name if name in ("models", "space", "groups") else repr(arguments[name])
        for name, default in defaults.items()
        if name not in ("store", "device", "jobs", "scheduler")
        and repr(arguments[name]) != repr(default)
    }


def _checked(arguments: dict[str, Any]) -> _Checked:
    try:
        return _Checked(**arguments)
    except ValidationError as error:
        raise explained(error) from None
