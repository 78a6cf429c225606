import subprocess
import sys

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
