"""TOML as people type it, and as we save it."""

import codecs
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_WORDS = {"true": True, "false": False, "none": None}
_MAGNITUDES = {"k": 10**3, "m": 10**6}


def read_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no settings file at {path}.")
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    lines = re.split("\r\n?|\n", text)
    try:
        return _with_none(tomllib.loads("\n".join(lines)))
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = lines[int(number[1]) - 1] if number else lines[-1]
        raise ValueError(f"{path} is not valid TOML: {error}: {line!r}. {_advice(line)}") from None


def _advice(line: str) -> str:
    if re.search("[“”‘’„]", line):
        return 'Use straight quotes (").'
    if re.search("[^\\S \t]|[\u200b\ufeff]", line):
        return "It holds a no-break or invisible space: type the line again."
    if re.search(r"=\s*[-+]?\d+,\d", line):
        return "Write numbers as 0.5 or 100_000, without commas."
    if "\\" in line:
        return "Write a path with / or in 'single quotes'."
    return 'Write each key once, as key = value, with text in "quotes" and true in lower case.'


def _with_none(value: Any) -> Any:
    """TOML has no null, so the text "none" stands for it."""
    if isinstance(value, dict):
        return {key: _with_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_none(item) for item in value]
    return None if value == "none" else value


def parse_value(text: str) -> Any:
    """A value from the command line: TOML, except that text needs no quotes."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return _with_none(tomllib.loads(f"value = {text}")["value"])
    except tomllib.TOMLDecodeError:
        pass
    try:
        if text[-1:].lower() in _MAGNITUDES:
            return round(float(text[:-1]) * _MAGNITUDES[text[-1].lower()])
        return float(text)
    except ValueError, OverflowError:
        return text


def parse_list(text: str) -> list[Any]:
    """Values between commas, such as `0.1,0.2` or `[8],[8,8]`."""
    for candidate in (text, f"[{text}]"):
        if isinstance(values := parse_value(candidate), list):
            return values
    return [parse_value(item) for item in text.split(",")]


def to_text(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> str:
    plain = {key: value for key, value in table.items() if not isinstance(value, Mapping)}
    text = f"\n[{'.'.join(map(_key, path))}]\n" if path and plain else ""
    text += "".join(f"{_key(key)} = {_value(value)}\n" for key, value in plain.items())
    return text + "".join(to_text(table[key], (*path, key)) for key in table if key not in plain)


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_key(key)} = {_value(item)}' for key, item in value.items())}}}"
    if isinstance(value, float):
        return repr(value)
    text = json.dumps("none" if value is None else value, ensure_ascii=False)
    return text.replace("\x7f", "\\u007f")
