"""The tables and the plot that the guide's page on speed includes."""

from __future__ import annotations

from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from attncore.lab.paper import name
from attncore.lab.style import panels, render
from attncore.markup import markdown_table

_WHO = {
    "attncore": "attncore",
    "attncore/stock": "attncore, stock",
    "pyg/stock": "PyG, stock",
    "pyg": "PyG, tuned",
    "compiled": "PyG, tuned and compiled",
    "dgl": "DGL, tuned",
}
_GRAPHS = {"molecules": "128 molecules", "minesweeper": "Minesweeper", "tolokers": "tolokers"}
_PATHS = {"portable": "without Triton", "triton": "with Triton"}
_PLOT_WIDTH = 4.4  # inches, so that one picture can be read on a phone too
Cases = dict[str, dict[str, Any]]


def write(results: dict[str, Any], folder: Path) -> None:
    every = results["cases"]
    cases = {case: found for case, found in every.items() if "attncore" in found}
    versions = {who: each["version"] for who, each in cases["ppi-4"].items() if "version" in each}
    error = max(each.get("error", 0) for found in cases.values() for each in found.values())
    times = [
        [_title(case), *(f"{_time(found[who]):.3g}" if who in found else "" for who in _WHO)]
        for case, found in cases.items()
    ]
    metrics = every["metrics"]["ten_million"]
    parts = [
        f"Measured on {results['machine']}, with attncore {results['attncore']}, "
        f"torch {results['torch']}, PyG {versions['pyg']} "
        f"and DGL {versions.get('dgl', 'left out')}. The peers' outputs and gradients are within "
        f"{error:.0e} of ours, relative to the largest value.",
        markdown_table(["Median seconds, one thread", *_WHO.values()], times),
        f"A first run takes {_time(every['first-run']):.0f} s. All the metrics and top-k on 10 "
        f"million edges take {_time(metrics):.0f} s and {metrics['peak_mb'] / 1000:.1f} GB.",
        "### One thread and two",
        *_threads(cases),
        "### Where the time and memory go",
        *_costs(cases),
        "### What a step asks of a GPU",
        _counts(every["counts"]),
    ]
    folder.mkdir(exist_ok=True)
    (folder / "results.txt").write_text("\n\n".join(parts) + "\n", "utf-8")
    (folder / "plot.png").write_bytes(*render(lambda: _plot(cases), "png", width=_PLOT_WIDTH))


def write_accelerated(results: dict[str, Any], path: Path) -> None:
    """The figures of ``benchmarks.accelerated``."""
    setting, usual, tuned = results["setting"], *map(results["times"].get, ("usual", "tuned"))
    every = [each for found in (*usual.values(), *tuned.values()) for each in found.values()]

    def label(case: str) -> str:
        graph, kind, _ = case.split()
        return f"{_GRAPHS[graph]}, `{kind}`"

    def against_stock(case: str) -> list[str]:
        stock, ours = (_time(each) for each in usual[case].values())
        used = [results["memory"][who][case] for who in usual[case]]
        times = f"{1000 * stock:,.1f}", f"{1000 * ours:,.1f}", f"**{stock / ours:.1f}×**"
        return [label(case), *times, *(f"{mb:,.0f}" for mb in used)]

    def against_best(case: str) -> list[str]:
        ms = {who: 1000 * _time(each) for who, each in tuned[case].items()}
        gain = min(ms["tuned"], ms["compiled"]) / ms["accelerated"]
        times = (f"{ms[who]:,.1f}" for who in ("tuned", "compiled", "accelerated"))
        return [label(case), *times, f"**{gain:.1f}×**", f"{ms['projections']:.1f}"]

    stock = ["Stock, ms", "Accelerated, ms", "Gain", "Stock, MB", "Accelerated, MB"]
    best = ["Tuned, ms", "Compiled, ms", "Accelerated, ms", "Gain", "Projections alone, ms"]
    runs = results["minesweeper"].items()
    parts = [
        f"Measured on {setting['machine']}, with torch {setting['torch']} and PyG "
        f"{setting['torch-geometric']}. The contenders' outputs and gradients agree within "
        f"{max(each['error'] for each in every):.0e}, relative to their norms.",
        "### A whole training script",
        markdown_table(
            ["Minesweeper", "Seconds", "Test AUC"],
            [[who.title(), f"{run['seconds']:.0f}", f"{run['auc']:.4f}"] for who, run in runs],
        ),
        "### One layer, against stock PyG",
        markdown_table(["Layer", *stock], [against_stock(c) for c in usual if c in tuned]),
        markdown_table(
            ["With `edge_dim=8`", *stock], [against_stock(c) for c in usual if c not in tuned]
        ),
        "### One layer, against PyG at its best",
        markdown_table(["Layer", *best], map(against_best, tuned)),
        "### Large graphs, and the first call",
        *_scaling(results),
    ]
    path.write_text("\n\n".join(parts) + "\n", "utf-8")


def comparison(results: dict[str, Any]) -> str:
    """The figures of ``benchmarks.comparison``."""

    def row(dataset: str, found: dict[str, Any]) -> list[str]:
        plain, ours = found["plain"], found["attncore"]
        return [
            f"{name(dataset)}, {found['runs']} runs of {found['epochs']} epochs",
            *(f"{each['seconds']:.0f}" for each in (plain, ours)),
            f"**{plain['seconds'] / ours['seconds']:.1f}×**",
            f"{found['metric']} {plain['score']:.2f} and {ours['score']:.2f}",
        ]

    header = ["A comparison", "Plain script, s", "`compare`, s", "Gain", "Median score of each"]
    table = markdown_table(header, [row(*each) for each in results["cases"].items()])
    setting = results["setting"]
    return (
        f"Measured on {results['cores']} cores of {setting['machine']}, with torch "
        f"{setting['torch']} and PyG {setting['torch-geometric']}.\n\n{table}\n"
    )


def _scaling(results: dict[str, Any]) -> list[str]:
    def most(found: dict[str, Any]) -> str:
        return f"{max(each['edges'] for each in found['tried'] if each['fits']) / 1e6:.1f}"

    kinds, growth = [f"`{kind}`" for kind in results["growth"]], results["growth"].values()
    per_edge = [
        [f"{int(edges):,} edges", *(f"{1e9 * median(g[edges]) / int(edges):.0f}" for g in growth)]
        for edges in next(iter(growth))
    ]
    sizes = [
        [who.title(), *(most(found[who]) for found in results["largest"].values())]
        for who in ("stock", "accelerated")
    ]
    waits = [
        [title, *(f"{found[key]:.2f}" for found in results["first_call"].values())]
        for key, title in {"first": "A process's first", "another shape": "Another shape's"}.items()
    ]
    return [
        markdown_table(["Millions of edges that train in 8 GB", *kinds], sizes),
        markdown_table(["Nanoseconds for each edge, accelerated", *kinds], per_edge),
        markdown_table(["Seconds of a first step, which compiles", *kinds], waits),
    ]


def _threads(cases: Cases) -> list[str]:
    columns = {
        "attncore, one thread": ("compiled", "attncore"),
        "attncore, two": ("compiled", "attncore/2"),
        "PyG, two": ("compiled", "compiled/2"),
        "attncore's gain from two": ("attncore", "attncore/2"),
    }
    rows = [
        [_title(case), *(_ratio(found, *pair) for pair in columns.values())]
        for case, found in cases.items()
        if "attncore/2" in found
    ]
    return [
        markdown_table(["Speed, with tuned and compiled PyG on one thread as 1", *columns], rows),
        f"A layer of mostly sparse loops gains {_ratio(cases['ppi-64'], 'layer', 'layer/2')}.",
    ]


def _costs(cases: Cases) -> list[str]:
    def row(case: str, found: dict[str, Any]) -> list[str]:
        shares = [found["attncore"]["profile"].get(k, 0) for k in ("dense", "sparse", "other")]
        used = [found[who]["peak_mb"] - found[who]["idle_mb"] for who in ("attncore", "pyg/stock")]
        return [_title(case), *(f"{share:.0%}" for share in shares), *(f"{mb:,}" for mb in used)]

    header = ["Work", "Dense products", "Sparse loops", "The rest", "Peak MB", "Stock PyG's"]
    middle, wide = cases["ppi-64"], cases["ppi-256"]
    return [
        markdown_table(header, [row(*each) for each in cases.items()]),
        f"A PPI step takes {_ratio(middle, 'attncore', 'dense')} the time of its dense products "
        f"alone at width 64, and {_ratio(wide, 'attncore', 'dense')} at width 256. At width 64 the "
        f"dot-product score takes {_ratio(middle, 'dot', 'attncore')} concat's time, and the "
        f"general score {_ratio(middle, 'general', 'attncore')}.",
    ]


def _counts(paths: Cases) -> str:
    kinds = {"launches": "Operations", "waits": "Waits for the device", "copies": "Copies to it"}
    rows = [
        [f"{name(dataset)}, {_PATHS[path]}", *(str(counts.get(kind, 0)) for kind in kinds)]
        for path, datasets in paths.items()
        for dataset, counts in datasets.items()
    ]
    return markdown_table(["A training step", *kinds.values()], rows)


def _ratio(found: dict[str, Any], slower: str, faster: str) -> str:
    return f"{_time(found[slower]) / _time(found[faster]):.2f}×"


def _plot(cases: Cases) -> Any:
    figure, ((axes,),) = panels(1, 1, height=4.6)
    peers = {"pyg/stock": "#222222", "compiled": "#888888", "dgl": "#CCCCCC"}
    for slot, (who, shade) in enumerate(peers.items()):
        ratios = [_time(f[who]) / _time(f["attncore"]) if who in f else 0 for f in cases.values()]
        places = np.arange(len(cases)) + 0.27 * (slot - 1)
        bars = axes.barh(places, ratios, 0.25, color=shade, label=_WHO[who])
        axes.bar_label(bars, [f" {r:.1f}×" if r else "" for r in ratios], fontsize=7)
    axes.axvline(1, color="#D55E00", lw=1, label="attncore")
    axes.set_yticks(range(len(cases)), map(_title, cases))
    axes.set(xlabel="time, as a multiple of attncore's", ylim=(len(cases) - 0.4, -0.6))
    axes.legend()
    return figure


def _time(found: dict[str, Any]) -> float:
    return median(found["seconds"])


def _title(case: str) -> str:
    return f"PPI step, width {case[4:]}" if case.startswith("ppi") else f"{name(case)} epoch"
