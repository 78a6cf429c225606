"""Catching the mistakes that authors of agents and envs make, which would else go unnoticed."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Iterator

import jax

from deluca_lite.core.module import signature_of

_METHODS = {
    "Agent": ("init", "init_memory", "noise", "act", "adapt", "init_learner", "learn", "candidate"),
    "Env": ("init", "dynamics", "reward", "observe", "terminal"),
}
# A name that the drivers never read, and the one that they do.
_LOOK_ALIKES = {
    "Agent": {"learn": "schedule"},
    "Env": {
        "terminated": "terminal",
        "is_terminal": "terminal",
        "done": "terminal",
        "max_episode_steps": "max_steps",
    },
}


@functools.cache
def check_class(cls: type, base: type) -> None:
    """Raise `TypeError` if a subclass of `Agent` or `Env` cannot work as its author meant."""
    name, own = cls.__name__, {key for c in cls.__mro__ if c not in base.__mro__ for key in vars(c)}
    if dataclasses.is_dataclass(cls):
        raise TypeError(f"{name}'s annotations are its settings already. Remove @dataclass.")
    for written, needed in _LOOK_ALIKES[base.__name__].items():
        if written in own and needed not in own:
            raise TypeError(f"{name}.{written} would have no effect. Define {name}.{needed}.")
    for method in own.intersection(_METHODS[base.__name__]):
        if inspect.isfunction(function := inspect.getattr_static(cls, method)):
            expected = list(inspect.signature(getattr(base, method)).parameters)
            try:
                signature_of(function).bind(*expected)
            except TypeError:
                raise TypeError(
                    f"{name}.{method} takes {signature_of(function)}; expected "
                    f"({', '.join(expected)})."
                ) from None


@contextlib.contextmanager
def tracing_hint(author: object) -> Iterator[None]:
    try:
        yield
    except jax.errors.JAXTypeError as error:
        error.add_note(
            f"JAX traces {type(author).__name__}'s methods: write jnp.where in place of `if`, and "
            "jax.numpy in place of numpy and math."
        )
        raise
    except NotImplementedError as error:
        if "threefry" in str(error):
            error.add_note(
                f"{type(author).__name__} is given Philox keys. Pass this sampler "
                "jax.random.wrap_key_data(jax.random.key_data(key), impl='threefry2x32')."
            )
        raise


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """For an author's physics, unless the user has chosen a precision for the whole program.

    By default an accelerator rounds the factors of `A @ x` to three digits, so 1.0001·I acts as I.
    """
    with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
        yield
