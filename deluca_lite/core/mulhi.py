"""A way round a fault of JAX before 0.12.1, which cannot compile Philox keys in a sharded program.

Its partitioner does not know the `mulhi` operation, so that is spelt as a widening product. The
results are the same. Delete this file once the oldest supported JAX is 0.12.1.
"""

from typing import Any

import jax
import numpy as np
from jax.extend.mlir.dialects import chlo
from jax.interpreters import mlir


def _widening_product(x: jax.Array, y: jax.Array) -> jax.Array:
    with jax.enable_x64(True):
        product = jax.lax.mul(x.astype(np.uint64), y.astype(np.uint64))
        return jax.lax.shift_right_logical(product, np.uint64(32)).astype(np.uint32)


def _lower(context: Any, x: Any, y: Any) -> Any:
    (result,) = context.avals_out
    if result.dtype == np.uint32:
        return mlir.lower_fun(_widening_product, multiple_results=False)(context, x, y)
    broadcast = mlir.lower_fun(jax.numpy.broadcast_arrays, multiple_results=True)
    return [chlo.mulhi(*broadcast(context.replace(avals_out=[result] * 2), x, y))]


def mend() -> None:
    if jax.__version_info__ < (0, 12, 1):
        for platform in ("cpu", "cuda", "rocm"):
            mlir.register_lowering(jax.lax.mulhi_p, _lower, platform=platform)
