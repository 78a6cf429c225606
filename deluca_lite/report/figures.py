"""What the plots share: the figure, its style, and saving it. Matplotlib loads on first use."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deluca_lite.core.files import PathLike, write_atomically
from deluca_lite.report.text import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, without the yellow that vanishes on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#555555"
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (1, 1)), (0, (3, 1, 1, 1, 1, 1)))
# Without a date, the same data gives the same file.
_METADATA: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}


def line_style(index: int) -> dict[str, Any]:
    """Colour and dashes both change, so lines differ in grey print too. 35 are distinct."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def literal(text: object) -> str:
    """Text that Matplotlib shows as it is, and does not read as mathematics."""
    return printable(str(text)).replace("$", r"\$")


def plot_format(path: PathLike) -> str:
    """The format that `path` asks for. Call it early to refuse a bad name before a long run."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _METADATA:
        raise ValueError(
            f"Cannot write a plot to {str(path)!r}; expected a name ending in .png, .svg or .pdf."
        )
    return suffix


def new_figure(width: float = 6.4, height: float = 4.0) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def restyle(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def axes_for(path: PathLike | None, ax: Axes | None, title: str | None) -> Axes:
    """The user's axes, in their own style, or new ones in ours."""
    if path is not None:
        plot_format(path)
    if ax is None:
        ax = restyle(new_figure().add_subplot())
    if title:
        ax.set_title(literal(title))
    return ax


def legend_beside(ax: Axes, items: Sequence[tuple[Artist, str]]) -> None:
    """A legend to the right of the axes, where it hides nothing."""
    ax.legend(
        [handle for handle, _ in items],
        [literal(label) for _, label in items],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        handlelength=2.8,
        ncols=1 + (len(items) - 1) // 18,
    )


def widen_for_legend(ax: Axes) -> None:
    """Give our own figure room for its legend, so that long labels do not squeeze the data."""
    figure, legend = _figure(ax), ax.get_legend()
    if legend is not None:
        with warnings.catch_warnings():  # Saving warns of missing glyphs; once is enough.
            warnings.filterwarnings("ignore", "Glyph")
            figure.set_figwidth(5.6 + legend.get_window_extent().width / figure.dpi)


def footnote(ax: Axes, notes: Sequence[str]) -> None:
    """Small print under the x label."""
    if notes:
        ax.annotate(
            "\n".join(map(literal, notes)),
            (0, 0),
            xycoords=("axes fraction", ax.xaxis.label),
            xytext=(0, -5),
            textcoords="offset points",
            va="top",
            fontsize="x-small",
            color=GREY,
        )


def save(ax: Axes, path: PathLike | None) -> None:
    if path is None:
        return
    import matplotlib

    kind, data = plot_format(path), io.BytesIO()
    # Publishers refuse the Type 3 fonts that a PDF gets by default.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "deluca_lite"}):
        _figure(ax).savefig(
            data, format=kind, dpi=200, bbox_inches="tight", metadata=_METADATA[kind]
        )
    write_atomically(path, data.getvalue())


def _figure(ax: Axes) -> Figure:
    return ax.figure.figure  # The second step leaves a subfigure.
