"""What an off-policy evaluation gives back."""

from __future__ import annotations

import dataclasses
import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from deluca_lite.core.files import PathLike
from deluca_lite.report.plots_estimates import plot_estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate:
    """How the target policy would do, by one method. Print it for a summary.

    Attributes:
        v_behavior: The logged policy's mean discounted return; by row, its mean reward.
        v_target: The estimate of the same for the target.
        v_behavior_std: The standard deviation over episodes or rows, as is `v_target_std`.
        v_behavior_se: The standard error of the mean, as is `v_target_se`.
        interval: The 95% bootstrap interval of `v_target`.
        behavior_interval: That of `v_behavior`.
        delta_interval: That of `v_delta`, from the same resamples for both policies.
        effective_sample_size: How many of the target's own episodes or rows the log is worth.
            Without action probabilities, `count`.
        count: The episodes or rows that were scored.
        warnings: Why the log cannot support this estimate, if it cannot.
        notes: What the estimate or its interval leaves out.
    """

    method: str
    v_behavior: float
    v_target: float
    v_behavior_std: float
    v_target_std: float
    v_behavior_se: float
    v_target_se: float
    interval: tuple[float, float]
    behavior_interval: tuple[float, float]
    delta_interval: tuple[float, float]
    effective_sample_size: float
    count: int
    split_by_episode: bool
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def v_delta(self) -> float:
        """`v_target − v_behavior`."""
        return self.v_target - self.v_behavior

    @property
    def v_gain(self) -> float:
        """`v_target / v_behavior`, or NaN where `v_behavior` is not positive."""
        return self.v_target / self.v_behavior if self.v_behavior > 0 else math.nan

    def __repr__(self) -> str:
        return repr(Estimates({self.method: self}, {}))


@dataclasses.dataclass(frozen=True, repr=False)
class Estimates(Mapping[str, Estimate]):
    """An `Estimate` for each method that the log and the target allow. It prints as a table.

    Attributes:
        unavailable: For each other method, the reason.
    """

    _by_method: dict[str, Estimate]
    unavailable: dict[str, str]

    def __getitem__(self, method: str) -> Estimate:
        return self._by_method[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_method)

    def __len__(self) -> int:
        return len(self._by_method)

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the estimates and their intervals beside the logged policy's value."""
        first = next(iter(self.values()))
        weak = [method.upper() for method, each in self.items() if each.warnings]
        notes = ["Bars: 95% bootstrap intervals."]
        if modelled := [method.upper() for method in self if method in ("dm", "dr")]:
            notes.append(f"For {' and '.join(modelled)} they leave out errors of Q; see the notes.")
        if weak:
            notes.append("Hollow: the log supports it poorly; see the warnings.")
        return plot_estimates(
            {method.upper(): (each.v_target, each.interval) for method, each in self.items()},
            (first.v_behavior, first.behavior_interval),
            path,
            weak=weak,
            label="Discounted return" if first.split_by_episode else "Value of a row",
            notes=notes,
            ax=ax,
        )

    def __repr__(self) -> str:
        first = next(iter(self.values()))
        size = f"of {first.count:,} {'episodes' if first.split_by_episode else 'rows'}"
        rows = [
            ["", "Value", "95% interval", "Change", "95% interval", "Effective size"],
            ["Logged", *_cells(first.v_behavior, first.behavior_interval), "", "", ""],
        ]
        for method, each in self.items():
            value, change = (each.v_target, each.interval), (each.v_delta, each.delta_interval)
            effective = f"{each.effective_sample_size:,.1f} {size}"
            rows.append([method.upper(), *_cells(*value), *_cells(*change), effective])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for name, *cells in rows:
            figures = map(str.rjust, cells, widths[1:], strict=True)
            lines.append("  ".join([name.ljust(widths[0]), *figures]).rstrip())
        remarks = [
            *_remarks("Not available", {m: (why,) for m, why in self.unavailable.items()}),
            *_remarks("Warning", {method: each.warnings for method, each in self.items()}),
            *_remarks("Note", {method: each.notes for method, each in self.items()}),
        ]
        return "\n".join([*lines, "", *remarks] if remarks else lines)


def _cells(value: float, interval: tuple[float, float]) -> list[str]:
    return [f"{value:.5g}", "[{:.5g}, {:.5g}]".format(*interval)]


def _remarks(kind: str, by_method: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    """Each text once, with the methods that it concerns."""
    for text in dict.fromkeys(text for texts in by_method.values() for text in texts):
        methods = ", ".join(method.upper() for method, texts in by_method.items() if text in texts)
        yield textwrap.fill(f"{kind} ({methods}): {text}", 100, subsequent_indent="  ")
