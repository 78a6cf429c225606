"""The errors and warnings of an agent's lifecycle, in words."""

import warnings
from typing import Any

import numpy as np

from deluca_lite.core import lifecycle
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.schedules import Trials

_FULL_FEED = "agent.feed(reward, next_obs, terminated, truncated)"


def fault_error(agent: Any, flags: int, came: str | None) -> Exception:
    """The error for the first fault in `flags`. `came` shows the input; None means a trace."""
    name = type(agent).__name__
    where = "Earlier, under a JAX transform, " if came is None else ""
    shown = f" ({came})" if came else ""
    kept = "That call was skipped." if came is None else "The agent is as it was."
    if flags & lifecycle.NO_ACTION:
        return RuntimeError(
            f"{where}{name} was fed with no action waiting for its outcome. Call agent(obs) "
            f"before each feed(). {kept}"
        )
    if flags & lifecycle.BAD_OBS:
        return ValueError(
            f"{where}{name} got an observation with NaN or infinity{shown}; expected finite "
            f"numbers. Check the env or the sensor. {kept}"
        )
    if flags & lifecycle.BAD_REWARD:
        failed = " Feed -inf to rank this candidate last." * isinstance(agent._schedule, Trials)
        return ValueError(
            f"{where}{name} got a reward that is NaN or infinite{shown}; expected a finite "
            f"number. Check the env's reward.{failed} {kept}"
        )
    if flags & lifecycle.BAD_ACTION:
        return DivergenceError(
            f"{where}{name} computed an action that is NaN or infinite{shown}. Check its params "
            f"and the scale of the observations. {kept}"
        )
    if flags & lifecycle.OVERFLOW:
        return ValueError(
            f"{where}{name} was fed more steps than the {agent._schedule.capacity} that its buffer "
            "holds. Call update() after each episode, or build the agent with a larger "
            "max_episode_length. The steps so far are kept; end_episode() drops an unfinished "
            "episode."
        )
    return DivergenceError(
        f"{where}{name} diverged: update() gave params with NaN or infinity. Lower the learning "
        "rate, or scale down the rewards and observations. The params are as they were."
        + agent._divergence_hint()
    )


class Watch:
    """Watches a Python loop for patterns that are legal but rarely meant, and warns once each."""

    def __init__(self) -> None:
        self._feeds = self._one_step_episodes = self._resets = 0
        self._warned: set[str] = set()

    def fed(self, agent: Any, kept_bare: Any) -> None:
        self._feeds += 1
        if kept_bare and (harm := agent._bare_feed_harm()):
            name = type(agent).__name__
            self._warn(f"{name} {harm} at the end of each episode. Call {_FULL_FEED}.")

    def check_order(self, agent: Any, reward: Any, next_obs: Any) -> None:
        is_scalar = next_obs is not None and np.ndim(next_obs) == 0
        if is_scalar and getattr(agent.observation_space, "shape", None) == reward.shape == (1,):
            self._warn(
                "The reward is shaped as an observation and next_obs as a reward. Unlike what "
                f"env.step returns, the reward comes first: {_FULL_FEED}."
            )

    def updated(self, ended_bare_episode: bool) -> None:
        one_step, self._feeds = self._feeds == 1 and ended_bare_episode, 0
        self._one_step_episodes = self._one_step_episodes + 1 if one_step else 0
        if self._one_step_episodes == 10:
            self._warn(
                "update() after a bare feed(reward) ends the episode, and has now ended 10 in a "
                f"row after one step. Call it once an episode, or call {_FULL_FEED}."
            )

    def reset(self, had_learned: bool) -> None:
        self._resets += had_learned
        if self._resets == 2:
            self._warn(
                "reset() forgets all that the agent has learned, and has now done so twice. "
                "Between episodes no call is needed; end_episode() drops an unfinished one."
            )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=4)
