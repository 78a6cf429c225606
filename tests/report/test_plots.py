from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from deluca_lite.report import Curve, plot_episode, plot_returns, plot_sweep

RUN = Curve([0.0, 2.0, 4.0, 9.0], [10, 20, 30, 40], label="a")


def texts(ax):
    return "\n".join(text.get_text() for text in ax.texts)


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("new/a.PDF", b"%PDF")])
def test_format_follows_the_suffix(tmp_path, name, start):
    plot_returns([RUN], tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_labels_stay_text_and_the_legend_is_clear_of_the_data(tmp_path):
    labels = ["_hidden", r"$\oops$ [b]", "=1+1"]
    curves = [Curve([1.0], [1], label=label) for label in labels]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax = plot_returns(curves, tmp_path / "a.svg", title="$a$\x1b")
    assert {*labels, r"$a$\x1b"} <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_one_run_shows_raw_and_smoothed_returns_in_the_users_axes():
    ax = Figure().add_subplot()
    assert plot_returns([RUN], smooth=2, references={"lqr": 20}, threshold=7, ax=ax) is ax
    drawn = [list(line.get_ydata()) for line in ax.lines]
    assert drawn == [[0, 2, 4, 9], [0, 1, 3, 6.5], [20, 20], [7, 7]]
    assert ax.get_ylim()[1] > 20


@pytest.mark.parametrize("window", [1, 2, 3, 7, 9])
def test_a_huge_return_does_not_blur_the_means_after_it(window):
    returns = np.array([-1e20, -5, -4, -3, -2, 7, 1])
    ax = plot_returns([Curve(returns)], smooth=window, ax=Figure().add_subplot())
    means = [returns[max(end - window, 0) : end].mean() for end in range(1, 8)]
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), means)


@pytest.mark.parametrize(("seeds", "bands"), [(3, 0), (5, 1)])
def test_seeds_are_aligned_by_step(seeds, bands):
    steps = [np.linspace(0, 600, 3 + seed).round() for seed in range(seeds)]
    ax = plot_returns([Curve(at + seed, at) for seed, at in enumerate(steps)], smooth=1)
    x, y = ax.lines[-1].get_data()
    np.testing.assert_allclose(y, x + (seeds - 1) / 2)
    assert len(ax.collections) == bands


def test_what_is_not_drawn_is_said():
    curves = [Curve([], label="a"), Curve([1, np.nan], label="b"), Curve([1, 2, 3], label="b")]
    said = texts(plot_returns(curves, references={"c": np.nan}))
    for note in ["a: no episode", "not finite (1)", "end early", "c: diverged", "against episodes"]:
        assert note in said
    assert "No training episodes" in texts(plot_returns([]))


@pytest.mark.parametrize(
    ("values", "scale", "style"),
    [([1e-3, 1e-2, 0.1], "log", "-"), ([1, 5, 9], "linear", "-"), (["a", 1, (2,)], "linear", "")],
)
def test_sweep_of_one_setting(values, scale, style):
    ax = plot_sweep({"fixed": [1], "k": values}, [[[1, 3], [5, np.nan], [np.nan] * 2]])
    assert (ax.get_xscale(), ax.get_xlabel()) == (scale, "k")
    assert ax.lines[-1].get_linestyle() == (style or "None")
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), [2, 5, np.nan])
    assert texts(ax).startswith("1/2\n2/2")


def test_sweep_of_two_settings(tmp_path):
    scores = [[[1, 3], [5, np.nan]], [[np.nan] * 2, [7, 7]]]
    ax = plot_sweep({"a": [1, 2], "$b_$": ["$x^$", None]}, scores, tmp_path / "a.svg")
    cells = {text.get_position(): text.get_text() for text in ax.texts[:4]}
    assert cells == {(0, 0): "2", (1, 0): "5\n× 1/2", (0, 1): "× 2/2", (1, 1): "7"}


@pytest.mark.parametrize("settings", [{"a": [0.1, 1, 10, 100]}, {"a": [1, 2], "b": [1, 2]}])
def test_a_sweep_in_which_everything_diverged(tmp_path, settings):
    scores = np.full([*map(len, settings.values()), 1], np.nan)
    assert texts(plot_sweep(settings, scores, tmp_path / "a.svg")).count("1/1") == 4


@pytest.mark.parametrize(("given", "panels"), [(0, 4), (1, 4), (3, 3)])
def test_episode(tmp_path, given, panels):
    ax = Figure().subplots(given) if given else None
    obs = np.arange(8).reshape(4, 2)
    axes = plot_episode(obs, [0, 1, 1], [1, 2, 3], tmp_path / "a.svg", dt=0.5, ax=ax)
    assert len(axes) == panels
    assert axes[0].lines[0].get_xydata().tolist() == [[0, 0], [0.5, 2], [1, 4], [1.5, 6]]
    assert "Return 6 over 3 steps" in texts(axes[-1])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot_returns([RUN], "a.jpg"), r"\.png, \.svg or \.pdf"),
        (lambda: plot_returns([RUN], x="time"), "'steps' or 'episodes'"),
        (lambda: plot_returns([RUN], smooth=0.9), "whole number"),
        (lambda: plot_sweep({"a": [1, 2]}, [1, 2]), r"expected \[2, 'seeds'\]"),
        (lambda: plot_sweep(dict.fromkeys("abc", (1, 2)), np.ones((2,) * 4)), "one or two"),
        (lambda: plot_episode([1], [1, 2], [1]), "action array has shape"),
        (lambda: plot_episode([1], [1], [1], obs_names=["a", "b"]), "list of 1 names"),
    ],
)
def test_bad_requests_are_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_equal_references_share_a_line_that_names_both():
    ax = plot_returns([RUN], references={"lqr": 5, "random": 1, "pid": 5.0})
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "lqr = pid", "random"]
