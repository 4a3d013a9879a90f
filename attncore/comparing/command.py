"""``attncore audit``: its options, and the order of its work."""

import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from attncore.errors import UserError

_HOLD_BOTH = {"graphml", "gml", "npz", "xlsx", "xlsm"}  # edges and nodes
_ABOUT_EXAMPLE = "The example is a lookup, which is made for attention; your own data may not be."


def _data(words: str, metavar: str = "FILE") -> Any:
    return Option(help=words, metavar=metavar, rich_help_panel="The data")


def _reading(words: str, metavar: str = "COLUMN") -> Any:
    return Option(help=words, metavar=metavar, rich_help_panel="To overrule a guess")


def audit(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")],
    edges: Annotated[Path | None, _data("The graph's edges.")] = None,
    nodes: Annotated[Path | None, _data("A table of node ids, features and labels.")] = None,
    smiles: Annotated[Path | None, _data("A table of molecules, in place of those two.")] = None,
    example: Annotated[bool, Option("--example", help="Use a small generated graph.")] = False,
    label: Annotated[str | None, _data("The column to predict, or its number.", "COLUMN")] = None,
    group: Annotated[str | None, _data("A column whose equal rows share a fold.", "COLUMN")] = None,
    task: Annotated[str, _reading("classification or regression.", "TASK")] = "auto",
    format: Annotated[list[str] | None, _reading("An extension, such as xlsx.", "EXT")] = None,
    encoding: Annotated[str | None, _reading("Of the text, such as cp1251.", "NAME")] = None,
    delimiter: Annotated[list[str] | None, _reading("A character, tab or space.", "C")] = None,
    id: Annotated[str | None, _reading("The column of node ids, or of SMILES.")] = None,
    source: Annotated[str | None, _reading("The column of each edge's first end.")] = None,
    target: Annotated[str | None, _reading("The column of its other end.")] = None,
    ignore: Annotated[list[str] | None, _reading("A column that is no feature.")] = None,
    keep: Annotated[list[str] | None, _reading("A column to take just as it is.")] = None,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Go on without the lines that cannot be read.")
    ] = False,
    models: Annotated[
        list[str] | None, Option(metavar="FILE.py:NAME", help="A model of your own to add.")
    ] = None,
    metric: Annotated[str | None, Option(help="In place of the task's usual one.")] = None,
    seeds: Annotated[int, Option(min=1, max=1000, help="Splits to train on.")] = 5,
    trials: Annotated[int, Option(min=1, max=100, help="Of each model's search.")] = 4,
    k: Annotated[int | None, Option("--k", min=1, help="The k of top-k; 1 by default.")] = None,
    share: Annotated[float | None, Option(help="In place of --k, the share to keep.")] = None,
    undirected: Annotated[
        bool, Option("--undirected", help="Keep an edge both ways or not at all.")
    ] = False,
    epochs: Annotated[int | None, Option(min=1, help="The cap: 300, or 100 for molecules.")] = None,
    device: Annotated[str, Option(help="auto (CUDA if there is a GPU), cpu or cuda.")] = "auto",
    jobs: Annotated[int | None, Option(min=1, max=1000, help="Worker processes.")] = None,
) -> int:
    """Ask whether attention helps on your own graph or molecules."""
    flags = locals().copy()
    if edges and _HOLD_BOTH & set((format[0] if format else edges.name).lower().split(".")):
        nodes = nodes or edges
    if bool(edges or nodes) + bool(smiles) + example != 1 or bool(edges) != bool(nodes):
        raise UserError("give either --edges with --nodes, or --smiles, or --example")
    if not (label or example):
        raise UserError("give --label, the column to predict")
    if share is not None and k is not None:
        raise UserError("give either --k or --share")
    if share is not None and not 0 <= share <= 1:
        raise UserError(f"--share must be a number from 0 to 1, such as 0.2, not {share:g}")

    from attncore.comparing.audit_files import FILES, write
    from attncore.comparing.compare import compare
    from attncore.comparing.recipes import SMALL_ARMS, small_space
    from attncore.comparing.sparsifying import sparsified
    from attncore.data import entrance
    from attncore.data.own.example import LABEL, write_example
    from attncore.data.own.load import read
    from attncore.data.own.options import Options, as_flags
    from attncore.files import check_output, check_unclaimed, deliver, scratch_folder
    from attncore.training.devices import choose_device

    choose_device(device)
    for path in filter(None, (edges, nodes, smiles)):
        if path.resolve() in [(out / name).resolve() for name in FILES]:
            raise UserError(f"the results would overwrite {path}; choose another --out")
    check_unclaimed(out, FILES[: 2 if smiles else None])
    if example:
        check_output(out)
        with scratch_folder() as made:
            edges, nodes = (out / p.relative_to(made) for p in write_example(made / "example"))
            deliver(made, out)
    keywords = {each.name: flags[each.name] for each in fields(Options)}
    keywords |= {"label": label or LABEL, "task": None if task == "auto" else task}
    try:
        data = read(smiles or nodes, edges, **keywords)
        first = data[0] if isinstance(data, list) else data
        dataset = entrance.dataset(first.label_name, data, entrance.Hints(first.task))
    except UserError as error:
        raise UserError(as_flags(str(error))) from error
    dataset = replace(dataset, notes=list(map(as_flags, dataset.notes)))
    check_output(out)
    space, own = small_space(dataset.read()), models and ",".join(models)
    shared: dict[str, Any] = {"splits": seeds, "device": device, "jobs": jobs}
    shared["epochs"] = epochs or space.epochs
    result = compare(
        dataset, own, arms=SMALL_ARMS, trials=trials, space=space, metric=metric, **shared
    )
    result = replace(result, arguments={}, predictor=None)  # advise nothing that needs this object
    k = (k or 1) if share is None else None
    sparse = sparsified(
        dataset, k=k, share=share, undirected=undirected, metric=result.metric, **shared
    )
    with scratch_folder() as made:
        write(dataset, result, sparse, made, example)
        written = deliver(made, out)
    print(result, *[f"Note: {_ABOUT_EXAMPLE}"] * example, sep="\n")
    print(*(f"Wrote {path}" for path in written), sep="\n")
    for path in (out / name for name in FILES):
        if path.exists() and path not in written:
            print(f"Note: {path} is not from this audit, and is left as it was.", file=sys.stderr)
    return 0
