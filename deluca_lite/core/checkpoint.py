"""Checkpoints: one safetensors file, with a JSON header that describes the agent.

Each leaf is a tensor named by its path. The header's class names are only ever looked up in a
table of built-in classes that the caller gives, so no file can cause an import.
"""

import enum
import json
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from deluca_lite._version import __version__
from deluca_lite.core.describing import as_detailed_as, describe, static_differences
from deluca_lite.core.files import PathLike, write_atomically
from deluca_lite.core.keys import is_key
from deluca_lite.core.module import Module
from deluca_lite.core.space_json import space_from_json
from deluca_lite.core.tracing import PyTree, as_floats, float_dtype, is_concrete, own_copy

FORMAT_VERSION = 1
NAME_IN_FOLDER = "checkpoint.safetensors"
_HEADER = "deluca_lite"
_LONGEST_HEADER = 90_000_000  # safetensors takes 100 MB, the list of tensors included


def save(path: PathLike, agent: Module, run: PyTree = None, notes: Any = None) -> None:
    """Write `agent`, and for a training run its arrays `run` and the JSON value `notes`."""
    if not is_concrete(agent):
        raise RuntimeError("An agent cannot be saved under a JAX transform. Return it first.")
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "agent": describe(agent),
        "notes": notes,
    }
    tensors = {
        name: np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf, order="C")
        for name, leaf in _named_leaves({"agent": agent, "run": run}).items()
    }
    for name, tensor in tensors.items():
        if tensor.dtype.name.startswith("float8"):  # safetensors writes these, but cannot read them
            raise TypeError(f"The leaf {name} is {tensor.dtype}; expected 16 bits or more.")
    if len(text := json.dumps(header)) > _LONGEST_HEADER:
        raise ValueError(
            f"{type(agent).__name__}'s settings take {len(text):,} bytes as text; expected at most "
            f"{_LONGEST_HEADER:,}. Keep large arrays in what init() returns."
        )
    write_atomically(path, safetensors.numpy.save(tensors, {_HEADER: text}))


def _path_text(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _named_leaves(tree: PyTree) -> dict[str, Any]:
    leaves = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        if (name := _path_text(path)) in leaves:
            raise ValueError(f"Two leaves have the path {name}. Rename the key that holds a slash.")
        leaves[name] = leaf
    return leaves


class Checkpoint:
    """An open checkpoint, from its file or from the folder that the train command wrote."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path, NAME_IN_FOLDER) if Path(path).is_dir() else Path(path)
        if not self.path.is_file():
            raise FileNotFoundError(f"There is no checkpoint file at {self.path}.")
        try:
            with safetensors.safe_open(self.path, framework="numpy") as file:
                header = json.loads((file.metadata() or {})[_HEADER])
                self.tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            version, self._description = header["format_version"], header["agent"]
            self.notes = header["notes"]
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{self.path} is cut off, damaged or no deluca_lite checkpoint ({error})."
            ) from None
        if version != FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format version {version!r}; this deluca_lite reads version "
                f"{FORMAT_VERSION}. Upgrade deluca_lite."
            )

    def agent(
        self, classes: Mapping[str, type], like: Any = None, own_classes: Iterable[type] = ()
    ) -> Any:
        """The saved agent, with the class and static settings of `like` if that is given."""
        if like is None:
            return self._fill_agent(self.build(self._description, classes, own_classes))
        if self._description["frozen"] and like.learns:
            like = like.frozen()
        agent = self._fill_agent(like)
        saved, given = self._description, as_detailed_as(describe(agent), self._description)
        if saved["class"] != given["class"]:
            raise ValueError(f"{self.path} holds a {saved['class']}, but got a {given['class']}.")
        for name, value in saved["settings"].items():
            if name not in agent._layout.traced and given["settings"].get(name) != value:
                raise ValueError(
                    f"{self.path} was saved with {name}={value!r}, but the given agent has "
                    f"{given['settings'].get(name)!r}. Build it with the saved value."
                )
            for path, was, now in static_differences(name, value, given["settings"].get(name)):
                warnings.warn(
                    f"{self.path} was saved with {path}={was!r}, but the given agent has {now!r}, "
                    "and keeps it. Build it with the saved value.",
                    stacklevel=3,
                )
        return agent

    def _fill_agent(self, agent: Module) -> Any:
        saved = self._description.get("settings", {})
        return self.fill("agent", self._with_gains_as_saved("agent", agent, saved))

    def _with_gains_as_saved(self, path: str, module: Module, settings: Mapping[str, Any]) -> Any:
        """Gains that began as ints or as a tuple have a tensor of their own only once tuned."""

        def visit(place: Any, node: Any) -> Any:
            inner = f"{path}/{_path_text(place)}"
            return self._with_gains_as_saved(inner, node, {}) if is_inner(node) else node

        def is_inner(node: Any) -> bool:
            return isinstance(node, Module) and node is not module

        own = jax.tree.map_with_path(visit, module, is_leaf=is_inner)
        for name in getattr(own, "param_names", ()):
            value = getattr(own, name)
            is_leaf = name in own._layout.traced and jax.tree_util.all_leaves([value])
            is_saved = f"{path}/{name}" in self.tensors
            if is_leaf and not is_saved and name in own._settings:
                self.tensors[f"{path}/{name}"] = np.array(settings.get(name, value), float_dtype())
            elif is_saved and not is_leaf:
                vars(own)[name] = as_floats(value) if np.ndim(value) else float(value)
                own._seal()
        return own

    def fill(self, section: str, template: PyTree) -> PyTree:
        """`template` with every leaf replaced by the one saved under `section`."""
        leaves = _named_leaves({section: template})
        saved = {name for name in self.tensors if name.startswith(f"{section}/")}
        for name in sorted(saved ^ leaves.keys()):
            problem = "has the unexpected leaf" if name in saved else "lacks the leaf"
            raise ValueError(
                f"{self.path} {problem} {name}: it was saved from another kind of agent."
            )
        return jax.tree.unflatten(
            jax.tree.structure(template), [self._leaf(*item) for item in leaves.items()]
        )

    def _leaf(self, name: str, model: Any) -> Any:
        tensor = self.tensors[name]
        shape = jax.random.key_data(model).shape if is_key(model) else np.shape(model)
        if tensor.shape != shape:
            raise ValueError(
                f"In {self.path}, the leaf {name} has shape {tensor.shape}; expected {shape}. "
                "It was saved from an agent of another size."
            )
        if is_key(model):
            return jax.random.wrap_key_data(tensor, impl=jax.random.key_impl(model))
        if isinstance(model, jax.Array):
            return own_copy(tensor.astype(model.dtype, copy=False))
        return tensor.item() if type(model) in (float, int, bool) else tensor[()]

    def build(
        self, description: Any, classes: Mapping[str, type], own_classes: Iterable[type] = ()
    ) -> Any:
        """The inverse of `describe`, from the built-in `classes` and the user's own."""
        allowed = {(name, True): cls for name, cls in classes.items()}
        for cls in own_classes:
            enums = (rule.members for rule in getattr(cls, "_rules", {}).values() if rule)
            allowed |= {(own.__name__, False): own for own in (cls, *enums) if own}
        try:
            return self._build(description, allowed)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{self.path} holds settings that are not valid ({error}).") from None

    def _build(self, value: Any, classes: Mapping[tuple[str, bool], type]) -> Any:
        if isinstance(value, list):
            return tuple(self._build(item, classes) for item in value)
        if not isinstance(value, dict):
            return value
        if "space" in value:
            return space_from_json(value["space"])
        if "dict" in value:
            return {key: self._build(item, classes) for key, item in value["dict"].items()}
        key = value["class"], value["built_in"]
        if isinstance(members := classes.get(key), enum.EnumType) and value.get("member"):
            return members[value["member"]]
        if key not in classes or isinstance(members, enum.EnumType):
            raise ValueError(
                f"{self.path} needs a {value['class']!r}, which is not built in, and a file never "
                "chooses what is imported. Build such an agent and call load(path, like=agent), "
                "or on the command line add --class FILE.py:Class."
            )
        settings = {name: self._build(item, classes) for name, item in value["settings"].items()}
        try:
            built = classes[key](**settings)
        except ValueError:
            built = classes[key](**_with_valid_gains(classes[key], settings))
        return built.frozen() if value["frozen"] else built


def _with_valid_gains(cls: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """A search may move gains out of a constructor's range. `fill` puts the saved ones back."""
    valid = {}
    for name in settings.keys() & getattr(cls, "param_names", ()):
        default = cls._settings[name].default
        is_number = isinstance(default, float) and not np.ndim(settings[name])
        valid[name] = default if is_number else np.abs(settings[name])
    return settings | valid
