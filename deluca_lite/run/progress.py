"""What the trainers report after each chunk of steps, and the bar that shows it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from deluca_lite.core.schedules import Schedule, Steps
from deluca_lite.report.text import printable

CHUNK_STEPS = 32_768
"""About the most steps between two reports."""


class Chunk(NamedTuple):
    """The steps spent in all, and the episodes that ended since the last report."""

    steps: int
    returns: np.ndarray
    lengths: np.ndarray
    ended_at: np.ndarray
    failed_at: int | None = None


NO_STEPS = Chunk(0, np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))


def joined(chunks: list[Chunk]) -> Chunk:
    returns, lengths, ended_at = map(np.concatenate, zip(*(c[1:4] for c in chunks), strict=True))
    return chunks[-1]._replace(returns=returns, lengths=lengths, ended_at=ended_at)


def schedule_of(agent: Any) -> Schedule:
    """The agent's schedule. One that does not learn is simply stepped."""
    return agent._schedule or Steps(horizon=128)


def divergence_message(agent: Any, step: int) -> str:
    return (
        f"{type(agent).__name__} diverged at step {step:,}: an observation, action, reward or "
        "parameter became NaN or infinite, or a discrete action left its space. Lower the learning "
        "rate or the gains, or check the env."
    ) + agent._divergence_hint()


@contextlib.contextmanager
def progress_bar(
    label: str, total: int, show: bool | None
) -> Iterator[Callable[[float, str], None]]:
    """Gives `update(done, note)`. By default the bar shows only on a terminal."""
    if not (sys.stderr.isatty() if show is None else show):
        yield lambda done, note: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(label), total=total, note="compiling")
        yield lambda done, note: bar.update(task, completed=done, note=printable(note))
