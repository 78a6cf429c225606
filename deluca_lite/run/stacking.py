"""Stacking a loop's outputs. On a GPU each costs a launch a step, so small ones share one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from deluca_lite.core.parcel import Parcel
from deluca_lite.core.small import UNROLL_LIMIT
from deluca_lite.core.tracing import PyTree, is_float

_MOST_PACKED = 2**18
"""Numbers in one output of a step. Unpacking more would take longer than a launch."""


def scan(
    step: Callable[..., Any], carry: PyTree, inputs: PyTree, in_columns: bool = False
) -> tuple[PyTree, PyTree]:
    """`jax.lax.scan`, with the same results and derivatives.

    `in_columns` suits a step that XLA makes one kernel of. It costs one with a network about 5%.
    """
    if jax.default_backend() != "gpu":
        return jax.lax.scan(step, carry, inputs)

    def step_and_pack(carry: PyTree, inputs: PyTree) -> Any:
        carry, row = step(carry, inputs)
        small = {i: [leaf] for i, leaf in enumerate(jax.tree.leaves(row)) if _is_small(leaf)}
        if in_columns:  # else the write repeats the step, from copies of the old carry
            small = {i: _columns(jax.lax.stop_gradient(leaf)) for i, (leaf,) in small.items()}
            small = jax.lax.optimization_barrier(small)
        return carry, (row, Parcel.of(small) if small else None)

    # XLA drops the plain stacks that nothing reads.
    carry, (rows, parcels) = jax.lax.scan(step_and_pack, carry, inputs)
    if parcels is None:
        return carry, rows
    leaves, structure = jax.tree.flatten(rows)
    for i, parts in jax.vmap(Parcel.unpack)(parcels).items():
        unpacked = jnp.stack(parts, axis=-1).reshape(leaves[i].shape)
        leaves[i] = _in_place_of(leaves[i], unpacked) if is_float(unpacked) else unpacked
    return carry, jax.tree.unflatten(structure, leaves)


def _is_small(leaf: Any) -> bool:
    is_plain = isinstance(leaf, jax.Array) and getattr(leaf.dtype, "kind", None) in tuple("biuf")
    return is_plain and 0 < leaf.size <= _MOST_PACKED


def _columns(leaf: jax.Array) -> list[jax.Array]:
    """Short vectors as an array for each entry, which the step's own kernel can then write."""
    is_short = leaf.ndim == 2 and leaf.shape[1] <= UNROLL_LIMIT
    return list(jnp.unstack(leaf, axis=1)) if is_short else [leaf]


@jax.custom_jvp
def _in_place_of(plain: jax.Array, unpacked: jax.Array) -> jax.Array:
    """`unpacked`, with the derivatives of its equal `plain`. None pass through a parcel."""
    return unpacked


_in_place_of.defjvp(lambda values, tangents: (_in_place_of(*values), tangents[0]))
