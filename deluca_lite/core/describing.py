"""Settings as plain JSON values, by which a file tells whether it is from the same agent or env."""

import dataclasses
import enum
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from deluca_lite.core.keys import is_key
from deluca_lite.core.module import Module
from deluca_lite.core.space_json import space_to_json

_DETAILS = ("member", "fields")
"""Keys that a description may lack."""
_MOST_NUMBERS = 10_000
"""In a field of a named tuple. More, such as a network's weights, would swell the header."""


def describe(value: Any) -> Any:
    """A setting, or a whole module, in plain JSON values."""
    if isinstance(value, Module) or dataclasses.is_dataclass(value):
        cls = type(value)
        settings = _settings_of(value)
        return {
            "class": cls.__name__,
            "built_in": cls.__module__.startswith("deluca_lite."),
            "frozen": getattr(value, "learns", True) is False,
            "settings": {name: describe(setting) for name, setting in settings.items()},
        }
    if isinstance(value, gymnasium.Space):
        return {"space": space_to_json(value)}
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
        return np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return {"dict": {str(key): describe(item) for key, item in value.items()}}
    if type(value) in (list, tuple):
        return [describe(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    name = value.__name__ if inspect.isfunction(value) else type(value).__name__
    described = {"class": name, "built_in": False}
    if isinstance(value, enum.Enum):
        return described | {"member": value.name}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = {k: describe(v) for k, v in value._asdict().items() if _is_small_data(v)}
        return described | {"fields": fields}
    return described


def _settings_of(value: Any) -> dict[str, Any]:
    if not isinstance(value, Module):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    try:
        return value.settings
    except TypeError:  # such a class can still be loaded with like=
        return {}


def _is_small_data(value: Any) -> bool:
    size = sum(x.size for x in jax.tree.leaves(value) if isinstance(x, np.ndarray | jax.Array))
    return not callable(value) and size <= _MOST_NUMBERS


def as_detailed_as(given: Any, saved: Any) -> Any:
    """The description `given`, less the details that the file it is compared with leaves out."""
    if isinstance(given, list) and isinstance(saved, list) and len(given) == len(saved):
        return list(map(as_detailed_as, given, saved, strict=True))
    if isinstance(given, dict) and isinstance(saved, dict):
        unsaid = set(_DETAILS) - saved.keys() if "built_in" in given else ()
        return {k: as_detailed_as(v, saved.get(k)) for k, v in given.items() if k not in unsaid}
    return given


def static_differences(path: str, saved: Any, given: Any) -> Iterator[tuple[str, Any, Any]]:
    """Among the settings of a module inside the agent. No tensor holds these."""
    if isinstance(saved, dict) and isinstance(given, dict):
        for name, value in saved.get("settings", {}).items():
            other = given.get("settings", {}).get(name)
            if isinstance(value, dict):
                yield from static_differences(f"{path}.{name}", value, other)
            elif value != other and float not in map(type, jax.tree.leaves(value)):
                yield f"{path}.{name}", value, other
