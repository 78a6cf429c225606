"""Spending less time on compilation, which is most of a short run."""

import copy
import functools
import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from deluca_lite.core.tracing import EAGER, current_trace, is_float

_HASTE: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}

SHORT_GRAPHS: dict[str, Any] = {"xla_gpu_graph_min_graph_size": 1}
"""For loops over steps. On a GPU, XLA would launch the kernels of a short step one by one, which
takes up to three times as long as one CUDA graph. Other devices ignore it."""

WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
_FEWEST_FOR_WIDE = 32
"""Envs that step together. With fewer, wide vectors gain little, and take longer to compile."""

_CPU_INFO = Path("/proc/cpuinfo")
_begun: weakref.WeakSet[Any] = weakref.WeakSet()


def has_tiled_kernels() -> bool:
    """Whether XLA compiles for a CPU, whose tiled kernels favour other shapes than a GPU's."""
    return jax.default_backend() == "cpu"


@functools.cache
def wide_vectors_pay() -> bool:
    """Whether the CPU has AVX-512 and the user has chosen no width. XLA's default is 256 bits.

    The first generations slow their clock for it. They are told apart by their lack of VBMI2.
    """
    if jax.default_backend() != "cpu" or "prefer_vector_width" in os.environ.get("XLA_FLAGS", ""):
        return False
    try:
        with _CPU_INFO.open() as lines:
            return "avx512_vbmi2" in next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        return False


def fence(value: jax.Array) -> jax.Array:
    """The floats or integers `value` exactly, computed in one kernel.

    XLA repeats cheap operations, however many, in every kernel that needs their result. It does
    not repeat a division, so each value is divided by a 1 that XLA cannot see through. LLVM, which
    comes after the kernels are formed, does see through it, and drops the division.
    """
    if jnp.issubdtype(value.dtype, jnp.integer):
        return jax.lax.div(value, (value == 0).astype(value.dtype) | 1)
    return value / (jnp.isnan(value).astype(jnp.int32) | 1).astype(value.dtype)


def drawn_once[Tree](numbers: Tree) -> Tree:
    """Random `numbers`, whose hash of 200 operations would else be compiled for every slice."""
    fenced = jax.tree.map(lambda leaf: fence(leaf) if is_float(leaf) else leaf, numbers)
    return jax.lax.optimization_barrier(fenced)


def unhoisted(result: jax.Array) -> jax.Array:
    """A `result` of a loop, with a hint that XLA move none of the work out of that loop.

    The first operations of a hash do not depend on the key. Moved out, they become a few more
    kernels to compile for every draw. That is a bad trade where each turn of the loop is long.
    """
    if jax.default_backend() != "cpu":
        return result
    hinted: jax.Array = set_xla_metadata(result, _xla_disable_loop_instr_hoisting=True)
    return hinted


def in_turn[Tree](function: Callable[[jax.Array], Tree], rows: jax.Array) -> Tree:
    """`jax.lax.map`, less the loop for a single row, which XLA takes long to be rid of."""
    if len(rows) > 1:
        return jax.lax.map(function, rows)
    return jax.tree.map(lambda leaf: leaf[None], function(rows[0]))


def compile_ahead(jitted: Any, *args: Any) -> bool:
    """Have XLA begin on `jitted(*args)` in a thread, while Python goes on to trace the next one.

    The call itself then waits for that compilation. Returns whether anything was begun.
    """
    if jax.config.values["jax_disable_jit"] or current_trace() != EAGER:
        return False
    traced = jitted.trace(*args)
    if traced.jaxpr in _begun:
        return False
    _begun.add(traced.jaxpr)
    # A thread does not see a block such as `with jax.enable_x64(True)`. JAX would file its result
    # under other settings, and the call would compile again.
    settings = _in_thread(_settings)
    if settings is None or settings.result() != _settings():
        return False
    # JAX reuses a thread's MLIR context. Were this one lowered here, the next lowering could
    # load a dialect into that context while XLA reads it, which crashes the process.
    lowered = _in_thread(traced.lower)
    if lowered is None or lowered.exception():  # the call meets any error again, and raises it
        return False
    _in_thread(lowered.result().compile)
    return True


def _settings() -> tuple[Any, ...]:
    return jax.config.values, jax.sharding.get_abstract_mesh()


def _in_thread(work: Callable[[], Any]) -> Future[Any] | None:
    """None if Python starts no more work, as when the caller has outlived the main thread."""
    thread = ThreadPoolExecutor(1)
    try:
        return thread.submit(work)
    except RuntimeError:
        return None
    finally:
        thread.shutdown(wait=False)


class TunedJit:
    """`jax.jit` with compiler options. JAX allows those only outside any other transform."""

    def __init__(self, function: Callable[..., Any], tuning: dict[str, Any], **options: Any):
        jit = functools.partial(jax.jit, function, **options)
        self._outermost, self._nested = jit(compiler_options=tuning), jit()
        self._jit, self._tuning = jit, tuning

    def for_batch(self, envs: int) -> TunedJit:
        """The same function, compiled to suit this many envs at once."""
        return self._wide if envs >= _FEWEST_FOR_WIDE and wide_vectors_pay() else self

    @functools.cached_property
    def _wide(self) -> TunedJit:
        wide = copy.copy(self)
        wide._outermost = self._jit(compiler_options=self._tuning | WIDE_VECTORS)
        return wide

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._here()(*args, **kwargs)

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        return self._here().trace(*args, **kwargs)

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        return self._here().eval_shape(*args, **kwargs)

    def _here(self) -> Any:
        return self._outermost if current_trace() == EAGER else self._nested


class HastyJit(TunedJit):
    """For a function that runs about once, so should compile soon rather than well."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, _HASTE, **options)
