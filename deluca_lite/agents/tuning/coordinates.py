"""The part of an agent's params that a search moves, as one vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core.errors import unknown
from deluca_lite.core.tracing import PyTree, float_dtype, is_float
from deluca_lite.nets import Moments

_LINEAR_SHARE = 0.05
"""Relative steps turn additive below this share of a gain's first size, so it can cross zero."""


def _leaves(params: PyTree) -> dict[str, Any]:
    """By path. A normaliser counts as one leaf, which is never searched."""
    pairs = jax.tree.leaves_with_path(params, is_leaf=lambda node: isinstance(node, Moments))
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def searchable(params: PyTree) -> dict[str, Any]:
    return {
        path: leaf
        for path, leaf in _leaves(params).items()
        if not isinstance(leaf, Moments) and is_float(leaf) and np.size(leaf)
    }


def paths_under(name: str, paths: Sequence[str]) -> list[str]:
    """The paths that are `name` or lie below it."""
    if found := [path for path in paths if f"{path}/".startswith(f"{name}/")]:
        return found
    raise ValueError(unknown("param", name, paths))


def gather(params: PyTree, paths: Sequence[str]) -> jax.Array:
    leaves = _leaves(params)
    return jnp.concatenate([jnp.ravel(leaves[path]).astype(float_dtype()) for path in paths])


def scatter(params: PyTree, paths: Sequence[str], vector: jax.Array) -> PyTree:
    leaves, start = _leaves(params), 0
    for path in paths:
        old = leaves[path]
        leaves[path] = vector[start : start + old.size].reshape(old.shape).astype(old.dtype)
        start += old.size
    structure = jax.tree.structure(params, is_leaf=lambda node: isinstance(node, Moments))
    return jax.tree.unflatten(structure, leaves.values())


def checked_bounds(bounds: Any) -> Any:
    """`bounds` with each side as a float array. None stands for no bound."""
    if isinstance(bounds, Mapping):
        return {name: checked_bounds(pair) for name, pair in bounds.items()}
    try:
        low, high = bounds
        low = np.asarray(-np.inf if low is None else low, float)
        high = np.asarray(np.inf if high is None else high, float)
        if np.all(low <= high):
            return low, high
    except TypeError, ValueError:
        pass
    raise ValueError(
        f"Got the bounds {bounds!r}; expected (low, high) with low <= high, or a dict of such "
        "pairs by param, as in {'kp': (0, 10)}."
    )


def bound_vectors(bounds: Any, params: PyTree, paths: Sequence[str]) -> tuple[Any, Any]:
    leaves = searchable(params)
    pairs: dict[str, Any] = dict.fromkeys(paths, (-np.inf, np.inf))
    if isinstance(bounds, Mapping):
        for name, pair in bounds.items():
            pairs |= dict.fromkeys(paths_under(name, paths), pair)
    else:
        pairs = dict.fromkeys(paths, bounds)
    low, high = (
        {path: jnp.broadcast_to(pair[side], leaves[path].shape) for path, pair in pairs.items()}
        for side in (0, 1)
    )
    return gather(low, paths), gather(high, paths)


def units(start: jax.Array, low: Any, high: Any, typical: jax.Array | None) -> jax.Array:
    """For relative steps. A gain that starts at zero borrows its size."""
    largest = jnp.abs(start).max()
    borrowed = jnp.where(largest > 0, largest, 1) if typical is None else typical
    borrowed = jnp.where(jnp.isfinite(high - low) & (high > low), (high - low) / 4, borrowed)
    return _LINEAR_SHARE * jnp.where(start != 0, jnp.abs(start), borrowed)


def gaps_at(start: jax.Array, actions: np.ndarray) -> jax.Array:
    """`units` for discrete actions, where a step much below the gap to the next changes nothing."""
    values = np.unique(actions)
    if len(values) < 2:
        return jnp.ones_like(start)
    below = jnp.clip(jnp.searchsorted(values, start) - 1, 0, len(values) - 2)
    return jnp.asarray(np.diff(values), start.dtype)[below]


def position(vector: jax.Array, unit: jax.Array | None) -> jax.Array:
    """`vector` on the scale on which steps are added."""
    return vector if unit is None else jnp.arcsinh(vector / unit)


def moved(vector: jax.Array, step: jax.Array, unit: jax.Array | None) -> jax.Array:
    """`vector + step`. With a `unit`, a step multiplies by about e^step what is well above it."""
    return vector + step if unit is None else unit * jnp.sinh(position(vector, unit) + step)
