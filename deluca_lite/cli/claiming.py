"""Taking an output folder for one command, without losing what it holds."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deluca_lite.cli import output, replacing
from deluca_lite.cli.experiment import Experiment
from deluca_lite.cli.run_files import half_written, labels_in, results, run_files, saved_settings
from deluca_lite.cli.terminal import say
from deluca_lite.core.files import sole_writer, write_atomically


@contextlib.contextmanager
def claim(
    out: Path | None, experiment: Experiment, resume: bool, overwrite: bool
) -> Iterator[Path]:
    """The folder for `experiment`, with its settings saved there.

    If the run stops before it has any result, the folder is left as it was found.
    """
    if resume and (overwrite or out is None):
        raise ValueError("--resume needs --out FOLDER, and cannot go with --overwrite.")
    checksums = experiment.checksums()
    with _made(out, experiment) as folder, sole_writer(folder):
        for file in half_written(folder):
            file.unlink(missing_ok=True)
        replacing.undo_half_move(folder)
        if resume and (folder / output.SETTINGS).exists():
            taking, checksums = _resuming(folder, experiment), _with_earlier(checksums, folder)
        else:
            taking = _starting(folder, experiment, resume, overwrite)
        settings = experiment.to_toml(checksums).encode(errors="backslashreplace")
        with taking:
            write_atomically(folder / output.SETTINGS, settings)
            yield folder


@contextlib.contextmanager
def _starting(
    folder: Path, experiment: Experiment, resume: bool, overwrite: bool
) -> Iterator[None]:
    replacing.settle(folder)  # after a command that was killed
    old = run_files(folder, also=labels_in(experiment.table()))
    if old and not overwrite:
        names = dict.fromkeys(file.relative_to(folder).parts[0] for file in old)
        how = "add --resume to go on with it or --overwrite to replace it"
        if resume:
            how = f"put back its {output.SETTINGS}, which --resume needs"
        raise FileExistsError(
            f"{folder} holds a run already ({', '.join(names)}). Choose another --out, or {how}."
        )
    _keep_typed_settings(folder)
    try:
        replacing.set_aside(folder, old)
        yield
    finally:
        replacing.settle(folder)


@contextlib.contextmanager
def _resuming(folder: Path, experiment: Experiment) -> Iterator[None]:
    def written_at() -> dict[Path, int]:
        return {file: file.stat().st_mtime_ns for file in results(folder)}

    _check_unchanged(folder, experiment)
    _warn_of_edits(folder, experiment)
    say(f"Going on with the run in {folder}.", error=True)
    _keep_typed_settings(folder)
    settings, before = (folder / output.SETTINGS).read_bytes(), written_at()
    try:
        yield
    except BaseException:
        if written_at() == before:
            write_atomically(folder / output.SETTINGS, settings)
        raise
    finally:
        replacing.settle(folder)


def _keep_typed_settings(folder: Path) -> None:
    """A file that the user wrote, comments and all, may have the name that a run writes to."""
    if not (path := folder / output.SETTINGS).is_file() or saved_settings(folder):
        return
    text = path.read_bytes()
    copies = (path.with_suffix(f".{number}.toml") for number in itertools.count(1))
    copy = next(copy for copy in copies if not copy.exists() or copy.read_bytes() == text)
    write_atomically(copy, text)
    say(f"The run saves its own {path.name}, so yours is kept as {copy}.", error=True)


@contextlib.contextmanager
def _made(out: Path | None, experiment: Experiment) -> Iterator[Path]:
    if out is not None and out.exists():
        if not out.is_dir():
            raise NotADirectoryError(f"{out} is a file; expected a folder for --out.")
        yield out
        return
    if out is not None and out.is_symlink():
        raise FileNotFoundError(
            f"{out} links to {out.readlink()}, which does not exist. Make that folder, or choose "
            "another --out."
        )
    folder = out or _new_folder(experiment)
    new_parents = [parent for parent in folder.parents if not parent.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            for made in (folder, *new_parents):
                made.rmdir()  # only if it is empty


def _new_folder(experiment: Experiment) -> Path:
    words = (name.rpartition(":")[2] for name in (*experiment.agents[:4], experiment.env))
    name = re.sub(r"[^\w.-]+", "_", "-".join([experiment.command, *words]))[:100]
    for number in itertools.count(1):
        try:
            (folder := Path("runs", f"{name}-{number}")).mkdir(parents=True)
            break
        except FileExistsError:
            if not folder.parent.is_dir():
                raise
    return folder


def _check_unchanged(folder: Path, experiment: Experiment) -> None:
    saved = output.read_experiment(experiment.command, None, folder, None).table()
    may_grow = ("steps", "episodes") if experiment.command == "train" else ("seeds",)
    for key, value in experiment.table().items():
        is_cut = key == "steps" and value < saved[key]
        if value != saved[key] and (key not in may_grow or is_cut):
            raise ValueError(
                f"The run in {folder} has {key} = {saved[key]!r}, but got {value!r}. Resume with "
                "the same settings, or choose another --out."
            )
    if "seeds" in saved and _leaves_out(experiment.seeds, saved["seeds"]):
        say(
            f"Warning: the run has seeds = {saved['seeds']}, and the results will show only "
            f"seeds = {experiment.seeds}. The others' checkpoints stay, for a later --resume.",
            error=True,
        )


def _warn_of_edits(folder: Path, experiment: Experiment) -> None:
    """No refusal, since the edit may be the very fix that lets the run go on."""
    saved = _saved_checksums(folder)
    for file, checksum in experiment.checksums().items():
        if saved.get(file, checksum) != checksum:
            say(
                f"Warning: {file} has been edited since the run in {folder} began, so the "
                "results will mix the old code with the new. If they differ, start again with "
                "--overwrite.",
                error=True,
            )


def _saved_checksums(folder: Path) -> dict[str, Any]:
    return dict(saved_settings(folder).get("versions", {}).get("files", {}))


def _with_earlier(checksums: dict[str, str], folder: Path) -> dict[str, str]:
    """An edited file keeps all its checksums, since results from each version stay."""
    saved = _saved_checksums(folder)
    return {
        file: " ".join(dict.fromkeys([*str(saved.get(file, "")).split(), checksum]))
        for file, checksum in checksums.items()
    }


def _leaves_out(seeds: int | list[int], saved: int | list[int]) -> bool:
    now, before = (range(given) if isinstance(given, int) else given for given in (seeds, saved))
    return any(seed not in now for seed in before)
