"""Having Ctrl-C take effect at a moment when it can."""

import _thread
import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

INTERRUPTED = 130
"""A process's status after Ctrl-C."""


@contextlib.contextmanager
def holding_ctrl_c() -> Iterator[None]:
    """Ctrl-C takes effect after the block. A second one takes effect at once.

    Half a conversation with another process would leave both stuck.
    """
    if (usual := _own_handler()) is None:
        yield
        return
    is_held = False

    def hold(number: int, frame: Any) -> None:
        nonlocal is_held
        is_held = not is_held
        if not is_held:
            usual(number, frame)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if is_held:
            usual(signal.SIGINT, None)


@contextlib.contextmanager
def ctrl_c_kills() -> Iterator[None]:
    """For a long wait in native code, during which Python would not run its own handler."""
    if (usual := _own_handler()) is None:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _own_handler() -> Callable[[int, Any], Any] | None:
    """Python's handler of Ctrl-C, if it has one and this thread may replace it."""
    usual = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    return usual if callable(usual) and is_main else None


def repeat_lost_ctrl_c() -> None:
    """Python drops a Ctrl-C that lands in a garbage collector's callback, and JAX has one."""
    usual = sys.unraisablehook

    def repeat(lost: Any) -> None:
        if lost.exc_type is not KeyboardInterrupt:
            usual(lost)
            return
        later = threading.Timer(0.05, _thread.interrupt_main)  # at once, it would land here
        later.daemon = True
        later.start()

    sys.unraisablehook = repeat


def exit_safely_after_ctrl_c() -> None:
    """XLA goes on compiling after Ctrl-C, and crashes if Python is torn down beneath it.

    So in that case alone the process ends early: after its threads, and the exit handlers that
    are registered from here on. A cluster's process needs JAX's own handler, so does not.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    is_compiling = False

    def interrupt(number: int, frame: Any) -> None:
        nonlocal is_compiling
        is_compiling |= frame is not None and frame.f_code.co_name.startswith("backend_compile")
        raise KeyboardInterrupt

    def end() -> None:
        if is_compiling and not jax.distributed.is_initialized():
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(INTERRUPTED)

    signal.signal(signal.SIGINT, interrupt)
    atexit.register(end)
