"""Statistics, tables, plots and results files, all from plain NumPy arrays."""

from deluca_lite.report.curve import Curve
from deluca_lite.report.plots_episode import plot_episode
from deluca_lite.report.plots_regret import plot_regret
from deluca_lite.report.plots_returns import plot_returns
from deluca_lite.report.plots_sweep import plot_sweep
from deluca_lite.report.results import Results, read_returns, write_returns
from deluca_lite.report.statistics import (
    Statistic,
    interquartile_mean,
    mean,
    median,
    probability_of_improvement,
    steps_to_threshold,
)
from deluca_lite.report.table import Entry, format_table, write_summary

__all__ = [
    "Curve",
    "Entry",
    "Results",
    "Statistic",
    "format_table",
    "interquartile_mean",
    "mean",
    "median",
    "plot_episode",
    "plot_regret",
    "plot_returns",
    "plot_sweep",
    "probability_of_improvement",
    "read_returns",
    "steps_to_threshold",
    "write_returns",
    "write_summary",
]
