"""Mistakes in a user's own agent or env, none of which may pass in silence."""

import copy
import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary

import deluca_lite as dl
from deluca_lite.agents import Agent, Decision


class Line(dl.envs.Env):
    observation_space, action_space = Box(-9, 9, (1,)), Discrete(2)

    def init(self, key):
        return jnp.zeros(1)

    def dynamics(self, state, action, key):
        return state + 0.5

    def reward(self, state, action, next_state):
        return 1


class Still(Agent):
    def act(self, params, memory, obs, noise, explore):
        return Decision(0)


def variant(base, **members):
    return type("Mine", (base,), members)


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (Still, variant(Line, init=lambda s, key: jnp.array([0])), "would be rounded"),
        (Still, variant(Line, dynamics=lambda s, x, u: x), r"expected \(self, state, action, key"),
        (Still, variant(Line, max_episode_steps=3), r"Define Mine\.max_steps"),
        (Still, variant(Line, reward=lambda s, x, u, y: 1 if x[0] else 0), r"jnp\.where"),
        (variant(Still, adapt=lambda s, p, m, reward: m if reward else 0), Line, r"jnp\.where"),
        (variant(Still, learn=lambda *_: None), Line, r"Define Mine\.schedule"),
        (
            variant(Still, act=lambda s, p, m, obs, *_: Decision(-1 - (obs[0] > 0))),
            Line,
            "action left its space",
        ),
        (
            variant(
                Still,
                init_memory=lambda s, p: jax.random.key(0),
                act=lambda s, p, m, obs, noise, _: Decision(0, noise),
            ),
            Line,
            r"memory from Mine\.act holds a PRNG key of another kind",
        ),
        (dataclasses.dataclass(variant(Still)), Line, "Remove @dataclass"),
        (Line, Still, "The agent comes first"),
    ],
)
def test_the_mistake_is_named(agent, env, message):
    with pytest.raises((TypeError, dl.DivergenceError, jax.errors.JAXTypeError), match=message):
        dl.evaluate(agent(), env(), episodes=1)


def test_a_count_kept_in_a_bool_warns_but_a_literal_flag_does_not():
    def counting(start, dynamics=lambda s, x, u, key: x + 1):
        return variant(
            Line,
            max_steps=3,
            init=lambda s, key: start,
            dynamics=dynamics,
            observe=lambda s, x: jnp.full(1, x, float),
            reward=lambda s, x, u, y: y,
        )()

    with pytest.warns(UserWarning, match=r"Mine\.dynamics holds an integer where .* a bool"):
        assert dl.evaluate(Still(), counting(False), episodes=1).mean == 1 + 1 + 1
    assert dl.evaluate(Still(), counting(0), episodes=1).mean == 1 + 2 + 3
    flag = counting(False, lambda s, x, u, key: 1)
    assert dl.evaluate(Still(), flag, episodes=1).mean == 3
    flag.state = 0
    with pytest.warns(UserWarning, match="holds an integer"):
        flag.state = 2


def test_swapped_feed_arguments_warn_even_where_the_shapes_fit():
    agent = Still.from_env(Line())
    agent(np.zeros(1))
    with pytest.warns(UserWarning, match="reward comes first"):
        agent.feed(np.zeros(1), 1.0, False, False)


def test_a_key_among_the_extras_is_refused_with_the_fix():
    class Keeper(dl.agents.Agent):
        def act(self, params, memory, obs, noise, explore):
            return dl.agents.Decision(0, extras=noise)

        def schedule(self):
            return dl.agents.Episodes()

    with pytest.raises(TypeError, match="key_data"):
        Keeper.from_env(dl.envs.CartPole())


def test_a_sampler_that_refuses_philox_keys_comes_with_a_fix_that_works():
    def arrivals(key):
        return jax.random.poisson(key, 3.0, (1,)).astype(float)

    def fixed(self, state, action, key):
        return arrivals(jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32"))

    with pytest.raises(NotImplementedError, match="wrap_key_data"):
        variant(Line, init=lambda self, key: arrivals(key))()
    with pytest.raises(NotImplementedError, match="wrap_key_data"):
        variant(Still, init=lambda self, key: arrivals(key))()
    noisy = variant(Still, noise=lambda self, key, shape: jax.random.poisson(key, 3.0, shape))
    with pytest.raises(NotImplementedError, match="wrap_key_data"):
        noisy()(np.zeros(1))
    with pytest.raises(NotImplementedError, match="wrap_key_data"):
        dl.evaluate(noisy.from_env(Line()), Line(), explore=True)
    counts = dl.rollout(Still(), variant(Line, dynamics=fixed)(), 100, 40).next_obs
    np.testing.assert_allclose([counts.mean(), counts.var()], 3.0, rtol=0.1)


@pytest.mark.parametrize(("space", "action"), [(Discrete(2), np.nan), (MultiBinary(1), 7)])
def test_an_unsound_action_does_not_pass_for_a_discrete_one(space, action):
    env = variant(Line, action_space=space)()
    agent = variant(Still, act=lambda s, p, m, obs, *_: Decision(obs[0] + action)).from_env(env)
    with pytest.raises(dl.DivergenceError, match="step 1"):
        dl.rollout(agent, env, 2)


@pytest.mark.parametrize("wide", [False, True])
def test_a_time_limit_beyond_the_step_counter_does_not_wrap(wide):
    with jax.enable_x64(wide):
        assert not dl.rollout(Still(), Line(max_steps=2**31), 2).truncated.any()


def test_a_schedule_counts_in_whole_numbers():
    assert repr(dl.agents.Episodes(2, 1e3)) == "Episodes(count=2, max_length=1000)"
    for horizon in (0, 2.5):
        with pytest.raises(ValueError, match=r"Steps\.horizon is .* whole number of at least 1"):
            dl.agents.Steps(horizon)


def test_from_env_takes_the_time_limit_of_a_gymnasium_env():
    env = gymnasium.make("CartPole-v1", max_episode_steps=77)
    assert dl.agents.Deep.from_env(env).max_episode_length == 77
    unregistered = gymnasium.wrappers.TimeLimit(type(env.unwrapped)(), 7)
    assert len(dl.agents.Predestined.from_env(unregistered).actions) == 7
    with pytest.raises(TypeError, match="expected a single env"):
        dl.agents.Deep.from_env(gymnasium.make_vec("CartPole-v1", 2))


def test_a_log_prob_is_one_value():
    def with_shape(*shape):
        return variant(Still, act=lambda *_: Decision(0, log_prob=-jnp.ones(shape)))()

    assert dl.rollout(with_shape(1), Line(), 2).log_prob.tolist() == [[-1], [-1]]
    with pytest.raises(ValueError, match="Sum it"):
        with_shape(2)([0.0])


@pytest.mark.parametrize("space", [Box(0, 2**40, (), np.int64), Discrete(2**40)])
def test_a_large_integer_does_not_wrap_in_silence(space):
    echo = variant(Still, act=lambda s, p, m, obs, *_: Decision(obs))(observation_space=space)
    assert echo(2**31 - 1) == 2**31 - 1
    with pytest.warns(UserWarning, match="32 bits"):
        echo(2**31)


class Gains(Agent):
    gains: tuple = (0, 0)
    bias: int = 0
    param_names = ("gains", "bias")

    def act(self, params, memory, obs, noise, explore):
        return Decision(params["gains"] @ obs + params["bias"])


@pytest.mark.parametrize("first", [(0, 0), (0.0, 0.0)])
def test_gains_keep_their_tuning_whatever_type_they_began_as(first, tmp_path):
    agent, obs = Gains(first), np.ones(2)
    agent(obs)
    agent.params = {"gains": [0.5, 2.0], "bias": 0.25}
    agent.save(tmp_path / "tuned")
    loaded = dl.load(tmp_path / "tuned", like=Gains(first))
    assert agent(obs) == loaded(obs) == jax.jit(lambda a: a(obs))(agent) == 2.75


def test_a_traced_assignment_says_what_it_leaves_behind():
    lqr = dl.agents.LQR(*np.ones((4, 1, 1)))

    def assigned(cost):
        agent = copy.copy(lqr)
        agent.R = cost * lqr.R
        return agent.K

    with pytest.warns(UserWarning, match="K will not follow it"):
        jax.eval_shape(assigned, 2.0)
    # With R = 2, the Riccati equation gives P = 2 and K = P / (R + P).
    assert assigned(2.0).item() == pytest.approx(0.5)


def test_reset_leaves_gains_as_they_were_given():
    agent = Gains()
    shape = jax.tree.structure(agent)
    agent.reset()
    assert jax.tree.structure(agent) == shape


@pytest.mark.parametrize("saved_is_tuned", [False, True])
def test_gains_load_whichever_side_has_had_them_set(saved_is_tuned, tmp_path):
    given, tuned = Gains((1, 2)), Gains((1, 2))
    tuned.params = tuned.params
    saved, like = (tuned, given) if saved_is_tuned else (given, tuned)
    for wrap in (copy.copy, dl.agents.ZeroOrder):
        wrap(saved).save(tmp_path / "file")
        loaded = dl.load(tmp_path / "file", like=wrap(like))
        assert loaded.params["gains"].tolist() == [1, 2]


class Opening(Agent):
    """Counts its updates, and acts with the count that its episode began with."""

    seconds: float = 1.0

    def init(self, key):
        return jnp.zeros(())

    def init_memory(self, params):
        return params

    def act(self, params, memory, obs, noise, explore):
        return Decision(memory[None], memory)

    def schedule(self):
        return dl.agents.Steps(int(2 * self.seconds))

    def learn(self, params, learner, batch, key):
        return params + 1, learner, {}


PAYING = variant(Line, action_space=Box(-9, 9, (1,)), reward=lambda s, x, u, y: u[0])


@pytest.mark.parametrize("host", [lambda env: env, dl.envs.to_gymnasium])
def test_an_episode_begins_with_the_memory_of_the_latest_params(host):
    env = PAYING(max_steps=4)
    run = dl.train(Opening.from_env(env), host(env), 12)
    assert run.returns.tolist() == [0, 4 * 2, 4 * 4]


def test_what_training_cannot_take_up_is_not_claimed(tmp_path):
    env = PAYING(max_steps=4)
    agent, file = Opening.from_env(env, seconds=2.0), {"checkpoint": tmp_path / "a", "resume": True}
    run = dl.train(agent, env, 5, callback=lambda _: setattr(agent, "seconds", 2.1), **file)
    assert run.agent.seconds == 2
    with pytest.warns(UserWarning, match="nothing will be learned"):
        assert dl.train(agent.replace(seconds=2.0), env, 8, **file).agent.params == 1
    with pytest.warns(UserWarning, match="keeps the Steps"):
        agent.seconds = 3.0
    with pytest.raises(ValueError, match="horizon is 0"):
        agent.replace(seconds=0.0)
