import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deluca_lite.report import Curve, Entry, read_returns, write_returns, write_summary


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("results") / "run.csv"


def read(file, content):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_returns(file)


def rows_of(file):
    return list(csv.DictReader(io.StringIO(file.read_bytes().decode(), newline="")))


@st.composite
def curves(draw):
    returns = draw(st.lists(st.floats(), max_size=4))
    counts = st.lists(st.integers(0, 10**12), min_size=len(returns), max_size=len(returns))
    letters = st.sampled_from("=+-@'\",;|\t\r\n #1.é$") | st.characters(codec="utf-8").filter(ord)
    label = st.text(letters, min_size=1, max_size=6) | st.sampled_from(["return", "mean", "step"])
    return Curve(
        returns,
        draw(st.none() | counts.map(sorted)),
        draw(st.none() | counts),
        draw(label),
        draw(st.none() | st.integers(0, 2**64)),
    )


@settings(max_examples=150)
@given(st.lists(curves(), min_size=1, max_size=3))
def test_our_file_round_trips_exactly(file, written):
    write_returns(file, written)
    results = read_returns(file)
    np.testing.assert_array_equal(results.returns, np.concatenate([c.returns for c in written]))
    for got, curve in zip(results.curves, written, strict=True):
        assert (got.label, got.seed) == (curve.label, curve.seed)
        np.testing.assert_array_equal(got.returns, curve.returns)
        if len(curve.returns):
            np.testing.assert_array_equal(got.ended_at, curve.ended_at)
            np.testing.assert_array_equal(got.lengths, curve.lengths)
    assert not any(row["label"].startswith(tuple("=+-@\t\r")) for row in rows_of(file))


def test_our_file_is_plain_csv(file):
    write_returns(file, [Curve([0.1], [7], [7], "ppo", 3)])
    expected = {"format_version": "1", "run": "0", "label": "ppo", "seed": "3", "episode": "1"}
    assert rows_of(file) == [{**expected, "step": "7", "length": "7", "return": "0.1"}]


def test_spaces_around_a_guarded_label_do_not_split_a_run(file):
    (curve,) = read(file, "label,return\n '=a ,1\n'=a,2\n").curves
    assert curve.label == "=a"


def test_sorting_our_file_keeps_the_curves(file):
    write_returns(file, [Curve([3, 1, 2], [1, 2, 3], label="a")])
    header, *rows = file.read_text().splitlines()
    results = read(file, "\n".join([header, *reversed(rows)]))
    assert results.returns.tolist() == [2, 1, 3]
    assert results.curves[0].returns.tolist() == [3, 1, 2]


@settings(max_examples=150)
@given(
    values=st.lists(st.integers(-(10**9), 10**9).map(lambda n: n / 100), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([".", ",", ".,", ",.", ",\u00a0", ".'"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [["Returns", ""]], [["Résumé; 2024, May"], []]]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_spreadsheet_spelling_reads_the_same(
    file, values, delimiter, marks, encoding, newline, title, case, quoting
):
    spelling = str.maketrans({".": marks[0], ",": marks[1:]})
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows([*title, ["Agent", case("episode return")]])
    for value in values:
        writer.writerows([["é", f"{value:,.2f}".translate(spelling)], ["", ""]])
    (curve,) = read(file, text.getvalue().encode(encoding)).curves
    assert (curve.label, curve.returns.tolist()) == ("é", values)


@settings(max_examples=300)
@given(
    st.sampled_from(["", "return\n", "r,l,t\n", "format_version;episode;step;seed;return\n"]),
    st.text(',;"\n\r\t1120.-e( x', max_size=25),
)
def test_damaged_files_are_read_whole_or_refused_by_name(file, header, body):
    try:
        results = read(file, header + body)
    except ValueError as error:
        outcome = str(error).startswith(str(file))
    else:
        outcome = sum(len(curve.returns) for curve in results.curves) == len(results.returns)
    assert outcome


@pytest.mark.parametrize(
    ("content", "returns"),
    [
        ("1.5\n-2\n", [1.5, -2]),
        ("1,5\n-2\n", [1.5, -2]),
        ('"1,5"\n"2,25"\n', [1.5, 2.25]),
        ("1.5,,\n2,,\n", [1.5, 2]),
        ("return\n1,5\n2,5\n", [1.5, 2.5]),
        ("Returns\n\nreturn\n1\n", [1]),
        ("sep=;\nr;x\n1,250;a\n", [1.25]),
        ("r;x\n1.250;0,5\n", [1250]),
        ("r;x\n1.250;0.5\n", [1.25]),
        ("reward,return\n1,2\n", [2]),
        (",return\n0,−1.5\n1,(2)\n2,1E+3\n", [-1.5, -2, 1000]),
        ("return\n", []),
        ("r;x\n1.250;a\n1.000.000;b\n", [1250, 1e6]),
        ("sep=,\n# Exported: today\n1.5\n", [1.5]),
    ],
)
def test_plain_files(file, content, returns):
    results = read(file, content)
    assert results.returns.tolist() == returns
    assert [curve.label for curve in results.curves] == ["run"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00", "workbook"),
        ("a,b\n1,2\n", "line 1.*header line with a column named 'return'"),
        ("1,5\n2,5\n", "two columns or one number"),
        ("oops\n1\n", "line 1.*oops"),
        ("1\n2\nreturn\n3\n", "line 1: numbers stand above"),
        ('x,r\n"a\nb",1\n\nc,oops\n', "line 5, column 'r': got 'oops'"),
        ("x,r\n1,\n", "line 2, column 'r': the cell is empty"),
        ("r\n1_0\n", "got '1_0'"),
        ("x,r\n1,2,5\n", "line 2, column 3"),
        ("x,r\n1,2\nx,r\n", "line 3.*header is repeated"),
        ('r,x\n1,"a\n2,b\n', "line 2.*quotation mark"),
        ("x;r\na;1.234\n", "line 2.*could be 1.234 or 1234"),
        ('x,r\na,"1,234"\n', "could be 1234 or 1.234"),
        ("x;r\na;1.5\nb;2,5\n", "line 3.*another decimal mark"),
        ("return,returns\n1,2\n", "just one of them"),
        ("episode,return\n1,5\n2,5\nTotal,10\n", "line 4.*summary row"),
        ("agent,return\na,5\nb,5\nTotal,10\n", "line 4.*summary row"),
        ("#N/A\n1\n", "line 1.*#N/A"),
        ("step,return\n9,1\n3,1\n", "line 3, column 'step'"),
        ("length,return\n1.5,1\n", "whole number"),
        ("#{}\nr,l,t\n500.0,500,1.5\n500.0,5", "line 4.*cut short"),
        ("format_version,gain\n2,1\n", "version 2.*Upgrade"),
        ("format_version,episode,return\n1,1,\n", "line 2, column 'return'"),
    ],
)
def test_doubtful_files_get_a_message(file, content, message):
    with pytest.raises(ValueError, match=f"run.csv.*{message}"):
        read(file, content)


def test_a_summary_is_not_taken_for_returns(file):
    write_summary(file, [Entry("a", [1.0])])
    with pytest.raises(ValueError, match="is a summary"):
        read_returns(file)


def test_line_numbers_hold_in_a_long_file(file):
    with pytest.raises(ValueError, match="line 4002, column 'r'"):
        read(file, "r\n" + "1\n\n" * 2000 + "x\n")


def test_monitor_file(tmp_path):
    text = '#{"t_start": 1.5, "env_id": "CartPole-v1"}\nr,l,t\r\n9.0,9,0.1\r\n-2.5,11,0.2\r\n'
    (curve,) = read(tmp_path / "ppo.monitor.csv", text).curves
    assert curve.label == "ppo"
    assert (curve.returns.tolist(), curve.ended_at.tolist()) == ([9, -2.5], [9, 20])


def test_real_monitor_files(public_data):
    paths = list((public_data / "sb3").glob("*.csv"))
    assert paths
    for path in paths:
        expected = np.loadtxt(path, delimiter=",", skiprows=2)
        (curve,) = read_returns(path).curves
        np.testing.assert_array_equal(curve.returns, expected[:, 0])
        np.testing.assert_array_equal(curve.lengths, expected[:, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1.0]],), "one Curve for each run"),
        (([1.0], [1, 2]), "one for each return"),
        (([1.0, 2.0], [2, 1]), "decreases"),
        (([1.0], None, [0.5]), "whole numbers"),
    ],
)
def test_a_curve_checks_its_arrays(arguments, message):
    with pytest.raises(ValueError, match=message):
        Curve(*arguments)


def test_rows_line_up_when_a_reopened_file_gains_a_column(file):
    write_returns(file, [Curve([1.0], label="first")])
    write_returns(file, [*read_returns(file).curves, Curve([2.0], lengths=[3], label="second")])
    assert [(row["return"], row["length"]) for row in rows_of(file)] == [("1.0", ""), ("2.0", "3")]


@pytest.mark.parametrize("cell", ["50%", "TRUE"])
def test_a_formatted_column_is_refused_with_its_fix(file, cell):
    with pytest.raises(ValueError, match=r"line 2.*plain numbers"):
        read(file, f"episode,return\n1,{cell}\n")
