"""The ground truth on tabular envs."""

import dataclasses
from typing import Any

import jax
import numpy as np

from deluca_lite.core import memory
from deluca_lite.core.settings import Fraction, whole_number
from deluca_lite.envs.tabular.base import TabularEnv
from deluca_lite.ope.target import Policy, Target, checked

_MOST_SWEEPS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """Exact values, which are 0 in terminal states.

    Attributes:
        value: The expected return of an episode.
        v: `[states]`.
        q: `[states, actions]`.
    """

    value: float
    v: np.ndarray
    q: np.ndarray


def solve(
    env: TabularEnv,
    policy: Policy | None = None,
    gamma: float = 0.99,
    epsilon_greedy: float = 0.0,
    *,
    horizon: int | None = None,
) -> Solution:
    """The exact values of `policy` on a tabular env, or without one those of the best policy.

    Args:
        policy: As for `estimate`, and so is `epsilon_greedy`.
        horizon: Count only this many steps, such as `env.max_steps`. By default, no time limit.
    """
    if not isinstance(env, TabularEnv):
        raise TypeError(f"Got the env {env!r}; expected a TabularEnv, such as FrozenLake.")
    gamma = checked(Fraction, "gamma", gamma)
    epsilon = checked(Fraction, "epsilon_greedy", epsilon_greedy)
    what = f"Solving {type(env).__name__}"
    size = 3 * memory.size_of(_model.eval_shape(env._pure()))  # with its copies in 64 bits
    memory.require(size, what, "List fewer outcomes, or use evaluate.", on_host=True)
    after, chances, rewards, is_terminal = memory.read_back(_model(env._pure()))
    chances = chances.astype(np.float64)
    chances *= ~is_terminal[:, None, None] / chances.sum(axis=2, keepdims=True)

    def action_values(v: np.ndarray) -> np.ndarray:
        return (chances * (rewards + gamma * v[after])).sum(axis=2)

    v = np.zeros(len(after))
    probs = None if policy is None else Target(policy, epsilon).probs(np.arange(len(v)))
    if probs is not None and probs.shape != after.shape[:2]:
        raise ValueError(f"The policy has {probs.shape[1]} actions, but the env {after.shape[1]}.")
    if probs is not None and horizon is None and _is_worth_factoring(after, gamma):
        size = 3 * len(v) * v.nbytes
        memory.require(size, what, "Pass a horizon, or a smaller gamma.", on_host=True)
        moves = np.zeros((len(v), len(v)))
        np.add.at(moves, (np.arange(len(v))[:, None, None], after), probs[..., None] * chances)
        v = np.linalg.solve(np.eye(len(v)) - gamma * moves, (probs * action_values(v)).sum(axis=1))
    for _ in range(_MOST_SWEEPS if horizon is None else whole_number("horizon", horizon, 1)):
        q, before = action_values(v), v
        if probs is None:
            v = (1 - epsilon) * q.max(axis=1) + epsilon * q.mean(axis=1)
        else:
            v = (probs * q).sum(axis=1)
        if np.abs(v - before).max() <= 1e-14 * np.abs(v).max():
            break
    else:
        if horizon is None:
            raise ValueError(
                f"The values do not settle at gamma={gamma}: some episodes never end. Pass a "
                "horizon, or a smaller gamma."
            )
    return Solution(float(np.asarray(env.start_probs(), np.float64) @ v), v, q)


def _is_worth_factoring(after: np.ndarray, gamma: float) -> bool:
    """Whether sweeps would take longer than a dense linear solve, or might not settle."""
    if gamma == 1:
        return False
    sweeps = 40 / (1 - gamma)  # to shrink an error to e⁻⁴⁰ of itself
    # LAPACK gets through about 1,000 of its states³ operations while a sweep visits one outcome.
    return sweeps > _MOST_SWEEPS or len(after) ** 3 < 1000 * sweeps * after.size


@jax.jit
def _model(env: Any) -> tuple[jax.Array, ...]:
    """The next states, chances and rewards, `[state, action, outcome]`; which states are final."""

    def outcomes(state: Any, action: Any) -> tuple[jax.Array, ...]:
        after, chances = env.outcomes(state, action)
        return after, chances, jax.vmap(env.reward, (None, None, 0))(state, action, after)

    states, actions = (np.arange(space.n) for space in env._spaces)
    by_pair = jax.vmap(jax.vmap(outcomes, (None, 0)), (0, None))(states, actions)
    return *by_pair, jax.vmap(env.terminal)(states)
