"""`deluca-lite plot`."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from deluca_lite import report
from deluca_lite.cli import output
from deluca_lite.cli.terminal import path_option, say
from deluca_lite.report.figures import plot_format
from deluca_lite.report.text import printable


def plot(
    files: Annotated[
        list[Path],
        typer.Argument(help="Our returns.csv or its folder, a monitor file, or a plain CSV."),
    ],
    out: Annotated[Path | None, path_option("A PNG, SVG or PDF file to write.")] = None,
    x: Annotated[str, typer.Option("--x", help="steps or episodes.")] = "steps",
    smooth: Annotated[int | None, typer.Option(help="The moving mean's episodes.")] = None,
    title: Annotated[str | None, typer.Option(help="The plot's title.")] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Draw runs with one label in several files as seeds.")
    ] = False,
) -> None:
    """Summarise results files, and plot their returns."""
    if out is not None:
        plot_format(out)
    for folder in files:
        if (folder / output.SETTINGS).exists() and not (folder / output.RETURNS).exists():
            raise FileNotFoundError(f"The run in {folder} has not finished. End it with --resume.")
    results = {f: report.read_returns(f / output.RETURNS if f.is_dir() else f) for f in files}
    uses = Counter(name for read in results.values() for name in {c.label for c in read.curves})
    curves = []
    for file, read in results.items():
        returns = read.returns
        figures = f", mean {returns.mean():.6g}, std {returns.std():.6g}" if len(returns) else ""
        say(f"{printable(str(file))}: {len(returns)} episodes{figures}")
        for curve in read.curves:
            label = curve.label if merge or uses[curve.label] == 1 else f"{curve.label} ({file})"
            curves.append(dataclasses.replace(curve, label=label))
    if out is not None:
        options: dict[str, Any] = {"x": x, "smooth": smooth, "title": title}
        report.plot_returns(curves, out, **options)
