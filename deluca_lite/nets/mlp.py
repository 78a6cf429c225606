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
from deluca_lite.nets._checks import one

Layers = list[dict[str, Array]]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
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
        sizes = (input_size, *self.hidden)
        last = _init_layer(output_key, sizes[-1], output_size, self.output_scale)
        return [*init_hidden(hidden_key, sizes), last]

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
    return [
        _init_layer(keys.fold_in(key, i), inputs, outputs, math.sqrt(2))
        for i, (inputs, outputs) in enumerate(pairwise(sizes))
    ]


def apply_hidden(layers: Layers, x: Array, activation: str) -> Array:
    for layer in layers:
        x = ACTIVATIONS[activation](_apply_layer(layer, x))
    return x


def _init_layer(key: Array, inputs: int, outputs: int, gain: float) -> dict[str, Array]:
    w = jax.nn.initializers.orthogonal(gain)(key, (inputs, outputs), jnp.result_type(float))
    return {"w": w, "b": jnp.zeros(outputs)}


def _apply_layer(layer: dict[str, Array], x: Array) -> Array:
    x = one("input", x, layer["w"].shape[:1])
    if len(x) > small.UNROLL_LIMIT:
        return x @ layer["w"] + layer["b"]
    return sum((x[i] * layer["w"][i] for i in range(len(x))), layer["b"])
