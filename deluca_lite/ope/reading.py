"""`read_log`: telling the formats apart, by content and not by name."""

import codecs
import re
from pathlib import Path

from deluca_lite.core import memory
from deluca_lite.core.files import PathLike
from deluca_lite.core.settings import whole_number
from deluca_lite.ope import minari_sets, native, rllib, sheets
from deluca_lite.ope.columns import apply_time_limit
from deluca_lite.ope.log import Log, Origin
from deluca_lite.report.text import printable

_JSON = re.compile(r'^[\s\[]*\{\s*("\w|"?\Z)', re.MULTILINE)


def read_log(
    path: PathLike, *, columns: sheets.Columns | None = None, time_limit: int | None = None
) -> Log:
    """Read our own log file, RLlib's JSON lines, a CSV file or a Minari data set's folder.

    Args:
        columns: For a CSV file with headings of its own, the heading or headings of each field,
            such as `{"obs": ["TT101", "FT102"], "action": "Valve", "reward": "Yield"}`.
        time_limit: Episodes of this many steps timed out. For files that have only `dones`.
    """
    if time_limit is not None:
        time_limit = whole_number("time_limit", time_limit, 1)
    log = _read(Path(path).expanduser(), printable(str(path)), columns)
    if time_limit is not None:
        apply_time_limit(log, time_limit)
    return log


def _read(path: Path, source: str, columns: sheets.Columns | None) -> Log:
    if not path.exists():
        raise FileNotFoundError(f"There is no log at {source}.")
    if path.is_dir():
        if (folder := minari_sets.find(path)) is None:
            raise ValueError(
                f"{source} is a folder, but no Minari data set. Name one file in it; RLlib's "
                "files can be joined end to end."
            )
        _refuse_columns(columns, source)
        return minari_sets.read(folder, source)

    size = 4 * path.stat().st_size
    memory.require(size, f"Reading {source}", "Split it between episodes.", on_host=True)
    with path.open("rb") as file:
        head = file.read(4096)
    if native.is_safetensors(head):
        _refuse_columns(columns, source)
        arguments, suspected_time_limit = native.read(path, source)
        log = Log(**arguments, _origin=Origin(source))
        log.suspected_time_limit = suspected_time_limit
        return log
    is_utf_16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf_16 else "utf-8-sig"
    if _JSON.search(head.decode(encoding, "replace")):
        _refuse_columns(columns, source)
        return rllib.read(path, source, encoding)
    return sheets.read(path, columns or {})


def _refuse_columns(columns: sheets.Columns | None, source: str) -> None:
    if columns:
        raise ValueError(f"`columns` names the headings of a CSV file, but {source} is none.")
