"""Small arrays carried through a loop as separate scalars, which XLA vectorises across envs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import keys
from deluca_lite.core.small import UNROLL_LIMIT
from deluca_lite.core.tracing import PyTree

_MOST_ENTRIES = 32
"""More would cost a second of compilation, for little speed."""


@jax.tree_util.register_pytree_node_class
class _Parts:
    """A vector's entries, or a matrix's columns, which is how `vecmat` reads it."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self.parts = tuple(parts)

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return self.parts, None

    @classmethod
    def tree_unflatten(cls, aux: None, parts: Iterable[Any]) -> _Parts:
        return cls(parts)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _KeyWords:
    words: tuple[jax.Array, ...]
    kind: Any = field(metadata={"static": True})


def split(tree: PyTree, most_axes: int = 1) -> PyTree:
    """`tree` with its short vectors taken apart. With `most_axes=2`, its small matrices too."""

    def visit(leaf: Any) -> Any:
        shape = np.shape(leaf)
        is_short = 0 < len(shape) <= most_axes and max(shape) <= UNROLL_LIMIT
        return _Parts(map(visit, leaf.T)) if is_short and 0 < leaf.size <= _MOST_ENTRIES else leaf

    return jax.tree.map(visit, tree)


def join(tree: PyTree) -> PyTree:
    """The inverse of `split`."""

    def is_split(node: Any) -> bool:
        return isinstance(node, _Parts)

    def visit(node: Any) -> Any:
        return jnp.stack(join(node.parts)).T if is_split(node) else node

    return jax.tree.map(visit, tree, is_leaf=is_split)


def split_keys(tree: PyTree) -> PyTree:
    """`tree` with each array of keys as an array for each of their words.

    XLA does not vectorise a hash that reads both words from one row of a loop's inputs.
    """

    def visit(leaf: Any) -> Any:
        if not keys.is_key(leaf):
            return leaf
        return _KeyWords(jnp.unstack(jax.random.key_data(leaf), axis=-1), jax.random.key_impl(leaf))

    return jax.tree.map(visit, tree)


def join_keys(tree: PyTree) -> PyTree:
    """The inverse of `split_keys`."""

    def visit(node: Any) -> Any:
        if not isinstance(node, _KeyWords):
            return node
        return jax.random.wrap_key_data(jnp.stack(node.words, axis=-1), impl=node.kind)

    return jax.tree.map(visit, tree, is_leaf=lambda node: isinstance(node, _KeyWords))
