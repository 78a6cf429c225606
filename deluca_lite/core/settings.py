"""Annotations that say how a setting is stored and which values it may take.

Numbers are coerced when set, since `1`, `1.0` and `np.float32(1)` would each compile anew.
"""

import dataclasses
import enum
import math
import numbers
import typing
import warnings
from annotationlib import Format, call_evaluate_function
from collections.abc import Callable
from typing import Annotated, Any, Final, Literal

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core.errors import unknown
from deluca_lite.core.keys import check_seed
from deluca_lite.core.tracing import float_dtype, is_concrete


@dataclasses.dataclass(frozen=True)
class Rule:
    convert: Callable[[str, Any], Any]
    """Checks a value, given a label for the error and the value."""
    traced: bool | None
    """Whether the setting is a pytree leaf, or None where its value decides."""
    members: type[enum.Enum] | None = None


def number(expected: str, allows: Callable[[Any], Any], scalar: bool = True) -> Rule:
    """The rule for a traced number, or array of numbers, for which `allows` holds."""

    def convert(label: str, value: Any) -> Any:
        if not is_concrete(value):
            return jnp.asarray(value, float_dtype())
        problem = f"{label} is {value!r}; expected {expected}."
        try:
            array = np.array(value)
        except ValueError:
            raise ValueError(f"{problem} Its rows differ in length.") from None
        if array.dtype.kind not in "iuf" or (scalar and array.ndim):
            raise TypeError(problem)
        if not np.all(allows(array)):
            raise ValueError(problem)
        if not array.ndim:
            return float(array)
        array = array.astype(np.float64)
        array.flags.writeable = False  # copies share it
        return array

    return Rule(convert, traced=True)


def whole_number(label: str, value: Any, least: float = -math.inf) -> int:
    """`value` as an int. `1e5` counts as one; `True` and `1.5` do not."""
    if isinstance(value, np.ndarray | jax.Array) and not value.shape and is_concrete(value):
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and float(value).is_integer() and value >= least:
        return int(value)
    bound = f" of at least {least}" if math.isfinite(least) else ""
    error = ValueError if is_number else TypeError
    raise error(f"{label} is {value!r}; expected a whole number{bound}.")


def _boolean(label: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{label} is {value!r}; expected True or False.")
    return bool(value)


def _sizes(label: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        raise TypeError(f"{label} is {value!r}; expected sizes in brackets, such as [64,64].")
    sizes = value if isinstance(value, list | tuple) else [value]
    return tuple(whole_number(f"A size in {label}", size, 1) for size in sizes)


def _one_of(options: tuple[Any, ...]) -> Rule:
    def convert(label: str, value: Any) -> Any:
        if value not in options:
            raise ValueError(unknown(label, value, map(str, options)))
        return value

    return Rule(convert, traced=False)


def _member_of(members: type[enum.Enum]) -> Rule:
    """Files and flags hold only a member's value or name."""

    def convert(label: str, value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        try:
            return members(value)
        except ValueError:
            if isinstance(value, str) and value in members.__members__:
                return members[value]
            raise ValueError(unknown(label, value, members.__members__)) from None

    return Rule(convert, traced=None, members=members)


def _advisory(rule: Rule | None) -> Rule | None:
    """`rule` as a warning, for a type behind a wrapper. Programs rely on keeping such a value."""
    if rule is None or rule.traced is None:
        return rule

    def check(label: str, value: Any) -> Any:
        try:
            if is_concrete(value):
                rule.convert(label, value)
        except (TypeError, ValueError) as error:
            warnings.warn(str(error), stacklevel=1)
        return value

    return Rule(check, traced=None)


def _not_nan(value: Any) -> Any:
    return ~np.isnan(value)


type Positive = Annotated[float, number("a number above 0", lambda x: x > 0)]
type NonNegative = Annotated[float, number("a number of at least 0", lambda x: x >= 0)]
type Fraction = Annotated[float, number("a number from 0 to 1", lambda x: abs(x - 0.5) <= 0.5)]
type Floats = Annotated[Any, number("a number or an array of them", _not_nan, scalar=False)]
type Count = Annotated[int, Rule(lambda label, x: whole_number(label, x, 1), traced=False)]
type Sizes = Annotated[tuple[int, ...], Rule(_sizes, traced=False)]
type Seed = Annotated[Any, Rule(lambda label, seed: check_seed(seed), traced=True)]

_BY_TYPE = {
    float: number("a number", _not_nan),
    int: Rule(whole_number, traced=False),
    bool: Rule(_boolean, traced=False),
}


def rule_for(annotation: Any) -> Rule | None:
    """The rule that an annotation asks for, or None where the value itself must decide."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, typing.TypeAliasType):
        rule = rule_for(call_evaluate_function(annotation.evaluate_value, Format.FORWARDREF))
        return rule if str(annotation.__module__).startswith("deluca_lite.") else _advisory(rule)
    if isinstance(annotation, typing.NewType):
        return _advisory(rule_for(annotation.__supertype__))
    if origin in (Annotated, Final):
        given = next((item for item in arguments if isinstance(item, Rule)), None)
        return given or _advisory(rule_for(arguments[0]))
    if origin is Literal:
        return _one_of(arguments)
    if origin is typing.Union:
        others = [item for item in arguments if item is not type(None)]
        rule = rule_for(others[0]) if len(others) == 1 else None
        if rule is None:
            return None
        convert = rule.convert
        return dataclasses.replace(
            rule, convert=lambda label, x: None if x is None else convert(label, x)
        )
    if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        return _member_of(annotation)
    return _BY_TYPE.get(annotation) if isinstance(annotation, type) else None
