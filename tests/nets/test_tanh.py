import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.nets.tanh import tanh

SIZES = np.concatenate([np.linspace(0, 12, 500_001)[1:], np.geomspace(1e-30, 1e38, 10_001)])
POINTS = np.concatenate([SIZES, -SIZES]).astype(np.float32)
EXACT = np.tanh(POINTS.astype(np.float64))


def test_values_match_numpy_and_never_pass_one():
    values = np.asarray(tanh(POINTS))
    np.testing.assert_allclose(values, EXACT, rtol=4e-7)
    assert (abs(values) <= 1).all()
    assert (abs(values[abs(POINTS) > 10]) == 1).all()


def test_nan_passes_and_infinity_saturates():
    special = jnp.array([np.nan, np.inf, -np.inf, 0])
    np.testing.assert_array_equal(tanh(special), [np.nan, 1, -1, 0])


def test_two_derivatives_match_their_closed_forms():
    slope, bend = jax.jit(jax.vmap(jax.value_and_grad(jax.grad(tanh))))(POINTS)
    np.testing.assert_allclose(slope, 1 - EXACT**2, atol=1e-6)
    np.testing.assert_allclose(bend, -2 * EXACT * (1 - EXACT**2), atol=2e-6)


def test_other_precisions_keep_theirs():
    assert tanh(jnp.ones(2, jnp.bfloat16)).dtype == jnp.bfloat16
    with jax.enable_x64(True):
        np.testing.assert_allclose(tanh(jnp.asarray(POINTS, jnp.float64)), EXACT, rtol=1e-14)
