"""What the commands share: their options, and printing."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from deluca_lite import Evaluation, use_all_cores
from deluca_lite.core.settings import whole_number
from deluca_lite.report.text import printable


def path_option(help: str) -> Any:
    """Expands a leading ~, which a shell leaves alone in `--out=~/run`."""
    return typer.Option(help=help, callback=lambda path: path and Path(os.path.expanduser(path)))


EnvName = Annotated[
    str | None,
    typer.Option("--env", help="A name from `list`, gym:ID for Gymnasium's, or FILE.py:Class."),
]
Steps = Annotated[str | None, typer.Option(help="Env steps for each run, such as 200000 or 200k.")]
Episodes = Annotated[int | None, typer.Option(help="Episodes in an evaluation. [default: 100]")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="An agent setting or env constant; repeatable."
    ),
]
Config = Annotated[
    Path | None, path_option("A TOML file of settings, such as a run's settings.toml.")
]
Out = Annotated[Path | None, path_option("The output folder. [default: a new one in runs/]")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")]
TensorBoard = Annotated[bool, typer.Option("--tensorboard", help="Also log to TensorBoard.")]
Devices = Annotated[int | None, typer.Option(help="CPU devices to use. [default: every core]")]


def say(text: object, error: bool = False) -> None:
    """Print, with no character that a terminal would act on."""
    lines = map(printable, str(text).split("\n"))
    print(*lines, sep="\n", file=sys.stderr if error else sys.stdout, flush=True)


def use_devices(count: int | None) -> None:
    if count is not None:
        whole_number("--devices", count, 1)
    # A program that calls a command may have started JAX already, and keeps its own choice.
    with contextlib.suppress(*([RuntimeError] if count is None else [])):
        use_all_cores(count)


def describe(evaluation: Evaluation) -> str:
    shares = ""
    if evaluation.player_returns is not None:
        shares = " (first {:.6g}, second {:.6g})".format(*evaluation.player_returns.mean(axis=0))
    return (
        f"mean return {evaluation.mean:.6g}{shares}, standard deviation {evaluation.std:.3g}, over "
        f"{len(evaluation.returns):,} episodes."
    )
