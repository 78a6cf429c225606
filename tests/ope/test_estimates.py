import json
import math
import warnings

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import deluca_lite as dl
from deluca_lite.ope import Log, WeakSupportWarning, estimate, estimate_all, estimators

pytestmark = pytest.mark.filterwarnings("ignore::deluca_lite.ope.WeakSupportWarning")


def always(*probs):
    return lambda obs: np.tile(probs, (len(obs), 1))


def looked_up(table):
    return lambda obs: np.asarray(table)[obs]


def ends_of(lengths):
    return np.isin(np.arange(1, sum(lengths) + 1), np.cumsum(lengths))


def coin_log(lengths, seed=0):
    """Episodes of fair coin tosses, each of which pays its action."""
    action = np.random.default_rng(seed).integers(2, size=sum(lengths))
    half = np.full(len(action), np.log(0.5))
    return Log(0 * action, action, action, terminated=ends_of(lengths), log_prob=half)


def by_the_formulas(episodes, gamma):
    """Each episode's four values, from its steps (w, r, q, v), by plain loops."""
    rhos = [np.cumprod([step[0] for step in steps]) for steps in episodes]
    for steps, rho in zip(episodes, rhos, strict=True):
        means = [np.mean([r[min(t, len(r) - 1)] for r in rhos]) for t in range(len(steps))]
        terms = [gamma**t * rho[t] * step[1] for t, step in enumerate(steps)]
        robust = 0
        for w, r, q, v in reversed(steps):
            robust = v + w * (r + gamma * robust - q)
        weighted = sum(term / mean for term, mean in zip(terms, means, strict=True) if mean)
        yield sum(terms), weighted, steps[0][3], robust


@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=6),
    gamma=st.sampled_from([0, 0.9, 1]),
    epsilon=st.sampled_from([0, 0.3]),
    by_episode=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_all_four_follow_their_formulas(lengths, gamma, epsilon, by_episode, seed):
    rng, n = np.random.default_rng(seed), sum(lengths)
    pi, q = rng.dirichlet(np.ones(3), n), rng.normal(size=(n, 3))
    pi[::4] = [0, 1, 0]
    action, reward, mu = rng.integers(3, size=n), rng.normal(size=n), rng.uniform(0.1, 1, n)
    log = Log(np.arange(n), action, reward, terminated=ends_of(lengths), log_prob=np.log(mu))
    results = estimate_all(log, looked_up(pi), gamma, epsilon, looked_up(q), by_episode)

    pi, taken = (1 - epsilon) * pi + epsilon / 3, (np.arange(n), action)
    steps = np.stack([pi[taken] / mu, reward, q[taken], (pi * q).sum(axis=1)], axis=1)
    episodes = np.split(steps, np.cumsum(lengths)[:-1]) if by_episode else steps[:, None]
    weights = np.array([episode[:, 0].prod() for episode in episodes])
    size = weights.sum() ** 2 / np.square(weights).sum() if weights.any() else 0
    expected = np.transpose(list(by_the_formulas(episodes, gamma)))
    for result, values in zip(results.values(), expected, strict=True):
        came = (result.v_target, result.v_target_std, result.effective_sample_size)
        assert came == pytest.approx((values.mean(), values.std(), size), abs=1e-9)


def test_worked_examples():
    one = Log([0], [1], [1.0], terminated=[True], log_prob=np.log([0.5]))
    assert estimate(one, always(0.9, 0.1), "is").v_target == pytest.approx(0.2)
    two = Log([0, 1], [0, 0], [1, 2], terminated=[0, 1], log_prob=np.log([0.25, 1]))
    robust = estimate(two, always(0.5, 0.5), "dr", 1, q=looked_up([[2, 1], [1, 1]]))
    assert (robust.v_target, robust.v_delta, robust.v_gain) == pytest.approx((2.5, -0.5, 2.5 / 3))
    assert robust.interval == (-math.inf, math.inf)
    losing = Log([0], [1], [-1.0], log_prob=[0.0])
    assert math.isnan(estimate(losing, always(0, 1), "is").v_gain)


def test_agrees_with_rllib(public_data):
    def policy(obs):
        return special.expit(np.outer(obs[:, 2] + obs[:, 3], [-1, 1]))

    def q(obs):
        return 20 + np.outer(obs[:, 2], [-10, 10])

    methods = {"Impo": "is", "Weig": "wis", "Dire": "dm", "Doub": "dr"}
    cases = json.loads((public_data / "rllib/expected_estimates.json").read_text())["cases"]
    assert len(cases) == 16
    for case in cases:
        log = dl.ope.read_log(public_data / "rllib" / case["file"])
        method, epsilon = methods[case["estimator"][:4]], case["epsilon_greedy"]
        values = q
        if epsilon and method in ("dm", "dr"):
            # RLlib leaves ε out of V. Shifting the action not taken gives its V under our policy.
            table, pi, other = q(log.obs), policy(log.obs), (np.arange(log.steps), 1 - log.action)
            mixed = (1 - epsilon) * pi + epsilon / 2
            table[other] += ((pi - mixed) * table).sum(axis=1) / mixed[other]
            values = lambda obs, table=table: table  # noqa: E731
        by_episode = case["split_batch_by_episode"]
        result = estimate(
            log, policy, method, 0.99, epsilon, values, by_episode, wis_mean="running"
        )
        for field in (name for name in case if name.startswith("v_")):
            assert getattr(result, field) == pytest.approx(case[field], abs=1e-4), (case, field)


@pytest.mark.parametrize("keep_finished", [True, False])
def test_a_resample_of_wis_is_wis_of_the_resampled_log(keep_finished):
    rng, lengths = np.random.default_rng(0), np.array([3, 1, 7, 3, 5])
    episodes = [rng.normal(size=(2, length)) for length in lengths]

    def weighted(chosen):
        rewards, log_ratios = np.concatenate([episodes[i] for i in chosen], axis=1)
        log_rho = estimators.log_weights(log_ratios, lengths[chosen])
        arguments = (rewards, log_rho, lengths[chosen], 0.9, keep_finished)
        return estimators.WeightedImportanceSampling(*arguments)

    counts = rng.multinomial(5, [0.2] * 5, size=20)
    resampled = weighted(np.arange(5)).resampled(np.arange(5), counts.astype(float))
    expected = [weighted(np.repeat(np.arange(5), row)).values.mean() for row in counts]
    np.testing.assert_allclose(resampled, expected)


def test_intervals_match_the_closed_form_also_when_episodes_are_grouped():
    result = estimate(coin_log([1] * 5000), always(0.2, 0.8), "is")
    error = result.v_target_std / np.sqrt(5000)
    assert result.v_target_se == pytest.approx(error, rel=0.1)
    expected = stats.norm.interval(0.95, result.v_target, error)
    assert result.interval == pytest.approx(expected, abs=0.4 * error)
    assert result.delta_interval[0] < 0.3 < result.delta_interval[1]
    assert result.warnings == ()


def test_rows_of_one_episode_do_not_count_as_independent():
    reward = np.repeat(np.random.default_rng(0).normal(size=100), 50)
    zeros = np.zeros(5000, int)
    log = Log(zeros, zeros, reward, terminated=ends_of([50] * 100), log_prob=zeros)
    result = estimate(log, always(1.0), "is", split_by_episode=False)
    assert result.v_target_se == pytest.approx(reward.std() / np.sqrt(100), rel=0.1)


@pytest.mark.parametrize("mu", [1e-3, 0.4, 1.0])
@pytest.mark.parametrize("policy", [always(0.5, 0.5), always(1, 0)])
def test_weights_over_thousands_of_steps_stay_finite(mu, policy):
    log = coin_log([5000, 4000, 3])
    log.log_prob[:] = np.log(mu)
    for result in estimate_all(log, policy, 1.0, q=always(1, 2)).values():
        numbers = [result.v_target, result.v_target_std, result.v_target_se, *result.interval]
        assert np.isfinite([*numbers, result.effective_sample_size]).all()
        assert result.warnings


def test_wis_is_exact_where_weights_pass_any_float():
    log = coin_log([3000, 3000])
    log.log_prob[:] = np.log(1e-3)
    result = estimate(log, always(0.5, 0.5), "wis", 1.0)
    assert result.v_target == pytest.approx(result.v_behavior)
    assert any("1e100" in text for text in result.warnings)


def deterministic_log():
    zeros = np.zeros(200, int)
    return Log(zeros, zeros, zeros + 1, terminated=zeros + 1, log_prob=zeros)


@pytest.mark.parametrize(
    ("log", "method", "text"),
    [
        (coin_log([2] * 5), "is", "too few episodes"),
        (coin_log([30] * 200), "wis", "effective sample size"),
        (deterministic_log(), "is", "actions that the logged policy never took"),
        (deterministic_log(), "dm", "chance of 90%"),
    ],
)
def test_a_log_that_cannot_support_an_estimate_warns(log, method, text):
    with pytest.warns(WeakSupportWarning) as caught:
        result = estimate(log, always(0.1, 0.9), method)
    assert any(text in str(warning.message) for warning in caught)
    assert len(caught) == len(result.warnings)


def test_a_sound_log_gives_no_warning_and_says_what_intervals_leave_out():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        log = coin_log([3] * 500)
        results = {m: estimate(log, always(0.4, 0.6), m) for m in ("is", "wis", "dm", "dr")}
    assert [m for m, result in results.items() if "leaves out" in str(result.notes)] == ["dm", "dr"]


def test_unfinished_episodes_are_not_scored_and_that_is_said():
    log = coin_log([4] * 100)
    log.terminated[-1] = False
    result = estimate(log, always(0.5, 0.5), "is", 1.0)
    assert result.v_target == pytest.approx(log.reward[:-4].sum() / 99)
    assert result.notes == ("1 unfinished episode(s), of 4 steps, are not scored.",)
    assert "favours short" in estimate(log[90:], always(0.5, 0.5), "is").warnings[-1]
    assert "No episode runs to its end" in estimate(log[99], always(0.5, 0.5), "is").warnings[-1]


def test_a_log_without_probabilities_allows_only_dm():
    log = coin_log([1] * 100)
    log.log_prob = None
    results = estimate_all(log, always(0.3, 0.7))
    assert list(results) == ["dm"]
    assert results["dm"].v_target == pytest.approx(0.7)
    assert "Not available (IS, WIS, DR): The log lacks the probability" in str(results)
    with pytest.raises(ValueError, match=r"DR is not available.*Only DM"):
        estimate(log, always(0.3, 0.7), "dr")


def test_actions_are_matched_by_value():
    agent = dl.agents.Tabular([[0.2, 0.8]], action_space=[0.1, 2.0])
    log = Log([0, 0], np.float32([2.0, 0.1]), [1, 10], None, [1, 1], None, np.log([0.5, 0.5]))
    assert estimate(log, agent, "is").v_target == pytest.approx((1.6 + 4) / 2)
    log = Log([0], [-1], [1], log_prob=np.log([0.5]), action_space=[-1, 0, 1])
    assert estimate(log, always(0.1, 0.2, 0.7), "is").v_target == pytest.approx(0.2)


def test_a_deterministic_agent_is_a_target():
    log, zero = coin_log([1] * 100), dl.agents.Zero(action_space=[0, 1])
    results = estimate_all(log, zero, epsilon_greedy=0.5)
    assert [results[m].v_target for m in ("dm", "dr")] == pytest.approx([0.25, 0.25])


class Gaussian(dl.agents.Agent):
    def policy_log_prob(self, params, obs, action):
        return -0.5 * (action[0] - 0.5) ** 2 - 0.5 * np.log(2 * np.pi)


def test_continuous_actions_take_is_and_wis():
    action = np.random.default_rng(0).normal(size=2000)
    ones = np.ones(2000)
    log = Log(ones, action, action, terminated=ones, log_prob=stats.norm.logpdf(action))
    results = estimate_all(log, Gaussian(action_space=Box(-np.inf, np.inf, (1,))))
    weights = stats.norm.pdf(action, 0.5) / stats.norm.pdf(action)
    assert results["is"].v_target == pytest.approx((weights * action).mean(), abs=1e-5)
    assert results["wis"].interval[0] < 0.5 < results["wis"].interval[1]
    assert "need a Discrete action space" in results.unavailable["dr"]
    with pytest.raises(ValueError, match=r"row \d+, column 'action'.*an action in Box"):
        estimate(log, Gaussian(action_space=Box(-1, 1, (1,))), "is")


class Remembers(dl.agents.Zero):
    def init_memory(self, params):
        return 0.0


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"policy": Remembers(action_space=[0, 1])}, ValueError, "has memory"),
        ({"policy": dl.agents.Zero(action_space=Box(0, 1))}, ValueError, "deterministic"),
        ({"policy": Gaussian(action_space=Box(0, 1)), "epsilon_greedy": 0.1}, ValueError, "discr"),
        ({"policy": "agent.safetensors"}, TypeError, "deluca_lite.load"),
        ({"policy": always(0.5, 0.6)}, ValueError, "add up to 1"),
        ({"policy": lambda obs: [0.5, 0.5]}, ValueError, "a row for each"),
        ({"policy": always(1.0)}, ValueError, "column 'action': got 1"),
        ({"method": "ips"}, ValueError, "Did you mean 'is'"),
        ({"method": "dm", "q": always(1, np.nan)}, ValueError, "NaN"),
        ({"method": "dm", "q": always(1, 2, 3)}, ValueError, "the shape"),
        ({"gamma": 1.5}, ValueError, "from 0 to 1"),
        ({"log": "log.csv"}, TypeError, "read_log"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_the_reason(arguments, error, message):
    usual = {"log": coin_log([3, 3]), "policy": always(0.5, 0.5), "method": "is"}
    with pytest.raises(error, match=message):
        estimate(**usual | arguments)


def test_a_wild_estimate_does_not_flatten_the_plot(tmp_path):
    log = coin_log([200] * 3)
    log.log_prob[:] = np.log(0.4)
    results = estimate_all(log, always(0.5, 0.5), q=always(40, 40))
    ax = results.plot(tmp_path / "estimates.svg")
    assert results["is"].v_target > 1e9
    assert ax.get_xlim()[0] < results["wis"].v_target < ax.get_xlim()[1] < 1000
    assert f"{results['is'].v_target:.4g}" in [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("method", ["is", "dr"])
def test_a_function_scores_actions_numbered_from_one_once_the_log_has_their_space(method):
    actions = np.tile([1, 2, 3], 10)
    log = Log(np.zeros(30, int), actions, actions, None, np.ones(30), None, np.log([1 / 3] * 30))
    with pytest.raises(ValueError, match=r"row 2.*got 3.*set log\.action_space"):
        estimate(log, always(0, 0, 1), method)
    log.action_space = Discrete(3, start=1)
    assert estimate(log, always(0, 0, 1), method).v_target == pytest.approx(3, abs=1e-3)
