"""Controllers that act on one measurement's distance from a setpoint: PID and bang-bang."""

import math
import warnings
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from deluca_lite.core import spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.env import step_seconds
from deluca_lite.core.errors import MismatchError
from deluca_lite.core.settings import Floats, NonNegative, Positive, whole_number
from deluca_lite.core.tracing import PyTree, float_dtype, is_concrete
from deluca_lite.core.trajectory import Decision


class _Feedback(Agent):
    """Runs one loop for each entry of `index`, and each loop drives one entry of the action."""

    _: KW_ONLY
    index: Any = 0

    def setup(self) -> None:
        name = type(self).__name__
        self.index = tuple(whole_number(f"{name}'s index", i) for i in np.ravel(self.index))
        if self.observation_space is not None:
            _check_observations(name, self.observation_space)
            self._check_index(math.prod(self.observation_space.shape))
        if self.action_space is not None:
            self.action_space = spaces.as_space(self.action_space)
            _check_actions(name, self.action_space)
            if (size := math.prod(self.action_space.shape)) != len(self.index):
                raise MismatchError(
                    f"{name} has index={self.index}, but the action has {size} entries. Give for "
                    "each the entry of the observation that it controls."
                )

    @classmethod
    def check_env(cls, env: Any) -> None:
        _check_observations(cls.__name__, env.observation_space)
        _check_actions(cls.__name__, env.action_space)

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        if isinstance(env, VectorEnv) and env.num_envs > 1 and "index" not in settings:
            warnings.warn(
                f"{cls.__name__}.from_env got a vector env and reads it as one plant, so one env's "
                "observation may drive another's action. Pass a single env, or give index.",
                stacklevel=1,
            )
        inputs, loops = (math.prod(s.shape) for s in (env.observation_space, env.action_space))
        return super().from_env(env, **{"index": np.arange(loops) % inputs} | settings)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> None:
        return None

    def _measure(self, obs: jax.Array) -> jax.Array:
        self._check_index(jnp.size(obs))
        return jnp.stack([jnp.ravel(obs)[i] for i in self.index]).astype(float_dtype())

    def _shaped(self, action: jax.Array, obs: jax.Array) -> jax.Array:
        space = self.action_space
        return action.reshape(((-1,) if jnp.ndim(obs) else ()) if space is None else space.shape)

    def _check_index(self, size: int) -> None:
        if not all(-size <= i < size for i in self.index):
            raise ValueError(
                f"{type(self).__name__} has index={self.index}, but the observation has only "
                f"{size} entries, which count from 0."
            )

    def _check_sizes(self, **values: Any) -> None:
        for name, value in values.items():
            if np.shape(value) not in ((), (1,), (len(self.index),)):
                raise ValueError(
                    f"{type(self).__name__}'s {name} has shape {np.shape(value)}; expected one "
                    f"number, or one for each entry of index={self.index}."
                )


class _PIDMemory(NamedTuple):
    integral: jax.Array
    """With ki inside it, so that a new ki does not make the output jump."""
    slope: jax.Array
    measurement: jax.Array
    started: jax.Array


class PID(_Feedback):
    """u = kp·e + ki·∫e dt + kd·de/dt, where e = setpoint − obs[index].

    The integral stops where it would push the output past a limit. The derivative is taken of the
    measurement, so that a new setpoint gives no kick, and is 0 at an episode's first step.

    Args:
        kp: With `ki` and `kd`, the params. Negative if a larger action lowers the measurement.
        dt: The time between steps. `make_agent` takes the env's `dt` or `tau`, if it has one.
        limits: `(low, high)` for the output; by default the action space's bounds. Discrete
            actions stand for evenly spaced levels from low to high, by default from −1 to 1.
        derivative_filter: The time constant of a first-order filter on the derivative.
        index: The entry of the observation to control, or one for each entry of the action.
    """

    kp: Floats = 1.0
    ki: Floats = 0.0
    kd: Floats = 0.0
    _: KW_ONLY
    setpoint: Floats = 0.0
    dt: Positive = 1.0
    limits: Floats | None = None
    derivative_filter: NonNegative = 0.0

    param_names = ("kp", "ki", "kd")

    def setup(self) -> None:
        super().setup()
        if self.limits is not None and np.shape(self.limits)[:1] != (2,):
            raise ValueError(f"PID's limits are {self.limits}; expected (low, high).")
        low, high = self._limits()
        self._check_sizes(kp=self.kp, ki=self.ki, kd=self.kd, setpoint=self.setpoint, limit=low)
        if is_concrete(low) and np.any(low > high):
            raise ValueError(f"PID's limits are {self.limits}; expected the lower one first.")

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        dt = step_seconds(env)
        return super().from_env(env, **{"dt": 1.0 if dt is None else dt} | settings)

    def init_memory(self, params: PyTree) -> _PIDMemory:
        zeros = jnp.zeros(len(self.index))
        return _PIDMemory(zeros, zeros, zeros, jnp.asarray(False))

    def act(
        self, params: PyTree, memory: _PIDMemory, obs: jax.Array, noise: None, explore: bool
    ) -> Decision:
        measurement, (low, high) = self._measure(obs), self._limits()
        error = self.setpoint - measurement
        change = jnp.where(memory.started, memory.measurement - measurement, 0)
        slope = (self.derivative_filter * memory.slope + change) / (
            self.derivative_filter + self.dt
        )
        direct = params["kp"] * error + params["kd"] * slope
        integral = jnp.clip(
            memory.integral + params["ki"] * error * self.dt,
            jnp.minimum(memory.integral, low - direct),
            jnp.maximum(memory.integral, high - direct),
        )
        output = jnp.clip(direct + integral, low, high)
        if spaces.is_finite_set(self.action_space):
            levels = np.sort(spaces.all_actions(self.action_space))
            level = jnp.round((output - low) / (high - low) * (len(levels) - 1))
            output = jnp.asarray(levels)[level.astype(jnp.int32)]
        memory = _PIDMemory(integral, slope, measurement, jnp.asarray(True))
        return Decision(self._shaped(output, obs), memory)

    def _typical(self, params: PyTree) -> PyTree:
        """For a search: what size each gain would have if it were not zero."""
        size = jnp.abs(params["kp"]).max()
        size = jnp.where(size > 0, size, 1)
        sizes = {"kp": size, "ki": size / self.dt, "kd": size * self.dt}
        return jax.tree.map(jnp.full_like, params, sizes)

    def _limits(self) -> tuple[Any, Any]:
        if self.limits is not None:
            return self.limits[0], self.limits[1]
        if isinstance(self.action_space, Box):
            return self.action_space.low.ravel(), self.action_space.high.ravel()
        return (-np.inf, np.inf) if self.action_space is None else (-1.0, 1.0)


class BangBang(_Feedback):
    """Switches between two actions as obs[index] crosses the setpoint.

    Args:
        setpoint: With `hysteresis`, the params.
        hysteresis: How far past the setpoint the measurement must go to cause a switch.
        below: The action below the setpoint: by default the highest there is, or 1.
        above: The action above it: by default the lowest, or −1.
        index: The entry of the observation to control, or one for each entry of the action.
    """

    setpoint: Floats = 0.0
    hysteresis: Floats = 0.0
    _: KW_ONLY
    below: Floats | None = None
    above: Floats | None = None

    param_names = ("setpoint", "hysteresis")

    def setup(self) -> None:
        super().setup()
        below, above = self._actions()
        self._check_sizes(
            setpoint=self.setpoint, hysteresis=self.hysteresis, below=below, above=above
        )
        if spaces.is_finite_set(self.action_space) and is_concrete((below, above)):
            for action in (below, above):
                if not np.isin(action, spaces.all_actions(self.action_space)).all():
                    raise ValueError(f"BangBang's action {action} is not in {self.action_space}.")

    def init_memory(self, params: PyTree) -> jax.Array:
        """The side that the last action was for: −1 below, 1 above, or 0 at the start."""
        return jnp.zeros(len(self.index))

    def act(
        self, params: PyTree, memory: jax.Array, obs: jax.Array, noise: None, explore: bool
    ) -> Decision:
        is_below = self._measure(obs) < params["setpoint"] - memory * abs(params["hysteresis"])
        action = self._shaped(jnp.where(is_below, *self._actions()), obs)
        return Decision(action, jnp.where(is_below, -1.0, 1.0))

    def _actions(self) -> tuple[Any, Any]:
        space = self.action_space
        low: Any = -1.0
        high: Any = 1.0
        if isinstance(space, Box):
            low = np.where(space.bounded_below, space.low, np.minimum(space.high - 1, -1))
            high = np.where(space.bounded_above, space.high, np.maximum(low + 1, 1))
            low, high = low.ravel(), high.ravel()
        elif space is not None:
            low, high = spaces.all_actions(space).min(), spaces.all_actions(space).max()
        return high if self.below is None else self.below, low if self.above is None else self.above


def _check_observations(name: str, space: Any) -> None:
    if not isinstance(space, Box):
        raise MismatchError(f"{name} needs measurements from a Box, but got {space}.")


def _check_actions(name: str, space: Any) -> None:
    if not (spaces.is_continuous(space) or (spaces.is_finite_set(space) and not space.shape)):
        raise MismatchError(
            f"{name} needs actions from a Box of floats or a Discrete, but got {space}."
        )
