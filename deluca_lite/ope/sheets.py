"""A log as delimited text with a row for each step, as a historian or a spreadsheet saves it."""

import contextlib
import datetime
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from deluca_lite.core.errors import unknown
from deluca_lite.ope.columns import assemble
from deluca_lite.ope.log import Log, Origin
from deluca_lite.report.delimited import Sheet, column_name, read_sheet

Columns = Mapping[str, str | Sequence[str]]

_SINGLE = {
    "reward": ("reward", "rewards"),
    "prob": ("action_prob", "action_probability", "prob", "probability", "propensity"),
    "log_prob": ("action_logp", "action_log_prob", "log_prob", "logp"),
    "terminated": ("terminated", "terminateds", "terminal"),
    "truncated": ("truncated", "truncateds", "timeout"),
    "done": ("done", "dones"),
    "episode": ("episode", "episode_id", "eps_id"),
    "step": ("step", "t", "timestep", "time_step"),
}
_OBS, _PART = "(?:observations?|obs|state)", r"(?:_?(\d+)|_\w+)?"
_NEXT_OBS = f"(?:(?:next|new)_{_OBS}|{_OBS}_next)"
_WIDE = {
    "next_obs": re.compile(f"{_NEXT_OBS}{_PART}"),
    "obs": re.compile(f"{_OBS}{_PART}"),
    "action": re.compile(f"(?!action_(?:prob|log|dist))actions?{_PART}"),
}
_REQUIRED = ("obs", "action", "reward")
_CLOCKS = ("time", "timestamp", "datetime", "date_time", "date")
_TRUTH = dict.fromkeys(["1", "true", "yes", "y", "t", "wahr", "vrai", "verdadero"], 1.0)
_TRUTH |= dict.fromkeys(["0", "false", "no", "n", "f", "falsch", "faux", "falso"], 0.0)


def read(path: Path, columns: Columns) -> Log:
    chosen = _chosen(columns)
    named = {name for names in chosen.values() for name in names}
    sheet = read_sheet(
        path,
        lambda name: name in named or _field_of(name) is not None,
        "the columns obs (or obs_0, obs_1, ...), action and reward, or those that `columns` names",
    )
    if not len(sheet):
        raise ValueError(f"{sheet.source} holds no steps under its header.")
    found = _recognised(sheet, named)
    names = {field: each for field, each in (found | chosen).items() if each}
    for field in _REQUIRED:
        if field not in names:
            raise ValueError(
                f"{sheet.source}, line {sheet.header_line}, column {field!r}: it is missing; the "
                f"header has {list(sheet.names)}. Rename one, or name it in `columns`."
            )
    unordered = ["obs", "action"]
    if "next_obs" in found and "next_obs" not in chosen:
        if paired := _paired(names["next_obs"], names["obs"]):
            names["next_obs"] = paired
        else:
            unordered.append("next_obs")
    for field in unordered:
        if field not in chosen and len(names[field]) > 1 and not _numbers(field, names[field]):
            warnings.warn(
                f"{sheet.source}: {field} is read as {names[field]}, in the file's order. To be "
                "sure of the order that the agent expects, list them in `columns`.",
                stacklevel=4,
            )
    values = {field: _values(sheet, field, each) for field, each in names.items()}
    if "step" not in values:
        _refuse_newest_first(sheet, values.get("episode"))
    shown = {field: each if len(each) > 1 else each[0] for field, each in names.items()}
    origin = Origin(sheet.source, sheet.lines, shown)
    del sheet  # its text is larger than the numbers
    return assemble(values, origin)


def _chosen(columns: Columns) -> dict[str, list[str]]:
    chosen = {}
    for field, headings in columns.items():
        if field not in (fields := [*_WIDE, *_SINGLE]):
            raise ValueError(unknown("field of a log", field, fields))
        chosen[field] = list(
            map(column_name, [headings] if isinstance(headings, str) else headings)
        )
    return chosen


def _field_of(name: str) -> str | None:
    single = (field for field, synonyms in _SINGLE.items() if name in synonyms)
    wide = (field for field, pattern in _WIDE.items() if pattern.fullmatch(name))
    return next(single, None) or next(wide, None)


def _recognised(sheet: Sheet, taken: set[str]) -> dict[str, list[str]]:
    """Each field's columns. Numbered ones go by their numbers, and others as in the file."""
    found: dict[str, list[str]] = {}
    for name in sheet.names:
        if name not in taken and (field := _field_of(name)) and (name != "t" or _counts(sheet)):
            found.setdefault(field, []).append(name)
    if "action" in found.get("action", ()):  # and not also action_name
        found["action"] = [name for name in found["action"] if name == "action"]
    for field in found.keys() & _WIDE.keys():
        if numbers := _numbers(field, found[field]):
            found[field].sort(key=numbers.__getitem__)
    return found


def _numbers(field: str, names: list[str]) -> dict[str, int] | None:
    digits = {name: match[1] for name in names if (match := _WIDE[field].fullmatch(name))}
    return {name: int(text) for name, text in digits.items()} if all(digits.values()) else None


def _counts(sheet: Sheet) -> bool:
    """Whether the column `t` counts steps. It may as well hold dates, or a temperature."""
    try:
        return sheet.integers("t").min() in (0, 1)
    except ValueError:
        return False


def _paired(next_names: list[str], names: list[str]) -> list[str] | None:
    """`next_obs_flow` takes the place of `obs_flow` or `flow`, whatever the order of each group."""

    def part(name: str) -> str:
        return re.sub(f"^(?:{_NEXT_OBS}|{_OBS})_?", "", name)

    by_part, parts = {part(name): name for name in next_names}, [part(name) for name in names]
    is_paired = len(next_names) == len(names) and sorted(by_part) == sorted(parts)
    return [by_part[each] for each in parts] if is_paired else None


def _values(sheet: Sheet, field: str, names: list[str]) -> np.ndarray:
    if field in _WIDE:
        values = np.stack([sheet.numbers(name) for name in names], axis=1)
        values = values[:, 0] if len(names) == 1 else values
        is_whole = (np.abs(values) < 2**31).all() and (values == values.round()).all()
        return values.astype(np.int64) if is_whole else values
    sheet.find(*names)  # refuses two columns for one field
    name = names[0]
    if field == "episode":
        return _labels(sheet, name)
    return (
        _flags(sheet, name) if field in ("terminated", "truncated", "done") else sheet.numbers(name)
    )


def _labels(sheet: Sheet, name: str) -> np.ndarray:
    cells = sheet.text(name)
    numbers = {cell: number for number, cell in enumerate(dict.fromkeys(cells))}
    if "" in numbers:
        raise sheet.error(cells.index(""), name, "the cell is empty; expected the episode's label.")
    return np.fromiter(map(numbers.__getitem__, cells), np.int64, len(cells))


def _flags(sheet: Sheet, name: str) -> np.ndarray:
    cells = sheet.text(name)
    truth = {}
    for cell in dict.fromkeys(cells):
        if (word := re.sub(r"[.,]0*$", "", cell.casefold())) not in _TRUTH:
            problem = f"got {cell!r:.60}; expected true, false, 1 or 0."
            raise sheet.error(cells.index(cell), name, problem)
        truth[cell] = _TRUTH[word]
    return np.fromiter(map(truth.__getitem__, cells), bool, len(cells))


def _refuse_newest_first(sheet: Sheet, episode: np.ndarray | None) -> None:
    clock = next((name for name in _CLOCKS if name in sheet.names), None)
    if clock is None:
        return
    labels = np.zeros(len(sheet), int) if episode is None else episode
    order = np.argsort(labels, kind="stable")
    same = np.flatnonzero(np.diff(labels[order]) == 0)[:100]
    if not same.size:
        return
    cells, pairs = sheet.text(clock), list(zip(order[same], order[same + 1], strict=True))
    for parse in (float, datetime.datetime.fromisoformat):
        with contextlib.suppress(TypeError, ValueError):
            if np.mean([parse(cells[b]) < parse(cells[a]) for a, b in pairs]) > 0.5:  # type: ignore[operator]
                break
    else:
        return
    error = sheet.error(pairs[0][1], clock, "time runs backwards. Sort the rows oldest first.")
    if (np.diff(labels) == 0).any():
        raise error
    warnings.warn(str(error), stacklevel=5)  # it may count down the time that is left
