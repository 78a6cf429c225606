"""What every registered env, and each worked example, must do."""

import copy
import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image
from support import DC_MOTOR, THERMOSTAT, assert_close, assert_same, compilations, plain

import deluca_lite as dl
from deluca_lite.catalog import ENVS
from deluca_lite.cli.play import show_first_episode
from deluca_lite.core.rows import stack, take

LIMIT = 6
NAMES = {name: name for name in ENVS} | {"dc_motor": DC_MOTOR, "thermostat": THERMOSTAT}


@pytest.fixture(params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in NAMES])
def name(request):
    return NAMES[request.param]


@pytest.fixture
def env(name):
    return dl.make_env(name, max_steps=LIMIT)


def sample_actions(env, count):
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    return [space.sample() for _ in range(count)]


def play(env, actions):
    """The results of `step`, up to the first ending."""
    results = []
    for action in actions:
        results.append(env.step(action)[:4])
        if any(results[-1][2:]):
            break
    return results


def test_a_scan_agrees_with_a_loop_and_holds_after_the_end(env):
    actions = sample_actions(env, LIMIT + 2)

    @jax.jit
    def scanned(env, actions):
        env.reset(seed=5)
        return jax.lax.scan(lambda env, action: (env, env.step(action)[:4]), env, actions)

    outputs = jax.device_get(scanned(env, stack(actions))[1])
    env.reset(seed=5)
    results = play(env, actions)
    assert len(results) <= LIMIT
    assert [truncated for *_, truncated in results] == [i == LIMIT - 1 for i in range(len(results))]
    for i, result in enumerate(results):
        assert env.observation_space.contains(result[0])
        assert [type(value) for value in result[1:]] == [float, bool, bool]
        assert_close(result, take(outputs, i))
    last_obs, _, *flags = results[-1]
    assert_close((last_obs, 0.0, *flags), take(outputs, -1))
    with pytest.raises(RuntimeError, match="Call reset"):
        env.step(actions[0])


def test_bad_calls_raise_and_change_nothing(env):
    (action,) = sample_actions(env, 1)
    with pytest.raises(RuntimeError, match="before reset"):
        env.step(action)
    env.reset(seed=0)
    before = plain(env)
    with pytest.raises(ValueError, match="not in the action space"):
        env.step(jax.tree.map(lambda x: x * np.nan, action))
    with pytest.raises(ValueError, match="shape"):
        env.step(jax.tree.map(lambda x: np.zeros((2, 9)), action))
    with pytest.raises(RuntimeError, match="Pass it in"):
        jax.jit(env.step)(action)
    assert_same(before, env)


def test_seeds_and_constants_do_not_recompile(name, env):
    actions = sample_actions(env, 3)
    env.reset(seed=0)
    env.step(actions[0])
    floats = {key: 0.99 * value for key, value in env.settings.items() if type(value) is float}
    with compilations() as compiled:
        other = dl.make_env(name, max_steps=LIMIT, **floats)
        other.reset(seed=1)
        play(other, actions)
    assert compiled == []


def test_the_state_can_be_read_and_set(env):
    env.reset(seed=0)
    first = env.state
    play(env, sample_actions(env, LIMIT))
    env.state = first
    assert_same(first, env.state)


def test_gradients_are_finite(env):
    actions = sample_actions(env, 2)

    def total(floats):
        changed = env.replace(**floats)
        changed.reset(seed=0)
        results = jax.tree.leaves([changed.step(action)[:2] for action in actions])
        return sum(leaf.sum() for leaf in results if leaf.dtype.kind == "f")

    floats = {key: value for key, value in env.settings.items() if type(value) is float}
    gradient = jax.jit(jax.grad(total))(floats)
    assert gradient.keys() == floats.keys()
    assert np.isfinite(plain(gradient)).all()


@pytest.fixture
def steps(env):
    return jax.device_get(dl.rollout(dl.make_agent("random", env), env, 3 * LIMIT, num_envs=8))


def test_play_animates_it(env, steps, tmp_path):
    show_first_episode(steps, "random", env, tmp_path / "a.gif", None)
    length = 1 + np.argmax((steps.terminated | steps.truncated)[:, 0])
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 1 + length


def test_rollout_resets_and_keeps_the_last_observation(steps):
    done = steps.terminated | steps.truncated
    assert done.shape == (3 * LIMIT, 8)
    assert (done.sum(axis=0) >= 3).all()
    for obs, next_obs in zip(plain(steps.obs), plain(steps.next_obs), strict=True):
        np.testing.assert_allclose(obs[1:][~done[:-1]], next_obs[:-1][~done[:-1]], atol=1e-6)


def test_runs_in_64_bit_mode(name):
    with jax.enable_x64(True):
        env = dl.make_env(name, max_steps=LIMIT)
        env.reset(seed=0)
        dtypes = [leaf.dtype for leaf in plain(env)]
        obs, *_ = env.step(sample_actions(env, 1)[0])
        assert env.observation_space.contains(obs)
        assert dtypes == [leaf.dtype for leaf in plain(env)]
        assert jnp.float32 not in dtypes


def test_passes_gymnasiums_checker(env):
    with warnings.catch_warnings():
        # Advice on a Box's bounds, which Gymnasium's own classic envs get too.
        warnings.filterwarnings("ignore", ".*(Box (observation|action) space|infinity)")
        check_env(dl.envs.to_gymnasium(env), skip_render_check=True)


@pytest.mark.parametrize("env_id", ENVS)
def test_gymnasium_makes_it(env_id):
    made = gymnasium.make(f"deluca_lite:deluca_lite/{env_id}", disable_env_checker=True)
    assert made.action_space == dl.make_env(env_id).action_space
