"""The draws of `jax.random`, number for number, in forms that a CPU vectorises across envs."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl

from deluca_lite.core import keys
from deluca_lite.core.compiling import fence
from deluca_lite.core.small import PAIRWISE_LIMIT
from deluca_lite.core.tracing import PyTree

_LONGEST_SHORT = 15
"""XLA vectorises along a longer draw by itself."""


def vectorised[Tree](function: Callable[[PyTree], Tree], noise: PyTree) -> Tree:
    """`function(noise)`, with keys that draw the same numbers, but faster when mapped over envs.

    Those have a dtype of their own. A function that mixes them with others gets the plain ones.
    """

    def convert(leaf: Any) -> Any:
        if not keys.is_ours(leaf):
            return leaf
        return jax.random.wrap_key_data(jax.random.key_data(leaf), impl=_VECTORISED)

    if jax.default_backend() == "cpu":
        # Any other error comes again below. The jit keeps a failed trace out of the program.
        with contextlib.suppress(Exception):
            return jax.jit(lambda: function(jax.tree.map(convert, noise)), inline=True)()
    return function(noise)


def _bits(data: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    """The envs' axis goes last. With a short one there, XLA would hash each number on its own."""

    def draw(data: jax.Array) -> jax.Array:
        return jax.random.bits(keys.wrap(data), shape, jnp.dtype(f"uint{width}"))

    def draw_all(count: int, is_mapped: Any, data: jax.Array) -> tuple[jax.Array, bool]:
        bits = fence(jax.vmap(draw, out_axes=-1)(data))
        return jnp.moveaxis(jax.lax.optimization_barrier(bits), -1, 0), True

    if not 1 < math.prod(shape) <= _LONGEST_SHORT:
        return draw(data)
    mappable = jax.custom_batching.custom_vmap(draw)
    mappable.def_vmap(draw_all)
    return mappable(data)


_VECTORISED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl=keys.KIND)),
    split=lambda data, shape: jax.random.key_data(jax.random.split(keys.wrap(data), shape)),
    fold_in=lambda data, number: jax.random.key_data(jax.random.fold_in(keys.wrap(data), number)),
    random_bits=_bits,
    name="vectorised_philox",
    tag="vectorised_philox",
)


def choice(key: jax.Array, probs: jax.Array) -> jax.Array:
    """`jax.random.choice(key, len(probs), p=probs)`, as int32. Its bisection is never fused."""
    if len(probs) > PAIRWISE_LIMIT:
        return jax.random.choice(key, len(probs), p=probs).astype(jnp.int32)
    bounds = jnp.cumsum(jnp.asarray(probs, jnp.result_type(jnp.asarray(probs), float)))
    mark = bounds[-1] * (1 - jax.random.uniform(key, dtype=bounds.dtype))
    return sum(((bound < mark).astype(jnp.int32) for bound in bounds[:-1]), jnp.int32(0))
