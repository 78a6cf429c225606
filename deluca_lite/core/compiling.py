"""Spending less time on compilation, which is most of a short run."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from deluca_lite.core.tracing import EAGER, current_trace

_HASTE: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):  # later versions have only the slower kind of emitter
    _HASTE["xla_cpu_use_fusion_emitters"] = False


class HastyJit:
    """`jax.jit` for a function that runs about once, so should compile soon rather than well."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        jit = functools.partial(jax.jit, function, **options)
        self._outermost, self._nested = jit(compiler_options=_HASTE), jit()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._here()(*args, **kwargs)

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        return self._here().eval_shape(*args, **kwargs)

    def _here(self) -> Any:
        return self._outermost if current_trace() == EAGER else self._nested
