"""What pushes an `LDS` about."""

import copy
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core.errors import unknown
from deluca_lite.core.module import Module
from deluca_lite.core.settings import Floats, Rule, number


class Disturbance(Module):
    """A signal w_t. Its `scale` is one number, or one for each coordinate of the state."""

    scale: Floats = 1.0

    def draw(self, time: jax.Array, previous: jax.Array, key: jax.Array) -> Any:
        """w at step `time` of the episode, given the one before."""
        raise NotImplementedError


class Gaussian(Disturbance):
    """Independent normal draws, with the standard deviation `scale`."""

    def draw(self, time: jax.Array, previous: jax.Array, key: jax.Array) -> jax.Array:
        return self.scale * jax.random.normal(key, previous.shape)


class Constant(Disturbance):
    """w_t = scale."""

    def draw(self, time: jax.Array, previous: jax.Array, key: jax.Array) -> Any:
        return self.scale


class Sinusoid(Disturbance):
    """w_t = scale · sin(frequency · t + phase), in radians."""

    frequency: float = 0.1
    phase: float = 0.0

    def draw(self, time: jax.Array, previous: jax.Array, key: jax.Array) -> jax.Array:
        return self.scale * jnp.sin(self.frequency * time + self.phase)


class RandomWalk(Disturbance):
    """A sum of independent normal steps, each with the standard deviation `scale`."""

    def draw(self, time: jax.Array, previous: jax.Array, key: jax.Array) -> jax.Array:
        return previous + self.scale * jax.random.normal(key, previous.shape)


class _FromFunction(Disturbance):
    function: Callable[..., Any] | None = None

    def draw(self, time: jax.Array, previous: jax.Array, key: jax.Array) -> jax.Array:
        assert self.function is not None
        try:
            return self.scale * jnp.asarray(self.function(time, key), previous.dtype)
        except TypeError as error:  # which includes JAX's errors about traced values
            raise TypeError(
                "The disturbance function failed; expected function(t, key), written with "
                f"jax.numpy and jax.random, since t is traced. {error}"
            ) from error


_BY_NAME: dict[str, Callable[[], Disturbance | None]] = {
    "none": lambda: None,
    "gaussian": Gaussian,
    "constant": Constant,
    "sinusoid": Sinusoid,
    "random_walk": RandomWalk,
}
_RECORDING = number("a Disturbance, a function or a finite [steps, n] array", np.isfinite, False)


def _convert(label: str, value: Any) -> Any:
    if value is None or isinstance(value, Disturbance):
        return copy.copy(value)
    if isinstance(value, str):
        if value not in _BY_NAME:
            raise ValueError(unknown("disturbance", value, _BY_NAME))
        return _BY_NAME[value]()
    if isinstance(value, type):
        raise TypeError(f"{label} is a class; expected an instance, as in {value.__name__}().")
    return _FromFunction(function=value) if callable(value) else _RECORDING.convert(label, value)


type AnyDisturbance = Annotated[Any, Rule(_convert, traced=True)]
