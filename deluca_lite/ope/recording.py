"""Making logs: of whole episodes by a driver, or step by step in a script loop."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from deluca_lite.agents.learning.ppo import PPO
from deluca_lite.core import keys, memory, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.compiling import SHORT_GRAPHS, TunedJit
from deluca_lite.core.env import Env
from deluca_lite.core.rows import concatenate, stack, take
from deluca_lite.core.settings import whole_number
from deluca_lite.core.tracing import all_finite, is_concrete
from deluca_lite.core.trajectory import Batch, Trajectory
from deluca_lite.ope.diagnostics import WeakSupportWarning
from deluca_lite.ope.log import Log, times
from deluca_lite.run import fused, hosted
from deluca_lite.run.evaluate import GYMNASIUM_COPIES, checked_evaluation
from deluca_lite.run.pool import Pool
from deluca_lite.run.setting_up import check_fit, described, open_env

_run_episodes = TunedJit(fused.run_episodes, SHORT_GRAPHS, static_argnums=(4, 5, 6))


def record(agent: Agent, env: Any, episodes: int = 100, seed: int = 0, explore: bool = True) -> Log:
    """A log of exactly `episodes` whole episodes: those that `evaluate` runs with these arguments.

    Only an agent that explores leaves a log that says anything about other actions.
    """
    episodes, seed = whole_number("episodes", episodes, 1), keys.check_seed(seed)
    with open_env(env, min(episodes, GYMNASIUM_COPIES)) as source:
        check_fit(agent, source)
        run: Any = _fused if isinstance(source, Env) else _hosted
        groups = [_without_padding(batch) for batch in run(agent, source, episodes, seed, explore)]
        description = described(source)
    steps, lengths = concatenate(groups)
    ends = lengths.cumsum()
    is_sound = all_finite((steps.obs, steps.action, steps.reward, steps.next_obs), 1)
    failed = ~(is_sound & ~np.isnan(steps.log_prob))[ends - 1]  # such a step ends its episode
    checked_evaluation(agent, np.where(failed, np.nan, 0.0), lengths)
    if explore and isinstance(agent, PPO) and agent.noise_steps > 1:
        steps = _with_held_noise(steps, lengths, agent.noise_steps)
    return Log(
        *steps,
        observation_space=description.observation_space,
        action_space=description.action_space,
    )


def _with_held_noise(steps: Trajectory, lengths: np.ndarray, hold: int) -> Trajectory:
    """An action that reuses noise is logged as certain, since the steps before it decide it."""
    warnings.warn(
        f"This PPO keeps each draw of noise for {hold} steps, so IS, WIS and DR cannot reweight "
        "its log. For those, record a PPO with the same params and noise_steps=1.",
        WeakSupportWarning,
        stacklevel=3,
    )
    return steps._replace(log_prob=steps.log_prob * (times(lengths) % hold == 0))


def _fused(agent: Agent, env: Env, episodes: int, seed: Any, explore: bool) -> Iterator[Batch]:
    count = min(episodes, fused.MOST_AT_ONCE)
    obs, action = (memory.size_of(spaces.example(space)) for space in env._spaces)
    memory.require(
        3 * count * env.max_steps * (2 * obs + action + 11),
        f"Recording {count:,} episodes of up to {env.max_steps:,} steps",
        "Record fewer at a time, or lower the env's max_steps.",
    )
    for group, key in enumerate(keys.wrap(fused.group_keys(seed, episodes))):
        arguments = (agent._pure(), agent._params(), env._pure(), key)
        batch = _run_episodes(*arguments, count, explore, True).batch._replace(extras=None)
        yield take(memory.read_back(batch), np.s_[:, : episodes - group * count])


def _hosted(agent: Agent, pool: Pool, episodes: int, seed: Any, explore: bool) -> Iterator[Batch]:
    for _, steps in hosted.episode_groups(agent, pool, episodes, seed, explore):
        yield stack([row._replace(extras=None) for row in steps])


def _without_padding(batch: Batch) -> tuple[Trajectory, np.ndarray]:
    """The real steps of an episode in each column, one episode after another, and their lengths."""
    column, row = np.nonzero(batch.valid.T)
    steps = take(Trajectory(*batch[: len(Trajectory._fields)]), (row, column))
    return steps, np.bincount(column)


class Recorder:
    """Collects the steps of a script loop, whatever controller and plant it runs."""

    def __init__(self) -> None:
        self._steps: list[Trajectory] = []
        self._episodes: list[int] = []
        self._episode = 0

    def add(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        prob: Any = None,
        log_prob: Any = None,
    ) -> None:
        """Keep a copy of one step. A step that is refused leaves the earlier ones as they are.

        Args:
            prob: The probability, or density, with which the action was chosen.
            log_prob: Its logarithm instead, such as `agent.log_prob(obs, action)` from before
                the agent's next update.
        """
        step = Trajectory(obs, action, reward, next_obs, terminated, truncated, log_prob)  # type: ignore[arg-type]
        if not is_concrete((step, prob)):
            raise RuntimeError(
                "A Recorder cannot run under a JAX transform. Use record or rollout."
            )
        place = f"Step {len(self._steps)}"
        if prob is not None:
            if log_prob is not None or not prob > 0:
                raise ValueError(
                    f"{place} has prob={prob} and log_prob={log_prob}; expected only one of them, "
                    "and a probability above 0."
                )
            step = step._replace(log_prob=math.log(prob))  # type: ignore[arg-type]
        step = jax.tree.map(np.array, step, is_leaf=lambda x: isinstance(x, list))
        try:
            Log(*jax.tree.map(lambda leaf: leaf[None], step))
        except ValueError as error:
            raise ValueError(str(error).replace("The log, row 0", place)) from None
        came, expected = (jax.tree.map(np.shape, s) for s in (step, (self._steps or [step])[0]))
        if came != expected:
            raise ValueError(f"{place} has the shapes {came}; expected {expected}, as before.")
        self._steps.append(step)
        self._episodes.append(self._episode)

    def end_episode(self) -> None:
        """Say that the next step starts a new episode, though the last one had no ending."""
        self._episode += 1

    def log(self) -> Log:
        """The steps so far."""
        if not self._steps:
            raise ValueError("This Recorder holds no steps. Call add() after each env.step().")
        return Log(*stack(self._steps), episode=self._episodes)
