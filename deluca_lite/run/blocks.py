"""The loop of a rollout, whose random inputs are drawn in blocks of steps."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from deluca_lite.core import sharding
from deluca_lite.core.compiling import has_tiled_kernels
from deluca_lite.core.tracing import PyTree
from deluca_lite.run import stacking

_MOST_DRAWN = 2**22
"""Env steps in a block. Changing it changes what a seed draws in larger rollouts."""

_MOST_IN_A_KERNEL = 4096
"""Env steps. A loop that keeps many more is not compiled as one kernel."""

_SHORTEST = 16
"""Steps in a scan that is worth a kernel. It takes twice as many to be worth a remainder."""


def scan(
    step: Callable[..., Any],
    carry: PyTree,
    draw: Callable[..., PyTree],
    shape: tuple[int, int],
    mesh: Any,
    into: PyTree,
) -> PyTree:
    """The stacked outputs of what `fused.plan_steps` plans, for the `shape` (length, envs).

    Given a mesh and arrays to write `into`, it touches little other memory: it holds one block of
    draws at a time, and skips the pass in which `lax.scan` fills its outputs with zeros. A lone
    device is faster without that. The results are the same either way.
    """
    length, num_envs = shape
    blocks = math.ceil(length / max(_MOST_DRAWN // num_envs, 1))
    size = math.ceil(length / blocks)
    if mesh is None or into is None:
        plain = sharding.spread(functools.partial(_stack, step), mesh, (0, 1), 1)
        return plain(carry, _draw_all(draw, blocks, size, length))

    write = sharding.spread(functools.partial(_write, step), mesh, (0, 1, 1, None, None), (0, 1))

    def run_block(block: Any, loop: PyTree) -> PyTree:
        start = block * size
        return write(*loop, draw(size, block), start, jnp.minimum(size, length - start))

    return jax.lax.fori_loop(0, blocks, run_block, (carry, into))[1]


def _draw_all(draw: Callable[..., PyTree], blocks: int, size: int, length: int) -> PyTree:
    if blocks == 1:
        return draw(length)
    drawn = jax.vmap(functools.partial(draw, size))(jnp.arange(blocks))
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:length], drawn)


def _stack(step: Callable[..., Any], carry: PyTree, inputs: PyTree) -> PyTree:
    """The outputs of `lax.scan`, from a loop of short ones where that is faster."""
    length, num_envs = jax.tree.leaves(inputs)[0].shape[:2]
    size = _short_length(length, num_envs)
    if size == length:
        return stacking.scan(step, carry, inputs, in_columns=True)[1]
    count, rest = divmod(length, size)

    def fold(leaf: jax.Array) -> jax.Array:
        return leaf[: count * size].reshape(count, size, *leaf.shape[1:])

    short_scan = functools.partial(jax.lax.scan, step)
    carry, outputs = jax.lax.scan(short_scan, carry, jax.tree.map(fold, inputs))
    outputs = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), outputs)
    if not rest:
        return outputs
    # Padding would compile sooner, but NaN in a step past the end would reach the gradient.
    _, last = short_scan(carry, jax.tree.map(lambda leaf: leaf[-rest:], inputs))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, last)


def _short_length(length: int, num_envs: int) -> int:
    """The steps in each short scan. A divisor of `length` is best, as a remainder takes a copy."""
    if not has_tiled_kernels():
        return length
    most = _MOST_IN_A_KERNEL // num_envs
    uneven = min(most, length) if most >= 2 * _SHORTEST else length
    return next((size for size in range(most, _SHORTEST - 1, -1) if length % size == 0), uneven)


def _write(
    step: Callable[..., Any], carry: PyTree, outputs: PyTree, inputs: PyTree, start: Any, count: Any
) -> tuple[PyTree, PyTree]:
    """Take `count` steps, whose rows go into `outputs` from the row `start`."""

    def write_row(index: Any, loop: PyTree) -> PyTree:
        carry, outputs = loop
        along_time: dict[str, Any] = {"axis": 0, "allow_negative_indices": False}
        get = functools.partial(jax.lax.dynamic_index_in_dim, index=index, keepdims=False)
        put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=start + index)
        carry, row = step(carry, jax.tree.map(lambda leaf: get(leaf, **along_time), inputs))
        return carry, jax.tree.map(lambda *pair: put(*pair, **along_time), outputs, row)

    return jax.lax.fori_loop(0, count, write_row, (carry, outputs))
