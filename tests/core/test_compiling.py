import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import mlir

from deluca_lite.core import compiling
from deluca_lite.core.compiling import TunedJit, compile_ahead, fence, unhoisted


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_a_fence_changes_no_value_and_no_derivative(dtype):
    values = np.array([0.1, -3, 0.0, -0.0, jnp.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    fenced, slopes = jax.jit(jax.vmap(jax.value_and_grad(fence)))(values)
    assert fenced.dtype == dtype
    assert np.asarray(fenced[:-1]).tobytes() == values[:-1].tobytes()
    assert jnp.isnan(fenced[-1])
    assert (slopes == 1).all()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU gets the hint.")
@pytest.mark.parametrize("transform", [lambda same: same, jax.vmap], ids=["alone", "vmapped"])
def test_an_unhoisted_loop_draws_the_same_in_fewer_kernels(transform):
    def compiled(hint):
        def total(seed, turns):
            def add_draw(turn, total):
                key = jax.random.key(seed + turn, impl="philox4x32")
                return total + jax.random.bits(key, (16,), jnp.uint32)

            return hint(jax.lax.fori_loop(0, turns, add_draw, jnp.zeros(16, jnp.uint32)))

        def run(seeds, turns):
            return transform(lambda seed: total(seed, turns))(seeds)

        return jax.jit(run).lower(seeds, 3).compile()

    seeds = jnp.arange(2) if transform is jax.vmap else 0
    plain, hinted = compiled(lambda same: same), compiled(unhoisted)
    np.testing.assert_array_equal(hinted(seeds, 3), plain(seeds, 3))
    assert hinted.as_text().count(" fusion(") < plain.as_text().count(" fusion(")


def test_compiler_options_reach_xla_unless_the_call_is_under_a_transform():
    double = TunedJit(lambda x: 2 * x, {"no_such_option": 1})
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
        double(1.0)
    assert (jax.jit(double)(1.0), jax.grad(double)(1.0)) == (2, 2)


def test_only_a_large_batch_gets_wide_vectors(monkeypatch):
    monkeypatch.setattr(compiling, "wide_vectors_pay", lambda: True)
    values = np.linspace(-2, 2, 101, dtype=np.float32)
    wide = TunedJit(jnp.sin, {"xla_backend_optimization_level": 2}).for_batch(32)
    np.testing.assert_allclose(wide(values), np.sin(values), atol=1e-6)

    monkeypatch.setattr(compiling, "WIDE_VECTORS", {"no_such_option": 1})
    double = TunedJit(lambda x: 2 * x, {})
    assert double.for_batch(31)(1.0) == 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
        double.for_batch(32)(1.0)
    assert double.for_batch(32) is double.for_batch(64)  # or each call would compile


@pytest.mark.parametrize(
    ("features", "flags", "pays"),
    [
        ("avx2 avx512f avx512_vbmi2", "", True),
        ("avx2 avx512f", "", False),
        ("avx2 avx512f avx512_vbmi2", "--xla_cpu_prefer_vector_width=256", False),
        (None, "", False),
    ],
)
def test_wide_vectors_need_a_recent_cpu_and_yield_to_the_user(
    features, flags, pays, tmp_path, monkeypatch
):
    on_cpu = jax.default_backend() == "cpu"  # which also starts XLA before its flags change
    monkeypatch.setenv("XLA_FLAGS", flags)
    monkeypatch.setattr(compiling, "_CPU_INFO", tmp_path / "cpuinfo")
    if features:
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {features}\n")
    assert compiling.wide_vectors_pay.__wrapped__() == (pays and on_cpu)


def identity_lowered_by(rule):
    primitive = Primitive("identity")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, rule)
    return jax.jit(lambda x: primitive.bind(x))


def test_a_program_compiled_ahead_is_lowered_once_in_a_context_of_its_own():
    """A lowering that loads a dialect would crash a compilation that shared its context."""
    contexts, x = [], np.float32(3)

    def note_context(ctx, x):
        contexts.append(ctx.module_context.context)
        return [x]

    *ahead, plain = (identity_lowered_by(note_context) for _ in range(4))
    assert all(compile_ahead(jitted, x) for jitted in ahead)
    assert [jitted(x) for jitted in (plain, *ahead)] == [3] * 4
    assert len(contexts) == len(set(map(id, contexts))) == 4


def test_nothing_is_compiled_ahead_under_a_mesh_that_other_threads_do_not_see():
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], "any")):
        assert not compile_ahead(jax.jit(lambda x: x + 1), np.float32(3))


def test_an_error_in_lowering_ahead_comes_from_the_call():
    def refuse(ctx, x):
        raise NotImplementedError("No rule.")

    jitted, x = identity_lowered_by(refuse), np.float32(3)
    assert not compile_ahead(jitted, x)
    with pytest.raises(NotImplementedError, match="No rule"):
        jitted(x)


OUTLIVING = """
import threading
import deluca_lite as dl

def work():
    threading.main_thread().join()
    env = dl.make_env("CartPole")
    print(dl.train(dl.make_agent("random", env), env, 100).steps)

threading.Thread(target=work).start()
"""


def test_a_thread_that_outlives_the_main_one_can_train():
    done = subprocess.run([sys.executable, "-c", OUTLIVING], capture_output=True, text=True)
    assert done.stdout == "100\n", done.stderr
