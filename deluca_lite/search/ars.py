"""Augmented random search (Mania, Guy and Recht 2018)."""

import jax
import jax.numpy as jnp

from deluca_lite.core import small
from deluca_lite.core.settings import Count, NonNegative
from deluca_lite.search.strategy import Antithetic, SearchState, weighted_sum


class ARS(Antithetic):
    """mean += learning_rate / (top · σ_R) · Σ (r₊ − r₋) δ, over the `top` best directions δ.

    Directions rank by max(r₊, r₋), and σ_R is the standard deviation of the scores used.

    Args:
        learning_rate: By default, half of `sigma`.
        top: How many of the `population / 2` directions count. By default, half.
    """

    learning_rate: NonNegative | None = None
    top: Count | None = None

    def setup(self) -> None:
        super().setup()
        if (self.top or 0) > self.population // 2:
            raise ValueError(
                f"ARS's top is {self.top}; expected at most {self.population // 2}, the "
                f"directions in a population of {self.population}."
            )

    def improve(self, state: SearchState, scores: jax.Array) -> tuple[jax.Array, None]:
        top = self.top or max(self.population // 4, 1)
        pairs = scores.reshape(2, -1)
        # Among directions that tie, as at a score's ceiling, those with a worse side say more.
        best = small.best_first(pairs.max(axis=0), -pairs.min(axis=0))[:top]
        used = _finite(pairs[:, best])
        spread = used.std()
        weights = (used[0] - used[1]) / (top * jnp.where(spread > 0, spread, 1))
        rate = self.sigma / 2 if self.learning_rate is None else self.learning_rate
        return rate * weighted_sum(weights, state.noise[best]), None


def _finite(scores: jax.Array) -> jax.Array:
    """Scores shifted and scaled so that no square overflows, with failures just below the rest."""
    sound = jnp.isfinite(scores)
    lowest = jnp.where(sound, scores, jnp.inf).min()
    above = jnp.where(sound, scores / 2 - lowest / 2, 0)
    # XLA may divide by multiplying with a reciprocal, which must not be subnormal.
    span = jnp.minimum(above.max(), 1e37)
    return jnp.where(sound, above / jnp.where(span > 0, span, 1), -1 / scores.size)
