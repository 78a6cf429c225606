import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from learning.probes import GAMMA, KNOWN_VALUES, STARTS, Probe, play
from support import assert_close, assert_same, differ

import deluca_lite as dl
from deluca_lite import nets
from deluca_lite.agents import PPO
from deluca_lite.agents.learning.critic import Critic, RewardScale
from deluca_lite.agents.learning.ppo import _deal

SMALL = {"horizon": 8, "num_envs": 4, "epochs": 4, "minibatches": 2, "learning_rate": 0.01}
STEPS = 6400


def equinox_init(key, input_size, output_size):
    # Wrapped in Partial, the activations are not leaves, so the model is a pytree of arrays.
    tanh, identity = jax.tree_util.Partial(jnp.tanh), jax.tree_util.Partial(jnp.positive)
    return eqx.nn.MLP(input_size, output_size, 16, 1, tanh, identity, key=key)


EQUINOX = nets.Network(equinox_init, lambda model, x: model(x))
VARIANTS = {
    "default": {},
    "equinox and popart": {
        "actor": EQUINOX,
        "critic": EQUINOX,
        "popart": True,
        "normalize_rewards": False,
        "normalize_observations": False,
    },
}


def make(variant="default", **settings):
    settings = SMALL | {"hidden": (16,), "gamma": GAMMA} | VARIANTS[variant] | settings
    return dl.make_agent("ppo", Probe(), **settings)


def trained(agent, **probe):
    return dl.train(agent, Probe(**probe), STEPS).agent


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("probe", KNOWN_VALUES)
def test_the_critic_finds_the_known_values(variant, probe):
    settings, obs, values = KNOWN_VALUES[probe]
    np.testing.assert_allclose(trained(make(variant), **settings).value(obs), values, atol=0.06)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("scale", [1, 1e5])
def test_the_policy_follows_the_cue_at_any_scale_of_reward(variant, scale):
    agent = trained(make(variant), for_matching=scale)
    np.testing.assert_allclose(agent.action_probs(STARTS), np.eye(2), atol=0.02)
    np.testing.assert_allclose(agent.value(STARTS), scale, rtol=0.06)


@pytest.mark.parametrize("popart", [False, True])
def test_the_value_has_forward_mode_derivatives(popart):
    agent = dl.make_agent("ppo", "Pendulum-v1", hidden=(8,), popart=popart)
    obs, steps = np.float32([0.6, 0.8, 0.1]), 0.01 * np.eye(3, dtype=np.float32)
    slopes = (agent.value(obs + steps) - agent.value(obs - steps)) / 0.02
    assert abs(slopes).max() > 0.01
    np.testing.assert_allclose(jax.jacfwd(agent.value)(obs), slopes, atol=1e-3)


def test_an_equinox_actor_is_saved_and_loaded(tmp_path):
    agent = trained(make("equinox and popart"), for_matching=1)
    agent.save(tmp_path / "agent")
    loaded = dl.load(tmp_path / "agent", like=make("equinox and popart", seed=1))
    assert isinstance(loaded.params["actor"], eqx.nn.MLP)
    assert_same(agent, loaded)


def test_a_network_learns_in_floats_of_its_own():
    narrow = nets.Network(lambda key, *shape: jnp.zeros(shape, jnp.bfloat16), lambda w, x: x @ w)
    agent = trained(make(actor=narrow), for_matching=1)
    assert agent.params["actor"].dtype == jnp.bfloat16
    assert np.all(np.diag(agent.action_probs(STARTS)) > 0.75)


def test_the_entropy_bonus_keeps_the_policy_open():
    probs = trained(make(entropy_coef=10), for_matching=1).action_probs(STARTS)
    # Standardised advantages are about ±1, so the optimum is softmax([1, −1] / 10).
    np.testing.assert_allclose(np.diag(probs), 0.55, atol=0.03)


def test_the_clip_range_limits_one_update():
    def moved(clip_range):
        agent = make(clip_range=clip_range, learning_rate=0.02)
        run = dl.train(agent, Probe(for_matching=1), steps=32)
        return np.diag(run.agent.action_probs(STARTS)).mean() - 0.5

    assert 0 < moved(0.01) < moved(100) / 2


def test_the_learning_rate_falls_linearly():
    agent = make(optimizer="sgd", learning_rate=0.1, learning_rate_decay=0.8, max_grad_norm=5)
    gradient, weights = jnp.array([30.0, 40.0]), jnp.zeros(2)
    state, descend = agent._optimizer().init(weights), jax.jit(agent._descend)
    for progress, rate in [(0, 0.1), (0.5, 0.06), (1, 0.02)]:
        stepped, _ = descend(weights, state, gradient, float(progress))
        np.testing.assert_allclose(stepped, [-3 * rate, -4 * rate], rtol=1e-5)


def test_a_named_optimiser_steps_as_optax_does_leaf_by_leaf():
    agent = make(optimizer="adamw", learning_rate=0.1, learning_rate_decay=0, max_grad_norm=2)
    oracle = optax.chain(optax.clip_by_global_norm(2.0), optax.adamw(0.1))
    ours = theirs = {"w": jnp.arange(6.0).reshape(2, 3), "b": [jnp.ones(3), jnp.asarray(-2.0)]}
    state, their_state = agent._optimizer().init(ours), oracle.init(theirs)
    for size in (3.0, 0.1, 1.0):
        gradient = jax.tree.map(lambda leaf, size=size: size * jnp.cos(leaf), theirs)
        ours, state = agent._descend(ours, state, gradient, 0.5)
        step, their_state = oracle.update(gradient, their_state, theirs)
        theirs = optax.apply_updates(theirs, step)
    assert_close(ours, theirs, 1e-5)


def test_a_script_loop_may_update_once_an_episode():
    settings, obs, values = KNOWN_VALUES["time-out"]
    agent = make()
    metrics = play(agent, Probe(**settings), episodes=400)
    assert metrics.keys() == {"policy_loss", "value_loss", "entropy", "kl", "clip_fraction"}
    np.testing.assert_allclose(agent.value(obs), values, atol=0.3)


def test_a_stopped_run_resumes_exactly(tmp_path):
    agent, env, file = make(), Probe(length=2, for_matching=1), tmp_path / "run"
    stopped = dl.train(agent, env, STEPS, checkpoint=file, callback=lambda run: run.steps > 999)
    whole = dl.train(agent, env, STEPS)
    assert differ(stopped.agent.params, whole.agent.params)
    assert_same(dl.train(agent, env, STEPS, checkpoint=file, resume=True).agent, whole.agent)


class Console(dl.envs.Env):
    """One step, which pays for setting each kind of control as the light says."""

    max_steps = 1
    observation_space = Dict(light=Discrete(2, start=1), dial=Box(0, 2000, (1,)))
    action_space = Dict(
        gears=MultiDiscrete([2, 3], start=[1, -1]), rest=Tuple([Box(0, 4, ()), MultiBinary(1)])
    )

    def init(self, key):
        light = jax.random.randint(key, (), 0, 2)
        return {"light": 1 + light, "dial": 1000.0 + light[None]}

    def dynamics(self, state, action, key):
        return state

    def reward(self, state, action, next_state):
        light, (lever, switch) = state["light"] - 1, action["rest"]
        wanted = jnp.stack([1 + light, -light, light])
        right = jnp.concatenate([action["gears"], switch]) == wanted
        return right.sum() - jnp.abs(lever - 1 - 2 * light)

    def terminal(self, state):
        return True


def test_learns_nested_actions_from_dict_observations(tmp_path):
    env = Console()
    actor = nets.dict_encoder(env.observation_space, (8,), trunk=nets.MLP((), output_scale=0.01))
    agent = dl.make_agent("ppo", env, actor=actor, hidden=(), squash=True, **SMALL)
    dl.train(agent, env, STEPS).agent.save(tmp_path / "agent")
    agent = dl.load(tmp_path / "agent")
    for light in (0, 1):
        action = agent({"light": 1 + light, "dial": [1000.0 + light]}, explore=False)
        assert env.action_space.contains(action)
        assert action["gears"].tolist() == [1 + light, -light]
        assert action["rest"][1].tolist() == [light]
        assert action["rest"][0] == pytest.approx(1 + 2 * light, abs=0.1)


def test_noise_is_held_within_an_episode_and_log_probs_are_those_of_the_actions():
    env = dl.make_env("Pendulum-v1", max_steps=7)
    settings = {"hidden": (), "log_std": 0.5, "horizon": 8}
    held, plain = (dl.make_agent("ppo", env, noise_steps=n, **settings) for n in (3, 1))
    held.params = plain.params = held.params | {"actor": [{"w": np.zeros((3, 1)), "b": [0.0]}]}
    steps = dl.rollout(held, env, length=10, num_envs=4)
    actions = np.asarray(steps.action[..., 0])
    assert (np.diff(actions, axis=0) != 0).any(axis=1).nonzero()[0].tolist() == [2, 5, 6]
    assert 0 < (abs(actions) == 2).mean() < 1
    np.testing.assert_allclose(plain.log_prob(steps.obs, steps.action), steps.log_prob, rtol=1e-5)
    with pytest.raises(ValueError, match="has memory"):
        held.log_prob(steps.obs, steps.action)


@pytest.mark.parametrize(("minibatches", "size"), [(1, 5), (4, 12), (6, 6)])
def test_each_epoch_uses_every_step_once(minibatches, size):
    deal = jax.jit(_deal, static_argnums=(1, 2, 3))
    epochs = np.reshape(deal(dl.Random().get_key(), 400, minibatches, size), (400, size))
    assert (np.sort(epochs) == np.arange(size)).all()
    in_first = np.bincount(epochs[:, : size // minibatches].ravel(), minlength=size) / 400
    np.testing.assert_allclose(in_first, 1 / minibatches, atol=0.08)


def test_the_reward_scale_follows_discounted_sums_across_batches():
    update = jax.jit(RewardScale.update)
    scale = update(RewardScale.empty(1), np.ones((3, 1)), np.array([[0], [1], [0]], bool), 0.5)
    scale = update(scale, np.ones((3, 1)), np.zeros((3, 1), bool), 0.5)
    sums = [1, 1.5, 1, 1.5, 1.75, 1.875]
    assert scale.size == pytest.approx(np.sqrt(np.mean(np.square(sums))))


def test_popart_standardises_the_targets_and_keeps_the_values():
    critic, features = Critic(nets.MLP(()), popart=True), np.eye(2)

    @jax.jit
    def run(key):
        old = critic.init(key, 2), critic.first_statistics()
        *new, targets = critic.retarget(*old, jnp.array([100.0, 300.0]), rate=1.0)
        return critic.values(*old, features), critic.values(*new, features), targets

    before, after, targets = run(dl.Random().get_key())
    np.testing.assert_allclose(after, before, atol=1e-4)
    np.testing.assert_allclose(targets, [-1, 1], rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"minibatches": 5}, ValueError, "32 steps; .* multiple of minibatches = 5"),
        ({"actor": "big"}, TypeError, "expected an architecture"),
        ({"activation": "tan"}, ValueError, "Unknown activation"),
        ({"action_space": Box(0, 9, (1,), int)}, dl.MismatchError, "no action head"),
        ({"action_space": Box(0, np.inf), "squash": True}, ValueError, "finite bounds"),
    ],
)
def test_bad_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        make(**settings)


def test_says_what_is_missing():
    with pytest.raises(TypeError, match=r"make_agent\('ppo', env\)"):
        PPO()
    with pytest.raises(ValueError, match="frozen"):
        make().frozen().value(STARTS)
