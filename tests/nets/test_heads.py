import copy
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import integrate, special, stats

from deluca_lite.core.spaces import Choices
from deluca_lite.nets import action_head

close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5, equal_nan=False)
BOX = spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))
MULTI = spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [5, 2]])
NESTED = spaces.Dict(
    move=BOX, gear=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
)
SAMPLES = 4000


def draw(head, outputs, log_std=-0.5):
    """Raw samples, their log-probabilities, their actions, and the entropy."""

    @jax.jit
    def run():
        params = head.init(log_std)
        noise = head.noise(jax.random.key(0, impl="philox4x32"), (SAMPLES,))
        raw = jax.vmap(partial(head.sample, params, outputs))(noise)
        log_probs = jax.vmap(partial(head.log_prob, params, outputs))(raw)
        return raw, log_probs, jax.vmap(head.to_action)(raw), head.entropy(params, outputs)

    return jax.device_get(run())


@pytest.mark.parametrize(
    ("space", "squash"),
    [
        (spaces.Discrete(3, start=-1), False),
        (MULTI, False),
        (spaces.Box(-0.1, 0.1, (2, 2), np.float64), False),
        (spaces.Box(-np.inf, np.inf, ()), False),
        (NESTED, True),
    ],
    ids=["discrete", "multi", "box64", "unbounded", "nested"],
)
def test_samples_lie_in_the_space_and_agree_with_the_entropy(space, squash):
    head = action_head(space, squash)
    assert {head} == {action_head(copy.deepcopy(space), squash)}
    _, log_probs, actions, entropy = draw(head, np.random.default_rng(0).normal(size=head.size))
    for i in range(100):
        assert space.contains(jax.tree.map(lambda x, i=i: np.asarray(x[i]), actions))
    assert {x.dtype.name for x in jax.tree.leaves(actions)} <= {"int32", "float32"}
    assert abs(entropy + log_probs.mean()) < 4 * stats.sem(log_probs)
    again = jax.jit(jax.vmap(lambda action: head.to_action(head.to_raw(action))))(actions)
    jax.tree.map(close, again, actions)


def test_discrete_samples_follow_the_probabilities_and_skip_masked_actions():
    head, logits = action_head(spaces.Discrete(4, start=-1)), np.array([0, 1, -np.inf, 2])
    probs = special.softmax(logits)
    raw, log_probs, actions, entropy = draw(head, logits)
    counts = np.bincount(raw, minlength=4)
    assert counts[2] == 0
    assert stats.chisquare(counts[probs > 0], SAMPLES * probs[probs > 0]).pvalue > 1e-3
    close(actions, raw - 1)
    close(log_probs, np.log(probs[raw]))
    close(entropy, stats.entropy(probs))
    close(jax.jit(head.probs)({}, logits), probs)
    assert np.isfinite(jax.jit(jax.grad(partial(head.entropy, {})))(logits)).all()
    assert jax.jit(head.log_prob)({}, logits, 7) == -np.inf


@pytest.mark.parametrize("count", [3, 12])
def test_the_least_float_masks_like_minus_infinity(count):
    head, logits = action_head(spaces.Discrete(count)), np.arange(count - 1, dtype=np.float32)
    gradient = jax.jit(jax.grad(lambda logits: 2 * head.entropy({}, logits)))
    close(gradient(np.r_[logits, np.finfo(np.float32).min]), gradient(np.r_[logits, -np.inf]))


def test_an_action_with_equal_bounds_is_certain():
    head = action_head(spaces.Box(np.float32([1, -9]), np.float32([1, 9])))
    log_prob = head.action_log_prob(head.init(), np.array([3.0, 0]), np.array([1, 0.5]))
    close(log_prob, stats.norm.logpdf(0.5))


def test_large_logits_do_not_overflow():
    head = action_head(spaces.Discrete(2))
    value, gradient = jax.jit(jax.value_and_grad(head.log_prob, 1))({}, np.array([1e4, 0]), 1)
    close(value, -1e4)
    close(gradient, [-1, 1])


def test_parts_take_their_outputs_in_order_and_log_probabilities_add():
    head = action_head(spaces.Dict(z=BOX, a=spaces.MultiDiscrete([2, 3], start=[1, -1])))
    outputs, params = np.array([1, 0, 0, 2, 1, 0.3, 4]), head.init(np.log(0.5))
    raw = {"a": np.array([1, 2]), "z": np.array([0.1, 3])}
    expected = special.log_softmax([1, 0])[1] + special.log_softmax([0, 2, 1])[2]
    expected += stats.norm.logpdf(raw["z"], [0.3, 4], 0.5).sum()
    close(jax.jit(head.log_prob)(params, outputs, raw), expected)
    greedy = jax.jit(lambda: head.to_action(head.mode(params, outputs)))()
    jax.tree.map(close, greedy, {"a": np.array([1, 0]), "z": np.array([0.3, 1])})


def test_equal_parts_get_their_own_noise():
    first, second = action_head(spaces.Tuple([BOX, BOX])).noise(jax.random.key(0), (5, 3))
    assert first.shape == (5, 3, 2)
    assert not np.any(np.asarray(first) == np.asarray(second))


def test_saturated_tanh():
    head = action_head(spaces.Box(-1, 1, (1,)), squash=True)
    ten = np.array([10.0])
    close(jax.jit(head.log_prob)(head.init(), ten, ten), 17.694767)
    assert np.isfinite(jax.jit(head.to_raw)(np.ones(1)))


@pytest.mark.parametrize(("mean", "std"), [(0.0, 0.3), (1.0, 1.0), (-2.0, 2.0)])
def test_squashed_density_and_entropy_match_integration(mean, std):
    head = action_head(spaces.Box(1, 7, ()), squash=True)
    params, outputs = head.init(np.log(std)), np.array([mean])
    raw = np.linspace(mean - 7 * std, mean + 7 * std, 2001)
    log_probs = np.float64(jax.jit(jax.vmap(head.log_prob, (None, None, 0)))(params, outputs, raw))
    mass = np.exp(log_probs) * 3 / np.cosh(raw) ** 2
    close(integrate.trapezoid(mass, raw), 1)
    entropy = -integrate.trapezoid(mass * log_probs, raw)
    close(jax.jit(head.entropy)(params, outputs), entropy, atol=2e-3)


def test_log_std_is_clipped():
    head = action_head(spaces.Box(-1, 1, (1,)))
    for log_std, std in [(100.0, 1e6), (-100.0, 1e-6)]:
        close(jax.jit(head.entropy)(head.init(log_std), np.zeros(1)), stats.norm.entropy(0, std))


def test_dtypes_in_64_bit_mode():
    head = action_head(NESTED, squash=True)

    def act():
        params, outputs = head.init(), np.zeros(head.size)
        raw = head.sample(params, outputs, head.noise(jax.random.key(0)))
        return head.to_action(raw), head.log_prob(params, outputs, raw), params

    with jax.enable_x64():
        leaves = jax.tree.leaves(jax.eval_shape(act))
    assert {x.dtype.name for x in leaves} == {"int32", "float64"}
    assert not any(x.weak_type for x in leaves)


@pytest.mark.parametrize(
    ("call", "error", "reason"),
    [
        (lambda: action_head(spaces.Text(3)), TypeError, "no action head"),
        (lambda: action_head(spaces.Box(0, 5, (2,), int)), TypeError, "MultiDiscrete"),
        (lambda: action_head(spaces.Box(0, np.inf), squash=True), ValueError, "finite bounds"),
        (lambda: action_head(spaces.Dict()), ValueError, "at least one part"),
        (lambda: action_head(MULTI).probs({}, np.zeros(10)), TypeError, "Only a Discrete"),
        (lambda: action_head(MULTI).mode({}, np.zeros((5, 10))), ValueError, "vmap"),
        (lambda: action_head(spaces.Discrete(2)).to_raw(2), ValueError, r"from \[0\] to \[1\]"),
        (lambda: action_head(spaces.Discrete(2)).to_raw(0.5), ValueError, "whole numbers"),
        (lambda: action_head(NESTED).to_raw({"move": 0}), ValueError, "keys"),
    ],
)
def test_bad_input_is_refused(call, error, reason):
    with pytest.raises(error, match=reason):
        call()


def test_a_clipped_action_has_the_mass_beyond_its_bound():
    head, mean = action_head(BOX), np.array([1.5, 0.2])
    log_prob = jax.jit(partial(head.action_log_prob, {"log_std": np.log([2, 2])}, mean))
    first, second = stats.norm(1.5, 2), stats.norm(0.2, 2)
    close(log_prob(np.array([2, 0.0])), first.logsf(2) + second.logcdf(0))
    close(log_prob(np.array([-2, 0.5])), first.logcdf(-2) + second.logpdf(0.5))


def test_a_list_of_action_values_is_chosen_by_index():
    head, logits = action_head(Choices([0.5, 2.0, -1.0])), np.array([0, 1, 2.0])
    log_prob = jax.jit(partial(head.action_log_prob, {}, logits))
    assert jax.jit(lambda: head.to_action(head.mode({}, logits)))() == -1
    close([log_prob(2.0), log_prob(3.0)], [special.log_softmax(logits)[1], -np.inf])
