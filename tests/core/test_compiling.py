import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deluca_lite.core.compiling import fence


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_a_fence_changes_no_value_and_no_derivative(dtype):
    values = np.array([0.1, -3, 0.0, -0.0, jnp.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    fenced, slopes = jax.jit(jax.vmap(jax.value_and_grad(fence)))(values)
    assert fenced.dtype == dtype
    assert np.asarray(fenced[:-1]).tobytes() == values[:-1].tobytes()
    assert jnp.isnan(fenced[-1])
    assert (slopes == 1).all()
