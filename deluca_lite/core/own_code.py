"""Users' classes, named as `"path/to/file.py:Class"`."""

import functools
import inspect
import os
import sys
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from deluca_lite.core.errors import unknown

_folders: set[Path] = set()


def is_path(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def class_from_file(name: str, *bases: type) -> Any:
    file, class_name = _split(name)
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {file} (looked for {path}).")
    module = _import_file(path, path.read_bytes())
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, bases) and value not in bases
    }
    if class_name not in classes:
        raise ValueError(
            f"{unknown(f'{bases[0].__name__} subclass', class_name, classes)} Write '{file}:Class'."
        )
    return classes[class_name]


def checksums(names: Iterable[str]) -> dict[str, str]:
    """One for each file that `names` lead to."""
    paths = {file: Path(file).expanduser() for file, _ in map(_split, filter(is_path, names))}
    return {
        file: f"{zlib.crc32(path.read_bytes()):08x}"
        for file, path in paths.items()
        if path.is_file()
    }


def import_also_from(folder: Path) -> None:
    """It comes last, so that nothing in it hides an installed package."""
    _folders.add(folder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def is_own(module_globals: Mapping[str, Any]) -> bool:
    """Whether a module is a file that the user named, or one beside it."""
    return Path(module_globals.get("__file__") or os.devnull).parent in _folders


def _split(name: str) -> tuple[str, str]:
    file, _, class_name = name.rpartition(":") if ".py:" in name else (name, "", "")
    return file, class_name


def _refuse_namesakes(path: Path) -> None:
    """Python has one module of each name, so a file could silently get another folder's."""
    others = {*_folders, Path(sys.path[0]).resolve()} - {path.parent}
    for name, module in list(sys.modules.items()):
        if not isinstance(file := inspect.getattr_static(module, "__file__", None), str):
            continue
        for ending in (".py", f"{os.sep}__init__.py"):
            inner = name.replace(".", os.sep) + ending
            is_anothers = any(file == f"{folder}{os.sep}{inner}" for folder in others)
            if is_anothers and (own := path.parent / inner).is_file() and own != path:
                raise ImportError(
                    f"{path} would get {file} in place of {own}, since both are called {name}. "
                    "Rename one of them."
                )


@functools.cache
def _import_file(path: Path, source: bytes) -> ModuleType:
    """Cached, since a class that is imported again would compile again."""
    module = ModuleType(f"_deluca_lite_file_{path.stem}_{zlib.crc32(bytes(path) + source):x}")
    module.__file__ = str(path)
    import_also_from(path.parent)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:  # the wrong module may be why it failed
        _refuse_namesakes(path)
    return module
