"""Networks from one feature vector to one output vector.

An architecture holds no arrays and compares by value, so it can be a static argument of `jit`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from deluca_lite.core import keys, small
from deluca_lite.core.compiling import drawn_once
from deluca_lite.nets._checks import one
from deluca_lite.nets.tanh import tanh

Layers = list[dict[str, Array]]

_HIDDEN_GAIN = math.sqrt(2)

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": tanh,
}


class Architecture(Protocol):
    """What an agent needs of a network. It must be hashable."""

    def init(self, key: Array, input_size: int, output_size: int, /) -> Any:
        """Parameters: a pytree of arrays."""

    def apply(self, params: Any, x: Array, /) -> Array:
        """The outputs [output_size] for one input [input_size]."""


@dataclass(frozen=True)
class Network:
    """A user's architecture: `init(key, input_size, output_size)` and `apply(params, x)`.

    Two are equal if they hold the same functions, so define those once, not at each call.
    """

    init: Callable[[Array, int, int], Any]
    apply: Callable[[Any, Array], Array]


@dataclass(frozen=True)
class MLP:
    """A multilayer perceptron, linear if `hidden` is empty.

    Weights start orthogonal, with gain √2 in hidden layers and `output_scale` in the last, and
    biases at 0. The parameters are a list of `{"w": [inputs, outputs], "b": [outputs]}`.
    """

    hidden: Sequence[int] = (64, 64)
    activation: str = "tanh"
    output_scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", layer_sizes(self.hidden))
        object.__setattr__(self, "output_scale", float(self.output_scale))
        check_activation(self.activation)

    def init(self, key: Array, input_size: int, output_size: int) -> Layers:
        hidden_key, output_key = keys.split(key)
        count = len(self.hidden)
        layer_keys = jnp.append(keys.split(hidden_key, count), output_key)
        gains = [_HIDDEN_GAIN] * count + [self.output_scale]
        return _init_layers(layer_keys, (input_size, *self.hidden, output_size), gains)

    def apply(self, params: Layers, x: Array) -> Array:
        return _apply_layer(params[-1], apply_hidden(params[:-1], x, self.activation))


def layer_sizes(hidden: Iterable[int]) -> tuple[int, ...]:
    sizes = tuple(hidden) if isinstance(hidden, Iterable) else None
    if sizes is None or not all(isinstance(n, Integral) and n > 0 for n in sizes):
        raise ValueError(
            f"Expected layer sizes as a sequence of positive integers, such as (64, 64), or () "
            f"for no layers, but got {hidden!r}."
        )
    return tuple(int(n) for n in sizes)


def check_activation(name: str) -> None:
    if name not in ACTIVATIONS:
        raise ValueError(
            f"Unknown activation {name!r}. Name one of {', '.join(ACTIVATIONS)}, "
            "or write your own Network."
        )


def init_hidden(key: Array, sizes: Sequence[int]) -> Layers:
    """Hidden layers between consecutive `sizes`, the first of which is the input's."""
    count = len(sizes) - 1
    return _init_layers(keys.split(key, count), sizes, [_HIDDEN_GAIN] * count)


def apply_hidden(layers: Layers, x: Array, activation: str) -> Array:
    for layer in layers:
        x = ACTIVATIONS[activation](_apply_layer(layer, x))
    return x


def _init_layers(layer_keys: Array, sizes: Sequence[int], gains: Sequence[float]) -> Layers:
    # A draw for each layer would be a kernel for each, and those are slow to compile.
    shapes = list(pairwise(sizes))
    most = max(map(math.prod, shapes), default=0)
    normals = drawn_once(jax.vmap(lambda key: jax.random.normal(key, (most,)))(layer_keys))
    return [
        {"w": gain * _orthogonal(row, *shape), "b": jnp.zeros(shape[1])}
        for row, shape, gain in zip(normals, shapes, gains, strict=True)
    ]


def _orthogonal(normals: Array, rows: int, columns: int) -> Array:
    """Uniform among the matrices with orthonormal rows or columns (Mezzadri 2007)."""
    q, r = jnp.linalg.qr(normals[: rows * columns].reshape(max(rows, columns), -1))
    q *= jnp.sign(jnp.tril(r).sum(axis=0, keepdims=True))  # r's diagonal, without a gather
    return q.T if rows < columns else q


def _apply_layer(layer: dict[str, Array], x: Array) -> Array:
    x = one("input", x, layer["w"].shape[:1])
    if len(x) > small.UNROLL_LIMIT:
        return x @ layer["w"] + layer["b"]
    return sum((x[i] * layer["w"][i] for i in range(len(x))), layer["b"])
