"""The package's own exceptions, and wording that many of its messages share."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import Any


class MismatchError(ValueError):
    """An agent cannot run on an env."""


class DivergenceError(FloatingPointError):
    """A run met NaN or infinity.

    `step` says when, if known. From `train`, `run` holds the run as it last stood finite.
    """

    def __init__(self, message: str, step: int | None = None, run: Any = None) -> None:
        super().__init__(message)
        self.step = step
        self.run = run


@contextlib.contextmanager
def as_mismatch() -> Iterator[None]:
    """Around a check of a space: the `TypeError` for one of the wrong kind becomes a mismatch."""
    try:
        yield
    except TypeError as error:
        raise MismatchError(str(error)) from None


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest that is."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    options = ", ".join(by_lower_case.values()) or "(none)"
    return f"Unknown {kind} {name!r}.{hint} Choose from: {options}."
