"""`deluca-lite ope`."""

from pathlib import Path
from typing import Annotated

import typer

import deluca_lite as dl
from deluca_lite.cli import saved_run
from deluca_lite.cli.experiment import split_pair
from deluca_lite.cli.terminal import path_option, say
from deluca_lite.report.figures import plot_format


def ope(
    log: Annotated[
        Path,
        typer.Argument(help="Our log file, RLlib's JSON lines, a CSV file or a Minari data set."),
    ],
    agent: Annotated[Path, path_option("The target: a checkpoint, or the folder of a `train`.")],
    gamma: Annotated[float, typer.Option(help="The discount.")] = 0.99,
    epsilon_greedy: Annotated[
        float, typer.Option(help="Mix the target with this share of random actions.")
    ] = 0.0,
    by_row: Annotated[
        bool, typer.Option("--by-row", help="Score each row by itself, as for a bandit.")
    ] = False,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=HEADING",
            help="A CSV's own heading, such as obs=TT101; repeatable, also for one field.",
        ),
    ] = None,
    time_limit: Annotated[
        int | None, typer.Option(help="Episodes of this many steps timed out.")
    ] = None,
    plot: Annotated[Path | None, path_option("A PNG, SVG or PDF file to write.")] = None,
    seed: Annotated[int, typer.Option(help="Of the bootstrap and FQE.")] = 0,
    classes: saved_run.AgentClass = None,
) -> None:
    """Estimate how a saved agent would do, from the log of another controller."""
    if plot is not None:
        plot_format(plot)
    columns: dict[str, list[str]] = {}
    for field, heading in (split_pair(item, "--column") for item in column or ()):
        columns.setdefault(field, []).append(heading)
    target = saved_run.saved_agent(saved_run.open_checkpoint(agent), classes)
    steps = dl.ope.read_log(log, columns=columns, time_limit=time_limit)
    estimates = dl.ope.estimate_all(
        steps, target, gamma, epsilon_greedy, split_by_episode=not by_row, seed=seed
    )
    name = type(target).__name__
    say(f"{name}, from {len(steps):,} episodes of {steps.steps:,} steps in all; gamma {gamma:g}\n")
    say(estimates)
    if plot is not None:
        estimates.plot(plot)
