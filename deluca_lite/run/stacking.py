"""Stacking a loop's outputs. On a GPU each costs a launch a step, so small ones share one."""

from collections.abc import Callable
from typing import Any

import jax

from deluca_lite.core.parcel import Parcel
from deluca_lite.core.tracing import PyTree, is_float

_MOST_PACKED = 2**18
"""Numbers in one output of a step. Unpacking more would take longer than a launch."""


def scan(step: Callable[..., Any], carry: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
    """`jax.lax.scan`, with the same results and derivatives."""
    if jax.default_backend() != "gpu":
        return jax.lax.scan(step, carry, inputs)

    def step_and_pack(carry: PyTree, inputs: PyTree) -> Any:
        carry, row = step(carry, inputs)
        small = {i: leaf for i, leaf in enumerate(jax.tree.leaves(row)) if _is_small(leaf)}
        return carry, (row, Parcel.of(small) if small else None)

    # XLA drops the plain stacks that nothing reads.
    carry, (rows, parcels) = jax.lax.scan(step_and_pack, carry, inputs)
    if parcels is None:
        return carry, rows
    leaves, structure = jax.tree.flatten(rows)
    for i, unpacked in jax.vmap(Parcel.unpack)(parcels).items():
        leaves[i] = _in_place_of(leaves[i], unpacked) if is_float(unpacked) else unpacked
    return carry, jax.tree.unflatten(structure, leaves)


def _is_small(leaf: Any) -> bool:
    is_plain = isinstance(leaf, jax.Array) and getattr(leaf.dtype, "kind", None) in tuple("biuf")
    return is_plain and 0 < leaf.size <= _MOST_PACKED


@jax.custom_jvp
def _in_place_of(plain: jax.Array, unpacked: jax.Array) -> jax.Array:
    """`unpacked`, with the derivatives of its equal `plain`. None pass through a parcel."""
    return unpacked


_in_place_of.defjvp(lambda values, tangents: (_in_place_of(*values), tangents[0]))
