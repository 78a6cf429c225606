"""Writing a large result on a CPU into the memory of an earlier one that nothing reads any more.

Only an array that XLA allocated can be written again, and none tells whether it has aliases. So we
keep that array, and the user gets another over the same memory, whose end can be seen.
"""

import gc
import weakref
from typing import Any

import jax
import numpy as np

from deluca_lite.core.tracing import PyTree
from deluca_lite.run import pages

_spares: dict[int, jax.Array] = {}
"""By a leaf's position in its result, so that there is at most one result's worth."""


def lend(result: PyTree) -> PyTree:
    """`result` without a copy. Each leaf becomes a spare once the user has let go of it."""
    leaves, structure = jax.tree.flatten(result)
    return jax.tree.unflatten(structure, [_lend(*item) for item in enumerate(leaves)])


def blank(shapes: PyTree, mesh: Any, axis: int) -> PyTree:
    """As `pages.blank`, but spares stand in where they fit. The other spares are freed."""
    gc.collect(0)  # JAX puts off letting go of NumPy's memory, at most until a collection
    leaves, structure = jax.tree.flatten(shapes)
    spares = [_take_spare(position, leaf, mesh) for position, leaf in enumerate(leaves)]
    _spares.clear()
    # Even an array that is never written would cost a cleared huge page or two.
    missing = [leaf for leaf, spare in zip(leaves, spares, strict=True) if spare is None]
    new = iter(pages.blank(missing, mesh, axis) if missing else ())
    return jax.tree.unflatten(structure, [next(new) if s is None else s for s in spares])


def _take_spare(position: int, like: jax.ShapeDtypeStruct, mesh: Any) -> jax.Array | None:
    spare = _spares.pop(position, None)
    if spare is None or spare.is_deleted():
        return None
    place = getattr(spare.sharding, "mesh", spare.sharding) if spare.committed else None
    return spare if (spare.shape, spare.dtype, place) == (like.shape, like.dtype, mesh) else None


class _Loan:
    """Alive for as long as any array, in JAX or NumPy, shows the memory of one leaf."""

    def view(self, shard: np.ndarray) -> np.ndarray:
        return np.asarray(_Base(self, shard)).view(shard.dtype)


class _Base:
    """The base of a view. NumPy would skip over an array here, and so drop the loan."""

    def __init__(self, loan: _Loan, shard: np.ndarray) -> None:
        self._loan, self.__array_interface__ = loan, shard.__array_interface__


def _lend(position: int, array: jax.Array) -> jax.Array:
    shards = {shard.device: np.asarray(shard.data) for shard in array.addressable_shards}

    def take_back() -> None:
        for shard in shards.values():
            pages.let_system_reclaim(shard)
        _spares[position] = array

    loan = _Loan()
    weakref.finalize(loan, take_back).atexit = False
    views = [loan.view(shard) for shard in shards.values()]
    if not array.committed:
        return jax.device_put(views[0])
    parts = jax.device_put(views, list(shards))
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, parts)
