import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from deluca_lite.report import Curve, Entry, format_table, write_summary
from deluca_lite.report.text import printable


def solved_at(step, seed):
    return Curve([500.0 if step else 9.0] * 20, [step] * 20, seed=seed)


CURVES = [solved_at(step, seed) for seed, step in enumerate([1000, 2000, 3000, 0, 0], 10)]
ENTRIES = [
    Entry("=deep", [100, 200, 300, 400, np.nan], CURVES, 3.21, 1.5, failures={14: "NaN loss"}),
    Entry("lqr", [500.0] * 5, learns=False),
]


def rendered_cells(table):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(table)
    cells = [tokens[i + 1] for i, token in enumerate(tokens) if token.type == "td_open"]
    return ["".join(child.content for child in cell.children) for cell in cells]


def test_table_gives_figures_and_failures():
    table = format_table(ENTRIES, threshold=475)
    cells = rendered_cells(table)
    assert cells[:3] == ["=deep", "diverged", "200 [-inf, 400]"]
    assert cells[4:6] == ["3,000 (3/5)", "3.2 + 1.5 s"]
    assert cells[6:11] == ["lqr", *["500 [500, 500]"] * 3, "-"]
    assert "P(lqr beats =deep) = 1.00 [1.00, 1.00]" in table
    assert "1 of 5 seeds of =deep, ranked last. The rest average 250." in table
    assert "Seed 14 of =deep: NaN loss" in table
    assert "Too few" not in table
    assert max(map(len, table.splitlines())) <= 105
    assert "not reached (0/5)" in format_table(ENTRIES, threshold=501)


def test_few_seeds_and_many_entries():
    table = format_table([Entry(f"a{i}", [i, i + 0.5]) for i in range(6)])
    assert "Too few seeds for an interval" in table
    assert "[" not in table
    assert table.count("P(") == table.count("P(a5 beats") == 5


@given(st.text("a|`*_[]()<>$~&#\x1b\n", min_size=1, max_size=8))
def test_labels_stay_text(label):
    table = format_table([Entry(label, [1.0])])
    assert rendered_cells(table)[:2] == [printable(label), "1.00"]
    assert "\x1b" not in table


def test_printable():
    assert printable("é\x1b[2J\r\x9b\u202e$") == r"é\x1b[2J\r\x9b\u202e$"


def test_summary(tmp_path):
    write_summary(tmp_path / "summary.csv", ENTRIES, threshold=475)
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    deep = {(row["statistic"], row["seed"]): row for row in rows if row["label"] == "'=deep"}
    assert {row["format_version"] for row in rows} == {"1"}
    assert deep["median", ""]["value"] == deep["score", "11"]["value"] == "200.0"
    assert deep["steps_to_threshold", ""]["value"] == "3000.0"
    assert (deep["score", "14"]["value"], deep["score", "14"]["note"]) == ("", "NaN loss")
    assert "diverged" in deep["mean", ""]["note"]
    assert (rows[-1]["versus"], rows[-1]["value"]) == ("'=deep", "1.0")


def test_an_entry_needs_scores():
    with pytest.raises(ValueError, match="at least one"):
        Entry("a", [])
