import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import deluca_lite as dl
from deluca_lite.core import small
from deluca_lite.search import ARS, CMAES, ES

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import cma

KEY = dl.Random(0).generate_key()
STRATEGIES = [ARS(8), ES(8), CMAES(8), CMAES(8, diagonal=True)]
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
tell = jax.jit(lambda strategy, state, scores: strategy.tell(state, scores))


@jax.jit
def asked(strategy):
    return strategy.ask(strategy.init(jnp.ones(3)), KEY)


def cost(x, which, xp=jnp):
    """Sphere, ellipsoid or Rosenbrock."""
    scales = 1e6 ** np.linspace(0, 1, len(x))
    valley = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
    return xp.stack([(x**2).sum(), (scales * x**2).sum(), valley])[which]


@jax.jit
def evaluations_needed(strategy, which, seed):
    def generation(loop):
        state, count, _ = loop
        key = jax.random.fold_in(jax.random.fold_in(KEY, seed), count)
        candidates, state = strategy.ask(state, key)
        costs = jax.vmap(cost, (0, None))(candidates, which)
        return strategy.tell(state, -costs), count + len(costs), costs.min()

    start = (strategy.init(jnp.full(8, -0.5)), 0, jnp.inf)
    return jax.lax.while_loop(lambda c: (c[2] > 1e-7) & (c[1] < 50_000), generation, start)[1]


@pytest.mark.parametrize(
    ("which", "diagonal"), [(0, False), (1, False), (2, False), (0, True), (1, True)]
)
def test_cmaes_needs_about_as_many_evaluations_as_the_cma_package(which, diagonal):
    def theirs(seed):
        options = {"ftarget": 1e-7, "seed": seed, "verbose": -9, "CMA_diagonal": diagonal}
        search = cma.CMAEvolutionStrategy([-0.5] * 8, 0.5, options | {"popsize": 10})
        return search.optimize(lambda x: cost(x, which, np)).countevals

    strategy = CMAES(10, 0.5, diagonal=diagonal)
    ours = np.median([evaluations_needed(strategy, which, seed) for seed in range(9)])
    assert ours < 1.5 * np.median([theirs(seed) for seed in (1, 2, 3)])


@given(st.permutations(range(8)), st.floats(0.1, 100))
def test_ars_takes_the_papers_step(order, scale):
    strategy = ARS(8, sigma=0.1, learning_rate=0.3, top=3)
    candidates, state = asked(strategy)
    scores, directions = scale * np.square(order), (np.array(candidates[:4]) - 1) / 0.1
    np.testing.assert_allclose(candidates[:4] + candidates[4:], 2, atol=1e-6)
    plus, minus = scores[:4], scores[4:]
    top = np.argsort(-np.maximum(plus, minus))[:3]
    step = 0.3 / (3 * np.std([plus[top], minus[top]])) * (plus - minus)[top] @ directions[top]
    np.testing.assert_allclose(tell(strategy, state, scores).mean, 1 + step, atol=1e-4)


@pytest.mark.parametrize("count", [1, 7, 32, 33])
@given(st.integers(0, 999))
def test_directions_rank_as_numpy_sorts_them(count, seed):
    scores, ties = np.random.default_rng(seed).choice([-np.inf, -0.0, 0, 1, np.inf], (2, count))
    assert jax.jit(small.best_first)(scores, ties).tolist() == np.lexsort((-ties, -scores)).tolist()


@given(st.lists(st.integers(0, 4), min_size=8, max_size=8))
def test_es_ascends_centred_ranks_with_ties_shared(scores):
    strategy = ES(8, sigma=0.1, learning_rate=0.3, optimizer="sgd")
    candidates, state = asked(strategy)
    ranks = (stats.rankdata(scores) - 1) / 7 - 0.5
    step = 0.3 * ranks @ (np.array(candidates) - 1) / (8 * 0.1**2)
    np.testing.assert_allclose(tell(strategy, state, np.array(scores)).mean, 1 + step, atol=1e-4)


@every_strategy
@pytest.mark.parametrize("score", [3.0, np.nan])
def test_equal_scores_change_nothing(strategy, score):
    state = tell(strategy, asked(strategy)[1], np.arange(8.0))  # so that there is momentum
    after = tell(strategy, state, np.full(8, score))
    jax.tree.map(np.testing.assert_array_equal, after, state)


@every_strategy
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -3e38])
def test_a_failed_candidate_ranks_last_and_poisons_nothing(strategy, bad):
    candidates, state = asked(strategy)
    after = tell(strategy, state, np.array([bad, *[1.0] * 7]))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    if not isinstance(strategy, CMAES):  # whose mean follows the other seven
        assert (after.mean - 1) @ (candidates[0] - 1) < 0
    if not isinstance(strategy, ARS):  # which uses more than ranks
        worst = tell(strategy, state, np.array([0.0, *[1.0] * 7]))
        np.testing.assert_array_equal(after.mean, worst.mean)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="mirrored pairs"):
        ARS(7)
    with pytest.raises(ValueError, match="at most 4"):
        ARS(8, top=5)
    with pytest.raises(ValueError, match="expected a vector"):
        ES().init(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="one for each candidate"):
        ARS(8).tell(asked(ARS(8))[1], np.zeros(7))


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_tied_scores_that_say_nothing_do_not_shrink_the_cmaes_step(share):
    strategy = CMAES(population=16, sigma=1.0)

    def generation(state, key):
        ask_key, score_key = jax.random.split(key)
        candidates, state = strategy.ask(state, ask_key)
        scores = jax.random.bernoulli(score_key, share, (16,))
        return strategy.tell(state, scores), candidates.std(axis=0).mean()

    def last_spread(key):
        start = strategy.init(jnp.zeros(10))
        return jax.lax.scan(generation, start, jax.random.split(key, 100))[1][-1]

    assert np.median(jax.lax.map(last_spread, jax.random.split(jax.random.key(0), 9))) > 0.15
