"""Heads for discrete actions."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from deluca_lite.core import small
from deluca_lite.nets._checks import choice_indices, one
from deluca_lite.nets.heads.base import Head


def _unless_masked(log_probs: Array) -> Array:
    """0 where the probability is 0. A mask near the least float would overflow in a gradient."""
    return jnp.where(log_probs < -1e4, 0.0, log_probs)


@dataclass(frozen=True)
class Categorical(Head):
    """Independent choices, from logits of which −inf masks one. Discrete has the shape ()."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    starts: tuple[int, ...]

    @property
    def size(self) -> int:
        return sum(self.counts)

    def noise(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        return jax.random.gumbel(key, (*shape, self.size))

    def sample(self, params: Any, outputs: Array, noise: Array) -> Array:
        logits = one("vector of outputs", outputs, (self.size,))
        return self.mode(params, logits + one("slice of noise", noise, (self.size,)))

    def mode(self, params: Any, outputs: Array) -> Array:
        return self._logits(outputs).argmax(axis=1).astype(jnp.int32).reshape(self.shape)

    def log_prob(self, params: Any, outputs: Array, raw: Any) -> Array:
        indices = choice_indices("index", raw, self.shape, self.counts, [0] * len(self.counts))
        log_probs = jax.nn.log_softmax(self._logits(outputs))
        # A masked sum, because the gradient of indexing is a scatter, which does not fuse.
        taken = indices[:, None] == np.arange(max(self.counts))[None, :]
        total = jnp.sum(jnp.where(taken, log_probs, 0.0))
        return jnp.where(taken.any(axis=1).all(), total, -jnp.inf)

    def entropy(self, params: Any, outputs: Array) -> Array:
        log_probs = jax.nn.log_softmax(self._logits(outputs))
        return -jnp.sum(jnp.exp(log_probs) * _unless_masked(log_probs))

    def probs(self, params: Any, outputs: Array) -> Array:
        if self.shape:
            return super().probs(params, outputs)
        return jax.nn.softmax(self._logits(outputs)[0])

    def to_action(self, raw: Any) -> Array:
        starts = jnp.array(self.starts, jnp.int32).reshape(self.shape)
        return one("index", raw, self.shape, jnp.int32) + starts

    def to_raw(self, action: Any) -> Array:
        indices = choice_indices("action", action, self.shape, self.counts, self.starts)
        return indices.reshape(self.shape)

    def _logits(self, outputs: Array) -> Array:
        """One row for each choice, padded with −inf."""
        outputs = one("vector of outputs", outputs, (self.size,))
        counts = np.array(self.counts)[:, None]
        if counts.min() == counts.max():
            return outputs.reshape(len(counts), -1)
        real = np.arange(counts.max()) < counts
        return jnp.where(real, outputs[real.cumsum().reshape(real.shape) - 1], -jnp.inf)


@dataclass(frozen=True)
class Unrolled(Categorical):
    """One choice among a few, in scalar arithmetic for the reason given in `core.small`."""

    def mode(self, params: Any, outputs: Array) -> Array:
        return small.argmax(self._logits(outputs)[0])

    def log_prob(self, params: Any, outputs: Array, raw: Any) -> Array:
        index = choice_indices("index", raw, (), self.counts, [0])[0]
        chosen: Any = -jnp.inf
        for candidate, log_prob in enumerate(self._log_probs(outputs)):
            chosen = jnp.where(index == candidate, log_prob, chosen)
        return chosen

    def entropy(self, params: Any, outputs: Array) -> Array:
        terms = (jnp.exp(x) * _unless_masked(x) for x in self._log_probs(outputs))
        return -functools.reduce(jnp.add, terms)

    def _log_probs(self, outputs: Array) -> list[Array]:
        logits = jnp.unstack(one("vector of outputs", outputs, (self.size,)))
        largest = jax.lax.stop_gradient(functools.reduce(jnp.maximum, logits))
        shifted = [logit - largest for logit in logits]
        log_total = jnp.log(functools.reduce(jnp.add, map(jnp.exp, shifted)))
        return [logit - log_total for logit in shifted]


@dataclass(frozen=True)
class Listed(Categorical):
    """One choice from a list of action values."""

    value_shape: Any
    values: tuple[float, ...]

    def to_action(self, raw: Any) -> Array:
        return self._table()[super().to_action(raw)]

    def to_raw(self, action: Any) -> Array:
        same = self._table() == one("action", action, self.value_shape)[None]
        found = same.reshape(self.size, -1).all(axis=1)
        return jnp.where(found.any(), found.argmax(), -1).astype(jnp.int32)

    def _table(self) -> Array:
        return jnp.array(self.values).reshape(self.size, *self.value_shape)
