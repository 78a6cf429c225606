"""Networks applied to a whole batch, for the inner loop of a learner.

On a CPU, XLA multiplies faster with the weights on the right than with the batch there. The
gradient of the weights then has a transposed left operand, which is slow there. So the
narrower factor is transposed first, and barriers keep XLA from folding that back into the product.
Only reverse-mode derivatives are defined for those products.
"""

import functools
import operator
from typing import Any

import jax
from jax import Array
from jax.lax import optimization_barrier

from deluca_lite.core.compiling import has_tiled_kernels
from deluca_lite.core.small import UNROLL_LIMIT
from deluca_lite.nets.dueling import Dueling, dueling_q
from deluca_lite.nets.mlp import ACTIVATIONS, MLP, Architecture, Layers

_BLOCK_ROWS = 128
_BLOCKED_WIDTHS = range(32, 129)
"""Narrower layers gain nothing from blocks, and wider ones have too large a product for each."""


def apply_batch(network: Architecture, params: Any, x: Array) -> Array:
    """`network.apply` for each row of `x`."""
    if type(network) is MLP:
        return _affine(params[-1], _hidden(params[:-1], x, network.activation))
    if type(network) is Dueling:
        x = _hidden(params["shared"], x, network.activation)
        value = apply_batch(network.value, params["value"], x)
        advantages = apply_batch(network.advantage, params["advantage"], x)
        return jax.vmap(dueling_q)(value, advantages.reshape(*value.shape, -1)).reshape(len(x), -1)
    return apply_plainly(network, params, x)


def apply_plainly(network: Architecture, params: Any, x: Array) -> Array:
    """`apply_batch` without its tuning, so that it has forward-mode derivatives too."""
    return jax.vmap(network.apply, (None, 0))(params, x)


def _hidden(layers: Layers, x: Array, activation: str) -> Array:
    for layer in layers:
        x = ACTIVATIONS[activation](_affine(layer, x))
    return x


def _affine(layer: dict[str, Array], x: Array) -> Array:
    return _product(x, layer["w"]) + layer["b"][None]


def _times(x: Array, w: Array) -> Array:
    if x.shape[1] <= UNROLL_LIMIT and jax.default_backend() == "gpu":
        # A sum joins the kernel that reads it, where a product would be a kernel of its own.
        terms = (x[:, i, None] * row[None] for i, row in enumerate(w))
        return functools.reduce(operator.add, terms)
    return x @ w


def _product_gradients(factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, w = factors
    return _times(gradient, _transposed(w)), _weights_gradient(x, gradient)


def _weights_gradient(x: Array, gradient: Array) -> Array:
    """`x.T @ gradient`."""
    (rows, inputs), outputs = x.shape, gradient.shape[1]
    fits_blocks = rows % _BLOCK_ROWS == 0 and all(n in _BLOCKED_WIDTHS for n in (inputs, outputs))
    if fits_blocks and has_tiled_kernels():  # a block stays in the cache, and needs no transpose
        left = x.reshape(-1, _BLOCK_ROWS, inputs).swapaxes(1, 2)
        return optimization_barrier(left @ gradient.reshape(-1, _BLOCK_ROWS, outputs)).sum(axis=0)
    if inputs <= outputs:
        return _transposed(x) @ gradient
    return optimization_barrier(_transposed(gradient) @ x).T


def _transposed(matrix: Array) -> Array:
    return optimization_barrier(matrix.T)


_product = jax.custom_vjp(_times)
_product.defvjp(lambda x, w: (_times(x, w), (x, w)), _product_gradients)
