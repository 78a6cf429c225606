"""Running means and variances, for normalising observations and rewards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_VARIANCE_FLOOR = 1e-8


class Moments(NamedTuple):
    """The mean and population variance of each feature, and the total weight seen.

    In float32, a batch with less than 2⁻²⁴ of that weight no longer moves them.
    """

    mean: Array
    variance: Array
    count: Array  # type: ignore[assignment]

    @classmethod
    def empty(cls, shape: int | tuple[int, ...] = ()) -> Moments:
        """No data yet. Normalising changes nothing, and the first batch replaces these values."""
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(()))

    @property
    def std(self) -> Array:
        """√(variance + 1e-8), safe to divide by."""
        # A search over an agent's params may push a small variance below 0.
        return jnp.sqrt(jnp.abs(self.variance) + _VARIANCE_FLOOR)

    def update(self, batch: ArrayLike, weights: ArrayLike | None = None) -> Moments:
        """Add a batch [..., *shape], with a weight or mask [...] for each of its rows.

        A row of weight 0 is ignored, even if it holds NaN.
        """
        batch = jnp.asarray(batch, float)
        leading = self._leading_axes(batch)
        row_weights = _row_weights(weights, leading).reshape(-1, *[1] * self.mean.ndim)
        rows = batch.reshape(len(row_weights), *self.mean.shape)
        rows = jnp.where(row_weights > 0, rows, 0.0)
        count = row_weights.sum()
        shares = row_weights / jnp.where(count > 0, count, 1.0)
        # Squares are taken about the mean, or they cancel. A second pass corrects its rounding.
        mean = jnp.sum(shares * rows, axis=0, keepdims=True)
        mean += jnp.sum(shares * (rows - mean), axis=0, keepdims=True)
        return self.merge(Moments(mean[0], jnp.sum(shares * (rows - mean) ** 2, axis=0), count))

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of data together (Chan, Golub and LeVeque 1979)."""
        if other.mean.shape != self.mean.shape:
            raise ValueError(
                f"Expected moments of shape {list(self.mean.shape)}, "
                f"but got {list(other.mean.shape)}."
            )
        count = self.count + other.count
        divisor = jnp.where(count > 0, count, 1.0)
        old, new = jnp.where(count > 0, self.count / divisor, 1.0), other.count / divisor
        shift = other.mean - self.mean
        variance = old * self.variance + new * other.variance + (old * shift) * (new * shift)
        return Moments(self.mean + new * shift, variance, count)

    def normalize(self, x: ArrayLike, clip: ArrayLike | None = None) -> Array:
        """(x − mean) / std for x [..., *shape], limited to ±`clip` if that is given."""
        x = jnp.asarray(x, float)
        axes = range(len(self._leading_axes(x)))
        z = (x - jnp.expand_dims(self.mean, axes)) / jnp.expand_dims(self.std, axes)
        return z if clip is None else jnp.clip(z, jnp.negative(clip), clip)

    def _leading_axes(self, x: Array) -> tuple[int, ...]:
        leading = x.shape[: max(x.ndim - self.mean.ndim, 0)]
        if x.shape != (*leading, *self.mean.shape):
            raise ValueError(
                f"Expected values whose shape ends in {list(self.mean.shape)}, "
                f"but got {list(x.shape)}."
            )
        return leading


def _row_weights(weights: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if weights is None:
        return jnp.ones(shape)
    array = jnp.asarray(weights, float)
    if array.shape != shape:
        raise ValueError(f"Expected a weight for each row, {list(shape)}, got {list(array.shape)}.")
    if not isinstance(array, jax.core.Tracer) and not np.all(np.asarray(array) >= 0):
        raise ValueError(f"Weights must be at least 0, but got {np.min(array):g}.")
    return array
