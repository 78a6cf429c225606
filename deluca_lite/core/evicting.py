"""Dropping JAX's compiled programs before they use up Linux's memory maps.

JAX keeps thousands of programs, and on a CPU each takes a few maps for every kernel. At the usual
limit of 65,530, which about 80 variants of PPO reach, LLVM crashes the process.
"""

import gc
import math
import time
from pathlib import Path

import jax

from deluca_lite.core.tracing import EAGER, current_trace

_MAPS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_CROWDED = 0.8
_SECONDS_BETWEEN_COUNTS = 1.0
"""A count takes up to 30 ms. Too little compiles in this time to fill the rest of the maps."""

_counted_at = -math.inf


def make_room_to_compile() -> None:
    """Call it before work that may compile. What is dropped compiles again when it is needed."""
    global _counted_at
    if time.monotonic() - _counted_at < _SECONDS_BETWEEN_COUNTS or current_trace() != EAGER:
        return
    _counted_at = time.monotonic()
    if _share_of_maps_in_use() > _CROWDED:
        jax.clear_caches()
        gc.collect()


def _share_of_maps_in_use() -> float:
    try:
        return _MAPS.read_bytes().count(b"\n") / int(_LIMIT.read_bytes())
    except OSError, ValueError:  # not Linux
        return 0
