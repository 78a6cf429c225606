"""A preallocated ring of steps, sampled as n-step transitions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from deluca_lite.core.tracing import PyTree, is_float, zeros_like
from deluca_lite.core.trajectory import Batch


class Transitions(NamedTuple):
    """Stretches of steps. The target for each is `reward + discount · value(next_obs)`."""

    obs: PyTree
    action: PyTree
    reward: Array
    discount: Array
    next_obs: PyTree


class _Slots(NamedTuple):
    obs: PyTree
    action: PyTree
    reward: Array
    next_obs: PyTree
    terminated: Array
    ahead: Array
    """How many slots further on the episode's next step lies, or 0 if the ring lacks it."""


class ReplayRing(NamedTuple):
    """The latest steps. Inside a compiled loop, `add` writes in place.

    The step after a column's last may open the same column of the next batch (parallel envs), or
    the next column (one env), or never come. So two steps are linked only if the first did not end
    its episode and its `next_obs` is the second's `obs`.
    """

    slots: _Slots
    cursor: Array
    filled: Array
    last_obs: PyTree
    """Where each column of the last batch stopped."""
    last_open: Array
    """Whether that column still lacks its next step."""

    @classmethod
    def empty(cls, capacity: int, num_envs: int, obs: PyTree, action: PyTree) -> ReplayRing:
        """A ring for batches of `num_envs` columns, given one observation and one action."""
        zero = jnp.zeros((), jnp.int32)
        slot = _Slots(obs, action, jnp.zeros(()), obs, jnp.asarray(False), zero)
        last = zeros_like(obs, num_envs), jnp.zeros(num_envs, bool)
        return cls(zeros_like(slot, capacity), zero, zero, *last)

    @property
    def capacity(self) -> int:
        return len(self.slots.reward)

    def add(self, batch: Batch) -> ReplayRing:
        """Write a batch, column after column, over the oldest steps. Batches keep one shape."""
        (horizon, num_envs), size = batch.reward.shape, batch.reward.size
        if size > self.capacity or num_envs != len(self.last_open):
            raise ValueError(
                f"Got a batch of {horizon} steps × {num_envs} envs; expected "
                f"{len(self.last_open)} envs and at most the ring's {self.capacity} steps."
            )
        fields = (
            batch.obs,
            batch.action,
            batch.reward,
            batch.next_obs,
            batch.terminated,
            batch.done,
        )
        obs, action, reward, next_obs, terminated, done = jax.tree.map(
            lambda x: x.swapaxes(0, 1).reshape(size, *x.shape[2:]), fields
        )
        firsts, lasts = slice(0, None, horizon), slice(horizon - 1, None, horizon)

        # The last batch's columns go on in their own, or its final column in the first.
        own = self.last_open & _equal(self.last_obs, _take(obs, firsts))
        wraps = self.last_open[-1:] & _equal(
            _take(self.last_obs, slice(-1, None)), _take(obs, slice(1))
        )
        links = jnp.where(own, size - horizon + 1, 0).astype(jnp.int32)
        links = links.at[-1:].set(jnp.where(wraps, 1, links[-1:]))
        ends = self.cursor - size + jnp.arange(size, dtype=jnp.int32)[lasts]
        ends = jnp.where(links > 0, ends % self.capacity, self.capacity)
        slots = self.slots._replace(ahead=self.slots.ahead.at[ends].set(links, mode="drop"))

        follows = _equal(_take(next_obs, slice(-1)), _take(obs, slice(1, None)))
        linked = jnp.append(follows, False) & ~done
        new = _Slots(obs, action, reward, next_obs, terminated, linked.astype(jnp.int32))
        places = (self.cursor + jnp.arange(size, dtype=jnp.int32)) % self.capacity
        return ReplayRing(
            jax.tree.map(lambda ring, rows: ring.at[places].set(rows), slots, new),
            (self.cursor + size) % self.capacity,
            jnp.minimum(self.filled + size, self.capacity),
            _take(next_obs, lasts),
            ~(linked | done)[lasts],
        )

    def sample(self, key: Array, shape: tuple[int, ...], gamma: Any, n: int = 1) -> Transitions:
        """Transitions from uniformly drawn steps. The ring must not be empty."""
        return self.read(jax.random.randint(key, shape, 0, self.filled, jnp.int32), gamma, n)

    def read(self, indices: Array, gamma: Any, n: int = 1) -> Transitions:
        """The `n` steps from each slot on, or as many as the ring has of that episode.

        The discount is 0 after a termination, and γ to the power of the steps taken otherwise.
        """
        slots = self.slots

        def extend(_: Any, stretch: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            last, reward, discount = stretch
            ahead = slots.ahead[last]
            last = (last + ahead) % self.capacity
            reward += jnp.where(ahead > 0, discount * slots.reward[last], 0)
            return last, reward, jnp.where(ahead > 0, discount * gamma, discount)

        reward = slots.reward[indices]
        first = (indices, reward, jnp.full_like(reward, gamma))
        last, reward, discount = jax.lax.fori_loop(1, n, extend, first)
        return Transitions(
            _take(slots.obs, indices),
            _take(slots.action, indices),
            reward,
            jnp.where(slots.terminated[last], 0, discount),
            _take(slots.next_obs, last),
        )


def _take(tree: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _equal(first: PyTree, second: PyTree) -> Array:
    """Whether two sequences of observations agree, row by row."""

    def agree(a: Array, b: Array) -> Array:
        # Compiled code may round one observation in two ways.
        same = jnp.isclose(a, b, rtol=1e-5, atol=0) if is_float(a) else a == b
        return same.all(axis=tuple(range(1, a.ndim)))

    return jnp.stack(jax.tree.leaves(jax.tree.map(agree, first, second))).all(axis=0)
