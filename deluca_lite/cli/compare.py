"""`deluca-lite compare` and `deluca-lite sweep`."""

import dataclasses
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import deluca_lite as dl
from deluca_lite.cli import claiming, output, run_files, terminal, toml_text
from deluca_lite.cli.experiment import Experiment, split_pair
from deluca_lite.cli.terminal import say
from deluca_lite.report.tensorboard import TensorBoardLog
from deluca_lite.run import cluster, exchange
from deluca_lite.run.interrupts import INTERRUPTED

Seeds = Annotated[str | None, typer.Option(help="How many, or which, as in [3,4]. [default: 10]")]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="In a cluster, where process 0 listens.")
]
Processes = Annotated[
    int | None, typer.Option(help="In a cluster, how many there are. 1 keeps srun's tasks apart.")
]
ProcessId = Annotated[int | None, typer.Option(help="In a cluster, this one's number, from 0.")]


def compare(
    agents: Annotated[
        list[str] | None, typer.Argument(help="Names from `list`, or FILE.py:Class.")
    ] = None,
    env: terminal.EnvName = None,
    steps: terminal.Steps = None,
    seeds: Seeds = None,
    episodes: terminal.Episodes = None,
    overrides: terminal.Overrides = None,
    config: terminal.Config = None,
    out: terminal.Out = None,
    resume: terminal.Resume = False,
    overwrite: terminal.Overwrite = False,
    tensorboard: terminal.TensorBoard = False,
    devices: terminal.Devices = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train several agents over several seeds, and tabulate and plot their returns."""
    _start(devices, coordinator, processes, process_id)
    flags = {"agents": agents or None, "env": env, "steps": steps, "seeds": seeds}
    experiment = output.read_experiment(
        "compare", config, out if resume else None, overrides, episodes=episodes, **flags
    )
    _run(experiment, out, resume, overwrite, tensorboard)


def sweep(
    agent: Annotated[
        str | None, typer.Argument(help="A name from `list`, or FILE.py:Class.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="A setting's or constant's values; repeatable."),
    ] = None,
    env: terminal.EnvName = None,
    steps: terminal.Steps = None,
    seeds: Seeds = None,
    episodes: terminal.Episodes = None,
    overrides: terminal.Overrides = None,
    config: terminal.Config = None,
    out: terminal.Out = None,
    resume: terminal.Resume = False,
    overwrite: terminal.Overwrite = False,
    tensorboard: terminal.TensorBoard = False,
    devices: terminal.Devices = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train one agent at every point of a grid of its settings and the env's constants."""
    _start(devices, coordinator, processes, process_id)
    flags = {"agent": agent, "env": env, "steps": steps, "seeds": seeds, "episodes": episodes}
    experiment = output.read_experiment(
        "sweep", config, out if resume else None, overrides, **flags
    )
    for key, text in (split_pair(item, "--grid") for item in grid or ()):
        experiment.grid[key] = toml_text.parse_list(text)
    if not experiment.grid:
        raise ValueError("Got no grid. Add for example: --grid learning_rate=0.001,0.01,0.1")
    for item in overrides or ():
        if (outer := split_pair(item, "--set")[0].rpartition(".")[0]) in experiment.grid:
            warnings.warn(
                f"The grid makes {outer} anew at each point, so --set {item} has no effect. Put "
                'it in the grid\'s values, as in {name = "deep", gamma = 0.9}.',
                stacklevel=1,
            )
    _run(experiment, out, resume, overwrite, tensorboard)


def _start(devices: int | None, *address: Any) -> None:
    terminal.use_devices(devices)
    if cluster.is_slurm_step() or any(part is not None for part in address):
        dl.join_cluster(*address)


def _run(
    experiment: Experiment, out: Path | None, resume: bool, overwrite: bool, tensorboard: bool
) -> None:
    agents = experiment.make_agents()
    log = TensorBoardLog() if tensorboard else None
    if not exchange.is_writer():
        _result_of(experiment, agents, Path(), resume)
        return
    with claiming.claim(out, experiment, resume, overwrite) as folder:
        result = _result_of(experiment, agents, folder, resume)
        say(result)
        output.write_results(folder, result)
        if isinstance(result, dl.Sweep):
            result.plot(folder / output.SWEEP_PLOT)
        if log:
            log.write(folder / output.TENSORBOARD, result.curves)
            log.close()
    say(f"\nThe returns, plots, checkpoints and settings are in {folder}")


def _result_of(
    experiment: Experiment, agents: dict[str, dl.agents.Agent], folder: Path, resume: bool
) -> dl.Comparison:
    env = experiment.env_source()
    budget: dict[str, Any] = {
        "steps": experiment.steps,
        "seeds": experiment.seeds,
        "episodes": experiment.episodes,
        "checkpoints": folder / output.CHECKPOINTS,
        "resume": resume,
    }
    try:
        if experiment.command == "compare":
            return dl.compare(agents, env, **budget)
        ((label, agent),) = agents.items()
        swept = dl.sweep(agent, env, experiment.grid, **budget)
        return dataclasses.replace(swept, agent_name=label)
    except KeyboardInterrupt:
        if exchange.is_writer() and run_files.results(folder):
            say(f"Stopped. To go on: deluca-lite {experiment.command} --resume --out {folder}")
        elif exchange.is_writer():
            say("Stopped before any run had finished, so there is nothing to resume.")
        raise typer.Exit(INTERRUPTED) from None
