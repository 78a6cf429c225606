"""Networks applied to a whole batch, for the inner loop of a learner.

On a CPU, XLA multiplies faster with the weights on the right than with the batch there. The
gradient of the weights then has a transposed left operand, which is slow on JAX 0.10. So the
narrower factor is transposed first, and barriers keep XLA from folding that back into the product.
Only reverse-mode derivatives are defined.
"""

from typing import Any

import jax
from jax import Array
from jax.lax import optimization_barrier

from deluca_lite.nets.dueling import Dueling, dueling_q
from deluca_lite.nets.mlp import ACTIVATIONS, MLP, Architecture, Layers


def apply_batch(network: Architecture, params: Any, x: Array) -> Array:
    """`network.apply` for each row of `x`."""
    if type(network) is MLP:
        return _affine(params[-1], _hidden(params[:-1], x, network.activation))
    if type(network) is Dueling:
        x = _hidden(params["shared"], x, network.activation)
        value = apply_batch(network.value, params["value"], x)
        advantages = apply_batch(network.advantage, params["advantage"], x)
        return jax.vmap(dueling_q)(value, advantages.reshape(*value.shape, -1)).reshape(len(x), -1)
    return jax.vmap(network.apply, (None, 0))(params, x)


def _hidden(layers: Layers, x: Array, activation: str) -> Array:
    for layer in layers:
        x = ACTIVATIONS[activation](_affine(layer, x))
    return x


def _affine(layer: dict[str, Array], x: Array) -> Array:
    return _product(x, layer["w"]) + layer["b"][None]


@jax.custom_vjp
def _product(x: Array, w: Array) -> Array:
    return x @ w


def _product_gradients(factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, w = factors
    if x.shape[1] <= gradient.shape[1]:
        of_w = _transposed(x) @ gradient
    else:
        of_w = optimization_barrier(_transposed(gradient) @ x).T
    return gradient @ _transposed(w), of_w


def _transposed(matrix: Array) -> Array:
    return optimization_barrier(matrix.T)


_product.defvjp(lambda x, w: (_product(x, w), (x, w)), _product_gradients)
