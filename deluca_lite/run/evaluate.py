"""`evaluate`: the returns of whole episodes."""

import dataclasses
from typing import Any

import jax
import numpy as np

from deluca_lite.core import keys, memory
from deluca_lite.core.agent import Agent
from deluca_lite.core.compiling import SHORT_GRAPHS, TunedJit, in_turn
from deluca_lite.core.env import Env
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.settings import whole_number
from deluca_lite.core.tracing import PyTree
from deluca_lite.run import devices, fused, hosted, seated
from deluca_lite.run.pool import Pool
from deluca_lite.run.setting_up import check_fit, open_env

GYMNASIUM_COPIES = 16
_BYTES_AN_EPISODE = 24  # a return and a length, in 32 bits and again in 64


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The return and the length of each episode.

    For a `Pair` at a game, `returns` is the total of `player_returns`, which is `[episodes, 2]`.
    """

    returns: np.ndarray
    lengths: np.ndarray
    player_returns: np.ndarray | None = None

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.3g}, episodes={len(self.returns)})"


def evaluate(
    agent: Agent, env: Any, episodes: int = 100, seed: int = 0, explore: bool = False
) -> Evaluation:
    """Run exactly `episodes` episodes, each to its end. With one seed, all agents start alike."""
    episodes, seed = check_episodes(episodes), keys.check_seed(seed)
    with open_env(env, min(episodes, GYMNASIUM_COPIES)) as source:
        check_fit(agent, source)
        if isinstance(source, Env):
            group_keys = fused.group_keys(seed, episodes)
            arguments = (agent._pure(), agent._params(), source._pure(), group_keys)
            if seated.is_seated(agent, source):
                played = seated.play_episodes(*arguments, episodes, explore)
                returns, lengths, each = memory.read_back(played)
                total = checked_evaluation(agent, returns, lengths)
                return dataclasses.replace(total, player_returns=each.astype(np.float64))
            at_once = min(episodes, fused.MOST_AT_ONCE)
            mesh = devices.local_mesh(at_once, source.max_steps, devices.FEWEST_IN_A_ROUND)
            returns, lengths = memory.read_back(_run_fused(*arguments, episodes, explore, mesh))
        else:
            returns, lengths = _run_hosted(agent, source, episodes, seed, explore)
    return checked_evaluation(agent, returns, lengths)


def check_episodes(episodes: Any) -> int:
    count = whole_number("episodes", episodes, 1)
    what = f"The record of {count:,} episodes"
    memory.require(count * _BYTES_AN_EPISODE, what, "Evaluate with fewer episodes.", on_host=True)
    return count


def checked_evaluation(agent: Agent, returns: np.ndarray, lengths: np.ndarray) -> Evaluation:
    if len(failed := np.flatnonzero(~np.isfinite(returns))):
        step = int(lengths[failed[0]])
        raise DivergenceError(
            f"{type(agent).__name__} diverged at step {step:,} of evaluation episode {failed[0]}: "
            "an observation, action or reward became NaN or infinite, or a discrete action left "
            "its space. Check the agent and the env.",
            step,
        )
    return Evaluation(returns.astype(np.float64), lengths.astype(np.int64))


def run_fused(
    agent: Any,
    params: PyTree,
    env: Env,
    group_keys: Any,
    episodes: int,
    explore: bool,
    mesh: Any = None,
) -> tuple[jax.Array, jax.Array]:
    def run_group(key: jax.Array) -> Any:
        count = min(episodes, fused.MOST_AT_ONCE)
        done = fused.run_episodes(agent, params, env, key, count, explore, keep=False, mesh=mesh)
        return done.returns, done.lengths

    returns, lengths = in_turn(run_group, keys.wrap(group_keys))
    return returns.ravel()[:episodes], lengths.ravel()[:episodes]


_run_fused = TunedJit(run_fused, SHORT_GRAPHS, static_argnums=(4, 5, 6))


def _run_hosted(
    agent: Agent, pool: Pool, episodes: int, seed: Any, explore: bool
) -> tuple[np.ndarray, np.ndarray]:
    endings: list[hosted.Ending] = []
    for session, steps in hosted.episode_groups(agent, pool, episodes, seed, explore):
        for _ in steps:
            pass
        endings += sorted(session.endings[len(endings) :])
    return np.array([e.earned for e in endings]), np.array([e.length for e in endings])
