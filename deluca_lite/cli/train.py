"""`deluca-lite train`."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import deluca_lite as dl
from deluca_lite.cli import claiming, output, terminal
from deluca_lite.cli.experiment import Experiment
from deluca_lite.cli.terminal import say
from deluca_lite.report.tensorboard import TensorBoardLog
from deluca_lite.run.evaluate import check_episodes
from deluca_lite.run.fused_training import FusedTrainer
from deluca_lite.run.interrupts import INTERRUPTED
from deluca_lite.run.jobs import stopwatch
from deluca_lite.run.seated import is_seated
from deluca_lite.run.setting_up import describe_source
from deluca_lite.run.train import generation_window, threshold_window


def train(
    agent: Annotated[
        str | None, typer.Argument(help="A name from `list`, or FILE.py:Class.")
    ] = None,
    env: terminal.EnvName = None,
    steps: terminal.Steps = None,
    seed: Annotated[int | None, typer.Option(help="Of the agent and the run. [default: 0]")] = None,
    episodes: terminal.Episodes = None,
    overrides: terminal.Overrides = None,
    config: terminal.Config = None,
    out: terminal.Out = None,
    resume: terminal.Resume = False,
    overwrite: terminal.Overwrite = False,
    checkpoint_seconds: Annotated[float, typer.Option(help="The time between checkpoints.")] = 10.0,
    tensorboard: terminal.TensorBoard = False,
    devices: terminal.Devices = None,
) -> None:
    """Train one agent, evaluate it, and save its returns, plot and checkpoint."""
    terminal.use_devices(devices)
    flags = {"agent": agent, "env": env, "steps": steps, "seed": seed, "episodes": episodes}
    experiment = output.read_experiment(
        "train", config, out if resume else None, overrides, **flags
    )
    check_episodes(experiment.episodes)  # now, rather than after the training
    (made,) = experiment.make_agents().values()
    log = TensorBoardLog() if tensorboard else None
    with claiming.claim(out, experiment, resume, overwrite) as folder:
        _run(experiment, made, folder, log, checkpoint_seconds, resume)


def _run(
    experiment: Experiment,
    made: dl.agents.Agent,
    folder: Path,
    log: TensorBoardLog | None,
    checkpoint_seconds: float,
    resume: bool,
) -> None:
    (label,), source = experiment.agents, experiment.env_source()
    described = describe_source(source)

    def write_log(run: dl.Run) -> None:
        if log:
            log.write(folder / output.TENSORBOARD, run.curves(label))

    try:
        with stopwatch() as times, ThreadPoolExecutor(1) as beside:
            if isinstance(described, dl.envs.Env) and made.learns:
                _begin_compiling(made, described, experiment.steps)
                beside.submit(_warm_up, made, described, experiment.episodes)
            run = dl.train(
                made,
                source,
                experiment.steps,
                experiment.seed,
                callback=write_log if log else None,
                checkpoint=folder / output.CHECKPOINT,
                checkpoint_seconds=checkpoint_seconds,
                resume=resume,
            )
            if run.interrupted:
                if _keep_unfinished(run, label, folder):
                    say(f"To go on: deluca-lite train --resume --out {folder}")
                raise typer.Exit(INTERRUPTED)
            dl.report.write_returns(folder / output.RETURNS, run.curves(label))
            beside.shutdown()
            evaluation = dl.evaluate(run.agent, source, experiment.episodes, experiment.seed)
    except dl.DivergenceError as error:
        if error.run is not None:
            _keep_unfinished(error.run, label, folder)
        raise
    finally:
        if log:
            log.close()

    each, spent = evaluation.player_returns, (times["seconds"], times["compile_seconds"])
    means = [evaluation.mean] if each is None else each.mean(axis=0)
    window = threshold_window(run.agent)
    entries = [
        dl.report.Entry(curve.label, np.array([mean]), [curve], *spent, window=window)
        for curve, mean in zip(run.curves(label), means, strict=True)
    ]
    result = dl.Comparison(entries, run.env_name, described.reward_threshold)
    output.write_results(folder, result, generation_window(run))
    say(f"{label} on {run.env_name}: {run.steps:,} steps, {len(run.returns):,} episodes.")
    say(f"Evaluation: {terminal.describe(evaluation)}")
    if isinstance(run.agent, dl.agents.ZeroOrder) and run.agent.agent.param_names:
        gains = {name: gain for name, gain in run.agent.params.items() if gain.size == 1}
        say(", ".join(f"{name} = {gain.item():.6g}" for name, gain in gains.items()))
    say(f"The returns, plot, checkpoint and settings are in {folder}")


def _keep_unfinished(run: dl.Run, label: str, folder: Path) -> bool:
    """Whether there was anything to keep. A run with nothing to show must not replace another."""
    if not run.steps:
        (folder / output.CHECKPOINT).unlink(missing_ok=True)
    if not len(run.returns) and not (folder / output.CHECKPOINT).exists():
        return False
    dl.report.write_returns(folder / output.RETURNS, run.curves(label))
    say(f"The returns up to step {run.steps:,} are in {folder}")
    if (folder / output.SUMMARY).exists():
        say("Its summary and plot are still those of the shorter run.")
    return True


def _begin_compiling(agent: dl.agents.Agent, env: dl.envs.Env, steps: int) -> None:
    """The training takes longest to compile, so nothing may share Python with its tracing."""
    if not is_seated(agent, env):
        trainer = FusedTrainer(agent, env, steps, seed=0, steady=False)
        trainer.begin_compiling(agent._params(), agent._state.learner)


def _warm_up(agent: dl.agents.Agent, env: dl.envs.Env, episodes: int) -> None:
    """Compile the evaluation and load Matplotlib while XLA compiles the training."""
    dl.evaluate(agent, env, episodes)
    importlib.import_module("matplotlib.figure")
