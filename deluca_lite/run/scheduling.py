"""Running a comparison's jobs: in batches on our envs, one by one on Gymnasium's."""

import itertools
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deluca_lite import report
from deluca_lite.core import keys, memory
from deluca_lite.core.agent import Agent
from deluca_lite.core.env import Env
from deluca_lite.core.evicting import make_room_to_compile
from deluca_lite.core.files import PathLike
from deluca_lite.core.settings import whole_number
from deluca_lite.run import devices, exchange, lanes
from deluca_lite.run.agreement import check_same_work
from deluca_lite.run.cluster import RUN_APART
from deluca_lite.run.evaluate import check_episodes
from deluca_lite.run.jobs import Job, Result, Shelf, decode, encode, stopwatch
from deluca_lite.run.progress import progress_bar
from deluca_lite.run.seated import is_seated
from deluca_lite.run.setting_up import check_fit, described, open_env
from deluca_lite.run.singly import run_hosted, run_pair
from deluca_lite.run.train import check_episode_length, threshold_window

Show = Callable[[float], None]
_BYTES_A_JOB = 20_000


def run_contenders(
    contenders: Mapping[str, tuple[Agent, Any]],
    steps: int,
    seeds: int | Sequence[int],
    episodes: int,
    progress: bool | None,
    checkpoints: PathLike | None,
    resume: bool,
    by_player: bool = False,
    file_names: Mapping[str, str] | None = None,
) -> list[report.Entry]:
    """Train and evaluate each `(agent, env)` for each seed. `by_player` splits a pair's entry.

    A checkpoint is named after its label, or after what `file_names` gives for that.
    """
    steps, episodes = whole_number("steps", steps, 1), check_episodes(episodes)
    if resume and checkpoints is None:
        raise ValueError("Got resume=True without a folder to resume from. Pass checkpoints=path.")
    seeds = _checked_seeds(seeds, len(contenders))
    jobs = [job for item in contenders.items() for job in _jobs(item[0], *item[1], seeds)]
    pairs = [job for job in jobs if by_player and is_seated(job.agent, job.env)]
    paired = {job.label for job in pairs}
    jobs = [job for job in jobs if job.label not in paired]
    if pairs and jobs:
        _warn_of_unlike_scores(jobs[0].label, min(paired))
    entries = {
        label: run_pair(list(group), steps, episodes, progress, checkpoints, resume)
        for label, group in itertools.groupby(pairs, lambda job: job.label)
    }
    check_same_work(jobs, steps, episodes)
    shelf = None
    if checkpoints is not None and exchange.is_writer():
        shelf = Shelf(Path(checkpoints), steps, episodes, file_names)
    kept = exchange.from_writer(
        "finished runs", lambda: encode(shelf.load(jobs, resume) if shelf else [None] * len(jobs))
    )
    results = {(j.label, j.seed): r for j, r in zip(jobs, decode(kept, jobs), strict=True) if r}
    keep_agents = any(exchange.gather("checkpoints", shelf is not None))

    batches = list(_batches([job for job in jobs if (job.label, job.seed) not in results]))
    with progress_bar("runs", len(jobs), progress if exchange.is_writer() else False) as bar:
        for batch, width in batches:

            def show(done: float, label: str = batch[0].label) -> None:
                bar(len(results) + done, label)

            show(0)
            for job, agent, result in _run_batch(batch, width, steps, episodes, show, keep_agents):
                results[job.label, job.seed] = result
                if shelf and agent is not None:
                    shelf.save(job, agent, result)
    for label, (agent, _) in contenders.items():
        if label not in entries:
            entries[label] = [_entry(label, agent, {s: results[label, s] for s in seeds})]
    return [entry for label in contenders for entry in entries[label]]


def _warn_of_unlike_scores(lone: str, pair: str) -> None:
    warnings.warn(
        f"The score of {lone!r} is both players' total, but each player of {pair!r} has its "
        "own, so the table's ranking of them misleads. Enter only pairs, such as one of two "
        "'random' players.",
        stacklevel=1,
    )


def _checked_seeds(seeds: Any, contenders: int) -> Sequence[int]:
    if not isinstance(seeds, Sequence) and not np.ndim(seeds):
        seeds = range(whole_number("seeds", seeds, 1))
    count = contenders * len(seeds)
    what = f"The record of {count:,} runs"
    memory.require(count * _BYTES_A_JOB, what, "Take fewer seeds.", on_host=True)
    seeds = [int(keys.check_seed(seed)) for seed in seeds]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"Got the seeds {seeds}; expected a count, or a list of distinct seeds.")
    return seeds


def _jobs(label: str, agent: Agent, env: Any, seeds: Sequence[int]) -> list[Job]:
    """Checked now, so that a mistake in the last contender does not wait for the others to run."""
    with open_env(env, 1) as source:
        check_fit(agent, source)
        check_episode_length(agent, description := described(source))
    if isinstance(source, Env):
        env = source
    elif jax.process_count() > 1:
        raise ValueError(
            f"{label} runs on a Gymnasium env, but only compiled envs are shared among processes. "
            + RUN_APART
        )
    if agent.learns and agent._setup_reads("seed"):
        warnings.warn(
            f"{type(agent).__name__}.setup reads the seed, but what it derives will be the same in "
            "every run. To draw it for each seed, do so in init() or init_learner().",
            stacklevel=1,
        )
    return [Job(label, agent, env, description, seed) for seed in seeds]


def _batches(jobs: list[Job]) -> Iterator[tuple[list[Job], int | None]]:
    """Jobs that run together, and their number of lanes; None for those on Gymnasium envs."""
    shapes: dict[str, Hashable] = {}
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        if job.label not in shapes:
            shapes[job.label] = lanes.shape_of(job) if isinstance(job.env, Env) else None
        groups.setdefault(shapes[job.label], []).append(job)
    for shape, group in groups.items():
        width = None if shape is None else lanes.width_for(group)
        size = width or 1
        for first in range(0, len(group), size):
            yield group[first : first + size], width


def _run_batch(
    jobs: list[Job], width: int | None, steps: int, episodes: int, show: Show, keep_agents: bool
) -> Iterator[tuple[Job, Agent | None, Result]]:
    make_room_to_compile()
    finished: Sequence[tuple[Agent | None, Result]]
    with stopwatch() as times:
        if width is None:
            finished = [run_hosted(job, steps, episodes, show) for job in jobs]
        else:
            with devices.without_users_mesh():
                finished = lanes.run_lanes(jobs, width, steps, episodes, show, keep_agents)
    shares: Any = {name: seconds / len(jobs) for name, seconds in times.items()}
    for job, (agent, result) in zip(jobs, finished, strict=True):
        yield job, agent, result._replace(**shares)


def _entry(label: str, agent: Agent, results: Mapping[int, Result]) -> report.Entry:
    return report.Entry(
        label,
        np.array([result.score for result in results.values()]),
        [result.curve for result in results.values()],
        sum(result.seconds for result in results.values()),
        sum(result.compile_seconds for result in results.values()),
        agent.learns,
        {seed: result.failure for seed, result in results.items() if result.failure},
        threshold_window(agent),
    )
