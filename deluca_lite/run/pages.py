"""Memory for large results on a CPU, where touching new pages can cost as much as the steps."""

import ctypes
import functools
import mmap
from typing import Any

import jax
import numpy as np

from deluca_lite.core import sharding
from deluca_lite.core.tracing import EAGER, PyTree, current_trace

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:  # JAX may move what is experimental, and only speed depends on this
    buffer_callback = None  # type: ignore[assignment]

_LARGE = 2**26
"""Bytes. Smaller results mostly reuse a thread's first heap in glibc, which is of this size."""

_MADV_FREE = 8  # Linux's number, which a Python built on old headers does not have


@functools.cache
def reuse_freed_blocks() -> None:
    """Have the C library keep freed blocks of up to 32 MiB, which it would give back at once.

    glibc keeps those up to the largest size that it has seen go (see M_MMAP_THRESHOLD in mallopt).
    """
    np.empty(2**25 - 2**16, np.uint8)


def wants_huge_pages(size: int) -> bool:
    """Whether a result of `size` bytes should be written into `blank` arrays."""
    return (
        size >= _LARGE
        and hasattr(mmap, "MADV_HUGEPAGE")
        and buffer_callback is not None
        and jax.default_backend() == "cpu"
        and current_trace() == EAGER
        and not jax.config.values["jax_disable_jit"]
    )


def blank(shapes: PyTree, mesh: Any, axis: int) -> PyTree:
    """Unwritten arrays, shared out along `axis`, to donate to the program that fills them.

    Linux is asked to back them with huge pages, as NumPy asks for its own arrays. XLA does not ask,
    and a callback is the only way to its memory before anything has been written there.
    """
    leaves, structure = jax.tree.flatten(shapes)
    plain = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return jax.tree.unflatten(structure, _blank(plain, mesh, axis))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _blank(shapes: Any, mesh: Any, axis: int) -> list[jax.Array]:
    def share(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        size = shape[axis] // (1 if mesh is None else mesh.size)
        return jax.ShapeDtypeStruct((*shape[:axis], size, *shape[axis + 1 :]), dtype)

    allocate = buffer_callback(_ask_for_huge_pages, [share(*leaf) for leaf in shapes])
    return sharding.spread(allocate, mesh, in_axes=(), out_axes=axis)()


def _ask_for_huge_pages(context: Any, buffers: list[Any]) -> None:
    for buffer in buffers:
        _advise(np.asarray(buffer), mmap.MADV_HUGEPAGE)


def let_system_reclaim(array: np.ndarray) -> None:
    """Give up the contents. Until they are written again, Linux takes the pages if it needs any."""
    _advise(array, _MADV_FREE)


def _advise(array: np.ndarray, advice: int) -> None:
    """For whole pages only, since those at the ends hold other data too."""
    skipped = -array.ctypes.data % mmap.PAGESIZE
    if (size := (array.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
        # It is only advice, so a kernel that refuses it does no harm.
        start = ctypes.c_void_p(array.ctypes.data + skipped)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), advice)
