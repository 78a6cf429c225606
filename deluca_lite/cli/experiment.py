"""An experiment's settings: from a TOML file, flags and `--set`, and back to a file."""

import dataclasses
import importlib.metadata
import platform
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from deluca_lite import __version__, registry
from deluca_lite.cli import toml_text
from deluca_lite.core import own_code
from deluca_lite.core.agent import Agent
from deluca_lite.core.errors import unknown
from deluca_lite.core.settings import whole_number
from deluca_lite.run.setting_up import check_fit, describe_source, described, open_env
from deluca_lite.run.train import check_episode_length

FORMAT_VERSION = 1
_SHARED = ("env", "steps", "episodes", "constants", "settings")
_KEYS = {
    "train": ("agent", "seed", *_SHARED),
    "compare": ("agents", "seeds", *_SHARED),
    "sweep": ("agent", "seeds", *_SHARED, "grid"),
}
_RECORDS = ("format_version", "command", "versions")
_NUMBERS = ("steps", "episodes", "seed", "seeds")


@dataclasses.dataclass
class Experiment:
    """`settings` is by label. A label is also the agent's name, unless its settings give one."""

    command: str
    agents: list[str] = dataclasses.field(default_factory=list)
    env: str = ""
    steps: int = 200_000
    seed: int = 0
    seeds: int | list[int] = 10
    episodes: int = 100
    constants: dict[str, Any] = dataclasses.field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    grid: dict[str, Any] = dataclasses.field(default_factory=dict)
    recorded: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    """Each env and label that a run saved, with its preset written in. No later one is added."""

    def read(self, path: Path) -> None:
        table = toml_text.read_file(path)
        try:
            self._take(table)
        except (TypeError, ValueError) as error:
            raise ValueError(f"In {path}: {error}") from None

    def _take(self, given: dict[str, Any]) -> None:
        table = {key.lower(): value for key, value in given.items()}
        if len(table) < len(given):
            raise ValueError(f"The keys {list(given)} hold one twice, in different letter case.")
        if (version := table.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(
                f"The format_version is {version!r}; this deluca_lite reads {FORMAT_VERSION}."
            )
        if (command := table.get("command", self.command)) != self.command:
            raise ValueError(f"The settings are for `deluca-lite {command}`, not {self.command}.")
        for key in table.keys() - {*_KEYS[self.command], *_RECORDS}:
            raise ValueError(
                f"{unknown('key', key, _KEYS[self.command])} An agent's settings go under "
                "[settings], and an env's under [constants]."
            )
        self.change(**{key: table.get(key) for key in _KEYS[self.command]})
        if "versions" in table:
            self.recorded = [(self.env, label) for label in self.agents]

    def change(self, **values: Any) -> None:
        """Take the values that are not None, by their keys in the file."""
        for key, value in values.items():
            if value is None:
                continue
            if key in _NUMBERS:
                value = toml_text.parse_value(value) if isinstance(value, str) else value
                if key != "seeds" or not isinstance(value, list):
                    value = whole_number(key, value, 0 if key == "seed" else 1)
            elif key == "agents":
                value = [_checked(key, name, str) for name in _checked(key, value, list)]
            else:
                _checked(key, value, str if key in ("agent", "env") else dict)
            if key == "agent":
                # Settings in a file that names no agent are for the one on the command line.
                self.settings = {value: self.settings.get(value) or self.settings.get("", {})}
                key, value = "agents", [value]
            elif key == "agents" and self.agents:
                self.settings = {k: v for k, v in self.settings.items() if k in value}
            elif key == "settings" and self.command != "compare":
                value = {(self.agents or [""])[0]: value}
            setattr(self, key, value)

    def complete(self, overrides: Iterable[str]) -> None:
        """Check that nothing is missing, apply `--set`, and write the presets in."""
        if not self.agents or not self.env:
            raise ValueError(
                f"Got no {'env' if self.agents else 'agent'}. Write for example: deluca-lite "
                f"{self.command} deep --env CartPole-v1, or pass --config FILE."
            )
        if len(set(self.agents)) < len(self.agents):
            raise ValueError(f"Got the agents {self.agents}; expected each once.")
        for label, settings in self.settings.items():
            if label not in self.agents:
                raise ValueError(unknown("agent under [settings]", label, self.agents))
            _checked(f"settings.{label}", settings, dict)
        pairs = [split_pair(override, "--set") for override in overrides]
        for place, (key, text) in enumerate(pairs):
            self._override(key, text)
            for later, _ in pairs[place:]:
                if key.startswith(f"{later}."):
                    message = f"--set {key} has no effect, since --set {later} comes after it."
                    warnings.warn(f"{message} Swap the two.", stacklevel=1)
        env_id = describe_source(self.env_source()).id
        for label in self.agents:
            given = self.settings.setdefault(label, {})
            if (self.env, label) not in self.recorded:
                self.settings[label] = registry.with_preset(self.name_of(label), env_id, given)

    def _override(self, key: str, text: str) -> None:
        value, (first, _, rest) = toml_text.parse_value(text), key.partition(".")
        accepted = {label: registry.setting_names(self.name_of(label)) for label in self.agents}
        labels = [label for label in self.agents if first in accepted[label] and first != "seed"]
        constants = registry.constant_names(self.env)
        if rest and first in self.agents:
            _put(self.settings, key, value)
        elif rest and first in ("env", "constants"):
            self.constants[rest] = value
        elif labels and key in constants:
            raise ValueError(f"Both have {key!r}: write '{labels[0]}.{key}' or 'env.{key}'.")
        elif labels:
            for label in labels:
                _put(self.settings.setdefault(label, {}), key, value)
        elif rest and first in ("agent", "settings"):
            self._override(rest, text)
        elif key in constants:
            self.constants[key] = value
        elif key in _NUMBERS and key in _KEYS[self.command]:
            self.change(**{key: value})
        else:
            known = [name for names in (*accepted.values(), constants) for name in names]
            inside = f" For the controller inside a search, write agent.{key}." * ("agent" in known)
            own = f" For an argument of a Gymnasium env, write env.{key}." * (not constants)
            raise ValueError(unknown("setting", key, [*known, "steps"]) + inside + own)

    def name_of(self, label: str) -> str:
        return self.settings.get(label, {}).get("name", label)

    def env_source(self) -> Any:
        """A factory, so that the drivers can make parallel Gymnasium envs."""
        return registry.env_factory(self.env, **self.constants)

    def make_agents(self) -> dict[str, Agent]:
        """Checked against the env, so that a mistake shows before any folder is touched."""
        made = {}
        with open_env(self.env_source(), 1) as source:
            for label in self.agents:
                settings: dict[str, Any] = {"seed": self.seed, "name": label} | self.settings[label]
                made[label] = registry.build_agent(
                    settings.pop("name"), described(source), settings
                )
                check_fit(made[label], source)
                check_episode_length(made[label], described(source))
        return made

    def table(self) -> dict[str, Any]:
        values = dataclasses.asdict(self) | {"agent": self.agents[0]}
        if self.command != "compare":
            values["settings"] = self.settings[self.agents[0]]
        return {key: values[key] for key in _KEYS[self.command]}

    def checksums(self) -> dict[str, str]:
        """Of the user's files that hold the env or an agent."""
        values = jax.tree.leaves([self.env, self.agents, self.settings, self.grid])
        return own_code.checksums(value for value in values if isinstance(value, str))

    def to_toml(self, checksums: dict[str, str]) -> str:
        versions: dict[str, Any] = {"python": platform.python_version(), "deluca_lite": __version__}
        for package in ("jax", "jaxlib", "numpy", "gymnasium", "optax"):
            versions[package] = importlib.metadata.version(package)
        versions["devices"] = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
        if checksums:
            versions["files"] = checksums
        head = {"format_version": FORMAT_VERSION, "command": self.command}
        return toml_text.to_text(head | self.table() | {"versions": versions})


def split_pair(text: str, flag: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key.strip() or not value.strip():
        raise ValueError(f"Got {flag} {text!r}; expected KEY=VALUE, such as gamma=0.9.")
    return key.strip(), value


def _checked(key: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        expected = {str: '"a name"', list: 'a list such as ["deep", "ars"]', dict: "a table"}[kind]
        raise ValueError(f"{key} is {value!r}; expected {expected}.")
    return value


def _put(table: dict[str, Any], key: str, value: Any) -> None:
    first, _, rest = key.partition(".")
    if not rest:
        table[key] = value
        return
    if not isinstance(inner := table.get(first), dict):
        table[first] = {} if inner is None else {"name": inner}
    _put(table[first], rest, value)
