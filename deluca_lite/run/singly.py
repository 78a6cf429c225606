"""A comparison's jobs that run one by one: those on Gymnasium's envs, and a pair's."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from deluca_lite import report
from deluca_lite.core.agent import Agent
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.files import PathLike
from deluca_lite.run.cluster import RUN_APART
from deluca_lite.run.evaluate import Evaluation, evaluate
from deluca_lite.run.jobs import Job, Result, Shelf, stopwatch
from deluca_lite.run.seated import player_labels
from deluca_lite.run.train import Run, train


class _Attempt(NamedTuple):
    agent: Agent
    run: Run | None
    evaluation: Evaluation | None
    failure: str | None


def _attempt(job: Job, steps: int, episodes: int, **training: Any) -> _Attempt:
    agent, run = job.first_agent(), None
    try:
        if agent.learns:
            run = train(agent, job.env, steps, job.seed, **training)
            if run.interrupted:
                raise KeyboardInterrupt
            agent = run.agent
        return _Attempt(agent, run, evaluate(agent, job.env, episodes, job.seed), None)
    except DivergenceError as error:
        return _Attempt(agent, error.run or run, None, str(error))


def _no_episodes(label: str, seed: int) -> report.Curve:
    none: Any = []
    return report.Curve(none, none, none, label, seed)


def run_hosted(
    job: Job, steps: int, episodes: int, show: Callable[[float], None]
) -> tuple[Agent, Result]:
    """`show` gets the share of the job that is done."""
    agent, run, evaluation, failure = _attempt(
        job, steps, episodes, callback=lambda run: show(run.steps / steps), progress=False
    )
    curve = run.curve(job.label) if run else _no_episodes(job.label, job.seed)
    return agent, Result(evaluation.mean if evaluation else math.nan, curve, failure)


def run_pair(
    jobs: Sequence[Job],
    steps: int,
    episodes: int,
    progress: bool | None,
    checkpoints: PathLike | None,
    resume: bool,
) -> list[report.Entry]:
    """Train and evaluate one pair's seeds in turn. Each keeps the checkpoint of a `train`."""
    label, learns = jobs[0].label, jobs[0].agent.learns
    if jax.process_count() > 1:
        raise ValueError(
            f"{label} is a Pair, whose runs are not shared among processes. {RUN_APART}"
        )
    shelf = None if checkpoints is None else Shelf(Path(checkpoints), steps, episodes)
    scores, curves, failures = np.full((len(jobs), 2), np.nan), [], {}
    with stopwatch() as times:
        for index, job in enumerate(jobs):
            file = {"checkpoint": shelf and shelf.path(job), "resume": resume}
            _, run, evaluation, failure = _attempt(job, steps, episodes, progress=progress, **file)
            if failure:
                failures[job.seed] = failure
            elif evaluation and evaluation.player_returns is not None:
                scores[index] = evaluation.player_returns.mean(axis=0)
            empty = [_no_episodes(name, job.seed) for name in player_labels(label)]
            curves.append(run.curves(label) if run else empty)
    shares = times["seconds"] / 2, times["compile_seconds"] / 2
    return [
        report.Entry(name, scores[:, seat], [c[seat] for c in curves], *shares, learns, failures)
        for seat, name in enumerate(player_labels(label))
    ]
