"""Our own log file: safetensors, with a JSON header. Released versions never change."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from deluca_lite._version import __version__
from deluca_lite.core.files import PathLike, write_atomically
from deluca_lite.core.space_json import space_from_json, space_to_json
from deluca_lite.core.trajectory import Trajectory

FORMAT_VERSION = 1
_HEADER = "deluca_lite_log"
_SPACES = ("observation_space", "action_space")


def is_safetensors(head: bytes) -> bool:
    """Such a file starts with its header's size, in eight bytes, and then the header."""
    return head[4:9] == b"\0\0\0\0{"


def write(path: PathLike, log: Any) -> None:
    tensors = {"lengths": log.lengths.astype(np.int64)}

    def store(value: Any) -> Any:
        """`value` with a tensor's name in the place of each array."""
        if isinstance(value, dict):
            return {key: store(part) for key, part in value.items()}
        if isinstance(value, tuple):
            return [store(part) for part in value]
        if value is None:
            return None
        tensors[name := str(len(tensors))] = np.ascontiguousarray(value)
        return name

    header = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "fields": {name: store(getattr(log, name)) for name in Trajectory._fields},
        "suspected_time_limit": log.suspected_time_limit,
    }
    for name in _SPACES:
        space = getattr(log, name)
        header[name] = None if space is None else space_to_json(space)
    write_atomically(path, safetensors.numpy.save(tensors, {_HEADER: json.dumps(header)}))


def read(path: Path, source: str) -> tuple[dict[str, Any], int | None]:
    """The arguments of `Log`, and its `suspected_time_limit`."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if _HEADER not in metadata:
                raise ValueError("it may be an agent's checkpoint")
            header = json.loads(metadata[_HEADER])
            version = header["format_version"]
            if version == FORMAT_VERSION:
                limit = header["suspected_time_limit"]
                return _arguments(header, file), limit and int(limit)
    except (safetensors.SafetensorError, AttributeError, LookupError, TypeError, ValueError) as e:
        raise ValueError(f"{source} is cut off, damaged or no deluca_lite log ({e}).") from None
    raise ValueError(
        f"{source} has format version {version!r}; this deluca_lite reads version "
        f"{FORMAT_VERSION}. Upgrade deluca_lite."
    )


def _arguments(header: dict[str, Any], file: Any) -> dict[str, Any]:
    def load(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: load(part) for key, part in value.items()}
        if isinstance(value, list):
            return tuple(map(load, value))
        return None if value is None else file.get_tensor(value)

    arguments = {name: load(header["fields"][name]) for name in Trajectory._fields}
    lengths, steps = load("lengths"), len(arguments["reward"])
    if ((lengths < 1) | (lengths > steps)).any() or lengths.sum() != steps:
        raise ValueError("its episodes' lengths do not add up to its steps")
    arguments["episode"] = np.repeat(np.arange(len(lengths)), lengths)
    return arguments | {name: header[name] and space_from_json(header[name]) for name in _SPACES}
