"""The draws of `jax.random`, number for number, in forms that a CPU vectorises across envs."""

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core.compiling import drawn_once
from deluca_lite.core.small import PAIRWISE_LIMIT
from deluca_lite.core.tracing import float_dtype

_LONGEST_SHORT = 16
"""XLA vectorises along a longer vector by itself."""


def normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """`jax.random.normal(key, shape)`."""
    is_short = len(shape) == 1 and 1 < shape[0] <= _LONGEST_SHORT
    if not is_short or jax.default_backend() != "cpu":
        return jax.random.normal(key, shape)
    draw = jax.custom_batching.custom_vmap(lambda key: jax.random.normal(key, shape))
    draw.def_vmap(lambda count, batched, keys: (_normal_columns(keys, *shape).T, True))
    return draw(key)


def _normal_columns(keys: jax.Array, size: int) -> jax.Array:
    """`[size, keys]`. With the short axis last, each number would be hashed on its own."""
    dtype = float_dtype()
    lowest = np.nextafter(dtype.type(-1), dtype.type(0))
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (size,), dtype, lowest), out_axes=1)
    return dtype.type(np.sqrt(2)) * jax.lax.erf_inv(drawn_once(uniform(keys)))


def choice(key: jax.Array, probs: jax.Array) -> jax.Array:
    """`jax.random.choice(key, len(probs), p=probs)`, as int32. Its bisection is never fused."""
    if len(probs) > PAIRWISE_LIMIT:
        return jax.random.choice(key, len(probs), p=probs).astype(jnp.int32)
    bounds = jnp.cumsum(jnp.asarray(probs, jnp.result_type(jnp.asarray(probs), float)))
    mark = bounds[-1] * (1 - jax.random.uniform(key, dtype=bounds.dtype))
    return sum(((bound < mark).astype(jnp.int32) for bound in bounds[:-1]), jnp.int32(0))
