"""Putting off Ctrl-C, where half a conversation with another process would leave both stuck."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def holding_ctrl_c() -> Iterator[None]:
    """Ctrl-C takes effect after the block. A second one takes effect at once."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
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
