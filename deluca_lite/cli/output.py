"""A run's output folder."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deluca_lite import Comparison, report
from deluca_lite.cli.experiment import Experiment
from deluca_lite.cli.terminal import say
from deluca_lite.core.checkpoint import NAME_IN_FOLDER
from deluca_lite.core.files import write_atomically

SETTINGS, RETURNS, PLOT = "settings.toml", "returns.csv", "returns.png"
SUMMARY, TABLE, SWEEP_PLOT = "summary.csv", "summary.txt", "sweep.png"
CHECKPOINT, CHECKPOINTS, TENSORBOARD = NAME_IN_FOLDER, "checkpoints", "tensorboard"
_OURS = (RETURNS, PLOT, SUMMARY, TABLE, SWEEP_PLOT, CHECKPOINT, CHECKPOINTS, TENSORBOARD, SETTINGS)


def read_experiment(
    command: str,
    config: Path | None,
    resumed: Path | None,
    overrides: Iterable[str] | None,
    **flags: Any,
) -> Experiment:
    """The settings of the file, or of the folder `resumed`, then the flags, then `--set`."""
    experiment = Experiment(command)
    if config is None and resumed is not None and (resumed / SETTINGS).exists():
        config = resumed / SETTINGS
    if config is None and resumed is not None and not flags.get("env"):
        raise FileNotFoundError(f"There is no run to resume in {resumed}: it has no {SETTINGS}.")
    if config is not None:
        experiment.read(config)
    experiment.change(**flags)
    experiment.complete(overrides or ())
    return experiment


def claim(out: Path | None, experiment: Experiment, resume: bool, overwrite: bool) -> Path:
    """The folder for `experiment`, with its settings saved there."""
    if resume and (overwrite or out is None):
        raise ValueError("--resume needs --out FOLDER, and cannot go with --overwrite.")
    folder = out or _new_folder(experiment)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; expected a folder for --out.")
    present = [name for name in _OURS if (folder / name).exists()]
    if resume and SETTINGS in present:
        _check_unchanged(folder, experiment)
        say(f"Going on with the run in {folder}.", error=True)
    elif present and not overwrite:
        raise FileExistsError(
            f"{folder} holds a run already ({', '.join(present)}). Choose another --out, or add "
            "--resume to go on with it or --overwrite to replace it."
        )
    elif present:
        _remove_run(folder)
    write_atomically(folder / SETTINGS, experiment.to_toml().encode(errors="backslashreplace"))
    return folder


def write_results(folder: Path, result: Comparison, smooth: int | None = None) -> None:
    report.write_returns(folder / RETURNS, result.curves)
    report.write_summary(folder / SUMMARY, result.entries, result.threshold)
    write_atomically(folder / TABLE, f"{result}\n".encode(errors="backslashreplace"))
    Comparison.plot(result, folder / PLOT, smooth=smooth)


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
    saved = read_experiment(experiment.command, None, folder, None).table()
    may_grow = ("steps", "episodes") if experiment.command == "train" else ("seeds",)
    for key, value in experiment.table().items():
        is_cut = key == "steps" and value < saved[key]
        if value != saved[key] and (key not in may_grow or is_cut):
            raise ValueError(
                f"The run in {folder} has {key} = {saved[key]!r}, but got {value!r}. Resume with "
                "the same settings, or choose another --out."
            )


def _remove_run(folder: Path) -> None:
    """Only what a run writes, since the folder may hold other things too."""
    for pattern in (f"{CHECKPOINTS}/*-seed*.safetensors", f"{TENSORBOARD}/*/events.out.tfevents.*"):
        for file in folder.glob(pattern):
            file.unlink()
    for name in _OURS:
        if (folder / name).is_file():
            (folder / name).unlink()
