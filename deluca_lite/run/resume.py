"""A training run's checkpoint: the agent, the episodes so far, and where the envs stand."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deluca_lite.core import checkpoint
from deluca_lite.core.agent import Agent
from deluca_lite.core.describing import as_detailed_as, describe
from deluca_lite.core.env import Env
from deluca_lite.core.files import discard_unfinished, require_writable
from deluca_lite.envs.description import Described
from deluca_lite.run.progress import Chunk

PARAMS = "first_params"
PARAMS_MARGIN = 1e-4
"""How far apart the signatures of the same params may lie."""


def identity(agent: Agent, env: Described, seed: Any) -> dict[str, Any]:
    """What a checkpoint's notes say of its run, as it reads back from JSON."""
    notes = {"agent": describe(agent), "env": env_identity(env), "seed": int(seed)}
    notes["x64"] = bool(jax.config.values["jax_enable_x64"])
    return json.loads(json.dumps(notes | {PARAMS: _signature(agent._params())}))


def env_identity(env: Described) -> dict[str, Any]:
    if isinstance(env, Env):
        return describe(env)
    arguments = describe(env.arguments)["dict"]
    return {"gymnasium": env.id, "arguments": arguments, "wrappers": env.wrappers}


def _signature(params: Any) -> float:
    """Not a hash, since another machine may round the same first params differently."""
    values = np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(params))])
    return float(np.nan_to_num(np.arcsinh(values)) @ np.cos(np.arange(len(values))))


def check_identity(file: checkpoint.Checkpoint, expected: dict[str, Any]) -> None:
    if not file.notes:
        raise ValueError(f"{file.path} holds an agent but no run. Load it, and train that.")
    for name, value in as_detailed_as(expected, file.notes).items():
        if name == PARAMS:
            if not math.isclose(file.notes[name], value, abs_tol=PARAMS_MARGIN):
                raise ValueError(
                    f"{file.path} is from a run whose agent was given other params. Resume with "
                    "the agent that the run started from, or choose another path."
                )
        elif name == "x64":
            if file.notes.get(name, value) != value:  # an older file does not say
                warnings.warn(
                    f"The checkpoint was saved with jax_enable_x64={not value}, which draws other "
                    "random numbers. For the results of an unbroken run, keep to one setting.",
                    stacklevel=1,
                )
        elif file.notes.get(name) != value:
            raise ValueError(
                f"{file.path} is from a run with another {name}: "
                f"{_difference(file.notes.get(name), value)}. Resume with the same settings."
            )


class RunFile:
    """The checkpoint file of one run, which its agent, env and seed identify."""

    def __init__(self, path: Path, agent: Agent, env: Described, seed: Any) -> None:
        if path.is_dir():
            raise IsADirectoryError(
                f"The checkpoint {path} is a folder; expected the path of a file, such as "
                f"{path / 'checkpoint.safetensors'}."
            )
        self._path, self._agent = path, agent
        self._identity = identity(agent, env, seed)

    def save(self, run: Any, carry: Any) -> None:
        arrays = {
            "episodes": {name: getattr(run, name) for name in ("returns", "lengths", "ended_at")},
            "loop": carry._replace(params=None, learner=None),
        }
        checkpoint.save(self._path, run.agent, arrays, self._identity | {"steps": run.steps})

    def restore(self, trainer: Any, steps: int, resume: bool) -> tuple[Any, Chunk] | None:
        """The trainer's carry and the episodes as saved, or None to start afresh."""
        if resume:
            discard_unfinished(self._path.parent, {self._path.name})
        if not self._path.exists():
            require_writable(self._path.parent)
            return None
        if not resume:
            raise FileExistsError(
                f"{self._path} exists already. Pass resume=True to go on from it, or another path."
            )
        file = checkpoint.Checkpoint(self._path)
        check_identity(file, self._identity)
        if "steps" not in file.notes:
            raise ValueError(f"{self._path} is from a comparison. Load its agent, and train that.")
        if (spent := file.notes["steps"]) > steps:
            raise ValueError(f"{self._path} is at step {spent:,}, past the {steps:,} asked for.")
        agent = file.agent({}, like=self._agent)
        carry = trainer.start(agent._params(), agent._state.learner, spent)
        loop = file.fill("run/loop", carry._replace(params=None, learner=None))
        episodes = (file.tensors[f"run/episodes/{name}"] for name in Chunk._fields[1:4])
        return loop._replace(params=carry.params, learner=carry.learner), Chunk(spent, *episodes)


def _difference(saved: Any, given: Any) -> str:
    if isinstance(saved, dict) and isinstance(given, dict):
        for key in saved:
            if key in given and saved[key] != given[key]:
                inner = _difference(saved[key], given[key])
                return inner if key == "settings" else f"{key} {inner}"
    return f"was {saved!r}, is now {given!r}"
