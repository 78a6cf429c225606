import importlib.resources
import sys
import tomllib

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, MultiDiscrete
from support import DC_MOTOR

import deluca_lite as dl
from deluca_lite import registry
from deluca_lite.catalog import ENVS


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dl.make_env("Cartpol"), "Did you mean 'CartPole-v1'"),
        (lambda: dl.make_env("Taxi-v4"), "Unknown env"),
        (lambda: dl.make_env("Blackjack-v1"), "write 'gym:Blackjack-v1'"),
        (lambda: dl.make_env("gym:Nothing-v0"), "Gymnasium cannot make"),
        (lambda: dl.make_env("CartPole", mascart=2), "Did you mean 'masscart'"),
        (lambda: dl.make_env(DC_MOTOR + "s"), "Did you mean 'DCMotor'"),
        (lambda: dl.make_env("nowhere.py:Env"), "no file nowhere.py"),
        (lambda: dl.make_agent("dep", "CartPole"), "Did you mean 'deep'"),
        (lambda: dl.make_agent("deep", "Pendulum"), "Discrete.*can fit to Pendulum-v1: .*ppo"),
        (lambda: dl.evaluate(dl.agents.Deep(4, [0, 1]), "Acrobot"), "can fit to Acrobot-v1"),
        (lambda: dl.evaluate(dl.agents.Deep(4, [-1, 1]), "CartPole"), "takes Discrete"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises((FileNotFoundError, TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    "actions", [Box(0, 3, (2,), int), Box(-1, 1, (2, 2)), MultiDiscrete([2, 3])], ids=str
)
def test_a_mismatch_suggests_only_agents_that_can_be_made(actions):
    env = gymnasium.Env()
    env.observation_space, env.action_space = Box(-1, 1, (3,)), actions
    with pytest.raises(dl.MismatchError) as caught:
        dl.make_agent("dqn", env)
    for name in str(caught.value).rpartition(": ")[2].removesuffix(".").split(", "):
        assert dl.make_agent(name, env).action_space == actions


def test_presets_apply_to_gymnasiums_env_too_and_can_be_overridden():
    env = gymnasium.make("CartPole-v1", max_episode_steps=700)
    agent = dl.make_agent("deep", env, learning_rate=0.3)
    assert (agent.optimizer, agent.lr, agent.max_episode_length) == ("adam", 0.3, 700)
    assert dl.make_agent("deep", "Acrobot").optimizer is None


def test_every_preset_names_real_envs_and_settings():
    files = list((importlib.resources.files("deluca_lite") / "presets").iterdir())
    assert files
    for file in files:
        known = registry.setting_names(file.name.removesuffix(".toml"))
        for env_id, settings in tomllib.loads(file.read_text(encoding="utf-8")).items():
            assert env_id in ENVS or env_id in gymnasium.registry
            assert settings.keys() <= set(known)


def test_an_env_that_was_made_only_to_size_an_agent_is_closed(monkeypatch):
    closed = []
    monkeypatch.setattr(CartPoleEnv, "close", lambda env: closed.append(env))
    dl.make_agent("zero", gymnasium.make("CartPole-v1"))
    assert not closed
    dl.make_agent("zero", "gym:CartPole-v1")
    assert len(closed) == 1


@pytest.mark.parametrize("helper", ["measured_cart.py", "measured_cart/__init__.py"])
def test_a_file_imports_its_own_neighbours_and_never_anothers(helper, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for mass in (2, 3):
        (file := tmp_path / str(mass) / helper).parent.mkdir(parents=True)
        file.write_text(f"MASS = {mass}.0")
        (tmp_path / f"{mass}/env.py").write_text(
            "import deluca_lite as dl, measured_cart\n"
            "class Cart(dl.envs.CartPole):\n    masscart: float = measured_cart.MASS\n"
        )
    assert dl.make_env(f"{tmp_path}/2/env.py:Cart").masscart == 2
    with pytest.raises(ImportError, match=r"get .*2.measured_cart.* in place of .*3.measured_cart"):
        dl.make_env(f"{tmp_path}/3/env.py:Cart")
    del sys.modules["measured_cart"]
