"""CMA-ES with active updates, in the notation of Hansen's tutorial (arXiv:1604.00772)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.search.strategy import SearchState, Strategy, by_rank, weighted_sum

_WIDEST = 1e6
"""The most that the step size grows by. Noisy or unbounded scores would take it to infinity."""


class _Distribution(NamedTuple):
    growth: jax.Array
    """The step size, over the first."""
    covariance: jax.Array
    root: jax.Array
    """The covariance's symmetric square root. In the diagonal variant both are vectors."""
    sigma_path: jax.Array
    covariance_path: jax.Array
    generation: jax.Array


class _Rates(NamedTuple):
    weights: np.ndarray
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float


class CMAES(Strategy):
    """Adapts a Gaussian's step size and covariance to the candidates that did best.

    Args:
        diagonal: Adapt only the variances (Ros and Hansen 2008). That costs O(n) a generation in
            place of O(n³), and learns faster, but cannot follow correlated parameters.
    """

    diagonal: bool = False

    def setup(self) -> None:
        if self.population < 4:
            raise ValueError(f"CMAES's population is {self.population}; expected at least 4.")

    def start(self, mean: jax.Array) -> _Distribution:
        identity = jnp.ones_like(mean) if self.diagonal else jnp.eye(mean.size, dtype=mean.dtype)
        path, zero = jnp.zeros_like(mean), jnp.zeros((), mean.dtype)
        return _Distribution(zero + 1, identity, identity, path, path, zero)

    def offsets(self, state: SearchState) -> jax.Array:
        return self.sigma * state.adapted.growth * self._shaped(state)

    def improve(self, state: SearchState, scores: jax.Array) -> tuple[jax.Array, _Distribution]:
        old, z, y, n = state.adapted, state.noise, self._shaped(state), state.mean.size
        weights, c_sigma, d_sigma, c_c, c_1, c_mu = self._rates(n)
        parents = by_rank(scores, np.maximum(weights, 0))
        step = weighted_sum(parents, y)

        def accumulate(path: jax.Array, rate: float, move: jax.Array) -> jax.Array:
            # Not the usual mu_eff: ties even out the weights, and σ would shrink for no reason.
            return (1 - rate) * path + jnp.sqrt(rate * (2 - rate) / (parents**2).sum()) * move

        sigma_path = accumulate(old.sigma_path, c_sigma, weighted_sum(parents, z))
        expected_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        length = jnp.linalg.norm(sigma_path) / expected_length
        # At most e-fold in a generation, so that one long path cannot throw the search far out.
        growth = old.growth * jnp.exp(jnp.minimum(c_sigma / d_sigma * (length - 1), 1))

        # While the step size is still growing fast, its path must not stretch the covariance.
        warm_up = jnp.sqrt(1 - (1 - c_sigma) ** (2 * (old.generation + 1)))
        settled = (length / warm_up < 1.4 + 2 / (n + 1)).astype(step.dtype)
        path = accumulate(old.covariance_path, c_c, settled * step)
        active = by_rank(scores, weights)
        active *= jnp.where(active < 0, n / jnp.maximum((z**2).sum(axis=1), 1e-20), 1)
        kept = 1 + c_1 * ((1 - settled) * c_c * (2 - c_c) - 1) - c_mu * float(weights.sum())
        if self.diagonal:
            rank_one, rank_mu = path**2, weighted_sum(active, y**2)
        else:
            rank_one, rank_mu = jnp.outer(path, path), weighted_sum(y.T * active[None], y)
        covariance = kept * old.covariance + c_1 * rank_one + c_mu * rank_mu
        new = _Distribution(
            jnp.minimum(growth, _WIDEST),
            covariance,
            _square_root(covariance),
            sigma_path,
            path,
            old.generation + 1,
        )
        return self.sigma * old.growth * step, new

    def _shaped(self, state: SearchState) -> jax.Array:
        root = state.adapted.root
        return state.noise * root[None] if self.diagonal else weighted_sum(state.noise, root)

    def _rates(self, n: int) -> _Rates:
        """The tutorial's default settings, for `n` parameters."""
        raw = np.log((self.population + 1) / 2 / np.arange(1, self.population + 1))
        good, bad = raw[raw > 0], raw[raw < 0]
        mu_eff, mu_eff_bad = (float(part.sum() ** 2 / (part**2).sum()) for part in (good, bad))
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma
        c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
        speed = (n + 2) / 3 if self.diagonal else 1
        c_1 = speed * 2 / ((n + 1.3) ** 2 + mu_eff)
        c_mu = min(1 - c_1, speed * 2 * (mu_eff - 1.75 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
        negative = min(
            1 + c_1 / c_mu, 1 + 2 * mu_eff_bad / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu)
        )
        weights = raw * np.where(raw > 0, 1 / good.sum(), negative / -bad.sum())
        return _Rates(weights, c_sigma, d_sigma, c_c, c_1, c_mu)


def _square_root(covariance: jax.Array) -> jax.Array:
    if covariance.ndim == 1:
        return jnp.sqrt(jnp.maximum(covariance, 0))
    variances, axes = jnp.linalg.eigh(covariance)
    # Rounding can take the smallest below zero, and that axis would never be tried again.
    floor = variances[-1] * jnp.finfo(covariance.dtype).eps * 1e-3
    return weighted_sum(axes * jnp.sqrt(jnp.maximum(variances, floor))[None], axes.T)
