"""Heads for continuous actions."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from deluca_lite.nets._checks import one
from deluca_lite.nets.heads.base import Head

_MAX_LOG_STD = math.log(1e6)
_QUADRATURE_NODES = 32


@dataclass(frozen=True)
class Gaussian(Head):
    """A diagonal Gaussian: the outputs are its mean, and its log standard deviation is free."""

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.low)

    def init(self, log_std: ArrayLike = 0.0) -> dict[str, Array]:
        return {"log_std": jnp.full(self.shape, log_std, jnp.result_type(float))}

    def noise(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        return jax.random.normal(key, (*shape, *self.shape))

    def sample(self, params: Any, outputs: Array, noise: Array) -> Array:
        noise = one("slice of noise", noise, self.shape)
        return self.mode(params, outputs) + jnp.exp(self._log_std(params)) * noise

    def mode(self, params: Any, outputs: Array) -> Array:
        return one("vector of outputs", outputs, (self.size,)).reshape(self.shape)

    def log_prob(self, params: Any, outputs: Array, raw: Any) -> Array:
        return jnp.sum(self._scores_and_log_densities(params, outputs, raw)[1])

    def action_log_prob(self, params: Any, outputs: Array, action: Any) -> Array:
        action, (low, high) = self.to_raw(action), self._bounds()
        z, log_densities = self._scores_and_log_densities(params, outputs, action)
        log_tails = jax.scipy.special.log_ndtr(jnp.where(action <= low, z, -z))
        if (is_fixed := low == high).any():  # both tails are clipped onto the one value
            log_tails = jnp.where(is_fixed, 0.0, log_tails)
        return jnp.sum(jnp.where((action <= low) | (action >= high), log_tails, log_densities))

    def entropy(self, params: Any, outputs: Array) -> Array:
        return jnp.sum(self._log_std(params) + 0.5 * math.log(2 * math.pi * math.e))

    def to_action(self, raw: Any) -> Array:
        return jnp.clip(one("sample", raw, self.shape), *self._bounds())

    def to_raw(self, action: Any) -> Array:
        return one("action", action, self.shape)

    def _scores_and_log_densities(
        self, params: Any, outputs: Array, raw: Any
    ) -> tuple[Array, Array]:
        log_std = self._log_std(params)
        z = (one("sample", raw, self.shape) - self.mode(params, outputs)) * jnp.exp(-log_std)
        return z, -(0.5 * z**2 + log_std + 0.5 * math.log(2 * math.pi))

    def _log_std(self, params: Any) -> Array:
        return jnp.clip(one("log_std", params["log_std"], self.shape), -_MAX_LOG_STD, _MAX_LOG_STD)

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds in the default dtype, rounded inwards so that a float64 Box holds them."""
        exact = np.array([self.low, self.high])
        with np.errstate(over="ignore"):
            low, high = exact.astype(jnp.result_type(float))
        np.nextafter(low, high, out=low, where=low < exact[0])
        np.nextafter(high, low, out=high, where=high > exact[1])
        return low.reshape(self.shape), high.reshape(self.shape)


@dataclass(frozen=True)
class SquashedGaussian(Gaussian):
    """The action is centre + radius · tanh(raw); densities are those of the action."""

    def log_prob(self, params: Any, outputs: Array, raw: Any) -> Array:
        raw = one("sample", raw, self.shape)
        return super().log_prob(params, outputs, raw) - self._log_jacobian(raw)

    def action_log_prob(self, params: Any, outputs: Array, action: Any) -> Array:
        return self.log_prob(params, outputs, self.to_raw(action))

    def entropy(self, params: Any, outputs: Array) -> Array:
        # E[log Jacobian] has no closed form. Gauss–Hermite quadrature needs no samples.
        nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES)

        def at(node: Array) -> Array:
            return self._log_jacobian(self.sample(params, outputs, jnp.full(self.shape, node)))

        expected = jnp.sum(jax.vmap(at)(jnp.asarray(nodes)) * (weights / weights.sum()))
        return super().entropy(params, outputs) + expected

    def to_action(self, raw: Any) -> Array:
        centre, radius = self._centre_and_radius()
        return super().to_action(centre + radius * jnp.tanh(one("sample", raw, self.shape)))

    def to_raw(self, action: Any) -> Array:
        centre, radius = self._centre_and_radius()
        unit = (super().to_raw(action) - centre) / radius
        limit = 1 - jnp.finfo(unit.dtype).eps
        return jnp.arctanh(jnp.clip(unit, -limit, limit))

    def _centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._bounds()
        return high / 2 + low / 2, high / 2 - low / 2

    def _log_jacobian(self, raw: Array) -> Array:
        # ln(1 − tanh² x) = 2 (ln 2 − ln(eˣ + e⁻ˣ)), which survives saturation.
        _, radius = self._centre_and_radius()
        return jnp.sum(np.log(radius) + 2 * (math.log(2) - jnp.logaddexp(raw, -raw)))
