"""A comparison's figures, as a table to read and as a CSV file."""

import itertools
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from deluca_lite.core.files import PathLike, write_atomically
from deluca_lite.report import statistics
from deluca_lite.report.curve import Curve
from deluca_lite.report.statistics import MIN_SEEDS, THRESHOLD_WINDOW, Statistic
from deluca_lite.report.text import csv_bytes, markdown_text, to_cell

FORMAT_VERSION = 1
_HEADER = ("format_version", "label", "statistic", "seed", "versus", "value", "low", "high", "note")
_CENTRES = {
    "Mean": statistics.mean,
    "Median": statistics.median,
    "IQM": statistics.interquartile_mean,
}
_MOST_FOR_ALL_PAIRS = 4


@dataclass(frozen=True, eq=False)
class Entry:
    """One contender of a comparison.

    Attributes:
        label: Its name.
        scores: Each seed's final evaluation mean; NaN for a seed that diverged.
        curves: Each seed's training episodes, in the same order. Seeds are numbered as these say,
            or else from 0.
        seconds: Wall time for all seeds, without compilation.
        compile_seconds: Wall time of compilation.
        learns: False for a fixed controller, which has no steps to a threshold.
        failures: The message of each seed that diverged.
        window: The training episodes in a row that must average a threshold.
    """

    label: str
    scores: NDArray[np.float64]
    curves: Sequence[Curve] = ()
    seconds: float = 0.0
    compile_seconds: float = 0.0
    learns: bool = True
    failures: Mapping[int, str] = field(default_factory=dict)
    window: int = THRESHOLD_WINDOW

    def __post_init__(self) -> None:
        scores = np.array(self.scores, dtype=np.float64)
        if scores.ndim != 1 or not scores.size:
            raise ValueError(
                f"The scores of {self.label!r} have shape {scores.shape}; expected one for each "
                "seed, and at least one."
            )
        object.__setattr__(self, "scores", scores)


def format_table(entries: Sequence[Entry], threshold: float | None = None) -> str:
    """The comparison as plain text that is also Markdown. Print it with rich's markup off."""
    if not entries:
        raise ValueError("There are no entries; expected at least one to put in the table.")
    header = ["Agent", *_CENTRES, "Run + compile"]
    if threshold is not None:
        header.insert(-1, f"Steps to {threshold:g}")
    rows = [header]
    for entry in entries:
        row = [markdown_text(entry.label).replace("|", r"\|")]
        row += [_score_cell(centre(entry.scores)) for centre in _CENTRES.values()]
        if threshold is not None:
            row.append(_steps_cell(entry, threshold))
        rows.append([*row, f"{entry.seconds:.1f} + {entry.compile_seconds:.1f} s"])
    notes = [*_method_notes(entries, threshold), *_pair_notes(entries), *_failure_notes(entries)]
    return "\n".join([*_aligned(rows), "", *(f"- {note}" for note in notes)])


def write_summary(path: PathLike, entries: Sequence[Entry], threshold: float | None = None) -> None:
    """Write the table's figures and every seed's score as a CSV file, one figure a row."""
    rows = [row for entry in entries for row in _summary_rows(entry, threshold)]
    for entry, other in _pairs(entries):
        chance = statistics.probability_of_improvement(entry.scores, other.scores)
        rows.append(_row(entry, "probability_of_improvement", chance, versus=other.label))
    write_atomically(path, csv_bytes(_HEADER, rows))


def _seeds(entry: Entry) -> list[int]:
    seeds = [curve.seed for curve in entry.curves if curve.seed is not None]
    return seeds if len(seeds) == len(entry.scores) else list(range(len(entry.scores)))


def _steps(entry: Entry, threshold: float) -> tuple[float, int] | None:
    """The median steps to the threshold (∞ for a seed that never got there), and how many did."""
    if not entry.learns or not entry.curves:
        return None
    found = [statistics.steps_to_threshold(c, threshold, entry.window) for c in entry.curves]
    reached = [steps for steps in found if steps is not None]
    missed = max(len(found), len(entry.scores)) - len(reached)
    return float(np.median(reached + [math.inf] * missed)), len(reached)


def _pairs(entries: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    """Every pair, the higher IQM first; with many entries, the best against each other one."""

    def merit(entry: Entry) -> tuple[float, int]:
        finished = int(np.isfinite(entry.scores).sum())
        return statistics.interquartile_mean(entry.scores).value, finished

    ranked = sorted(entries, key=merit, reverse=True)
    if len(ranked) <= _MOST_FOR_ALL_PAIRS:
        return list(itertools.combinations(ranked, 2))
    return [(ranked[0], other) for other in ranked[1:]]


def _score_cell(estimate: Statistic) -> str:
    if not math.isfinite(estimate.value):
        return "diverged"
    size = max(abs(x) for x in (estimate.value, *(estimate.interval or ())) if math.isfinite(x))
    if size and not 1e-3 <= size < 1e6:
        return _with_interval(estimate, ".2e")
    decimals = max(0, 2 - math.floor(math.log10(size))) if size else 0
    if estimate.interval and 0 < estimate.interval[1] - estimate.interval[0] < 2 / 10**decimals:
        decimals += 1  # So that a narrow interval does not round to a point.
    return _with_interval(estimate, f".{decimals}f")


def _with_interval(estimate: Statistic, style: str) -> str:
    if estimate.interval is None:
        return f"{estimate.value:{style}}"
    low, high = estimate.interval
    return f"{estimate.value:{style}} [{low:{style}}, {high:{style}}]"


def _steps_cell(entry: Entry, threshold: float) -> str:
    if (steps := _steps(entry, threshold)) is None:
        return "-"
    middle, reached = steps
    count = f"({reached}/{max(len(entry.curves), len(entry.scores))})"
    return f"{middle:,.0f} {count}" if math.isfinite(middle) else f"not reached {count}"


def _aligned(rows: list[list[str]]) -> list[str]:
    def width(cell: str) -> int:
        spacing = (char for char in cell if not unicodedata.combining(char))
        return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in spacing)

    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *figures in rows:
        aligned = map(str.rjust, figures, widths[1:], strict=True)
        cells = [label + " " * (widths[0] - width(label)), *aligned]
        lines.append(f"| {' | '.join(cells)} |")
    rule = [":" + "-" * (widths[0] + 1), *("-" * (size + 1) + ":" for size in widths[1:])]
    return [lines[0], f"|{'|'.join(rule)}|", *lines[1:]]


def _method_notes(entries: Sequence[Entry], threshold: float | None) -> Iterator[str]:
    counts = {len(entry.scores) for entry in entries}
    if len(counts) == 1:
        seeds = f"{max(counts)} seed{'s' * (max(counts) > 1)}"
    else:
        each = (f"{markdown_text(entry.label)} {len(entry.scores)}" for entry in entries)
        seeds = f"seeds ({', '.join(each)})"
    intervals = ", with 95% bootstrap intervals" if max(counts) >= MIN_SEEDS else ""
    yield f"Final evaluation return over {seeds}{intervals}. IQM: interquartile mean."
    if min(counts) < MIN_SEEDS:
        yield f"Too few seeds for an interval: {min(counts)}, where it takes {MIN_SEEDS} or more."
    if threshold is not None:
        yield (
            f"Steps: the median seed's, until {THRESHOLD_WINDOW} training episodes in a row "
            f"average {threshold:g} (seeds that got there)."
        )
        if windows := sorted({entry.window for entry in entries} - {THRESHOLD_WINDOW}):
            sizes = " or ".join(f"{window:,}" for window in windows)
            yield f"For a search, the row is one generation: {sizes} episodes."


def _pair_notes(entries: Sequence[Entry]) -> Iterator[str]:
    for entry, other in _pairs(entries):
        chance = statistics.probability_of_improvement(entry.scores, other.scores)
        names = f"{markdown_text(entry.label)} beats {markdown_text(other.label)}"
        yield f"P({names}) = {_with_interval(chance, '.2f')}"


def _failure_notes(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        name, finished = markdown_text(entry.label), np.isfinite(entry.scores)
        if not finished.all():
            note = f"Diverged: {np.sum(~finished)} of {len(finished)} seeds of {name}, ranked last."
            if finished.any():
                rest = Statistic(float(entry.scores[finished].mean()), None)
                note += f" The rest average {_score_cell(rest)}."
            yield note
        seeds_by_message: dict[str, list[str]] = {}
        for seed, message in entry.failures.items():
            seeds_by_message.setdefault(message, []).append(str(seed))
        for message, seeds in seeds_by_message.items():
            which = f"Seed{'s' * (len(seeds) > 1)} {', '.join(seeds)}"
            yield f"{which} of {name}: {markdown_text(message)}"


def _row(
    entry: Entry,
    statistic: str,
    figure: Statistic | float,
    seed: int | None = None,
    versus: str = "",
    note: str = "",
) -> tuple[object, ...]:
    estimate = figure if isinstance(figure, Statistic) else Statistic(figure, None)
    if isinstance(figure, Statistic):
        if not all(map(math.isfinite, (figure.value, *(figure.interval or ())))):
            note = "undefined where empty: seeds diverged"
        elif figure.interval is None:
            note = "too few seeds for an interval"
    # A spreadsheet would take "-inf" for a formula.
    figures = (estimate.value, *(estimate.interval or (math.nan, math.nan)))
    cells = [value if math.isfinite(value) else None for value in figures]
    label, versus, note = map(to_cell, (entry.label, versus, note))
    return (FORMAT_VERSION, label, statistic, seed, versus, *cells, note)


def _summary_rows(entry: Entry, threshold: float | None) -> Iterator[tuple[object, ...]]:
    for name, centre in _CENTRES.items():
        yield _row(entry, name.lower(), centre(entry.scores))
    yield _row(entry, "seeds", len(entry.scores))
    yield _row(entry, "seeds_diverged", int(np.sum(~np.isfinite(entry.scores))))
    if threshold is not None and (steps := _steps(entry, threshold)):
        middle, reached = steps
        yield _row(entry, "threshold", float(threshold))
        yield _row(entry, "steps_to_threshold", middle, note="not reached" * math.isinf(middle))
        yield _row(entry, "seeds_at_threshold", reached)
    yield _row(entry, "seconds", float(entry.seconds))
    yield _row(entry, "compile_seconds", float(entry.compile_seconds))
    for seed, score in zip(_seeds(entry), entry.scores.tolist(), strict=True):
        note = entry.failures.get(seed, "" if math.isfinite(score) else "diverged")
        yield _row(entry, "score", score, seed, note=note)
