from functools import partial

import jax
import numpy as np
import pytest

from deluca_lite.nets import Moments

close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6, equal_nan=False)
update = jax.jit(Moments.update)


def test_variance_does_not_cancel_in_float32():
    values = np.float32([10000, 10001, 10002])
    close(update(Moments.empty(), values).variance, 0.666667)
    moments = Moments.empty()
    for value in values:
        moments = update(moments, value)
    close(moments.variance, 0.666667)


@pytest.mark.parametrize("seed", range(10))
def test_weighted_batches_match_numpy_however_they_are_merged(seed):
    rng = np.random.default_rng(seed)
    batches = rng.normal([0, 100], [0.01, 5], size=(3, 4, 5, 2))
    weights = rng.random((3, 4, 5)) * (rng.random((3, 4, 5)) < 0.7)
    rows, flat = batches.reshape(-1, 2), weights.ravel()
    mean = np.average(rows, 0, flat)
    expected = Moments(mean, np.average((rows - mean) ** 2, 0, flat), flat.sum())

    batches = np.where(weights[..., None] > 0, batches, np.nan)
    first, _, last = map(partial(update, Moments.empty(2)), batches, weights, strict=True)
    both = update(first, batches[1], weights[1])
    jax.tree.map(close, update(both, batches[2], weights[2]), expected)
    jax.tree.map(close, jax.jit(Moments.merge)(last, both), expected)


def test_a_batch_without_weight_changes_nothing():
    empty = Moments.empty()
    for moments in (empty, update(empty, np.arange(3.0))):
        jax.tree.map(close, update(moments, np.full(3, np.inf), np.zeros(3, bool)), moments)
    jax.tree.map(close, update(empty, np.zeros(0)), empty)


def test_normalize():
    normalize, x = jax.jit(Moments.normalize), np.array([[1.0, 7], [5, 7]])
    close(normalize(Moments.empty(2), x), x)
    moments = update(Moments.empty(2), x)
    close(normalize(moments, x), [[-1, 0], [1, 0]])
    close(normalize(moments, np.array([-99.0, 8]), 5), [-5, 5])


def test_bad_input_is_refused():
    moments = Moments.empty(2)
    with pytest.raises(ValueError, match=r"ends in \[2\]"):
        moments.update(np.ones((2, 3)))
    with pytest.raises(ValueError, match="a weight for each row"):
        moments.update(np.ones((3, 2)), np.ones(2))
    with pytest.raises(ValueError, match="at least 0"):
        moments.update(np.ones((2, 2)), np.array([1, -1]))
    with pytest.raises(ValueError, match=r"moments of shape \[2\]"):
        moments.merge(Moments.empty())
