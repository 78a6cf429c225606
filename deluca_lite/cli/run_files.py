"""Telling the files that a run wrote from those that its user keeps in the same folder."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from deluca_lite.cli import output, toml_text
from deluca_lite.core.files import unfinished_writes
from deluca_lite.run.grid import point_labels
from deluca_lite.run.jobs import file_stem

EVENTS = "events.out.tfevents."
_CHECKPOINT = re.compile(r"(.*)-seed\d+\.safetensors")


def run_files(folder: Path, also: Iterable[str] = ()) -> list[Path]:
    """Of `checkpoints/`, only those of the labels in the saved settings, or in `also`."""
    stems = set(map(file_stem, [*labels_in(saved_settings(folder)), *also]))
    checkpoints = [
        file
        for file in folder.glob(f"{output.CHECKPOINTS}/*")
        if (name := _CHECKPOINT.fullmatch(file.name)) and name[1] in stems
    ]
    events = [
        file
        for file in folder.glob(f"{output.TENSORBOARD}/*/{EVENTS}*")
        if re.fullmatch(r"\d+-.*-seed\d+", file.parent.name)
    ]
    named = map(folder.joinpath, output.FILES)
    return [file for file in (*checkpoints, *events, *named) if file.is_file()]


def results(folder: Path) -> list[Path]:
    """Settings and events are written before there is anything to keep."""
    return [f for f in run_files(folder) if not f.name.startswith((output.SETTINGS, EVENTS))]


def half_written(folder: Path) -> list[Path]:
    """What killed commands left of the files that they were writing."""
    inner = unfinished_writes(folder / output.CHECKPOINTS)
    checkpoints = [file for file, name in inner if _CHECKPOINT.fullmatch(name)]
    return checkpoints + [file for file, name in unfinished_writes(folder) if name in output.FILES]


def saved_settings(folder: Path) -> dict[str, Any]:
    """Empty if there are none, or if no run wrote them."""
    try:
        table = toml_text.read_file(folder / output.SETTINGS)
    except FileNotFoundError, ValueError:
        return {}
    return table if "versions" in table else {}


def labels_in(settings: Mapping[str, Any]) -> list[str]:
    """Those that get checkpoints of their own. None, where an edit has spoilt the settings."""
    grid, agents = settings.get("grid"), settings.get("agents")
    if isinstance(grid, dict) and all(isinstance(values, list) for values in grid.values()):
        return point_labels(grid)
    return list(map(str, agents)) if isinstance(agents, list) else []
