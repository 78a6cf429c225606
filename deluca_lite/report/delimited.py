"""The one reader of delimited text, as people and spreadsheets save it.

`read_sheet` finds the encoding, the delimiter and the header. Cells stay text until a column is
asked for, so columns that nobody reads may hold anything.
"""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deluca_lite.core.files import PathLike
from deluca_lite.report.numerals import EDGE, is_number, other_mark, parse_number, proofs_of_marks
from deluca_lite.report.text import from_cell, printable

_DELIMITERS = ";\t,|"  # A header of one cell gets the first, which keeps "1,5" whole.
_HEADER_SEARCH_LINES = 50
_ROWS_AT_ONCE = 512
_COMMENT = re.compile(r'"?(?:#\s|sep=)')  # With a space, since "#N/A" is a failed cell.
_TOTAL_WORDS = {"total", "totals", "grand_total", "subtotal"}
_SUMMARY_WORDS = {*_TOTAL_WORDS, "sum", "mean", "average", "avg"}
_ENCODINGS = {  # UTF-32's little-endian mark starts with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def column_name(heading: str) -> str:
    """A heading in lower case with underscores: `Episode Return` is `episode_return`."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


@dataclass(frozen=True, eq=False)
class Sheet:
    """The rows under a file's header, by column.

    Attributes:
        source: The file, for messages.
        names: Each column's `column_name`; `("",)` for a bare column of numbers.
        lines: The line of the file on which each row starts, from 1.
        header_line: That of the header.
    """

    source: str
    names: tuple[str, ...]
    lines: NDArray[np.int64]
    header_line: int
    _columns: tuple[str, ...]
    _usual_mark: str | None

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *synonyms: str) -> str | None:
        """The one column that has any of these names, or None."""
        found = [name for name in self.names if name in synonyms]
        if len(found) > 1:
            raise ValueError(
                f"{self.source} has the columns {' and '.join(map(repr, found))}; expected just "
                "one of them. Rename or remove the one that should not be read."
            )
        return found[0] if found else None

    def error(self, row: int | np.integer, name: str, problem: str) -> ValueError:
        """An error to raise about one cell."""
        column = repr(name) if name else "1"
        return ValueError(f"{self.source}, line {self.lines[row]}, column {column}: {problem}")

    def text(self, name: str) -> list[str]:
        """A column's cells, trimmed, and without the apostrophe that guards a formula."""
        return list(map(from_cell, _cells(self._column(name))))

    def numbers(self, name: str, blank: float | None = None) -> NDArray[np.float64]:
        """A column as floats. An empty cell is `blank`, or an error if that is None."""
        column = self._column(name)
        mark = self._decimal_mark(name)
        if other_mark(mark) not in column and "_" not in column:  # float() takes "1_0".
            with contextlib.suppress(ValueError):
                plain = _cells(column.replace(mark, "."))
                return np.fromiter(map(float, plain), np.float64, len(plain))
        cells = _cells(column)
        known: dict[str, float] = {}
        for cell in dict.fromkeys(cells):
            value = parse_number(cell, mark) if cell.strip() else blank
            if value is None:
                raise self.error(cells.index(cell), name, _not_a_number(cell, name))
            known[cell] = value
        return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))

    def integers(self, name: str, blank: int | None = None) -> NDArray[np.int64]:
        """A column of whole numbers. An empty cell is `blank`, or an error if that is None."""
        values = self.numbers(name, blank)
        wrong = np.flatnonzero(~(np.abs(values) < 2**53) | (values != np.round(values)))
        if wrong.size:
            cell = self.text(name)[wrong[0]]
            raise self.error(wrong[0], name, f"got {cell!r}; expected a whole number below 2^53.")
        return values.astype(np.int64)

    def _column(self, name: str) -> str:
        if self.find(name) is None:
            raise ValueError(
                f"{self.source} has no column {name!r}; its columns are {list(self.names)}."
            )
        return self._columns[self.names.index(name)]

    def _decimal_mark(self, name: str) -> str:
        """Decided by the column's own cells, else by the other columns, else by the delimiter."""
        column = self._column(name)
        present = [mark for mark in ".," if mark in column]
        if not present:
            return "."
        proofs = proofs_of_marks(column)
        if len(proofs) == 2:
            first, second = sorted(proofs.values())
            cells = _cells(column)
            raise self.error(
                second,
                name,
                f"{cells[second]!r} has another decimal mark than {cells[first]!r} on line "
                f"{self.lines[first]}. Use either points or commas throughout.",
            )
        marks = set(proofs) or {mark for other in self._columns for mark in proofs_of_marks(other)}
        if len(marks) == 1:
            return marks.pop()
        if present == [self._usual_mark]:
            return present[0]
        for row, cell in enumerate(_cells(column)):
            point, comma = parse_number(cell, "."), parse_number(cell, ",")
            if point is not None and comma is not None and abs(point - comma) > 0:
                raise self.error(
                    row,
                    name,
                    f"{cell!r} could be {point:g} or {comma:g}. Save the file without thousands "
                    "separators, with commas between cells and decimal points.",
                )
        return present[0]


def read_sheet(path: PathLike, is_known: Callable[[str], bool], expected: str) -> Sheet:
    """Read a delimited file in one pass. Only empty rows and titles over the header are skipped.

    Args:
        path: The file.
        is_known: Says whether a `column_name` is one that the caller reads. The header is the
            early line with most such names. Without one, the file must be a column of numbers.
        expected: The columns wanted, in words, for the message about a file that has none.
    """
    source = printable(str(path))
    # A StringIO would take four bytes for each character.
    data = io.BytesIO(_decode(Path(path).read_bytes(), source).encode())
    stream = io.TextIOWrapper(data, "utf-8", newline="")
    filled = (line for line in enumerate(stream) if line[1].strip(f'{_DELIMITERS}" \r\n'))
    head = dict(itertools.islice(filled, _HEADER_SEARCH_LINES))
    if not head:
        raise ValueError(f"{source} is empty; expected {expected}.")
    header = _find_header(head, is_known)
    start, delimiter = header or _find_bare_column(head, source, expected)
    for index, line in head.items():
        if index < start and _holds_data(line, delimiter):
            raise ValueError(
                f"{source}, line {index + 1}: numbers stand above the header on line {start + 1}. "
                "Move the header over them, or remove them."
            )
    stream.seek(0)
    rows = _rows(itertools.islice(stream, start, None), delimiter, start, source)
    names = [column_name(cell) for cell in next(rows)[1]] if header else [""]
    while len(names) > 1 and not names[-1]:
        names.pop()
    lines, columns = _transpose(rows, len(names), source)
    usual_mark = "," if delimiter == ";" and len(names) > 1 else "."
    sheet = Sheet(source, tuple(names), lines, start + 1, columns, usual_mark)
    _refuse_summary_row(sheet, columns[0])
    return sheet


def _decode(data: bytes, source: str) -> str:
    encodings = [name for mark, name in _ENCODINGS.items() if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        with contextlib.suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            if EDGE not in text:
                return text.lstrip("\ufeff").removesuffix("\x1a")
    raise ValueError(
        f"{source} holds NUL bytes or is not text in UTF-8, UTF-16 or Windows-1252. If it is a "
        "workbook or an archive, save or unpack it as CSV."
    )


def _split(line: str, delimiter: str) -> list[str]:
    """The filled cells of a line that may be a title, and so need not be sound CSV."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell for cell in cells if cell.strip()]


def _holds_data(line: str, delimiter: str) -> bool:
    cells = _split(line, delimiter)
    return bool(cells) and all(map(is_number, cells))


def _find_header(head: dict[int, str], is_known: Callable[[str], bool]) -> tuple[int, str] | None:
    best, best_rank, data_seen = None, (0, False, 0), False
    for index, line in head.items():
        splits = {delimiter: _split(line, delimiter) for delimiter in _DELIMITERS}
        ranks = {
            delimiter: (
                sum(is_known(column_name(cell)) for cell in cells),
                not any(map(is_number, cells)),
                len(cells),
            )
            for delimiter, cells in splits.items()
        }
        delimiter = max(ranks, key=ranks.__getitem__)
        rank = ranks[delimiter]
        # A title such as "Returns" ties with the header below it; a repeated header must not win.
        if rank[0] and (rank > best_rank or (rank == best_rank and not data_seen)):
            if rank[2] == 1:  # One heading, perhaps beside empty columns.
                delimiter = next((d for d in _DELIMITERS if d in line), delimiter)
            best, best_rank, data_seen = (index, delimiter), rank, False
        elif any(is_number(cell) for cells in splits.values() for cell in cells):
            data_seen = True
    return best


def _find_bare_column(head: dict[int, str], source: str, expected: str) -> tuple[int, str]:
    head = {index: line for index, line in head.items() if not _COMMENT.match(line)} or head
    (start, first), *_ = head.items()
    counts = {d: {len(_split(line, d)) for line in head.values()} for d in _DELIMITERS}
    if counts[";"] == counts["\t"] == {1}:
        if counts[","] == {2} and _holds_data(first, ","):
            raise ValueError(
                f"{source}, line {start + 1}: {first.strip()!r} could be two columns or one "
                f"number with a decimal comma. Add a header line with {expected}."
            )
        for delimiter in _DELIMITERS:
            if len(_split(first, delimiter)) == 1 and _holds_data(first, delimiter):
                return start, delimiter
    raise ValueError(
        f"{source}, line {start + 1}: the file starts with {first.strip()[:80]!r}; expected a "
        f"header line with {expected}."
    )


def _rows(
    lines: Iterator[str], delimiter: str, skipped: int, source: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its first line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if row and (row[0].strip() or "".join(row).strip()):
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{source}, line {line}: {error}. Look for a quotation mark that is not closed."
        ) from None


def _transpose(
    rows: Iterator[tuple[int, list[str]]], width: int, source: str
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    lines: list[int] = []
    pieces: list[list[str]] = [[""] for _ in range(width)]
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        for line, row in batch:
            lines.append(line)
            if len(row) < width:
                row.extend([""] * (width - len(row)))
            elif len(row) > width and "".join(row[width:]).strip():
                raise ValueError(
                    f"{source}, line {line}, column {width + 1}: the row has {len(row)} cells; "
                    f"expected {width}. Put quotation marks around a cell that holds the "
                    "delimiter, such as a decimal comma, or give every column a heading."
                )
        columns = zip(*(row for _, row in batch), strict=False)
        for piece, cells in zip(pieces, columns, strict=False):
            piece.append(EDGE.join(cells))
    return np.array(lines, np.int64), tuple(EDGE.join([*pieces.pop(0), ""]) for _ in range(width))


def _refuse_summary_row(sheet: Sheet, first_column: str) -> None:
    """A row of totals would pass for one more row of data."""
    cells = _cells(first_column)
    for row in range(max(len(cells) - 5, 1), len(cells)):
        # In a column of names, "mean" may well be one, and so is any word that repeats.
        words = _SUMMARY_WORDS if cells[0].strip()[:1].isdigit() else _TOTAL_WORDS
        if column_name(cells[row]) in words and cells.count(cells[row]) == 1:
            problem = f"{cells[row]!r} starts a summary row, which is not data. Remove the row."
            raise sheet.error(row, sheet.names[0], problem)


def _cells(column: str) -> list[str]:
    return column.split(EDGE)[1:-1]


def _not_a_number(cell: str, name: str) -> str:
    if not cell.strip():
        return "the cell is empty; expected a number. Fill it in, or remove the row."
    if name and column_name(cell) == name:
        return "the header is repeated. Keep each table in a file of its own."
    if cell.strip().endswith("%") or cell.strip().casefold() in ("true", "false"):
        return f"got {cell[:80]!r}; expected a number. Format the column as plain numbers."
    return f"got {cell[:80]!r}; expected a number. Correct it, or remove the row."
