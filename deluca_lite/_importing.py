"""Importing without garbage collection, which would take up to a quarter of the time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """For a block that makes many objects and keeps nearly all. It leaves the settings as found."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # else the program has frozen objects that must stay so
            gc.freeze()
            gc.unfreeze()  # which files them all as old, without a visit to each
        if was_enabled:
            gc.enable()
