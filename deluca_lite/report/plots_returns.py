"""Learning curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from deluca_lite.core.files import PathLike
from deluca_lite.report import figures
from deluca_lite.report.curve import Curve
from deluca_lite.report.statistics import MIN_SEEDS, Floats, mean_band

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_GRID_POINTS = 400
_MOST_VECTOR_POINTS = 5_000
_EARLY_END = 0.9  # Of the longest run. Runs on one budget end within an episode of each other.


def plot_returns(
    curves: Sequence[Curve],
    path: PathLike | None = None,
    *,
    x: Literal["steps", "episodes"] = "steps",
    smooth: int | None = None,
    references: Mapping[str, float] | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
    title: str | None = None,
) -> Axes:
    """Plot returns over training, and return the axes.

    Args:
        curves: The runs. Those with one label are seeds, drawn as their mean with a 95% bootstrap
            band, or with each seed's own line where they are too few for one.
        path: A PNG, SVG or PDF file to write.
        x: What to plot against. If a curve has no steps, all go against episodes, with a note.
        smooth: The trailing mean's window, in episodes: 1 for none, None to suit the data.
        references: The scores of agents that do not learn, drawn as level lines.
        threshold: The return at which the task counts as solved.
        ax: Axes to draw into, instead of a new figure.
        title: The plot's title.
    """
    from matplotlib.ticker import EngFormatter, MaxNLocator

    if x not in ("steps", "episodes"):
        raise ValueError(f"x is {x!r}; expected 'steps' or 'episodes'.")
    if smooth is not None and (smooth < 1 or smooth != int(smooth)):
        raise ValueError(f"smooth is {smooth!r}; expected a whole number of episodes, 1 or more.")
    ours, ax = ax is None, figures.axes_for(path, ax, title)
    notes: list[str] = []
    if x == "steps" and any(c.ended_at is None and len(c.returns) for c in curves):
        x = "episodes"
        notes.append("Drawn against episodes, since not every run records its steps.")

    groups: dict[str, list[Curve]] = {}
    for curve in curves:
        groups.setdefault(curve.label, []).append(curve)
    window = int(smooth or _suitable_window(groups))
    items: list[tuple[Artist, str]] = []
    for index, (label, group) in enumerate(groups.items()):
        name = label or "return"
        runs = [run for curve in group if len((run := _points(curve, x))[0])]
        line = _draw_runs(ax, runs, window, figures.line_style(index))
        line.set_label(figures.literal(name))
        if label or len(groups) > 1:
            items.append((line, name))
        notes += [f"{name}: {note}" for note in _omissions(group, runs)]
    drawn = {sum(bool(np.isfinite(c.returns).any()) for c in group) for group in groups.values()}
    notes = _band_notes(drawn) + notes

    levels: dict[float, list[str]] = {}  # Equal lines would hide one another, so they share one.
    for label, value in (references or {}).items():
        if np.isfinite(value):
            levels.setdefault(float(value), []).append(label)
        else:
            notes.append(f"{label}: diverged, so it has no line.")
    for index, (value, labels) in enumerate(levels.items(), len(groups)):
        line = ax.axhline(value, linewidth=1.4, zorder=1.8, **figures.line_style(index))
        items.append((line, " = ".join(map(str, labels))))
    if threshold is not None:
        level = ax.axhline(threshold, color="#999999", linewidth=0.8, zorder=1.7)
        items.append((level, f"threshold ({threshold:g})"))

    ax.autoscale_view()  # A level line just inside the limits would get no margin.
    ax.set_xlabel("Environment steps" if x == "steps" else "Episodes")
    ax.set_ylabel("Return" if window == 1 else f"Return (mean of last {window} episodes)")
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if not any(drawn):
        ax.set_xticks([])
        ax.text(0.5, 0.5, "No training episodes", ha="center", transform=ax.transAxes)
    if items:
        figures.legend_beside(ax, items)
    figures.footnote(ax, notes)
    if ours:
        ax.set_xlim(left=0)
        figures.widen_for_legend(ax)
    figures.save(ax, path)
    return ax


def _suitable_window(groups: Mapping[str, list[Curve]]) -> int:
    """At most a twentieth of the episodes of the label that has fewest, as a round number."""
    counts = [np.median([len(curve.returns) for curve in group]) for group in groups.values()]
    fewest = min((count for count in counts if count), default=0)
    return max((size for size in (5, 10, 20, 50, 100) if 20 * size <= fewest), default=1)


def _points(curve: Curve, x: str) -> tuple[Floats, Floats]:
    episodes = np.arange(1, len(curve.returns) + 1)
    at = episodes if x == "episodes" or curve.ended_at is None else curve.ended_at
    finite = np.isfinite(curve.returns)
    return at[finite].astype(np.float64), curve.returns[finite]


def _smoothed(at: Floats, returns: Floats, window: int) -> tuple[Floats, Floats]:
    """The trailing mean, with one point for episodes that ended on the same step."""
    count = len(returns)
    window = min(window, count)
    # A window is one block's tail and the next one's head. A difference of running totals would
    # lose all the digits that follow one huge return.
    blocks = np.pad(returns, (0, -count % window)).reshape(-1, window)
    totals = blocks.cumsum(axis=1)
    totals[1:, :-1] += blocks[:-1, :0:-1].cumsum(axis=1)[:, ::-1]
    means = totals.ravel()[:count] / np.minimum(np.arange(1, count + 1), window)
    places, place = np.unique(at, return_inverse=True)
    return places, np.bincount(place, means) / np.bincount(place)


def _draw_runs(
    ax: Axes, runs: list[tuple[Floats, Floats]], window: int, style: dict[str, Any]
) -> Artist:
    faint: dict[str, Any] = {"color": style["color"], "zorder": 1.5}
    smoothed = [_smoothed(at, returns, window) for at, returns in runs]
    if not runs:
        grid = centre = np.empty(0)
    elif len(runs) == 1:
        grid, centre = smoothed[0]
        if window > 1:
            many = len(runs[0][0]) > _MOST_VECTOR_POINTS
            ax.plot(*runs[0], linewidth=0.5, alpha=0.25, rasterized=many, **faint)
    else:
        # Every seed counts at every point. Dropping those that have ended would bend the mean.
        first, last = max(at[0] for at, _ in runs), max(at[-1] for at, _ in runs)
        grid = np.unique(np.linspace(first, last, _GRID_POINTS).round())
        aligned = np.array([np.interp(grid, at, means) for at, means in smoothed])
        centre = aligned.mean(axis=0)
        if len(runs) >= MIN_SEEDS:
            ax.fill_between(grid, *mean_band(aligned), alpha=0.2, linewidth=0, **faint)
        else:
            for run in smoothed:
                ax.plot(*run, linewidth=0.6, alpha=0.35, **faint)
    return ax.plot(grid, centre, linewidth=1.7, marker="o" * (len(grid) == 1), **style)[0]


def _band_notes(counts: set[int]) -> list[str]:
    notes = []
    if enough := sorted(count for count in counts if count >= MIN_SEEDS):
        seeds = f"{enough[0]}" if len(enough) == 1 else f"{enough[0]} to {enough[-1]}"
        notes.append(f"Mean over {seeds} seeds, with a 95% bootstrap band.")
    if any(1 < count < MIN_SEEDS for count in counts):
        notes.append(f"Thin lines are single seeds: a band takes {MIN_SEEDS} or more.")
    return notes


def _omissions(group: list[Curve], runs: list[tuple[Floats, Floats]]) -> list[str]:
    notes = []
    if empty := sum(not len(curve.returns) for curve in group):
        notes.append(f"no episode finished in {empty} of {len(group)} runs.")
    if lost := sum(int(np.sum(~np.isfinite(curve.returns))) for curve in group):
        notes.append(f"returns that are not finite ({lost}) are not drawn.")
    ends = [at[-1] for at, _ in runs]
    if early := sum(end < _EARLY_END * max(ends) for end in ends):
        notes.append(f"{early} of {len(group)} runs end early and keep their last value.")
    return notes
