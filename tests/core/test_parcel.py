import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same

from deluca_lite.core.parcel import Packing, Parcel


@pytest.mark.parametrize("x64", [False, True])
def test_every_dtype_crosses_to_the_host_and_back_bit_for_bit(x64):
    random = np.random.default_rng(0)
    dtypes = [bool, np.int8, np.uint8, np.int16, np.float16, jnp.bfloat16, np.int32, np.float32]
    dtypes += [np.int64, np.float64] * x64
    shapes = [(), (0,), (3,), (2, 1, 3)]
    tree = [(50 * random.normal(size=s)).astype(int).astype(d) for d in dtypes for s in shapes]
    waves = [np.exp(1j * random.normal(size=s)) for s in shapes]
    tree += [wave.astype(d) for d in [np.complex64] + [np.complex128] * x64 for wave in waves]
    with jax.enable_x64(x64):
        assert_same(jax.jit(Parcel.of)(tree).open(), tree)
        packing = Packing.of(tree)
        words = packing.zeros()
        for view, value in zip(packing.views(words), tree, strict=True):
            view[...] = value
        assert_same(jax.jit(packing.unpack)(words), tree)
