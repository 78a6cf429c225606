"""What the processes of a cluster tell one another.

Every exchange opens with a roll call, and a process that ends answers one more. So none waits for
a process that has met an error, and none takes another's message for the one that it expects.
"""

import contextlib
import functools
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from deluca_lite.core import keys, memory, sharding
from deluca_lite.core.tracing import PyTree
from deluca_lite.run.interrupts import holding_ctrl_c

_LEAVING = "leaving"


class ProcessLostError(RuntimeError):
    """Another process of the cluster stopped."""


class _Link:
    closed: str | None = None
    """Why this process can exchange nothing more."""
    is_broken = False
    """Whether that is because an exchange was cut short."""


def is_writer() -> bool:
    return jax.process_index() == 0


def gather(topic: str, number: int) -> list[int]:
    """Each process's `number`, which is from 0 to 2**32 - 1."""
    if jax.process_count() == 1:
        return [number]
    with _exchange(topic, number) as numbers:
        return numbers


def from_writer(topic: str, make: Callable[[], bytes]) -> bytes:
    """What `make()` gives in process 0, in every process."""
    if jax.process_count() == 1:
        return make()
    data = make() if is_writer() else b""
    with _exchange(topic, len(data)) as (size, *_):
        # Each new length compiles, so there are few of them.
        padded = np.frombuffer(data.ljust(1 << size.bit_length(), b"\0"), np.uint8)
        return _sum_over_processes(padded)[:size].tobytes()


def fetch(tree: PyTree) -> PyTree:
    """Arrays that were spread over the devices, whole and on the host of every process."""
    if jax.process_count() == 1:
        return memory.read_back(tree)
    jax.block_until_ready(tree)  # so that a fault of our own is not blamed on another process
    with _exchange("arrays"):
        return jax.tree.map(_whole, tree)


def leave() -> None:
    """At exit, tell any process that waits for this one."""
    if not jax.distributed.is_initialized():
        return
    was_open = not _Link.closed
    with contextlib.suppress(ProcessLostError, KeyboardInterrupt), _exchange(_LEAVING):
        pass
    if _Link.is_broken:  # JAX's orderly exit would wait for the lost process, and then abort
        if was_open:
            print(_Link.closed, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


@contextlib.contextmanager
def _exchange(topic: str, number: int = 0) -> Iterator[list[int]]:
    """Gives each process's `number`, once all have come about the same `topic`."""
    if _Link.closed:
        raise ProcessLostError(_Link.closed)
    own, count = jax.process_index(), jax.process_count()
    answers = np.zeros((2, count), np.uint32)
    answers[:, own] = _code(topic), number
    with holding_ctrl_c():
        try:
            codes, numbers = _sum_over_processes(answers).tolist()
            if len(set(codes)) > 1:
                raise _close(f"cannot go on, because {_odd_one(codes)}. Look there for an error.")
            yield numbers
        except KeyboardInterrupt:
            _Link.is_broken = True
            _close("was interrupted in the middle of an exchange.")
            raise
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            _Link.is_broken = True
            reason = "has lost touch with another, which has probably stopped."
            raise _close(reason, f"\nThe connection failed with: {error}") from error


def _whole(leaf: jax.Array) -> Any:
    from jax.experimental import multihost_utils

    if keys.is_key(leaf):
        data = _whole(jax.random.key_data(leaf))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
    return multihost_utils.process_allgather(leaf, tiled=True)


def _code(topic: str) -> int:
    return zlib.crc32(topic.encode())


def _odd_one(codes: list[int]) -> str:
    if _code(_LEAVING) in codes:
        return f"process {codes.index(_code(_LEAVING))} has ended"
    is_alike = [code == codes[jax.process_index()] for code in codes]
    return f"process {is_alike.index(False)} is in another call"


def _close(reason: str, details: str = "") -> ProcessLostError:
    _Link.closed = (
        f"Process {jax.process_index()} of {jax.process_count()} {reason} Start all the "
        f"processes again. If some runs had finished, resume from their checkpoints.{details}"
    )
    return ProcessLostError(_Link.closed)


def _sum_over_processes(array: np.ndarray) -> np.ndarray:
    rows, add = _connect()
    return np.asarray(add(jax.make_array_from_process_local_data(rows, array[None])))


@functools.cache
def _connect() -> tuple[NamedSharding, Any]:
    """A sum over one device of each process. JAX's own helpers need equally many in each."""
    from jax.experimental import multihost_utils

    firsts = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    # The first sum waits only 30 s for a process that is busy elsewhere; this has no limit.
    if hasattr(multihost_utils, "live_devices"):  # JAX marks it as unstable
        with multihost_utils.live_devices(firsts):
            pass
    mesh = Mesh(np.array(firsts), (sharding.AXIS,))
    everywhere = NamedSharding(mesh, PartitionSpec())
    add = jax.jit(lambda rows: rows.sum(0, dtype=rows.dtype), out_shardings=everywhere)
    return NamedSharding(mesh, PartitionSpec(sharding.AXIS)), add
