"""Spaces in plain JSON values, as checkpoints and logs hold them."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from deluca_lite.core.spaces import Choices, map_space


def space_to_json(space: Space) -> dict[str, Any]:
    """A description of `space` in plain values, which `space_from_json` reads."""
    if isinstance(space, Dict):
        pairs = [(key, space_to_json(part)) for key, part in space.items()]
        # JSON would turn other keys into text.
        return {"Dict": dict(pairs) if all(isinstance(key, str) for key in space) else pairs}
    if isinstance(space, Tuple):
        return {"Tuple": [space_to_json(part) for part in space]}
    return map_space(_part_to_json, space)


def _part_to_json(part: Any) -> dict[str, Any]:
    dtype = part.dtype.name
    if isinstance(part, Box):
        return {"Box": {"low": part.low.tolist(), "high": part.high.tolist(), "dtype": dtype}}
    if isinstance(part, Discrete):
        unusual = {} if dtype == "int64" else {"dtype": dtype}
        return {"Discrete": {"n": int(part.n), "start": int(part.start)} | unusual}
    if isinstance(part, MultiDiscrete):
        sizes = {"nvec": part.nvec.tolist(), "start": part.start.tolist(), "dtype": dtype}
        return {"MultiDiscrete": sizes}
    if isinstance(part, MultiBinary):
        return {"MultiBinary": {"n": np.asarray(part.n).tolist()}}
    return {"Choices": {"values": part.values.tolist()}}


def space_from_json(description: dict[str, Any]) -> Space:
    ((kind, content),) = description.items()
    if kind == "Dict":
        pairs = content.items() if isinstance(content, dict) else content
        return Dict([(key, space_from_json(part)) for key, part in pairs])
    if kind == "Tuple":
        return Tuple([space_from_json(part) for part in content])
    if kind == "Box":
        low, high = (np.array(content[side], content["dtype"]) for side in ("low", "high"))
        return Box(low, high, low.shape, low.dtype.type)
    classes = {cls.__name__: cls for cls in (Discrete, MultiDiscrete, MultiBinary, Choices)}
    return classes[kind](**content)
