"""The policy under evaluation, be it an agent or a function, and how a log's values fit it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from deluca_lite.core import spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.rows import take
from deluca_lite.core.settings import Fraction, rule_for
from deluca_lite.core.tracing import PyTree, float_dtype, same_structure
from deluca_lite.ope.log import Log

Policy = Agent | Callable[[Any], Any]

_ROWS_AT_ONCE = 2**15


def checked(annotation: Any, name: str, value: Any) -> Any:
    """An argument, held to the same rule as a setting with that annotation."""
    return rule_for(annotation).convert(name, value)  # type: ignore[union-attr]


def padded_size(count: int) -> int:
    """A power of two, so that logs of like size share a compilation."""
    return max(256, 1 << (count - 1).bit_length())


def padded(rows: PyTree) -> PyTree:
    """Rows in JAX's dtypes, and zeros after them up to `padded_size`."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        dtype = float_dtype() if leaf.dtype.kind == "f" else leaf.dtype
        longer = np.zeros((padded_size(len(leaf)), *leaf.shape[1:]), dtype)
        with np.errstate(over="ignore"):  # too large is infinite, and the loss then says so
            longer[: len(leaf)] = leaf
        return longer

    return jax.tree.map(pad, rows)


def in_chunks(function: Callable[..., Any], *arguments: PyTree, pad: bool) -> np.ndarray:
    """`function` over the rows of `arguments`, in chunks of few sizes if `pad`."""
    count, results = len(jax.tree.leaves(arguments)[0]), []
    for first in range(0, count, _ROWS_AT_ONCE):
        size = min(count - first, _ROWS_AT_ONCE)
        width = min(padded_size(count), _ROWS_AT_ONCE) if pad else size
        rows = first + np.minimum(np.arange(width), size - 1)
        result = np.asarray(function(*take(arguments, rows)), np.float64)
        if result.shape[:1] != (width,):
            raise ValueError(
                f"Got a result of shape {result.shape} for a batch of {width} observations; "
                "expected a row for each. To map a function of one observation, use jax.vmap."
            )
        results.append(result[:size])
    return np.concatenate(results)


class Target:
    """A policy, mixed with `epsilon` of uniform, for observations and actions as a log has them."""

    def __init__(self, policy: Policy, epsilon: float) -> None:
        if not callable(policy) or isinstance(policy, type):
            raise TypeError(
                f"Got the policy {policy!r}; expected an agent, or a function from a batch of "
                "observations to action probabilities. A checkpoint opens with deluca_lite.load."
            )
        self.policy, self.epsilon = policy, checked(Fraction, "epsilon_greedy", epsilon)
        self.agent = policy if isinstance(policy, Agent) else None
        self.observation_space: Any = getattr(self.agent, "observation_space", None)
        self.action_space: Any = getattr(self.agent, "action_space", None)
        self.is_discrete = self.agent is None or spaces.is_finite_set(self.action_space)
        if self.epsilon and not self.is_discrete:
            raise ValueError(
                f"epsilon_greedy needs discrete actions, but the agent acts in {self.action_space}."
            )

    def probs(self, obs: PyTree) -> np.ndarray:
        """`[rows, actions]`."""
        if self.agent is None:
            probs = in_chunks(self.policy, obs, pad=False)
        else:
            probs = in_chunks(jax.vmap(self.agent.action_probs), obs, pad=True)
        if probs.ndim != 2:
            raise ValueError(
                f"The policy gave the shape {probs.shape}; expected [observations, actions], with "
                "a probability for each action. For continuous actions, pass a stochastic agent."
            )
        totals = probs.sum(axis=1, keepdims=True)
        if not (sound := (probs >= 0).all(axis=1) & (np.abs(totals[:, 0] - 1) < 1e-3)).all():
            row = np.argmin(sound)
            raise ValueError(
                f"The policy gave {probs[row]} for the observation {take(obs, row)}; expected "
                "probabilities that add up to 1."
            )
        probs *= (1 - self.epsilon) / totals
        return probs + self.epsilon / probs.shape[1]

    def log_densities(self, log: Log, obs: PyTree) -> np.ndarray:
        """Of the logged actions, for an agent whose actions cannot be listed."""
        assert self.agent is not None
        action = _fitted(log, "action", self.action_space)
        densities = in_chunks(jax.vmap(self.agent.log_prob), obs, action, pad=True)
        excused = np.isfinite(densities) & log._origin.logs_unclipped_actions
        sound = excused | ~self.outside(log)
        log._origin.require(sound, action, "action", f"an action in {self.action_space}")
        if not (densities < np.inf).all():
            problem = "the agent's log_prob of this action is NaN or infinite."
            raise log._origin.error(int(np.argmin(densities < np.inf)), "action", problem)
        return densities

    def outside(self, log: Log) -> np.ndarray:
        """For each row, whether its action lies beyond the bounds of the agent's Box."""
        if not isinstance(space := self.action_space, Box):
            return np.zeros(log.steps, bool)
        action = _fitted(log, "action", space)
        beyond = ~np.isclose(action, np.clip(action, space.low, space.high), 1e-6, 0)
        return beyond.reshape(log.steps, -1).any(axis=1)

    def why_no_values(self) -> str | None:
        if self.is_discrete:
            return None
        return (
            "DM, DR and FQE sum over all actions, and so need a Discrete action space, but "
            f"{type(self.policy).__name__} acts in {self.action_space}."
        )

    def observations(self, log: Log, field: str = "obs") -> PyTree:
        return _fitted(log, field, self.observation_space)

    def action_indices(self, log: Log, count: int) -> np.ndarray:
        """The place of each logged action among the policy's `count` probabilities."""
        known = self.action_space if self.action_space is not None else log.action_space
        space: Any = Discrete(count) if known is None else known
        if not spaces.is_finite_set(space) or space.n != count:
            raise ValueError(
                f"The policy gives probabilities of {count} actions, but the log's action space is "
                f"{space}. For continuous actions, pass a stochastic agent."
            )
        try:
            action = _fitted(log, "action", space)
        except ValueError as error:
            if known is not None:
                raise
            raise ValueError(
                f"{error} That space is assumed from the policy's {count} probabilities. If the "
                "actions are numbered otherwise, set log.action_space."
            ) from None
        log._require_probabilities()
        if isinstance(space, Discrete):
            return action - int(space.start)
        indices = np.full(log.steps, -1)
        values = spaces.all_actions(space).reshape(count, -1)
        # Logged values may have passed through float32, or a spreadsheet's rounding.
        for index, value in enumerate(values):
            indices[np.isclose(action.reshape(log.steps, -1), value, 1e-6, 0).all(axis=1)] = index
        log._origin.require(indices >= 0, action, "action", f"an action in {space}")
        return indices


def _fitted(log: Log, field: str, space: Any) -> PyTree:
    """A field of `log`, in the shapes of `space` and checked against its discrete parts."""
    origin, values = log._origin, getattr(log, field)

    def fit(part: Any, leaf: np.ndarray) -> np.ndarray:
        if isinstance(part, Discrete) and part.n > 1 and _is_one_hot(leaf, int(part.n)):
            return leaf.argmax(axis=1) + int(part.start)  # as RLlib logs discrete observations
        if leaf[0].size != np.prod(part.shape):
            problem = f"got the shape {leaf.shape[1:]}; expected {part.shape}, as in {part}."
            raise origin.error(0, field, problem)
        leaf = leaf.reshape(-1, *part.shape)
        if isinstance(part, Discrete | MultiDiscrete):
            inside = spaces.within(part, leaf) & (leaf % 1 == 0)
            origin.require(inside, leaf, field, f"a value in {part}")
            return leaf.astype(np.int64, copy=False)
        return leaf

    if space is None:
        return values
    if not same_structure(values, spaces.example(space)):
        problem = f"got {jax.tree.map(lambda leaf: leaf.shape[1:], values)}; expected {space}."
        raise origin.error(0, field, problem)
    return spaces.map_space(fit, space, values)


def _is_one_hot(leaf: np.ndarray, size: int) -> bool:
    return leaf.shape[1:] == (size,) and bool(
        ((leaf == 0) | (leaf == 1)).all() and (leaf.sum(axis=1) == 1).all()
    )
