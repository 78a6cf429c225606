"""Several small arrays as one, since each that passes in or out of a jit costs microseconds."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype

from deluca_lite.core.tracing import PyTree

_WORD = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Packing:
    """How a pytree lies in a vector of 32-bit words. A narrower value takes a word's low bytes."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @staticmethod
    def of(tree: PyTree) -> Packing:
        leaves, structure = jax.tree.flatten(tree)
        return _shared(structure, tuple((x.shape, canonicalize_dtype(x.dtype)) for x in leaves))

    def pack(self, tree: PyTree) -> jax.Array:
        def as_words(leaf: jax.Array) -> jax.Array:
            if leaf.dtype.kind == "c":
                leaf = jnp.stack([leaf.real, leaf.imag], axis=-1)
            if leaf.dtype != bool:
                bits = np.dtype(f"u{min(leaf.dtype.itemsize, _WORD)}")
                leaf = jax.lax.bitcast_convert_type(leaf, bits)
            return leaf.astype(jnp.uint32).ravel()

        places = zip(self.structure.flatten_up_to(tree), self.leaves, strict=True)
        return jnp.concatenate([as_words(leaf.astype(dtype)) for leaf, (_, dtype) in places])

    def unpack(self, words: jax.Array) -> PyTree:
        def from_words(part: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
            if dtype.kind == "b":
                return part.reshape(shape) != 0
            if dtype.kind == "c":
                pairs = from_words(part, (*shape, 2), np.finfo(dtype).dtype)
                return jax.lax.complex(pairs[..., 0], pairs[..., 1])
            if dtype.itemsize > _WORD:
                return jax.lax.bitcast_convert_type(part.reshape(*shape, 2), dtype)
            bits = part.reshape(shape).astype(f"u{dtype.itemsize}")
            return jax.lax.bitcast_convert_type(bits, dtype)

        places = zip(self._starts, self._starts[1:], self.leaves, strict=False)
        return self.structure.unflatten(from_words(words[a:b], *leaf) for a, b, leaf in places)

    def zeros(self) -> np.ndarray:
        return np.zeros(self._starts[-1], np.uint32)

    def views(self, words: np.ndarray) -> PyTree:
        """The pytree on the host, in the memory of `words`."""
        return self.structure.unflatten(
            [np.ndarray(shape, dtype, words, *place) for shape, dtype, *place in self._views]
        )

    @functools.cached_property
    def _starts(self) -> list[int]:
        sizes = (math.prod(shape) * _width(dtype) // _WORD for shape, dtype in self.leaves)
        return list(itertools.accumulate(sizes, initial=0))

    @functools.cached_property
    def _views(self) -> list[tuple[Any, ...]]:
        """Each leaf's shape, dtype, offset and strides."""
        return [
            (shape, dtype, _WORD * start, np.empty(shape, f"V{_width(dtype)}").strides)
            for start, (shape, dtype) in zip(self._starts, self.leaves, strict=False)
        ]


_shared = functools.cache(Packing)
"""Equal packings are one object, so they compare quickly and work out their places once."""


def _width(dtype: np.dtype) -> int:
    return max(dtype.itemsize, _WORD)


@jax.tree_util.register_pytree_node_class
class Parcel:
    """A pytree of arrays, packed inside a jitted function."""

    def __init__(self, packing: Packing, words: jax.Array) -> None:
        self._packing, self._words = packing, words

    @classmethod
    def of(cls, tree: PyTree) -> Parcel:
        tree = jax.tree.map(jnp.asarray, tree)
        packing = Packing.of(tree)
        return cls(packing, packing.pack(tree))

    def open(self) -> PyTree:
        """The pytree on the host, of read-only NumPy values."""
        return self._packing.views(np.asarray(self._words))

    def unpack(self) -> PyTree:
        """The pytree, inside a jitted function."""
        return self._packing.unpack(self._words)

    def tree_flatten(self) -> tuple[tuple[jax.Array], Packing]:
        return (self._words,), self._packing

    @classmethod
    def tree_unflatten(cls, packing: Packing, children: Any) -> Parcel:
        return cls(packing, *children)
