"""`deluca-lite evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import deluca_lite as dl
from deluca_lite.cli import saved_run, terminal
from deluca_lite.core.checkpoint import Checkpoint
from deluca_lite.envs.description import env_name
from deluca_lite.run.setting_up import describe_source


def evaluate(
    checkpoint: saved_run.CheckpointPath,
    env: saved_run.OtherEnv = None,
    episodes: Annotated[int, typer.Option(help="How many to run.")] = 100,
    seed: Annotated[int, typer.Option(help="Of the starts and the exploration.")] = 0,
    explore: Annotated[bool, typer.Option("--explore", help="Act as in training.")] = False,
    log: Annotated[
        Path | None, terminal.path_option("Save every step for `ope`, as in log.safetensors.")
    ] = None,
    constants: saved_run.Constants = None,
    classes: saved_run.AgentClass = None,
) -> None:
    """Score a saved agent, on the env that it was trained on or another."""
    agent, source = saved_run.open_run(checkpoint, env, constants, classes)
    if log is None:
        evaluation = dl.evaluate(agent, source, episodes, seed, explore)
    else:
        if log.resolve() == Checkpoint(checkpoint).path.resolve():
            raise ValueError(f"--log names the checkpoint {log}; expected another file.")
        steps = dl.ope.record(agent, source, episodes, seed, explore)
        steps.save(log)
        evaluation = dl.Evaluation(steps.returns(), steps.lengths)
    where = env or env_name(describe_source(source))
    terminal.say(f"{type(agent).__name__} on {where}: {terminal.describe(evaluation)}")
    if log is not None:
        hint = "" if explore else " Without --explore, they say little about other actions."
        terminal.say(f"Wrote {steps.steps:,} steps to {log}.{hint}")
