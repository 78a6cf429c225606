"""Whether a Gymnasium env would step faster, and alike, in processes of its own."""

import contextlib
import copy
import inspect
import os
import time
import warnings
from typing import Any

import gymnasium
import jax
import numpy as np

from deluca_lite.core import spaces
from deluca_lite.run import workers
from deluca_lite.run.devices import available_cores

_SLOW_STEP_SECONDS = 5e-4
"""Several times what it costs to pass a step to a process and back."""
_START_SECONDS = 1.0
_TRIAL_STEPS = 10
_first_written_at: dict[str, int] = {}


def pay_off(env: gymnasium.Env[Any, Any], copies: int, steps: int) -> bool:
    """Whether `steps` in `copies` of `env` would end sooner in processes. It steps `env` to see."""
    if env.spec is None or _is_edited(env):
        return False
    if copies < 2 or steps < 100 * _TRIAL_STEPS or available_cores() < 2:
        return False
    parts: Any = (env.spec, *env.spec.additional_wrappers)
    if any(str(part.entry_point).startswith("__main__:") for part in parts):
        return False  # no other process could import it
    steps_seen, seconds = _trial(env)
    is_slow = min(seconds) > max(_SLOW_STEP_SECONDS, _START_SECONDS * copies / steps)
    return is_slow and not _is_edited(env) and _travels(env, steps_seen)


def _trial_actions(env: gymnasium.Env[Any, Any]) -> list[Any]:
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    return [spaces.to_host(space, space.sample()) for _ in range(_TRIAL_STEPS)]


def _trial(env: gymnasium.Env[Any, Any]) -> tuple[list[Any], list[float]]:
    """The observations and rewards of a few steps, and the time that each took."""
    seen: list[Any] = [(copy.deepcopy(env.reset(seed=0)[0]), 0.0)]
    seconds = []
    for action in _trial_actions(env):
        start = time.perf_counter()
        obs, reward, terminated, truncated, _ = env.step(action)
        seconds.append(time.perf_counter() - start)
        obs = env.reset()[0] if terminated or truncated else obs
        seen.append(copy.deepcopy((obs, reward)))
    return seen, seconds


def _travels(env: gymnasium.Env[Any, Any], seen: list[Any]) -> bool:
    """Whether the env is the same in a new process, which lacks what the script has changed."""
    space = env.observation_space
    try:
        with contextlib.closing(workers.start(env, 1)) as worker:
            there: list[Any] = [(worker.reset(seed=0)[0], 0.0)]
            for action in _trial_actions(env):
                row = spaces.map_space(lambda _, part: np.array([part]), env.action_space, action)
                there.append(worker.step(row)[:2])
    except RuntimeError, ValueError:  # such as a spec from which Gymnasium cannot make it again
        return False
    if _agree(space, seen, there):
        return True
    with gymnasium.make(env.spec) as twin:  # type: ignore[arg-type]
        if not _agree(space, seen, _trial(twin)[0]):  # copies differ here too
            return True
    warnings.warn(
        f"{env.unwrapped} acts otherwise in a new process, as when a script has changed its class "
        "or module, so its copies stay in this one. To use all cores, pass it arguments instead.",
        stacklevel=1,
    )
    return False


def _agree(space: gymnasium.Space[Any], first: list[Any], second: list[Any]) -> bool:
    def numbers(steps: list[Any]) -> np.ndarray:
        parts = [(spaces.to_jax(space, obs, "observation", batched=True), r) for obs, r in steps]
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(parts)])

    return np.allclose(numbers(first), numbers(second), equal_nan=True)


def _is_edited(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether a new process would import other code for `env` than this one first met."""
    try:
        file = inspect.getfile(type(env.unwrapped))
        written_at = os.stat(file).st_mtime_ns
    except OSError, TypeError:  # it has no file, as in a notebook
        return False
    return _first_written_at.setdefault(file, written_at) != written_at
