"""The two floors that any controller should beat."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.tracing import PyTree, float_dtype
from deluca_lite.core.trajectory import Decision


class Zero(Agent):
    """Always takes the action nearest to zero."""

    action_space: Any

    def act(
        self, params: PyTree, memory: PyTree, obs: PyTree, noise: PyTree, explore: bool
    ) -> Decision:
        return Decision(spaces.map_space(_nearest_to_zero, self.action_space))


class RandomAgent(Agent):
    """Acts uniformly at random, even with `explore=False`.

    Along an axis of a Box that lacks a bound, it is Gaussian or exponential instead.
    """

    action_space: Any

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> PyTree:
        parts, structure = jax.tree.flatten(spaces.map_space(lambda p: p, self.action_space))
        keys = jax.random.split(key, len(parts))
        return jax.tree.unflatten(
            structure, [_draw(part, keys[i], shape) for i, part in enumerate(parts)]
        )

    def act(
        self, params: PyTree, memory: PyTree, obs: PyTree, noise: PyTree, explore: bool
    ) -> Decision:
        return Decision(noise, log_prob=self.policy_log_prob(params, obs, noise))

    def policy_probs(self, params: PyTree, obs: PyTree) -> jax.Array:
        return jnp.full(self.action_space.n, 1 / self.action_space.n, float_dtype())

    def policy_log_prob(self, params: PyTree, obs: PyTree, action: PyTree) -> jax.Array:
        terms = spaces.map_space(_log_density, self.action_space, action)
        return functools.reduce(operator.add, jax.tree.leaves(terms))


def _nearest_to_zero(part: Any) -> np.ndarray:
    if isinstance(part, spaces.Choices):
        return part.values[np.square(part.values).reshape(part.n, -1).sum(axis=1).argmin()]
    return np.clip(np.zeros(part.shape, int), *spaces.bounds(part))


def _draw(part: Any, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    if isinstance(part, spaces.Choices):
        return spaces.action_at(part, jax.random.randint(key, shape, 0, part.n))
    shape = (*shape, *part.shape)
    low, high = (jnp.broadcast_to(bound, shape) for bound in spaces.bounds(part))
    if not spaces.is_continuous(part):
        return jax.random.randint(key, shape, low, high.astype(jnp.int32) + 1, jnp.int32)
    uniform = jax.random.uniform(key, shape, minval=1e-7)
    if part.is_bounded():
        return low + uniform * (high - low)
    below, above = jnp.isfinite(low), jnp.isfinite(high)
    return jnp.select(
        [below & above, below, above],
        [low + uniform * (high - low), low - jnp.log(uniform), high + jnp.log(uniform)],
        jax.scipy.special.ndtri(uniform),
    )


def _log_density(part: Any, action: jax.Array) -> jax.Array:
    if isinstance(part, spaces.Choices):
        return jnp.log(spaces.matches(part, action).mean(dtype=float_dtype()))
    low, high = spaces.bounds(part)
    inside = spaces.within(part, action).all()
    if not spaces.is_continuous(part):
        return jnp.where(inside, -np.log(high - low + 1.0).sum(), -jnp.inf)
    below, above = np.isfinite(low), np.isfinite(high)
    density = jnp.select(
        [below & above, below, above],
        [-jnp.log(jnp.where(high > low, high - low, 1.0)), low - action, action - high],
        jax.scipy.stats.norm.logpdf(action),
    )
    return jnp.where(inside, density.sum(), -jnp.inf)
