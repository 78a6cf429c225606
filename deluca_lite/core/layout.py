"""The static part of a module, by which JAX finds the programs that it has compiled."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

import gymnasium
import numpy as np

from deluca_lite.core.space_json import space_to_json


class Layout:
    """The names of a module's leaves, and the values that compile in.

    Its lists and dicts are its own. A change to one would reach every module with an equal layout.
    """

    def __init__(self, traced: tuple[str, ...], static: dict[str, Any]) -> None:
        self.traced, self._static = traced, unshared(static)
        self._mutable = [name for name, value in static.items() if self._static[name] is not value]
        self._identity = (traced, fingerprint(static))
        self._hash = hash(self._identity)

    def static(self) -> dict[str, Any]:
        """The values for a new module."""
        return self._static | {name: unshared(self._static[name]) for name in self._mutable}

    def check_unchanged(self, module: Any) -> None:
        for name in self._mutable:
            if (value := vars(module)[name]) != self._static[name]:
                raise ValueError(
                    f"{type(module).__name__}'s {name} was changed in place to {value!r}, which "
                    f"compiled code would not see. Make a new one, as with .replace({name}=...)."
                )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layout) and self._identity == other._identity)

    def __repr__(self) -> str:
        return repr(self._static)


def fingerprint(value: Any) -> Hashable:
    """A hashable stand-in for a static value. Spaces have no hash, and compare approximately."""
    if isinstance(value, gymnasium.Space):
        return repr(space_to_json(value))
    # Named tuples or enums of two classes may be equal, yet have other methods.
    kind: Any = None if type(value).__module__ in ("builtins", "numpy") else type(value)
    if isinstance(value, Mapping):  # in order, since code may loop over it
        return kind or Mapping, *map(fingerprint, value.items())
    if isinstance(value, list | tuple):
        return kind or tuple, *map(fingerprint, value)
    if not isinstance(value, Hashable):
        raise TypeError(f"Cannot keep {value!r}: expected numbers, arrays or a hashable value.")
    return kind, value


def unshared(value: Any) -> Any:
    """`value` with copies of its lists, dicts and writable arrays, or itself if it has none."""
    if isinstance(value, list | dict):
        own = copy.copy(value)
        for place, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (new := unshared(item)) is not item:
                own[place] = new
        return own
    if isinstance(value, tuple):
        items = tuple(map(unshared, value))
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return getattr(value, "_make", tuple)(items)
    if type(value) is np.ndarray and value.flags.writeable:
        return value.copy()
    return value
