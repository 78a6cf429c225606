"""Opening a checkpoint, and the env that it was trained on, for the commands that take one."""

import functools
import warnings
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any

import typer

from deluca_lite import registry
from deluca_lite.catalog import ENVS
from deluca_lite.cli import output, replacing, toml_text
from deluca_lite.cli.experiment import split_pair
from deluca_lite.core import own_code
from deluca_lite.core.agent import Agent
from deluca_lite.core.checkpoint import Checkpoint
from deluca_lite.core.describing import as_detailed_as
from deluca_lite.core.env import Env
from deluca_lite.envs.description import Described
from deluca_lite.run.resume import env_identity
from deluca_lite.run.setting_up import describe_source

CheckpointPath = Annotated[Path, typer.Argument(help="A checkpoint, or the folder of a `train`.")]
OtherEnv = Annotated[
    str | None, typer.Option("--env", help="As for `train`. [default: the one it was trained on]")
]
Constants = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="An env constant; repeatable."),
]
AgentClass = Annotated[
    list[str] | None,
    typer.Option(
        "--class", metavar="FILE.py:Class", help="A class of your own that the checkpoint needs."
    ),
]


def open_checkpoint(path: Path) -> Checkpoint:
    """If a run's folder has no single checkpoint, the error says where its checkpoints are."""
    if path.is_dir() and not (path / output.CHECKPOINT).exists():
        if first := min(path.glob(f"{output.CHECKPOINTS}/*.safetensors"), default=None):
            raise FileNotFoundError(
                f"{path} holds a checkpoint for each agent and seed. Name one, such as {first}"
            )
        if any((aside := path / replacing.SET_ASIDE).rglob("*.safetensors")):
            raise FileNotFoundError(
                f"The run in {path} has no checkpoint yet. The one that it replaces is in {aside}"
            )
    return Checkpoint(path)


def saved_agent(file: Checkpoint, class_paths: list[str] | None) -> Agent:
    """Only the command line, never the file, says which of the user's files to import."""
    own = [own_code.class_from_file(path, object) for path in class_paths or ()]
    return file.agent(registry.loadable_classes(), own_classes=own)


def open_run(
    path: Path, env: str | None, overrides: list[str] | None, class_paths: list[str] | None
) -> tuple[Agent, Any]:
    """The agent, and a factory of the env to run it on."""
    file = open_checkpoint(path)
    pairs = (split_pair(item, "--set") for item in overrides or ())
    constants = {key.removeprefix("env."): toml_text.parse_value(text) for key, text in pairs}
    make = registry.env_factory(env) if env else _saved_env(file)
    source = functools.partial(make, **constants)
    if env and own_code.is_path(env):  # a model-based agent may hold one of these
        class_paths = [*(class_paths or ()), env]
    described = describe_source(source)
    if env and (dropped := _other_constants(file, described, constants)):
        warnings.warn(
            f"The agent was trained with {', '.join(dropped)}, but --env starts from the env's "
            "defaults. Add --set for each that you want.",
            stacklevel=1,
        )
    return saved_agent(file, class_paths), source


def _other_constants(file: Checkpoint, env: Described, given: Container[str]) -> list[str]:
    """Those that the run's env had, if it was of the same kind."""
    saved = (file.notes or {}).get("env", {})
    now = as_detailed_as(env_identity(env), saved)
    if any(saved.get(kind) != now.get(kind) for kind in ("class", "gymnasium")):
        return []
    old, new = (part.get("settings") or part.get("arguments", {}) for part in (saved, now))
    return [
        f"{name}={value}" if isinstance(value, str | int | float) else f"another {name}"
        for name, value in old.items()
        if name not in given and value != new.get(name)
    ]


def _saved_env(file: Checkpoint) -> Any:
    saved = (file.notes or {}).get("env", {})
    if saved.get("built_in") and saved["class"] in {item.cls.__name__ for item in ENVS.values()}:
        env: Env = file.build(saved, registry.loadable_classes())
        return env.replace
    # Gymnasium would import any module that an id names, so only its own envs are made unasked.
    env_id, arguments = saved.get("gymnasium"), saved.get("arguments", {})
    if saved.get("wrappers"):
        raise ValueError(
            f"{file.path} is from {env_id} inside the wrappers {saved['wrappers']}. Load it in a "
            f"script, or to do without them pass --env gym:{env_id}."
        )
    if registry.is_gymnasiums_own(env_id) and all(
        isinstance(value, int | float) for value in arguments.values()
    ):
        return functools.partial(registry.make_env, registry.GYMNASIUM_PREFIX + env_id, **arguments)
    which = saved.get("class") or env_id
    reason = f"is from a {which} that a file may not load" if which else "does not name its env"
    raise ValueError(f"{file.path} {reason}. Pass --env NAME, and --set for its constants.")
