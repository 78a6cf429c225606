"""Gymnasium spaces as JAX sees them: floats of the default dtype, int32, dicts and tuples."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from deluca_lite.core.errors import MismatchError
from deluca_lite.core.tracing import PyTree, float_dtype

_ARRAY_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)


class Choices(Space[Any]):
    """A finite list of action values, which need not be consecutive, whole or scalar."""

    def __init__(self, values: Any) -> None:
        self.values = np.array(values)
        if self.values.dtype.kind not in "iuf" or not self.values.ndim or not self.values.size:
            raise ValueError(f"Got the actions {values!r}; expected a non-empty list of numbers.")
        if not np.isfinite(self.values).all() or len(np.unique(self.values, axis=0)) < len(values):
            raise ValueError(f"Got the actions {values!r}; expected distinct, finite values.")
        self.n = len(self.values)
        super().__init__(self.values.shape[1:], self.values.dtype)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        return self.values[self.np_random.integers(self.n)]

    def contains(self, x: Any) -> bool:
        return any(np.array_equal(x, value) for value in self.values)

    def __repr__(self) -> str:
        return f"Choices({self.values.tolist()})"


def as_space(space: Space | Sequence[Any]) -> Space:
    """A space, from a space or a list of action values."""
    if isinstance(space, Space):
        return space
    choices = Choices(space)
    values = choices.values
    if values.ndim == 1 and values.dtype.kind in "iu" and np.all(np.diff(values) == 1):
        return Discrete(choices.n, start=int(values[0]))
    return choices


def symmetric_box(*limits: float) -> Box:
    """The Box from `-limits` to `limits`."""
    high = np.array(limits, np.float32)
    return Box(-high, high)


def is_finite_set(space: Space | None) -> bool:
    return isinstance(space, Discrete | Choices)


def require_finite_set(agent: str, space: Space | None) -> None:
    if not is_finite_set(space):
        raise MismatchError(
            f"{agent} needs a Discrete action space or a list of action values, but got {space}."
        )


def is_continuous(space: Space | None) -> bool:
    return isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)


def all_actions(space: Any) -> np.ndarray:
    """The values of a Discrete or Choices space, by index."""
    return space.values if isinstance(space, Choices) else np.arange(space.n) + space.start


def action_at(space: Any, index: jax.Array) -> jax.Array:
    if isinstance(space, Choices):
        return jnp.asarray(space.values, _jax_dtype(space))[index]
    return index + int(space.start)


def matches(space: Any, action: jax.Array) -> jax.Array:
    """For each value of a Discrete or Choices space, whether it is `action`."""
    values = jnp.asarray(all_actions(space), _jax_dtype(space))
    return (values == action[None]).reshape(len(values), -1).all(axis=1)


def map_space(function: Callable[..., Any], space: Space, *values: Any) -> PyTree:
    """`function(part, *values_of_that_part)` over the parts of a Dict or Tuple space."""
    if type(space) in _ARRAY_SPACES:  # the common case, ahead of the slow checks against ABCs
        return function(space, *values)
    if isinstance(space, Dict):
        for value in values:
            if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
                raise ValueError(f"Got {value!r}; expected a dict with the keys of {space}.")
        return {k: map_space(function, s, *(v[k] for v in values)) for k, s in space.items()}
    if isinstance(space, Tuple):
        for value in values:
            if not isinstance(value, tuple | list) or len(value) != len(space):
                raise ValueError(f"Got {value!r}; expected a tuple with the parts of {space}.")
        return tuple(map_space(function, *parts) for parts in zip(space, *values, strict=True))
    if not isinstance(space, (*_ARRAY_SPACES, Choices)):
        raise TypeError(
            f"Got the space {space!r}; expected Box, Discrete, MultiDiscrete or MultiBinary, or a "
            "Dict or Tuple of them. Wrap the env so that it gives arrays of a fixed shape."
        )
    return function(space, *values)


def _jax_dtype(part: Any) -> np.dtype:
    return float_dtype() if part.dtype.kind == "f" else np.dtype(np.int32)


def example(space: Space) -> PyTree:
    """Zeros with the shapes and dtypes that values of `space` have in JAX."""
    return map_space(lambda part: np.zeros(part.shape, _jax_dtype(part)), space)


def without_bounds(space: Space) -> Space:
    """`space` with every float Box unbounded, for use where only shapes and sizes may matter."""
    if isinstance(space, Dict):
        return Dict([(key, without_bounds(part)) for key, part in space.items()])
    if isinstance(space, Tuple):
        return Tuple([without_bounds(part) for part in space])
    if isinstance(space, Box) and space.dtype.kind == "f":
        return Box(-np.inf, np.inf, space.shape, space.dtype.type)
    return space


def to_jax(space: Space | None, value: Any, what: str, batched: bool = False) -> PyTree:
    """`value` in JAX's dtypes, its shape checked. NumPy values stay on the host.

    With `batched`, any leading axes are allowed. Without a space, any numbers are.
    """

    def convert(part: Any, leaf: Any) -> Any:
        leaf = _as_numbers(leaf, what)
        shape = part.shape
        if leaf.shape != shape and not (batched and leaf.shape[leaf.ndim - len(shape) :] == shape):
            if batched or leaf.size != 1 or np.prod(shape) != 1:
                raise ValueError(
                    f"The {what} has shape {leaf.shape}; expected {shape}, as in {part}."
                )
            leaf = leaf.reshape(shape)
        dtype = _jax_dtype(part)
        if dtype.kind == "i" and isinstance(leaf, np.ndarray):
            _check_member(part, leaf, what)
        if leaf.dtype.itemsize > dtype.itemsize:
            with np.errstate(over="ignore"):  # too large is infinite, which callers report
                return leaf.astype(dtype)
        return leaf.astype(dtype)

    if space is not None:
        return map_space(convert, space, value)
    leaves = jax.tree.map(
        lambda leaf: _as_numbers(leaf, what), value, is_leaf=lambda x: not isinstance(x, dict)
    )
    return jax.tree.map(lambda x: x.astype(float_dtype()) if x.dtype.kind == "f" else x, leaves)


def fed_outcome(reward: Any, next_obs: Any, terminated: Any, truncated: Any, dtype: Any) -> Any:
    """The arguments of `feed`, with the reward in `dtype` and the flags as booleans."""
    is_plain = type(reward) is float and abs(reward) < 1e38
    return (
        dtype.type(reward) if is_plain else _fed_scalar(reward, "reward", dtype),
        next_obs,
        terminated if type(terminated) is bool else _fed_scalar(terminated, "terminated", bool),
        truncated if type(truncated) is bool else _fed_scalar(truncated, "truncated", bool),
    )


def _fed_scalar(value: Any, name: str, dtype: Any) -> Any:
    array = value if isinstance(value, jax.core.Tracer) else np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(
            f"feed() got {name}={value!r}; expected a single value. The order is "
            "feed(reward, next_obs, terminated, truncated), for one env."
        )
    with np.errstate(over="ignore"):  # too large for float32 is infinite, and reported as such
        return array.astype(dtype).reshape(())[()]


def in_range(space: Space, action: PyTree) -> Any:
    """Whether the discrete parts of a traced action lie in `space`."""

    def check(part: Any, value: Any) -> Any:
        if not isinstance(part, Discrete | MultiDiscrete | MultiBinary):
            return True
        return jnp.all(within(part, value))

    return functools.reduce(operator.and_, jax.tree.leaves(map_space(check, space, action)), True)


def bounds(part: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each entry of a Box or a discrete space."""
    if isinstance(part, Discrete | MultiDiscrete):
        count = part.n if isinstance(part, Discrete) else part.nvec
        return np.asarray(part.start), np.asarray(part.start + count - 1)
    if isinstance(part, MultiBinary):
        return np.zeros(part.shape, int), np.ones(part.shape, int)
    return part.low, part.high


def within(part: Any, value: Any) -> Any:
    low, high = bounds(part)
    return (value >= low) & (value <= high)


def _as_numbers(value: Any, what: str) -> Any:
    if type(value) is not np.ndarray:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            return jnp.asarray(value)
        try:
            value = np.asarray(value)
        except ValueError:
            raise ValueError(
                f"The {what} {value!r} is no array. If it is the pair that env.reset() returns, "
                "unpack it: obs, info = env.reset()."
            ) from None
    if value.dtype.kind not in "biuf":
        raise TypeError(f"The {what} is {value!r}; expected numbers.")
    return value


def _check_member(part: Any, value: np.ndarray, what: str) -> None:
    inside = np.isfinite(value) if isinstance(part, Box | Choices) else within(part, value)
    if not (inside.all() and (value.dtype.kind != "f" or (value == np.round(value)).all())):
        raise ValueError(f"The {what} {value.tolist()} is not in the {what} space {part}.")
    if _may_wrap(part, value) and not -(2**31) <= int(value.min()) <= int(value.max()) < 2**31:
        warnings.warn(
            f"An {what} from {part} does not fit the 32 bits in which integers are kept, and wraps "
            "around. Subtract an offset in the env, or give it a space of floats.",
            stacklevel=1,
        )


def _may_wrap(part: Any, value: np.ndarray) -> bool:
    if isinstance(part, Discrete):  # the usual case, in which a Python loop need not look again
        return abs(int(part.start)) + int(part.n) > 2**31
    return value.size > 0 and not np.can_cast(value.dtype, np.int32)


def to_host(space: Space | None, value: PyTree) -> Any:
    """`value` as Gymnasium passes it: Python numbers for finite sets, else NumPy arrays."""

    def convert(part: Any, leaf: Any) -> Any:
        if isinstance(part, Choices):  # the value as given, not its float32 rounding
            distance = np.abs(part.values - np.asarray(leaf)).reshape(part.n, -1).sum(axis=1)
            choice = part.values[distance.argmin()]
            return choice.copy() if part.shape else choice.item()
        array = np.asarray(leaf)
        if isinstance(part, Discrete):
            return int(array.item())
        return in_dtype_of(part, array.reshape(part.shape))

    return jax.tree.map(np.array, value) if space is None else map_space(convert, space, value)


def in_dtype_of(part: Any, values: np.ndarray) -> np.ndarray:
    """A copy of `values`. One at a float64 Box's bound, as float32 rounds that, stays inside."""
    cast = values.astype(part.dtype)
    if cast.dtype != np.float64 or values.dtype != np.float32:
        return cast
    with np.errstate(over="ignore"):
        inside = (values >= part.low.astype(np.float32)) & (values <= part.high.astype(np.float32))
    return np.where(inside, cast.clip(part.low, part.high), cast)
