"""What an agent's maker needs to know of an env, be it ours or Gymnasium's."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

from deluca_lite.core.env import Env, step_seconds
from deluca_lite.envs.gymnasium_adapter import compiled_env


@dataclasses.dataclass(frozen=True)
class GymnasiumDescription:
    """One Gymnasium env, under the attribute names of `Env`."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_steps: int | None
    id: str | None
    reward_threshold: float | None
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those of `gymnasium.make` that differ from the registered ones."""
    wrappers: tuple[str, ...] = ()
    """The names of those that were put around the registered env."""
    dt: float | None = None


Described = Env | GymnasiumDescription


def describe_env(env: Any) -> Described:
    """`env` itself if it is ours, else a description of it or of one of its sub-envs."""
    if isinstance(env, Env | GymnasiumDescription):
        return env
    spaces: tuple[Any, Any]
    if isinstance(env, VectorEnv):
        spaces, inner = (env.single_observation_space, env.single_action_space), env.unwrapped
        spec, limit = env.spec, getattr(inner, "max_episode_steps", None)
        dt = step_seconds(inner)
        if isinstance(inner, SyncVectorEnv):
            spec, limit, dt = _facts(inner.envs[0])
        elif isinstance(inner, AsyncVectorEnv):
            # A worker would have to pickle its answers. Gymnasium too makes one env to look at.
            with inner.env_fns[0]() as example:
                spec, limit, dt = _facts(example)
    elif isinstance(env, gymnasium.Env):
        spaces, (spec, limit, dt) = (env.observation_space, env.action_space), _facts(env)
    else:
        raise TypeError(
            f"Got the env {env!r}; expected an instance of deluca_lite.envs.Env, or a Gymnasium "
            "env or vector env. make_env(name) makes one."
        )
    if spec is None:
        return GymnasiumDescription(*spaces, limit, None, None, dt=dt)
    env_id = spec.id.removeprefix("deluca_lite/")
    limit = limit or spec.max_episode_steps
    usual = gymnasium.registry.get(spec.id, spec)
    arguments = {
        name: value
        for name, value in {**spec.kwargs, "max_episode_steps": limit}.items()
        if repr(value)
        != repr({**usual.kwargs, "max_episode_steps": usual.max_episode_steps}.get(name))
    }
    wrappers = [wrapper.name for wrapper in spec.additional_wrappers]
    while isinstance(env, VectorWrapper):
        wrappers.append(type(env).__name__)
        env = env.env
    threshold = spec.reward_threshold
    return GymnasiumDescription(*spaces, limit, env_id, threshold, arguments, tuple(wrappers), dt)


def _facts(env: Any) -> tuple[Any, int | None, Any]:
    """A single env's spec, time limit and time between steps."""
    return env.spec, _time_limit(env), step_seconds(compiled_env(env) or env.unwrapped)


def env_name(env: Described) -> str:
    return env.id or (type(env).__name__ if isinstance(env, Env) else "this Gymnasium env")


def _time_limit(env: Any) -> int | None:
    limits = [ours.max_steps] if (ours := compiled_env(env)) else []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    if ours and ours.max_steps < (wanted := min(limits[1:], default=0)):
        warnings.warn(
            f"The time limit of {wanted:,} steps has no effect, since {env_name(ours)} keeps its "
            f"own of {ours.max_steps:,}. Make it with max_steps={wanted}.",
            stacklevel=1,
        )
    return min(limits, default=None)
