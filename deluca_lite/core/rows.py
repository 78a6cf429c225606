"""Pytrees of arrays that share a first axis."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from deluca_lite.core.tracing import PyTree


def stack(rows: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def concatenate(parts: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def take(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)
