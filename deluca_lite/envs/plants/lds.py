# mypy: disable-error-code="misc"
# (mypy keeps a redeclared setting, here max_steps, in its old place; Module moves it.)
"""Linear dynamical systems."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from deluca_lite.control.matrices import checked_system, dot, quadratic
from deluca_lite.core.env import Env
from deluca_lite.core.settings import Count, Floats, NonNegative
from deluca_lite.core.tracing import float_dtype, is_concrete
from deluca_lite.envs.plants.disturbances import AnyDisturbance, Disturbance


class _State(NamedTuple):
    x: jax.Array
    time: jax.Array
    disturbance: jax.Array  # the last one
    noise: jax.Array  # on this step's measurement


class LDS(Env):
    """x′ = Ax + Bu + w, seen as y = Cx + noise, paying −(xᵀQx + uᵀRu).

    Args:
        C, Q, R: Identities by default. A number for Q or R is that multiple of the identity.
        disturbance: None; `Gaussian`, `Constant`, `Sinusoid` or `RandomWalk`, or a name such as
            "random_walk"; a recorded `[steps, n]` array; or a JAX function `(t, key) -> w`.
        x0: The start state, zero by default.
        max_steps: By default the length of a recording, or else 1000.
        measurement_noise: The standard deviation of the Gaussian noise on each output.
    """

    A: Floats
    B: Floats
    C: Floats | None = None
    Q: Floats | None = None
    R: Floats | None = None
    disturbance: AnyDisturbance = None
    x0: Floats | None = None
    max_steps: Count | None = None  # type: ignore[assignment]
    _: KW_ONLY
    measurement_noise: NonNegative = 0.0

    def setup(self) -> None:
        self.A, self.B, self.C, self.Q, self.R = checked_system(
            self.A, self.B, self.C, self.Q, self.R
        )
        size, self._outputs = len(self.A), len(self.C)
        self._shows_state = is_concrete(self.C) and np.array_equal(self.C, np.eye(size))
        self.x0 = np.zeros(size) if self.x0 is None else self.x0
        _check_vector("x0", self.x0, size)
        if isinstance(self.disturbance, Disturbance):
            _check_vector("The disturbance's scale", self.disturbance.scale, size)
        elif self.disturbance is not None:
            shape = np.shape(self.disturbance)
            if len(shape) != 2 or shape[1] != size or shape[0] < (self.max_steps or 1):
                raise ValueError(
                    f"The recorded disturbance has shape {shape}; expected (steps, {size}), with "
                    f"at least max_steps = {self.max_steps or 1} steps."
                )
            self.max_steps = self.max_steps or shape[0]
        self.max_steps = self.max_steps or Env.max_steps

    @property
    def observation_space(self) -> Box:
        return Box(-np.inf, np.inf, (self._outputs,))

    @property
    def action_space(self) -> Box:
        return Box(-np.inf, np.inf, np.shape(self.B)[1:])

    def init(self, key: jax.Array) -> _State:
        zeros = jnp.zeros(len(self.A), float_dtype())
        return _State(zeros + jnp.asarray(self.x0), jnp.int32(0), zeros, self._noise(key))

    def dynamics(self, state: _State, action: jax.Array, key: jax.Array) -> _State:
        disturbance_key, noise_key = jax.random.split(key)
        w = self._disturbance(state, disturbance_key)
        return _State(self.drive(state.x, action) + w, state.time + 1, w, self._noise(noise_key))

    def reward(self, state: _State, action: jax.Array, next_state: _State) -> jax.Array:
        return -self.smooth_cost(state.x, action)

    def observe(self, state: _State) -> jax.Array:
        return dot(self.C, state.x) + state.noise

    def get_physical(self, state: _State) -> jax.Array:
        return state.x

    def set_physical(self, state: _State, physical: jax.Array) -> _State:
        return state._replace(x=physical)

    def drive(self, x: jax.Array, u: jax.Array) -> jax.Array:
        return dot(self.A, x) + dot(self.B, u)

    def smooth_cost(self, x: jax.Array, u: jax.Array) -> jax.Array:
        return quadratic(self.Q, x) + quadratic(self.R, u)

    def state_from_obs(self, obs: jax.Array) -> jax.Array | None:
        return obs if self._shows_state else None

    def equilibrium(self) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros(len(self.A)), jnp.zeros(self.B.shape[1])

    def noise_scales(self) -> tuple[Any, Any]:
        if self.disturbance is None:
            return 0.0, self.measurement_noise
        if isinstance(self.disturbance, Disturbance):
            return abs(self.disturbance.scale), self.measurement_noise
        return (self.disturbance**2).mean(axis=0) ** 0.5, self.measurement_noise

    def _as_model(self) -> Self:
        """A controller must not know what is coming."""
        return self._with(_state=None, disturbance=None)

    def _noise(self, key: jax.Array) -> jax.Array:
        return self.measurement_noise * jax.random.normal(key, (self._outputs,))

    def _disturbance(self, state: _State, key: jax.Array) -> jax.Array:
        if self.disturbance is None:
            return jnp.zeros_like(state.x)
        if not isinstance(self.disturbance, Disturbance):
            # Setting `state` after the end lets an episode go on, and the recording starts over.
            return jnp.asarray(self.disturbance)[state.time % len(self.disturbance)]
        w = self.disturbance.draw(state.time, state.disturbance, key)
        _check_vector("The disturbance", w, len(state.x))
        return jnp.zeros_like(state.x) + w


def _check_vector(name: str, value: Any, size: int) -> None:
    if np.shape(value) not in ((), (size,)):
        raise ValueError(f"{name} has shape {np.shape(value)}; expected ({size},), or a number.")
    if is_concrete(value) and not np.isfinite(value).all():
        raise ValueError(f"{name} is {value}; expected finite numbers.")


class DoubleIntegrator(LDS):
    """A unit mass on a line, with w_t = sin(0.1t) on its position and its speed."""

    id = "DoubleIntegrator-v0"
    A = ((1.0, 1.0), (0.0, 1.0))
    B = ((0.0,), (1.0,))
    disturbance = "sinusoid"
    max_steps = 2000


class Mania(LDS):
    """A slightly unstable system under unit Gaussian noise.

    Mania, Guy and Recht (2018) took it from Dean et al. (2017).
    """

    id = "Mania-v0"
    A = ((1.01, 0.01, 0.0), (0.01, 1.01, 0.01), (0.0, 0.01, 1.01))
    B = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    Q = 0.001
    disturbance = "gaussian"
    max_steps = 5000


class Oscillator(LDS):
    """A damped spring under w_t = sin(0.1t). Only its position is seen, and only that costs."""

    id = "Oscillator-v0"
    A = ((0.9, 0.3), (-0.3, 0.7))
    B = ((0.0,), (1.0,))
    C = ((1.0, 0.0),)
    Q = ((1.0, 0.0), (0.0, 0.0))
    R = 0.1
    disturbance = "sinusoid"
    max_steps = 2000
    measurement_noise = 0.1
