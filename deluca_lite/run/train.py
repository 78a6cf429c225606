"""`train`: learning for a number of steps, with progress, checkpoints and a safe Ctrl-C."""

import copy
import dataclasses
import math
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from deluca_lite import report
from deluca_lite.core import keys
from deluca_lite.core.agent import Agent
from deluca_lite.core.env import Env
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.files import PathLike
from deluca_lite.core.schedules import Episodes, Steps, Trials
from deluca_lite.core.settings import whole_number
from deluca_lite.envs.description import Described, env_name
from deluca_lite.report.statistics import THRESHOLD_WINDOW
from deluca_lite.run.fused_training import FusedTrainer
from deluca_lite.run.hosted_training import HostedTrainer
from deluca_lite.run.pacing import MOST_STEPS
from deluca_lite.run.progress import (
    NO_STEPS,
    Chunk,
    divergence_message,
    joined,
    progress_bar,
    schedule_of,
)
from deluca_lite.run.resume import RunFile
from deluca_lite.run.seated import NO_GAMES, SeatedTrainer, is_seated, player_labels
from deluca_lite.run.setting_up import check_fit, described, open_env

_MOST_GYMNASIUM_COPIES = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """The result of `train`.

    Attributes:
        agent: A trained copy of the agent.
        returns: The return of each finished episode, in order.
        ended_at: The total of env steps when each of those ended.
        lengths: The steps in each.
        steps: The env steps taken, over all envs.
        interrupted: Whether Ctrl-C or the callback stopped the run early.
        player_returns: For a `Pair` at a game, `[episodes, 2]`. `returns` is then their total.
    """

    agent: Any
    returns: np.ndarray
    ended_at: np.ndarray
    lengths: np.ndarray
    steps: int
    seed: int
    env_name: str
    interrupted: bool = False
    player_returns: np.ndarray | None = None

    def curve(self, label: str | None = None) -> report.Curve:
        """The episodes, for the functions of `deluca_lite.report`."""
        label = type(self.agent).__name__ if label is None else label
        return report.Curve(self.returns, self.ended_at, self.lengths, label, self.seed)

    def curves(self, label: str | None = None) -> list[report.Curve]:
        """`curve` in a list, or for a `Pair` one for each player."""
        whole = self.curve(label)
        if self.player_returns is None:
            return [whole]
        both = zip(player_labels(whole.label), self.player_returns.T, strict=True)
        return [dataclasses.replace(whole, label=name, returns=returns) for name, returns in both]

    def plot(self, path: PathLike | None = None, **options: Any) -> Any:
        """Plot the returns to a PNG, SVG or PDF file, or into `ax=`. See `report.plot_returns`."""
        options = {"title": self.env_name, "smooth": generation_window(self)} | options
        return report.plot_returns(self.curves(), path, **options)

    def __repr__(self) -> str:
        what = f"{type(self.agent).__name__} on {self.env_name}"
        return f"Run({what}: {self.steps:,} steps, {len(self.returns):,} episodes)"


def train(
    agent: Agent,
    env: Any,
    steps: int,
    seed: int = 0,
    *,
    callback: Callable[[Run], bool | None] | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 10.0,
    resume: bool = False,
) -> Run:
    """Train a copy of `agent` for `steps` env steps. Ctrl-C returns what was learned so far.

    Args:
        env: One of ours, a Gymnasium env or vector env, a name for `make_env`, or a factory.
        steps: Real steps, over all envs. A last batch that they do not fill is not learned from.
        seed: Of the episodes and the exploration. The agent's own seed drew its first params.
            To train an agent further, pass another, or the same draws come again.
        callback: Gets the run so far after each chunk of steps. Returning True stops training.
        progress: Whether to show a bar. By default, only on a terminal.
        checkpoint: A file to keep the run in, rewritten every `checkpoint_seconds`, at the end,
            and when the env or the callback raises.
        resume: Go on from `checkpoint`, if it exists. On our envs, with the same `steps`, the
            result is that of an unbroken run, bit for bit.
    """
    steps, seed = whole_number("steps", steps, 1), keys.check_seed(seed)
    if resume and checkpoint is None:
        raise ValueError("Got resume=True without a file to resume from. Pass checkpoint=path.")
    if checkpoint and math.isnan(checkpoint_seconds):
        raise ValueError("checkpoint_seconds is nan; expected a time, or inf for only at the end.")
    with open_env(env, *_demand(agent, steps)) as source:
        check_fit(agent, source)
        agent = copy.copy(agent)  # a callback may change the original
        description = described(source)
        check_episode_length(agent, description)
        trainer: Any
        if seated := is_seated(agent, source):
            trainer = SeatedTrainer(agent, source, steps, seed)
        elif isinstance(source, Env):
            trainer = FusedTrainer(agent, source, steps, seed, steady=callback is not None)
        else:
            trainer = HostedTrainer(agent, source, steps, seed)
        file = RunFile(Path(checkpoint), agent, description, seed) if checkpoint else None
        restored = file.restore(trainer, steps, resume) if file else None
        carry, past = restored or (
            trainer.start(agent._params(), agent._state.learner, 0),
            NO_GAMES if seated else NO_STEPS,
        )
        _check_extension(agent, past.steps, steps)
        # One name for both, so that Ctrl-C cannot fall between a chunk and its params.
        chunks, latest = [past], (carry, 1)

        def run_so_far(interrupted: bool = False) -> Run:
            carry, count = latest
            total = joined(chunks[:count])
            trained = agent._trained(carry.params, carry.learner)
            returns = total.returns.sum(axis=1) if seated else total.returns
            episodes = (returns, total.ended_at, total.lengths, total.steps)
            each = total.returns if seated else None
            return Run(trained, *episodes, int(seed), env_name(description), interrupted, each)

        saved_at = time.monotonic()
        try:
            with progress_bar(type(agent).__name__, steps, progress) as show:
                while chunks[-1].steps < steps:
                    carry, chunk = trainer.advance(carry, chunks[-1].steps)
                    if chunk.failed_at is not None:
                        message = divergence_message(agent, chunk.failed_at)
                        raise DivergenceError(message, chunk.failed_at, run_so_far(True))
                    chunks.append(chunk)
                    latest = (carry, len(chunks))
                    show(chunk.steps, recent_return(chunks))
                    if file and time.monotonic() - saved_at >= checkpoint_seconds:
                        file.save(_as_chunked(run_so_far()), carry)
                        saved_at = time.monotonic()
                    if callback and callback(run_so_far()) in (True, np.True_):
                        break
        except KeyboardInterrupt:
            reached = chunks[latest[1] - 1].steps
            print(f"Ctrl-C stopped training at step {reached:,}.", file=sys.stderr)
        except Exception as error:  # such as a fault in a real plant
            if file and latest[1] > 1 and not isinstance(error, DivergenceError):
                file.save(_as_chunked(run_so_far()), latest[0])
            raise
        run = run_so_far(interrupted=chunks[latest[1] - 1].steps < steps)
        if file:
            file.save(_as_chunked(run), latest[0])
        return run


def _check_extension(agent: Agent, spent: int, steps: int) -> None:
    schedule = agent._schedule
    if isinstance(schedule, Steps) and spent % schedule.size and 0 < steps - spent < schedule.size:
        warnings.warn(
            f"The {steps - spent:,} further steps do not fill a batch of {schedule.size:,}, and a "
            "checkpoint keeps no unfinished one, so nothing will be learned. Extend the run in "
            "multiples of that size.",
            stacklevel=3,
        )


def generation_window(run: Run) -> int | None:
    """For a search, whole generations to smooth over: within one, short episodes end first."""
    if not isinstance(schedule := run.agent._schedule, Trials):
        return None
    return schedule.count * max(min(len(run.returns) // 20, 100) // schedule.count, 1)


def threshold_window(agent: Agent) -> int:
    """At least a search's generation, since a part of one may hold only its best episodes."""
    schedule = agent._schedule
    return max(THRESHOLD_WINDOW, schedule.count if isinstance(schedule, Trials) else 0)


def _as_chunked(run: Run) -> Run:
    """`run` with the returns that its trainer reports, which a resumed run goes on from."""
    each = run.player_returns
    return run if each is None else dataclasses.replace(run, returns=each)


def recent_return(chunks: list[Chunk]) -> str:
    recent = np.concatenate([chunk.returns[-100:] for chunk in chunks[-10:]])[-100:]
    return f"return {recent.mean():.4g}" if len(recent) else ""


def check_episode_length(agent: Agent, env: Described) -> None:
    schedule = agent._schedule
    if isinstance(schedule, Episodes) and (env.max_steps or 0) > schedule.max_length:
        raise ValueError(
            f"{env_name(env)}'s episodes last up to {env.max_steps} steps, but "
            f"{type(agent).__name__}'s buffer holds {schedule.max_length}. Build the agent with "
            f"max_episode_length={env.max_steps}, as make_agent does."
        )
    if not (isinstance(env, Env) and isinstance(schedule, Episodes | Trials)):
        return
    if (most := schedule.count * env.max_steps) > MOST_STEPS:
        raise ValueError(
            f"{type(agent).__name__} learns from {schedule.count:,} episodes at a time, which on "
            f"{env_name(env)} may take {most:,} steps; expected at most {MOST_STEPS:,}. Take fewer "
            "episodes or candidates, or lower the env's max_steps."
        )


def _demand(agent: Any, steps: int) -> tuple[int, int]:
    """How many Gymnasium envs to make, and the steps in which none of them would stand idle."""
    if not isinstance(agent, Agent):
        return 1, 0
    if isinstance(schedule := schedule_of(agent), Steps):
        return min(schedule.num_envs, _MOST_GYMNASIUM_COPIES), steps
    return min(schedule.count, _MOST_GYMNASIUM_COPIES), 0
