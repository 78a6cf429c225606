"""Joining the processes that run one comparison, on JAX's distributed runtime."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator

import jax

from deluca_lite.run import addresses, agreement, exchange, interrupts

RUN_APART = (
    "Start a single process, or give each its own seeds and folder and join no cluster. Under "
    "srun, that takes --processes 1."
)

_SILENCE_SECONDS = 30
_QUIET_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 10, 300


def join_cluster(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Join the processes that will share each `compare` and `sweep`. Call it before computing.

    Every process then makes the same calls and gets the same results. Only process 0 touches
    the checkpoints of those two; `train` is not shared. What is not given comes from Slurm's
    variables. Under `srun -n1`, or given only `processes=1`, it does nothing.

    Args:
        coordinator: `host:port` of process 0.
        processes: How many there are.
        process_id: This one's number, from 0.
    """
    is_alone = (_slurm_tasks() if processes is None else processes) == 1
    if is_alone and coordinator is process_id is None:
        return
    if processes is None and is_slurm_step():
        processes = _slurm_tasks()
    if process_id is None and is_slurm_step():
        process_id = int(os.environ["SLURM_PROCID"])
    if processes is None or process_id is None or not (coordinator or is_slurm_step()):
        raise ValueError(
            f"Got coordinator={coordinator!r}, processes={processes} and process_id={process_id}; "
            "expected all three, or a start by Slurm's srun."
        )
    if not 0 <= process_id < processes:
        raise ValueError(f"The process_id is {process_id}; expected 0 to {processes - 1}.")
    if coordinator is not None:
        addresses.check_coordinator(coordinator, listens=process_id == 0)
    may_span = processes > 1 and _may_span_machines(coordinator)
    own_address = addresses.address_in_place_of_name(coordinator) if may_span else None
    # That service takes SIGTERM for itself, so that neither kill nor scancel would stop a process.
    if "JAX_ENABLE_PREEMPTION_SERVICE" not in os.environ:
        jax.config.update("jax_enable_preemption_service", False)
    with interrupts.ctrl_c_kills(), _explaining_a_wait(coordinator, processes, process_id):
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="slurm" if coordinator is None else "deactivate",
            initialization_timeout=_LONGEST_WAIT_SECONDS,
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_SILENCE_SECONDS,
        )
        agreement.check_same_jax(process_id, _LONGEST_WAIT_SECONDS)
    if own_address:
        addresses.listen_at(own_address)
    if processes > 1:
        atexit.register(exchange.leave)


@contextlib.contextmanager
def _explaining_a_wait(coordinator: str | None, processes: int, process_id: int) -> Iterator[None]:
    place = repr(coordinator) if coordinator else "the first node"
    message = (
        f"Process {process_id} of {processes} is waiting for the others at {place}, for up to "
        f"{_LONGEST_WAIT_SECONDS} s. Each needs the same coordinator and a number of its own."
    )
    later = threading.Timer(_QUIET_WAIT_SECONDS, print, [message], {"file": sys.stderr})
    later.start()
    try:
        yield
    finally:
        later.cancel()


def is_slurm_step() -> bool:
    """Whether srun started this process as one of several."""
    return _slurm_tasks() > 1


def _slurm_tasks() -> int:
    """The processes that srun started with this one. A batch script alone has none."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "0")) if "SLURM_PROCID" in os.environ else 0


def _may_span_machines(coordinator: str | None) -> bool:
    if coordinator is None:
        return os.environ.get("SLURM_STEP_NUM_NODES") != "1"
    return not addresses.is_local_only(coordinator)
