"""The pytree base of agents, envs and search strategies."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import sys
import typing
import warnings
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from deluca_lite.core.errors import unknown
from deluca_lite.core.layout import Layout, unshared
from deluca_lite.core.settings import Rule, rule_for
from deluca_lite.core.tracing import current_trace, is_concrete


def holds_numbers(value: Any) -> bool:
    leaves = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Module))
    traced_types = (float, np.floating, np.ndarray, jax.Array, Module)
    return any(isinstance(leaf, traced_types) for leaf in leaves)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """For a user's function, whose annotations may name what is not defined."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _is_default(value: Any, default: Any) -> bool:
    is_plain = isinstance(value, int | float | str | np.generic)
    return value is default or (is_plain and bool(np.all(value == default)))


def _fresh_default(default: Any) -> Any:
    if not isinstance(default, dataclasses.Field):
        return unshared(default)
    if default.default_factory is not dataclasses.MISSING:
        return default.default_factory()
    return Parameter.empty if default.default is dataclasses.MISSING else unshared(default.default)


def _declared_settings(cls: type) -> Iterator[Parameter]:
    kind: Any = Parameter.POSITIONAL_OR_KEYWORD
    # A name that only a type checker imports stays unresolved, and the value decides.
    for name, annotation in get_annotations(cls, format=Format.FORWARDREF).items():
        if isinstance(annotation, str):  # as under `from __future__ import annotations`
            with contextlib.suppress(Exception):
                annotation = eval(annotation, vars(sys.modules[cls.__module__]))
        if annotation is dataclasses.KW_ONLY:
            kind = Parameter.KEYWORD_ONLY
        elif ClassVar not in (annotation, typing.get_origin(annotation)) and name[0] != "_":
            default = vars(cls).get(name, Parameter.empty)
            yield Parameter(name, kind, default=default, annotation=annotation)


class _Constructor(type):
    """Builds a module from its settings, whether or not its class has an `__init__`."""

    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        self, (args, kwargs) = cls._assemble({}, None), unshared((args, kwargs))
        own = cls._init_parameters
        takes_any = own is not None and any(p.kind is p.VAR_KEYWORD for p in own.values())
        for name in kwargs:
            if name not in cls._settings and not takes_any:
                raise TypeError(unknown(f"{cls.__name__} setting", name, cls._settings))
        if own is not None:
            for name in (kwargs.keys() & cls._settings.keys()) - own.keys():
                setattr(self, name, kwargs.pop(name))
        self.__init__(*args, **kwargs)
        for name, setting in cls._declared.items():
            if name not in vars(self) and not isinstance(getattr(cls, name, None), property):
                if (default := _fresh_default(setting.default)) is Parameter.empty:
                    raise TypeError(f"{cls.__name__} needs the setting {name!r}.")
                setattr(self, name, default)
        self.setup()
        self._start()
        return self

    @property
    def __signature__(cls: Any) -> inspect.Signature:
        ordered = sorted(cls._settings.values(), key=lambda setting: setting.kind)
        return inspect.Signature(ordered, __validate_parameters__=False)


@dataclass_transform(eq_default=False)
class Module(metaclass=_Constructor):
    """A pytree whose annotated class attributes are its settings, as in a dataclass.

    Floats and arrays are traced leaves, so changing or vmapping one never recompiles. Everything
    else (ints, strings, spaces, functions) is static. Each subclass is a pytree type of its own.
    """

    _declared: ClassVar[dict[str, Parameter]] = {}
    _settings: ClassVar[dict[str, Parameter]] = {}
    _init_parameters: ClassVar[dict[str, Parameter] | None] = None
    _rules: ClassVar[dict[str, Rule | None]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declared = {
            name: setting.replace(default=vars(cls)[name]) if name in vars(cls) else setting
            for name, setting in cls._declared.items()
        }
        cls._rules = dict(cls._rules)
        for setting in _declared_settings(cls):
            declared.pop(setting.name, None)
            declared[setting.name] = setting
            cls._rules[setting.name] = rule_for(setting.annotation)
        if "__init__" in vars(cls):
            _, *parameters = signature_of(cls.__init__).parameters.values()
            cls._init_parameters = {parameter.name: parameter for parameter in parameters}
        cls._declared = cls._settings = declared
        if (own := cls._init_parameters) is not None:
            named = {
                n: p for n, p in own.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            }
            cls._settings = named | {
                name: setting.replace(kind=Parameter.KEYWORD_ONLY)
                for name, setting in declared.items()
                if name not in named
            }
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, cls._unflatten, cls._flatten
        )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = [n for n, s in self._declared.items() if s.kind is not Parameter.KEYWORD_ONLY]
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
            raise TypeError(
                f"{type(self).__name__} got {len(args)} settings by position and {list(kwargs)} "
                f"by name; expected each once, and by position at most {names}."
            )
        for name, value in (*zip(names, args, strict=False), *kwargs.items()):
            setattr(self, name, value)

    def setup(self) -> None:
        """Check the settings against each other, and derive attributes from them.

        Runs after construction, and again whenever a setting is given a concrete value, unless that
        setting is one of an agent's `param_names`.
        """

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, at their current values."""
        for name in self._settings:
            if not hasattr(self, name):
                raise TypeError(
                    f"{type(self).__name__} does not keep its argument {name!r}, so it cannot be "
                    f"rebuilt. Store it as self.{name}."
                )
        return {name: getattr(self, name) for name in self._settings}

    def replace(self, **settings: Any) -> Self:
        """A newly constructed object with these settings changed."""
        return type(self)(**self.settings | settings)

    def __replace__(self, **settings: Any) -> Self:
        return self.replace(**settings)

    def __setattr__(self, name: str, value: Any) -> None:
        values, layout = vars(self), self._layout
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
            return
        rule = self._rules.get(name)
        if rule is not None:
            value = rule.convert(f"{type(self).__name__}'s {name}", value)
        if layout is None:  # under construction
            values[name] = value
            return
        self._check_owner()
        if name not in values:
            public = [known for known in values if not known.startswith("_")]
            raise AttributeError(unknown(f"{type(self).__name__} attribute", name, public))
        # The change is tried on a copy, so that a refused one leaves no trace.
        changed = self._assemble(values | {name: unshared(value)}, None)
        cached = changed._forget_cached() if name in self._settings else []
        if self._prepare_change(name, value):
            if is_concrete(changed._values()):
                changed._set_up_again(self)
            else:
                self._warn_of_stale_values(name)
        for stale in cached:
            getattr(changed, stale)  # now, since it may be code that cannot be traced
        changed._seal()
        values.update(vars(changed), _shared=values["_shared"])

    def __repr__(self) -> str:
        shown = (
            f"{name}={value!r}"
            for name, setting in self._settings.items()
            if not _is_default(value := getattr(self, name, setting.default), setting.default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        vars(self)["_shared"] = True
        return self._values()

    def __setstate__(self, values: dict[str, Any]) -> None:
        # A module inside this one, such as a controller's model, can be changed in place.
        inner = {name: copy.copy(v) for name, v in values.items() if isinstance(v, Module)}
        vars(self).update(values | inner, _owner=current_trace(), _shared=True)
        self._seal()

    # Bookkeeping that is no part of the pytree:
    #   _layout  the static part, or None under construction
    #   _owner   the trace that made the object, and alone may change it
    #   _shared  whether anything else may hold its arrays, which rules out writing in place
    if typing.TYPE_CHECKING:
        _layout: ClassVar[Layout]
        _owner: ClassVar[Any]
        _shared: ClassVar[bool]

    def _start(self) -> None:
        """End construction. Subclasses add their run-time state here."""
        self._seal()

    def _prepare_change(self, name: str, value: Any) -> bool:
        """Raise if `name` may not take `value`; else say whether `setup` must run again."""
        return name in self._settings

    def _set_up_again(self, before: Self) -> None:
        self.setup()

    def _forget_cached(self) -> list[str]:
        """Drop the values of `cached_property`s, if they can be computed again, and name them."""
        cached = [
            name
            for name in self._values()
            if isinstance(getattr(type(self), name, None), functools.cached_property)
        ]
        if not cached or not is_concrete(self._values()):
            return []
        for name in cached:
            del vars(self)[name]
        return cached

    @classmethod
    def _setup_reads(cls, name: str) -> bool:
        codes = (getattr(vars(base).get("setup"), "__code__", None) for base in cls.__mro__)
        return any(code and name in code.co_names for code in codes)

    def _warn_of_stale_values(self, name: str) -> None:
        derived = [n for n in self._layout.traced if n not in self._settings and n != "_state"]
        if derived and self._setup_reads(name):
            warnings.warn(
                f"Under a JAX transform, assigning {name} does not run {type(self).__name__}.setup "
                f"again, so {', '.join(derived)} will not follow it. Assign it outside, or build a "
                f"new one, as with .replace({name}=...).",
                stacklevel=3,
            )

    def _values(self) -> dict[str, Any]:
        bookkeeping = ("_layout", "_owner", "_shared", "_owns_learner", "_stepper", "_watch")
        return {name: value for name, value in vars(self).items() if name not in bookkeeping}

    def _seal(self) -> None:
        traced, static = [], {}
        for name, value in sorted(self._values().items()):
            if name == "_state" or self._is_traced(name, value):
                traced.append(name)
            else:
                static[name] = value
        vars(self)["_layout"] = Layout(tuple(traced), static)

    def _is_traced(self, name: str, value: Any) -> bool:
        rule = self._rules.get(name)
        return holds_numbers(value) if rule is None or rule.traced is None else rule.traced

    def _with(self, **leaves: Any) -> Self:
        """A copy with some traced attributes swapped, unchecked."""
        return self._assemble(vars(self) | leaves, self._layout)

    def _check_owner(self) -> Any:
        """The current trace, which must be the one that made this object."""
        if (trace := current_trace()) == self._owner:
            return trace
        raise RuntimeError(
            f"This {type(self).__name__} would be changed under a JAX transform (jit, scan, vmap, "
            "grad) that it was not passed into, and the change would be lost. Pass it in as an "
            "argument and return it, as in jax.jit(lambda agent, obs: (agent(obs), agent)), "
            "or where the change need not last, as under grad, work on a copy.copy() of it."
        )

    @classmethod
    def _assemble(cls, values: dict[str, Any], layout: Layout | None) -> Self:
        self = object.__new__(cls)
        vars(self).update(values, _layout=layout, _owner=current_trace(), _shared=True)
        return self

    def _flatten(self) -> tuple[list[Any], Layout]:
        values = vars(self)
        values["_shared"] = True
        layout = values["_layout"]
        layout.check_unchanged(self)
        return [values[name] for name in layout.traced], layout

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Layout]:
        children, layout = self._flatten()
        keys = map(jax.tree_util.GetAttrKey, layout.traced)
        return list(zip(keys, children, strict=True)), layout

    @classmethod
    def _unflatten(cls, layout: Layout, children: Any) -> Self:
        return cls._assemble(
            layout.static() | dict(zip(layout.traced, children, strict=True)), layout
        )
