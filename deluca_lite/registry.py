"""Agents and envs from names and from files."""

import copy
import dataclasses
import functools
import importlib.resources
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, overload

import gymnasium

from deluca_lite import agents, envs, nets, search
from deluca_lite.agents.pair import SEATS, seat_seed
from deluca_lite.catalog import AGENTS, ENVS, GAME_AGENTS
from deluca_lite.core.agent import Agent
from deluca_lite.core.checkpoint import Checkpoint
from deluca_lite.core.env import Env
from deluca_lite.core.errors import MismatchError, unknown
from deluca_lite.core.files import PathLike
from deluca_lite.core.module import Module
from deluca_lite.core.own_code import class_from_file, import_also_from, is_path
from deluca_lite.envs.description import Described, describe_env, env_name

GYMNASIUM_PREFIX = "gym:"


def make_env(name: str, /, **constants: Any) -> Any:
    """An env, with its physical constants changed as given.

    Args:
        name: One of ours by its Gymnasium id or class name, `"gym:Swimmer-v5"` for Gymnasium's
            own, or `"path/to/file.py:Class"` for yours.
    """
    _check_name(name, "env", "CartPole-v1")
    if name.startswith(GYMNASIUM_PREFIX):
        env_id = name.removeprefix(GYMNASIUM_PREFIX)
        if ":" in env_id:  # Gymnasium imports the module before the colon
            import_also_from(Path.cwd())
        try:
            return gymnasium.make(env_id, **constants)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env_id!r}: {error}") from error
    if is_path(name):
        return class_from_file(name, Env, gymnasium.Env)(**constants)
    for env_id, listing in ENVS.items():
        if name == env_id:
            return listing.cls(**{**listing.settings, **constants})
    for listing in ENVS.values():
        if name == listing.cls.__name__:
            return listing.cls(**constants)
    hint = f" For Gymnasium's own, write 'gym:{name}'." if name in gymnasium.registry else ""
    raise ValueError(unknown("env", name, ENVS) + hint)


def env_factory(name: str, /, **constants: Any) -> Callable[[], Any]:
    """`make_env` for later. A file is read now, so that an edit does not reach a run under way."""
    if is_path(name):
        return functools.partial(class_from_file(name, Env, gymnasium.Env), **constants)
    return functools.partial(make_env, name, **constants)


def constant_names(name: str) -> list[str]:
    """Without making a user's env, which may need arguments. Gymnasium's envs declare none."""
    if name.startswith(GYMNASIUM_PREFIX):
        return []
    found = class_from_file(name, Env, gymnasium.Env) if is_path(name) else make_env(name)
    return list(getattr(found, "_settings", ()))


def make_agent(name: str, env: Any, seed: int = 0, **settings: Any) -> Any:
    """An agent sized for `env`, with the preset for the pair if there is one.

    Args:
        name: A name from `deluca-lite list`, or `"path/to/file.py:Class"` for your own.
        env: One of ours, a Gymnasium env or vector env, or a name for `make_env`.
        settings: Constructor arguments, which override the preset's. For "ars", "es" and "cmaes",
            `agent` is what to search: an agent, a name, or `{"name": "pid", "kp": 2.0}`. For
            "pair", `first` and `second` are given in the same ways, and default to "deep".
    """
    _agent_class(name)
    described = describe_env(made := make_env(env) if isinstance(env, str) else env)
    if made is not env and isinstance(made, gymnasium.Env):
        made.close()
    return build_agent(name, described, with_preset(name, described.id, settings) | {"seed": seed})


def build_agent(name: str, described: Described, settings: dict[str, Any]) -> Any:
    """`make_agent` without the preset. `settings` holds the seed."""
    cls, seed = _agent_class(name), settings["seed"]
    settings = {**(AGENTS[name].settings if name in AGENTS else {}), **settings}
    for key, make in inner_agent_makers(cls, described, seed).items():
        settings[key] = make(settings.get(key, {}))
    try:
        if "action_space" not in settings:
            cls.check_env(described)
        return cls.from_env(described, **settings)
    except MismatchError as error:
        raise mismatch(str(error), described) from None


def inner_agent_makers(cls: type, env: Described, seed: int) -> dict[str, Callable[[Any], Any]]:
    """For each setting of `cls` that holds an agent, what makes one from a name or a dict."""
    if issubclass(cls, agents.ZeroOrder):
        return {"agent": functools.partial(_controller, env, seed, "linear")}
    if issubclass(cls, agents.Pair) and isinstance(env, envs.Game):
        return {
            key: functools.partial(_controller, env.seat(seat), seat_seed(seed, seat), "deep")
            for seat, key in enumerate(SEATS)
        }
    return {}


def _controller(env: Described, seed: int, default: str, given: Any) -> Any:
    if isinstance(given, str):
        return make_agent(given, env, seed)
    if isinstance(given, dict):
        settings = dict(given)
        return make_agent(settings.pop("name", default), env, seed, **settings)
    return given


def _agent_class(name: str) -> Any:
    if isinstance(name, type):
        raise TypeError(f"Got a class; expected a name. Call {name.__name__}.from_env(env).")
    _check_name(name, "agent", "deep")
    if is_path(name):
        return class_from_file(name, Agent)
    if name not in (listings := AGENTS | GAME_AGENTS):
        raise ValueError(unknown("agent", name, listings))
    return listings[name].cls


def setting_names(name: str) -> list[str]:
    return list(_agent_class(name)._settings)


def with_preset(name: str, env_id: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings`, over the shipped ones for an agent on an env."""
    if name not in AGENTS or "agent" in settings:  # a search's preset suits only its own policy
        return dict(settings)
    return copy.deepcopy(_presets(name).get(env_id or "", {})) | settings


def agents_that_fit(env: Described) -> list[str]:
    fitting = []
    for name, listing in (AGENTS | GAME_AGENTS).items():
        # A search takes any agent, and by default a linear policy.
        acting = agents.LinearPolicy if issubclass(listing.cls, agents.ZeroOrder) else listing.cls
        try:
            acting.check_env(env)
        except MismatchError:
            continue
        fitting.append(name)
    return fitting


def mismatch(reason: str, env: Described) -> MismatchError:
    """The error for an agent that cannot run on `env`, naming those that can."""
    if isinstance(env, envs.Game):
        reason += " A game takes two players: make_agent('pair', game, first=..., second=...)."
    return MismatchError(
        f"{reason} Agents that make_agent can fit to {env_name(env)}: "
        f"{', '.join(agents_that_fit(env))}."
    )


@overload
def load[AnyAgent: Agent](path: PathLike, like: AnyAgent) -> AnyAgent: ...
@overload
def load(path: PathLike, like: None = None) -> Any: ...
def load(path: PathLike, like: Agent | None = None) -> Any:
    """The agent that `agent.save(path)` or `train` wrote, exactly as it stood.

    Args:
        path: The file, or the output folder of `deluca-lite train`.
        like: For a class, network or optimiser of your own: an agent built as the saved one was.
            It is left unchanged.
    """
    return Checkpoint(path).agent(loadable_classes(), like)


def loadable_classes() -> dict[str, type]:
    """The only classes that a checkpoint can name."""
    public = (
        getattr(package, name)
        for package in (agents, envs, nets, search)
        for name in package.__all__
    )
    return {
        cls.__name__: cls
        for cls in public
        if isinstance(cls, type) and (issubclass(cls, Module) or dataclasses.is_dataclass(cls))
    }


def is_gymnasiums_own(env_id: Any) -> bool:
    spec = gymnasium.registry.get(env_id) if isinstance(env_id, str) else None
    return spec is not None and str(spec.entry_point).startswith("gymnasium.")


def _check_name(name: Any, kind: str, example: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"Got {name!r}; expected the name of an {kind}, such as {example!r}.")


@functools.cache
def _presets(name: str) -> dict[str, dict[str, Any]]:
    file = importlib.resources.files("deluca_lite") / "presets" / f"{name}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def make_for_gymnasium(env_id: str, render_mode: str | None = None, **constants: Any) -> Any:
    """The entry point of `deluca_lite/<env_id>`. The env keeps its own time limit."""
    if render_mode is not None:
        raise ValueError(f"Got render_mode={render_mode!r}; {env_id} does not render.")
    return envs.to_gymnasium(make_env(env_id, **constants))


for _env_id, _listing in ENVS.items():
    if f"deluca_lite/{_env_id}" not in gymnasium.registry:
        gymnasium.register(
            f"deluca_lite/{_env_id}",
            f"{__name__}:make_for_gymnasium",  # by name, so that a spec can be pickled or saved
            reward_threshold=_listing.cls.reward_threshold,
            kwargs={"env_id": _env_id},
        )
