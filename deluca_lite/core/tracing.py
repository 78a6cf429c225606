"""Helpers for code that runs both eagerly and under JAX's transforms."""

import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state as current_trace

PyTree = Any

_HOST_ARRAYS = (np.ndarray, np.generic)

with jax.core.eval_context():
    EAGER = current_trace()


def is_concrete(tree: PyTree) -> bool:
    """Whether every leaf has a value that Python can look at."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def float_dtype() -> np.dtype:
    """float32, or float64 under `jax_enable_x64`."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def as_floats(value: Any) -> Any:
    """One array of `float_dtype`. Numbers that are on the host stay there."""
    on_host = (
        is_concrete(value) if isinstance(value, list | tuple) else not isinstance(value, jax.Array)
    )
    return (np if on_host else jnp).asarray(value, float_dtype())


def is_float(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype if hasattr(leaf, "dtype") else type(leaf), jnp.floating)


def has_key_dtype(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def strongly_typed[Tree](tree: Tree) -> Tree:
    """`tree` as arrays without weak types, which would cause a second trace later."""

    def convert(leaf: Any) -> jax.Array:
        array = jnp.asarray(leaf)
        return jnp.asarray(array, array.dtype) if array.weak_type else array

    return jax.tree.map(convert, tree)


def own_copy[Tree](tree: Tree) -> Tree:
    """Arrays that nothing else holds, and so may be donated. It compiles nothing."""
    return jax.device_put(tree, may_alias=False)


def cast_like[Tree](tree: Tree, model: PyTree, what: str) -> Tree:
    """`tree` in the dtypes of `model`, whose structure and shapes it must have."""
    if same_structure(tree, model):
        if any(jax.tree.leaves(jax.tree.map(_would_round, tree, model))):
            raise TypeError(
                f"{what} holds a float where the first value was an integer, and would be "
                "rounded. Start with floats, such as 0.0, or convert with .astype(int)."
            )
        if any(jax.tree.leaves(jax.tree.map(_is_other_key, tree, model))):
            raise TypeError(
                f"{what} holds a PRNG key of another kind than the first value. The keys that "
                "methods are given are Philox, so start with one, such as dl.Random().get_key()."
            )
        # Not an error, since a flag written as jnp.where(hit, 1, 0) loses nothing.
        if any(jax.tree.leaves(jax.tree.map(_may_saturate, tree, model))):
            warnings.warn(
                f"{what} holds an integer where the first value was a bool, so all but 0 become "
                "True. For a count, start with 0; for a flag, convert with .astype(bool).",
                stacklevel=1,
            )
        cast = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), tree, model)
        if jax.tree.all(jax.tree.map(lambda new, old: new.shape == old.shape, cast, model)):
            return cast
    came, expected = jax.tree.map(jnp.shape, (tree, model))
    raise ValueError(f"{what} has the shapes {came}; expected {expected}.")


def _would_round(new: Any, old: Any) -> bool:
    return is_float(new) and not is_float(old)


def _may_saturate(new: Any, old: Any) -> bool:
    if old.dtype != bool or not jnp.issubdtype(getattr(new, "dtype", type(new)), jnp.integer):
        return False
    return not (is_concrete(new) and np.isin(new, (0, 1)).all())


def _is_other_key(new: Any, old: Any) -> bool:
    return has_key_dtype(new) and new.dtype != old.dtype


def zeros_like[Tree](tree: Tree, *leading: int) -> Tree:
    """Zeros shaped as the arrays (or shape structs) of `tree`, behind `leading` axes."""
    return jax.tree.map(lambda leaf: jnp.zeros((*leading, *leaf.shape), leaf.dtype), tree)


def select[Tree](condition: Any, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` over two pytrees. `condition` lines up with the leaves' leading axes."""
    if type(condition) in (bool, np.bool_):
        return if_true if condition else if_false

    def choose(a: Any, b: Any) -> jax.Array:
        trailing = (1,) * (jnp.ndim(a) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + trailing), a, b)

    return jax.tree.map(choose, if_true, if_false)


def all_finite(tree: PyTree, batch_axes: int = 0) -> Any:
    """Whether `tree` is free of NaN and infinity, for each index of its first `batch_axes`.

    NumPy values are checked on the host.
    """
    if type(tree) is np.ndarray and tree.ndim == 1 and len(tree) <= 16 and not batch_axes:
        return np.True_ if all(map(math.isfinite, tree.tolist())) else np.False_  # beats a ufunc
    finite: Any = np.True_
    for leaf in jax.tree_util.tree_leaves(tree):
        if not isinstance(leaf, _HOST_ARRAYS):
            if is_float(leaf):
                finite &= jnp.isfinite(leaf).all(axis=tuple(range(batch_axes, jnp.ndim(leaf))))
        else:
            each = np.isfinite(np.asanyarray(leaf))
            finite = finite & each.all(axis=tuple(range(batch_axes, leaf.ndim)))
    return finite


def same_structure(first: PyTree, second: PyTree) -> bool:
    structure: Any = jax.tree.structure(first)
    return bool(structure == jax.tree.structure(second))


def batched_as[Tree](tree: Tree, model: PyTree) -> Tree:
    """`tree` exactly, all mapped over by each enclosing `vmap` that maps over it or `model`.

    Under `vmap` JAX goes through a loop's body again whenever more of its carry turns out to be
    mapped over. With a carry that is so from the start, once is enough.
    """
    return _batched_as(tree, jax.tree.leaves(model))


@jax.custom_batching.custom_vmap
def _batched_as[Tree](tree: Tree, model: list[Any]) -> Tree:
    return tree


@_batched_as.def_vmap
def _batched_as_rule(size: int, batched: Any, tree: PyTree, model: list[Any]) -> Any:
    def widen(leaf: jax.Array, is_batched: bool) -> jax.Array:
        return leaf if is_batched else jax.lax.broadcast(leaf, (size,))

    tree = _batched_as(jax.tree.map(widen, tree, batched[0]), model)
    return tree, jax.tree.map(lambda _: True, tree)


@jax.custom_batching.custom_vmap
def any_in_batch(condition: jax.Array) -> jax.Array:
    """`condition.any()`, taken over enclosing `vmap`s too.

    A `cond` or `while_loop` on a vmapped condition runs every branch and copies its whole carry
    at each turn. One on this result stays a real branch.
    """
    return jnp.any(condition)


@any_in_batch.def_vmap
def _any_in_batch_rule(size: int, batched: Any, condition: jax.Array) -> tuple[jax.Array, bool]:
    return any_in_batch(condition), False
