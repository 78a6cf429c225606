"""`deluca-lite play`."""

from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

import deluca_lite as dl
from deluca_lite.cli import saved_run
from deluca_lite.cli.terminal import path_option, say
from deluca_lite.core.env import step_seconds
from deluca_lite.envs.description import Described, env_name
from deluca_lite.report.animation import write_gif
from deluca_lite.report.figures import plot_format
from deluca_lite.run.setting_up import describe_source


def play(
    checkpoint: saved_run.CheckpointPath,
    gif: Annotated[Path | None, path_option("Animate the episode into this file.")] = None,
    plot: Annotated[
        Path | None, path_option("Plot its states and actions into this PNG, SVG or PDF.")
    ] = None,
    env: saved_run.OtherEnv = None,
    seed: Annotated[int, typer.Option(help="Of the start.")] = 0,
    steps: Annotated[int, typer.Option(help="The most steps to show.")] = 1000,
    constants: saved_run.Constants = None,
    classes: saved_run.AgentClass = None,
) -> None:
    """Show one episode of a saved agent."""
    if gif is None and plot is None:
        raise ValueError("Got nothing to write. Add --gif episode.gif or --plot episode.png.")
    if gif is not None and gif.suffix.lower() != ".gif":
        raise ValueError(f"Got --gif {gif}; expected a name that ends in .gif.")
    if plot is not None:
        plot_format(plot)
    agent, source = saved_run.open_run(checkpoint, env, constants, classes)
    described = describe_source(source)
    steps = min(steps, described.max_steps or steps)
    rows = dl.rollout(agent, source, steps, seed=seed, explore=False)
    show_first_episode(jax.device_get(rows), type(agent).__name__, described, gif, plot)


def show_first_episode(
    rows: dl.Trajectory, agent_name: str, described: Described, gif: Path | None, plot: Path | None
) -> None:
    done = (rows.terminated | rows.truncated)[:, 0]
    length = int(done.argmax()) + 1 if done.any() else len(done)
    obs = np.concatenate([_columns(rows.obs)[:1], _columns(rows.next_obs)[:length]])
    actions, rewards = _columns(rows.action)[:length], np.asarray(rows.reward)[:length, 0]
    title = f"{agent_name} on {env_name(described)}"
    settings = getattr(described, "settings", {})
    dt = step_seconds(described)
    say(f"{title}: a return of {rewards.sum():.6g} in {length:,} steps.")
    if plot is not None:
        dl.report.plot_episode(obs, actions, rewards, plot, dt=dt, title=title)
    if gif is not None:
        write_gif(gif, type(described).__name__, settings, obs, rewards, dt, title)


def _columns(tree: Any) -> np.ndarray:
    """The first env's values, with a row for each step."""
    return np.hstack([leaf[:, 0].reshape(len(leaf), -1) for leaf in jax.tree.leaves(tree)])
