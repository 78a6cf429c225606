"""Arithmetic on tiny vectors, unrolled so that XLA fuses it into the loop around it.

On a CPU a small `dot` or reduction is a kernel of its own, which costs more than the sums.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core.compiling import fence
from deluca_lite.core.tracing import is_float

UNROLL_LIMIT = 8
PAIRWISE_LIMIT = 32
"""Up to this many values are put in order by comparing each pair, since a sort is never fused."""


def each(function: Callable[..., Any], *vectors: jax.Array) -> Any:
    """`jax.vmap(function)(*vectors)`.

    XLA drops a stack that is only sliced again. One that is computed on stays, as a slow kernel.
    """
    if not 0 < len(vectors[0]) <= UNROLL_LIMIT:
        return jax.vmap(function)(*vectors)
    results = [function(*entries) for entries in zip(*vectors, strict=True)]
    return jax.tree.map(lambda *entries: jnp.stack(entries), *results)


def computed_once[Tree](tree: Tree) -> Tree:
    """`tree` exactly, with each scalar float and each entry of a short float vector fenced."""

    def visit(leaf: jax.Array) -> jax.Array:
        if not is_float(leaf) or leaf.ndim > 1 or leaf.size > UNROLL_LIMIT:
            return leaf
        return each(fence, leaf) if leaf.ndim else fence(leaf)

    return jax.tree.map(visit, tree)


def vecmat(vector: jax.Array, matrix: jax.Array) -> jax.Array:
    """`vector @ matrix`, at full precision on any device."""
    if len(vector) > UNROLL_LIMIT or matrix.shape[1] > UNROLL_LIMIT:
        return jnp.matmul(vector, matrix, precision="highest")
    return each(lambda column: _reduce(jnp.add, each(jnp.multiply, vector, column)), matrix.T)


def argmax(vector: jax.Array) -> jax.Array:
    """The first index of the largest value, as int32."""
    if len(vector) > UNROLL_LIMIT:
        return jnp.argmax(vector).astype(jnp.int32)
    best, index = vector[0], jnp.int32(0)
    for position in range(1, len(vector)):
        index = jnp.where(vector[position] > best, position, index)
        best = jnp.maximum(best, vector[position])
    return index


def best_first(scores: jax.Array, tie_breaks: jax.Array) -> jax.Array:
    """Indices by falling score, then by falling tie-break, then in order. None may be NaN."""
    count = len(scores)
    if count > PAIRWISE_LIMIT:
        return jnp.lexsort((-tie_breaks, -scores))
    ahead: Any = np.tri(count, k=-1, dtype=bool)
    for values in (tie_breaks, scores):
        own, other = values[:, None], values[None]
        ahead = jnp.where(other == own, ahead, other > own)
    places, indices = ahead.sum(axis=1), np.arange(count)
    return jnp.where(places[None] == indices[:, None], indices[None], 0).sum(axis=1)


def softmax_choice(logits: jax.Array, uniform: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """An index and its log-probability: drawn by a uniform number, or the likeliest for None."""
    if len(logits) > UNROLL_LIMIT:
        log_probs = jax.nn.log_softmax(logits)
        index = argmax(logits)
        if uniform is not None:
            bounds = jnp.cumsum(jnp.exp(log_probs))
            index = (bounds[:-1] <= uniform * bounds[-1]).sum().astype(jnp.int32)
        return index, log_probs[index]
    largest = _reduce(jnp.maximum, logits)
    shifted = [logits[position] - largest for position in range(len(logits))]
    sums = [jnp.exp(shifted[0])]
    for logit in shifted[1:]:
        sums.append(sums[-1] + jnp.exp(logit))
    index = argmax(logits)
    if uniform is not None:
        index = sum(((s <= uniform * sums[-1]).astype(jnp.int32) for s in sums[:-1]), jnp.int32(0))
    return index, jax.lax.select_n(index, *shifted) - jnp.log(sums[-1])


def solve_definite(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """`matrix`⁻¹ · `right`, for a positive definite matrix, which needs no pivoting."""
    size = len(matrix)
    if size > UNROLL_LIMIT:
        return jnp.linalg.solve(matrix, right)
    rows = list(jnp.hstack([matrix, right]))
    for i in range(size):
        pivot = rows[i] / rows[i][i]
        rows = [pivot if j == i else row - row[i] * pivot for j, row in enumerate(rows)]
    return jnp.stack(rows)[:, size:]


def _reduce(combine: Callable[..., jax.Array], vector: jax.Array) -> jax.Array:
    return functools.reduce(combine, (vector[position] for position in range(len(vector))))
