"""What GPC, BPC and DRC share: a linear filter M over a recent signal, adapted at every step."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.agents.optimal.linear import LinearAgent
from deluca_lite.control.matrices import dot
from deluca_lite.core.settings import Count, NonNegative, Positive


def shifted(history: jax.Array, newest: jax.Array) -> jax.Array:
    return jnp.concatenate([newest[None], history[:-1]])


class Filter(NamedTuple):
    M: jax.Array
    """`[taps, inputs, signals]`."""
    recent: jax.Array
    """`[taps, signals]`, the newest first."""
    gradient_norm: jax.Array
    """√Σ‖g‖² over the episode so far."""

    def pushed(self, signal: jax.Array) -> Filter:
        return self._replace(recent=shifted(self.recent, signal))

    def output(self) -> jax.Array:
        return (self.M * self.recent[:, None]).sum(axis=(0, 2))

    def slopes(self) -> jax.Array:
        """The derivative of the output in M's entries, shaped `[inputs, M.size]`."""
        identity = jnp.eye(self.M.shape[1])
        return (identity[:, None, :, None] * self.recent[None, :, None]).reshape(len(identity), -1)


class Shadow(NamedTuple):
    """What gives the state that any M would have led to, had it been used all episode."""

    effect: jax.Array
    """The part of the state that is due to the filter's actual outputs."""
    slopes: jax.Array
    """The part that would be due to a fixed M is this matrix times M's entries."""

    def stepped(self, A: Any, B: Any, applied: jax.Array, filter_: Filter) -> Shadow:
        return Shadow(
            dot(A, self.effect) + dot(B, applied), dot(A, self.slopes) + dot(B, filter_.slopes())
        )


class FilterAgent(LinearAgent):
    """Adapts M by the step learning_rate · g / √Σ‖g‖², which the signal's size does not change."""

    _: KW_ONLY
    taps: Count = 5
    learning_rate: NonNegative = 0.3
    radius: Positive = 30.0

    def _prepare_change(self, name: str, value: Any) -> bool:
        """Only a new matrix calls for new params. A new step size leaves tuned ones alone."""
        return super()._prepare_change(name, value) and name in (*"ABCQR", "model")

    def _set_up_again(self, before: Any) -> None:
        """M starts at zero for any matrices, but its tuning was for the old ones."""
        self.setup()

    def _size_filter(self, signal_cost: np.ndarray, input_cost: np.ndarray) -> None:
        """M is measured in the size at which its output costs as much as the signal does."""
        self._unit = float(np.sqrt(np.linalg.norm(signal_cost, 2) / np.linalg.norm(input_cost, 2)))
        self.M = np.zeros((self.taps, len(input_cost), len(signal_cost)))

    def _new_filter(self, M: jax.Array) -> Filter:
        return Filter(M, jnp.zeros_like(M[:, 0]), jnp.zeros((), M.dtype))

    def _new_shadow(self, M: jax.Array) -> Shadow:
        return Shadow(jnp.zeros(len(self.A)), jnp.zeros((len(self.A), M.size)))

    def _descend(self, filter_: Filter, gradient: jax.Array) -> Filter:
        # Scaled first, since the squares of a gradient can leave the range of float32.
        largest = jnp.maximum(jnp.abs(gradient).max(), jnp.finfo(gradient.dtype).tiny)
        norm = jnp.hypot(filter_.gradient_norm, largest * jnp.linalg.norm(gradient / largest))
        step = gradient.reshape(filter_.M.shape) / jnp.where(norm > 0, norm, 1)
        M = filter_.M - self.learning_rate * self._unit * step
        size, limit = jnp.linalg.norm(M), self.radius * self._unit
        return Filter(M * jnp.where(size > limit, limit / size, 1), filter_.recent, norm)
