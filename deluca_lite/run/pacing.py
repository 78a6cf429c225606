"""How many steps each compiled chunk of training may take."""

from typing import Any, NamedTuple

import numpy as np

from deluca_lite.core.schedules import Trials
from deluca_lite.core.tracing import float_dtype
from deluca_lite.run.progress import schedule_of

_LONGEST_CHUNK = 2**18
"""Steps between two reports, where few episodes need logging, as in a search."""
_PACED_SECONDS = 0.1
"""What a chunk of a search may take instead, if no callback depends on where it ends."""
MOST_STEPS = 2**31 - 2
"""In a chunk, which counts in int32 and keeps the last value to mean "never"."""


class Budget(NamedTuple):
    """A run's steps as a chunk sees them. Totals stay on the host, as they may exceed int32."""

    left: Any
    pause_after: Any
    progress: Any
    progress_per_step: Any


def budget(spent: int, steps: int, pause_after: int = 0) -> Budget:
    """For the next chunk, which pauses after a tenth of the run, or `pause_after` if later."""
    pause_after = max(min(steps // 10, _LONGEST_CHUNK), pause_after, 1)
    number = float_dtype().type
    left = np.int32(min(steps - spent, MOST_STEPS))
    return Budget(left, np.int32(pause_after), number(spent / steps), number(1 / steps))


class Pace:
    """Lengthens the chunks of a fast search. With `steady`, the clock never sets a chunk."""

    def __init__(self, agent: Any, steps: int, steady: bool) -> None:
        self._steps, self._pause_after = steps, 0
        # The other schedules are told their progress, whose rounding depends on the chunks.
        self._is_timed = isinstance(schedule_of(agent), Trials) and not steady

    def budget(self, spent: int) -> Budget:
        return budget(spent, self._steps, self._pause_after)

    def record(self, steps: int, seconds: float) -> None:
        """Note how long a chunk of so many `steps` took."""
        if self._is_timed:
            self._pause_after = int(min(steps / seconds * _PACED_SECONDS, MOST_STEPS))
