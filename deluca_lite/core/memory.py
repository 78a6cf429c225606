"""An error for work that cannot fit in memory, where the process would be killed or would hang."""

import contextlib
import math
import os

import jax
import numpy as np

from deluca_lite.core import cgroups
from deluca_lite.core.tracing import PyTree

SMALLER = "Make its buffers, batches or population smaller."


def capacity() -> float:
    """The bytes that the default device has in all. A CPU has the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_capacity()


def host_capacity() -> float:
    """The bytes that this process may have outside any GPU, or infinity where that is unknown."""
    installed = math.inf
    with contextlib.suppress(AttributeError, ValueError):
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(installed, cgroups.memory_limit())


def size_of(tree: PyTree) -> int:
    """The bytes in a pytree of arrays or shape structs."""
    return sum(
        math.prod(np.shape(leaf)) * getattr(getattr(leaf, "dtype", None), "itemsize", 8)
        for leaf in jax.tree.leaves(tree)
    )


def require(size: float, what: str, fix: str, *, on_host: bool = False) -> None:
    """Raise `MemoryError` if `size` bytes would not leave room to work in."""
    if size > 2**28 and size > 0.8 * (available := host_capacity() if on_host else capacity()):
        raise MemoryError(
            f"{what} needs about {size / 2**30:,.1f} GiB, but there are {available / 2**30:,.1f} "
            f"GiB in all. {fix}"
        )


def read_back(results: PyTree) -> PyTree:
    """`jax.device_get`, which by itself hangs or aborts if a CPU could not allocate a result."""
    return jax.device_get(jax.block_until_ready(results))


def pinned(results: PyTree) -> PyTree:
    """A GPU's large results in pinned host memory, from which they are read much sooner.

    The system cannot swap such memory, so this is for results that are not kept.
    """
    if jax.default_backend() != "gpu" or jax.process_count() > 1 or size_of(results) < 2**20:
        return results
    places = jax.tree.map(lambda leaf: leaf.sharding.with_memory_kind("pinned_host"), results)
    return jax.device_put(results, places)


def needs_wait(results: PyTree) -> bool:
    """Whether a loop should wait for such results before it reads them, as `read_back` does.

    A wait can cost 50 µs. A process with no room for smaller results can hardly run Python.
    """
    return size_of(results) > 2**16
