"""Writing files so that neither a kill nor a second writer leaves them mixed."""

import contextlib
import os
import re
import sys
from collections.abc import Container, Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace the file at `path` with `data`, making its folder if need be."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; expected the path of a file in it.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Raise now if a file could not be written in `folder` after a long run. It makes nothing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file; expected a folder. Choose another path.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"{nearest} is read-only; expected a folder that you may write to.")


def unfinished_writes(folder: Path) -> Iterator[tuple[Path, str]]:
    """What `write_atomically` is writing in `folder`, or was when killed, and each one's name."""
    for file in folder.glob(".*.partial"):
        if name := re.fullmatch(r"\.(.+)\.\d+\.partial", file.name):
            yield file, name[1]


def discard_unfinished(folder: Path, names: Container[str]) -> None:
    """Remove what a killed process left of these files. No live one may be writing them."""
    for file, name in unfinished_writes(folder):
        if name in names:
            with contextlib.suppress(OSError):  # a finished run may be read from a read-only disk
                file.unlink()


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Refuse `folder` if another process holds it. The system frees it after a kill.

    On Windows, or a file system without locks, nothing is refused.
    """
    if sys.platform == "win32":
        yield
        return
    path = folder / ".deluca_lite.lock"
    with path.open("ab") as file:
        if not _try_lock(file.fileno(), path):
            raise BlockingIOError(
                f"Another process is writing to {folder}. Wait for it or stop it, or give each "
                "process a folder of its own."
            )
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _try_lock(descriptor: int, path: Path) -> bool:
    try:
        os.lockf(descriptor, os.F_TLOCK, 0)  # unlike flock, forked env workers do not inherit it
        # Its holder may have ended and removed it since it was opened.
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except BlockingIOError, PermissionError, FileNotFoundError:
        return False
    except OSError:
        return True
