"""The ``attncore`` command. Each subcommand imports what it needs, so that help is instant."""

import os
import secrets
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import attncore
from attncore.comparing.command import audit
from attncore.errors import UserError, require
from attncore.files import check_output, check_unclaimed, deliver, scratch_folder

if TYPE_CHECKING:
    from attncore.lab.chapters import Chapter
    from attncore.lab.parameters import Parameters
    from attncore.training.spec import Spec

_BOOK_TOOLS = (
    "papermill",
    "ipykernel",
    "jupyter_book",
    "sphinx-mathjax-offline",
    "plotly",
    "rdkit",
)

Profile = Annotated[
    str | None, Option(help="smoke, cpu (the default, and the published book) or paper")
]
Device = Annotated[
    str | None, Option(help="auto (the default: CUDA if there is a GPU), cpu or cuda")
]
Jobs = Annotated[
    str | None,
    Option(
        metavar="N", help="worker processes; by default one for each GPU, or else for each core"
    ),
]
Store = Annotated[
    str | None,
    Option(
        metavar="DIR",
        help="the folder for your run records; by default ATTNCORE_STORE or your data folder",
    ),
]
Pairs = Annotated[
    list[str] | None,
    Option("-p", metavar="NAME VALUE", help="set a chapter parameter", parser=lambda word: word),
]
Chapters = Annotated[
    list[str] | None, Argument(help="names, or paths of notebooks; by default the whole book")
]
Chosen = list[tuple["Chapter", "Parameters"]]

app = typer.Typer(
    help=attncore.__doc__,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 for success, 1 if a run or a comparison failed, and 2 for a refusal."""
    try:
        return app(argv, prog_name="attncore")
    except SystemExit as stop:
        return int(stop.code or 0)


class _WithPairs(TyperCommand):
    """Gives ``-p`` two words, since Typer has no annotation for a pair that may be repeated."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for parameter in self.params:
            if parameter.name == "pairs":
                parameter.nargs = 2


def _command(function: Callable[..., int]) -> None:
    @app.command(cls=_WithPairs)
    @wraps(function)
    def guarded(**options: object) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: _say(f"Warning: {message}")
                status = function(**options)
        except BrokenPipeError:  # as with `attncore export | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = 0
        except (UserError, OSError) as error:
            _say(f"Error: {error}")
            status = 2
        except KeyboardInterrupt:
            resumes = function.__name__ in ("build", "run", "train")
            _say(
                "Interrupted." + " Finished runs are saved, and the same command resumes." * resumes
            )
            status = 130
        raise typer.Exit(status)


def _version(asked: bool) -> None:
    if asked:
        print(f"attncore {attncore.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True)] = False,
) -> None:
    pass


@_command
def build(
    profile: Profile = None,
    store: Store = None,
    out: Annotated[Path, Option(metavar="DIR")] = Path("_build"),
) -> int:
    """Execute every chapter and build the site."""
    require("book", *_BOOK_TOOLS)
    from attncore.lab import site, study
    from attncore.lab.chapters import CHAPTERS, find_chapter
    from attncore.lab.parameters import parse

    parameters = parse(values := _values(None, profile=profile, store=store))
    check_output(out)
    check_unclaimed(out, (f"notebooks/{name}.ipynb" for name in CHAPTERS))
    records, failures = study.store_for(parameters), []
    for chapter in map(find_chapter, CHAPTERS if parameters.changes else ()):
        plan = partial(study.unpublished, chapter, parameters)
        failures += study.train(plan, records, parameters)
    as_published = not parameters.changes and not store
    print(f"Open {site.build(CHAPTERS, out, values, as_published).absolute()}")
    return _report(failures)


@_command
def run(
    chapter: Annotated[str, Argument(help="a name such as static_attention, or a notebook's path")],
    pairs: Pairs = None,
    profile: Profile = None,
    device: Device = None,
    jobs: Jobs = None,
    store: Store = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="by default _build/runs/CHAPTER")
    ] = None,
) -> int:
    """Train what one chapter lacks, and leave its executed notebook and page."""
    require("book", *_BOOK_TOOLS)
    from attncore.lab import site, study
    from attncore.lab.chapters import find_chapter
    from attncore.lab.parameters import parse

    found = find_chapter(chapter)
    values = _values(pairs, profile=profile, device=device, jobs=jobs, store=store)
    # The runs are trained here, so `jobs` applies even if the notebook has no such parameter.
    parameters = parse(values, found.defaults | {"jobs": found.defaults.get("jobs")})
    out, records = out or Path("_build", "runs", found.name), study.store_for(parameters)
    found.conditions(parameters, records)  # so that a refusal comes before any folder is made
    check_output(out)
    check_unclaimed(out, [f"{found.name}.ipynb", f"{found.name}.html"])
    plan = partial(study.unpublished, found, parameters)
    failures = study.train(plan, records, parameters)
    done = study.Study(found, parameters, records)
    if absent := done.plan["key"].nunique() - len(done.records):
        _say(f"{absent} of the planned runs have no record; `attncore train` makes them.")
    if len(failures) > sum(record.diverged for record in done.records.values()):
        return _report(failures)  # the notebook would only try them again
    notebook, page = site.run(found, found.variables(parameters), out)
    print(f"Notebook: {notebook.absolute()}\nPage: {page.absolute()}")
    return _report(failures)


@_command
def train(
    chapters: Chapters = None,
    pairs: Pairs = None,
    profile: Profile = None,
    device: Device = None,
    jobs: Jobs = None,
    store: Store = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="send the runs to this Dask scheduler")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="list what is missing, with its estimated time")
    ] = False,
) -> int:
    """Train the runs that chapters lack, by default those of the whole book."""
    from attncore.lab import study
    from attncore.runs import progress, runner, workers

    values = _values(pairs, profile=profile, device=device, jobs=jobs, store=store)
    remote = values.pop("device", None) if scheduler else None  # the workers judge their own
    parameters, chosen = _chosen(chapters, values)
    specs = _planned(chosen, records := study.store_for(parameters))
    if not (todo := runner.missing(specs, records)):
        print(f"Nothing is missing: all {len(specs)} runs have records.")
    if not dry_run:
        where = parameters.but(device=remote or parameters.device)
        failures = study.train(partial(_planned, chosen), records, where, scheduler)
        if todo:
            print(f"The records are in {records.root}")
        return _report(failures)
    study.announce(parameters)
    for line in progress.forecast(todo, records, parameters.jobs or workers.default_jobs("cpu")):
        print(line)
    return 0


@_command
def verify(
    chapters: Chapters = None,
    pairs: Pairs = None,
    device: Annotated[str | None, Option(help="by default, each record's kind")] = None,
    sample: Annotated[int, Option(min=1, metavar="N", help="records to retrain")] = 5,
    max_seconds: Annotated[int, Option(min=1, metavar="S", help="skip longer runs")] = 30,
    seed: Annotated[int | None, Option(help="repeat an earlier sample")] = None,
    store: Annotated[
        str | None, Option(metavar="DIR", help="check these records, not the published ones")
    ] = None,
) -> int:
    """Retrain a sample of the published records, and compare."""
    from attncore.lab.study import store_for
    from attncore.runs import store as stores
    from attncore.runs import verify

    parameters, chosen = _chosen(chapters, _values(pairs, device=device, store=store))
    where = stores.Store(parameters.store or stores.published_dir(), published=False)
    records = list(where)
    if chapters or parameters.changes:
        planned = _planned(chosen, store_for(parameters))
        keys = {each.key for spec in planned for each in (spec, spec.teacher) if each}
        records = [record for record in records if record.key in keys]
    seed = secrets.randbelow(10_000) if seed is None else seed
    if not (records := verify.choose(records, sample, max_seconds, seed)):
        raise UserError(f"{where.root} has no record of such a run under {max_seconds} seconds")
    print(f"Retraining {len(records)} of the records, sampled with --seed {seed}", flush=True)
    agreeing = 0
    for found in verify.verify(records, parameters.device):
        print(found, flush=True)
        agreeing += found.passed
    print(f"{agreeing} of {len(records)} agree.")
    return int(agreeing < len(records))


@_command
def check(
    device: Device = None,
    width: Annotated[int, Option(min=1, max=256, metavar="N", help="of the timed model")] = 64,
) -> int:
    """Say what is installed, compare the device with the CPU, and time a step beside PyG."""
    from attncore.runs import check
    from attncore.training.devices import choose_device

    return int(not check.check(choose_device(device or "auto"), width, typer.echo))


@_command
def export(
    chapters: Chapters = None,
    pairs: Pairs = None,
    profile: Profile = None,
    store: Store = None,
    per_seed: Annotated[
        bool, Option("--per-seed", help="each run's value, in place of means")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="write CSV, LaTeX, SVG and PDF files there")
    ] = None,
) -> int:
    """Print the numbers of chapters' tables and figures as CSV, or save them as files."""
    from attncore import markup
    from attncore.lab import export
    from attncore.lab.study import Study, store_for

    parameters, chosen = _chosen(chapters, _values(pairs, profile=profile, store=store))
    check_output(*filter(None, [out]))
    records = store_for(parameters)
    studies = [Study(chapter, own, records) for chapter, own in chosen]
    if out:
        with scratch_folder() as made:
            export.save(studies, made, per_seed)
            print(*(f"Wrote {path}" for path in deliver(made, out)), sep="\n")
    else:
        sys.stdout.write(markup.csv(export.table(studies, per_seed)))
    for note in export.notes(studies, parameters):
        _say(note)
    return 0


_command(audit)


def _values(pairs: list[Any] | None, **options: str | None) -> dict[str, str]:
    """The chapter parameters that ``-p`` and the shared options set."""
    values = {name: value for name, value in options.items() if value}
    for name, value in pairs or ():
        if values.setdefault(name, value) != value:
            raise UserError(f"{name} is given twice, as {values[name]} and {value}")
    return values


def _chosen(named: list[str] | None, values: dict[str, str]) -> tuple["Parameters", Chosen]:
    """The parameters, and each chapter with its own. With none named, the book's are narrowed."""
    from attncore.lab.chapters import CHAPTERS, find_chapter
    from attncore.lab.parameters import SHARED, parse
    from attncore.lab.study import store_for

    chapters = list(map(find_chapter, named or CHAPTERS))
    if named:
        known = SHARED | dict.fromkeys(name for each in chapters for name in each.defaults)
        chosen = [(each, parse(values, known | each.defaults)) for each in chapters]
        return chosen[0][1], chosen
    records = store_for(parameters := parse(values))
    chosen = [(each, own) for each in chapters if (own := each.narrowed(parameters, records))]
    if not chosen:
        raise UserError("no chapter has those datasets and scores of its own; name a chapter")
    return parameters, chosen


def _planned(chosen: Chosen, records: Any) -> list["Spec"]:
    from attncore.lab.chapters import specs_of

    return specs_of(each for chapter, own in chosen for each in chapter.conditions(own, records))


def _report(failures: Sequence[str]) -> int:
    for failure in dict.fromkeys(failures):
        _say(f"Failed: {failure}")
    return int(bool(failures))


def _say(message: str) -> None:
    print(message, file=sys.stderr)
