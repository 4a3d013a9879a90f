"""The runs of a fair comparison: the same trials for each model, and then every split."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from attncore.comparing.recipes import SPLITS, TRIALS, Recipe, Space, space_for
from attncore.comparing.result import Comparison, Contender
from attncore.data.entrance import Hints
from attncore.data.graphs import Graphs
from attncore.errors import UserError, one_of
from attncore.nn.arms import ARMS, HEADS
from attncore.runs.store import Store
from attncore.scoring import direction, metrics_of
from attncore.training.loading import load_plugin
from attncore.training.plugins import Plugin
from attncore.training.records import Record
from attncore.training.run import dataset_of
from attncore.training.spec import Spec

BUILT_IN = tuple(
    Contender(name, arm.attends, arm.meaning) if arm else Contender(name, False, "no edges")
    for name, arm in ARMS.items()
)


@dataclass(frozen=True)
class Search:
    """Each contender is tuned on the validation part of split 0, and then trained on every split.

    ``data`` is a spec that says only which dataset, in which setting and with which metric.
    """

    data: Spec
    space: Space
    splits: int
    trials: int
    contenders: tuple[Contender, ...] = BUILT_IN

    def specs(self, store: Store) -> list[Spec]:
        """The runs that are known so far. Train them and ask again, until none is new."""
        found = [spec for each in self.contenders for _, spec in self.stages(each, store)]
        return list({spec.key: spec for spec in found}.values())

    def ahead(self, store: Store) -> list[Spec]:
        """A stand-in for each final run that is not known yet, so that progress can count it."""
        searching = (tried for tried in map(self.tried, self.contenders) if not _best(tried, store))
        return [tried[n % len(tried)] for tried in searching for n in range(self.splits - 1)]

    def result(self, store: Store) -> Comparison | None:
        """``None`` until every run has a record."""
        records = {}
        for each in self.contenders:
            finals = [spec for stage, spec in self.stages(each, store) if stage == "final"]
            found = [record for spec in finals if (record := store.get(spec))]
            if len(found) < self.splits:
                return None
            records[each.name] = found
        rows = [_row(each, record) for each in self.contenders for record in records[each.name]]
        return Comparison(pd.DataFrame(rows), self.contenders, records)

    def graphs(self, split: int) -> Graphs:
        """The data, with the parts of that split."""
        data = self.data
        return dataset_of(data).in_setting(data.setting, split, **dict(data.options))

    def stages(self, contender: Contender, store: Store) -> Iterator[tuple[str, Spec]]:
        """Each ``trial``; and once those have records, the ``final`` run on each split."""
        tried = self.tried(contender)
        yield from (("trial", spec) for spec in tried)
        if best := _best(tried, store):
            yield from (("final", replace(best, seed=split)) for split in range(self.splits))

    def tried(self, contender: Contender) -> list[Spec]:
        """Its trials: the first recipes that differ in what it can be given."""
        if contender not in self._tried:
            found: dict[str, Spec] = {}
            for spec in (self._spec(contender, recipe) for recipe in self.space.candidates()):
                found[spec.key] = spec
                if len(found) == self.trials:
                    break
            self._tried[contender] = list(found.values())
        return self._tried[contender]

    @cached_property
    def _tried(self) -> dict[Contender, list[Spec]]:
        return {}

    def _spec(self, contender: Contender, recipe: Recipe) -> Spec:
        space, own = self.space, (contender.plugin,) if contender.plugin else ()
        sizes = {"layers": 1, "width": 1, "dropout": 0.0}
        sizes |= {name: getattr(recipe, name) for name in contender.sizes}
        return replace(
            self.data,
            model="own" if own else "arm",
            score=own[0].name if own else contender.name,
            backbone="" if own else recipe.backbone,
            twin=bool(contender.twin_of),
            plugins=self.data.plugins + own,
            heads=(HEADS,) * int(sizes["layers"]),
            width=int(sizes["width"]),
            dropout=sizes["dropout"],
            lr=recipe.lr,
            weight_decay=recipe.weight_decay,
            lr_decay=round(space.decay ** (1 / space.epochs), 4),
            epochs=space.epochs,
            patience=space.patience,
            batch_size=space.batch_size,
        )


def search_for(
    data: Any,
    models: Any = None,
    *,
    splits: int = SPLITS,
    trials: int = TRIALS,
    epochs: int | None = None,
    metric: str | None = None,
    space: Space | None = None,
    arms: str | Sequence[str] | None = None,
    hints: Hints | None = None,
    false_edges: float = 0.0,
    **options: float,
) -> Search:
    """The search that ``attncore.compare`` makes of these arguments.

    ``options`` are a generated dataset's. With a ``space``, a built-in dataset is not loaded.
    """
    names = list(ARMS) if arms is None else arms.split(",") if isinstance(arms, str) else arms
    for name in names:
        one_of("an arm", name, ARMS)
    contenders = tuple(each for each in BUILT_IN if each.name in names)
    spec = data_spec(data, hints)
    spec = replace(
        spec,
        metric=metric or dataset_of(spec).metric,
        options=tuple(sorted(options.items())),
        false_edges=false_edges,
    )
    search = Search(spec, space or Space(), splits, trials)
    if metric:
        one_of("the metric", metric, metrics_of(search.graphs(0).kind))
    if models is not None:
        from attncore.comparing.user_models import contenders_from  # it loads the probes

        contenders += tuple(contenders_from(models, search.graphs(0)))
    if not contenders:
        raise UserError("there is nothing to train; name some arms, or give models")
    space = space or space_for(search.graphs(0))
    if any(width % HEADS for width in space.widths):
        raise UserError(f"each width must be a multiple of {HEADS}, the heads, not {space.widths}")
    space = replace(space, epochs=epochs or space.epochs)
    return replace(search, space=space, contenders=contenders)


def data_spec(data: Any, hints: Hints | None = None) -> Spec:
    """A spec that names the data, in the setting in which models are compared."""
    brought = load_plugin("dataset", data, hints=hints)
    own = (brought,) if isinstance(brought, Plugin) else ()
    if not own and hints and any(each is not None for each in vars(hints).values()):
        raise UserError(f"{brought} is built in, and is read one way; pass datasets.load() instead")
    spec = Spec(own[0].name if own else str(brought), "", plugins=own)
    return replace(spec, setting=dataset_of(spec).resampled)


def _row(contender: Contender, record: Record) -> dict[str, object]:
    spec, training, scores = record.spec, record["training"], record.fields.get("scores", {})
    sizes = {"layers": len(spec.heads), "width": spec.width, "dropout": spec.dropout}
    return {
        "model": contender.name,
        "split": spec.seed,
        "metric": record["metric"],
        **{name: scores.get(name, math.nan) for name in ("test", "validation", "blind")},
        "parameters": record["parameters"],
        "backbone": spec.backbone,
        **{name: size if name in contender.sizes else math.nan for name, size in sizes.items()},
        "lr": spec.lr,
        "weight_decay": spec.weight_decay,
        "epochs": training["last_epoch"],
        "converged": record.converged,
        # What its best validation score gained in its last quarter, if the cap ended it.
        "drift": (training["late_gain"] or 0.0) if training["stopped"] == "cap" else 0.0,
        "seconds": record["seconds"],
        "key": record.key,
    }


def _best(trials: list[Spec], store: Store) -> Spec | None:
    """The trial with the best validation score, or ``None`` until they all have records."""
    scores = []
    for spec in trials:
        if (record := store.get(spec)) is None:
            return None
        diverged, sign = record.diverged, direction(record["metric"])
        scores.append(-math.inf if diverged else sign * record["scores"]["validation"])
    return trials[scores.index(max(scores))]
