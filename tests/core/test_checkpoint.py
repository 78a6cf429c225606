import json
import os
import sys

import gymnasium
import jax
import numpy as np
import optax
import pytest
import safetensors
import safetensors.numpy
from support import assert_same

import deluca_lite as dl
from deluca_lite.agents import PID, Agent, Decision, Deep, ZeroOrder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.safetensors"


def rewrite_header(path, change):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["deluca_lite"])
    change(header)
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors, path, {"deluca_lite": json.dumps(header)})


class Dice(Agent):
    def init_memory(self, params):
        return jax.random.key(7)

    def act(self, params, memory, obs, noise, explore):
        memory, key = jax.random.split(memory)
        return Decision(jax.random.normal(key), memory)


def test_a_users_class_with_typed_keys_loads_with_like(path):
    agent = Dice()
    agent(0.0)
    agent.save(path)
    with pytest.raises(ValueError, match="like=agent"):
        dl.load(path)
    assert dl.load(path, like=Dice())(0.0) == agent(0.0)


def test_a_users_optimizer_loads_with_like(path):
    optimizer = optax.sgd(0.1, momentum=0.9)
    agent = Deep(1, [0, 1], optimizer=optimizer)
    agent([1.0])
    agent.feed(1.0, [1.0], True)
    agent.update()
    agent.save(path)
    assert_same(agent, dl.load(path, like=Deep(1, [0, 1], optimizer=optimizer, seed=5)))


def test_a_search_keeps_its_bounds_and_strategy(path):
    agent = ZeroOrder(PID(2.0), dl.search.CMAES(4), only=["kp"], bounds={"kp": (1, None)})
    agent.save(path)
    assert_same(agent, dl.load(path))
    assert_same(agent, dl.load(path, like=agent))


def test_other_shapes_name_the_leaf(path):
    Deep(1, [0, 1]).save(path)
    with pytest.raises(ValueError, match=r"leaf agent/_state/params has shape \(1, 2\)"):
        dl.load(path, like=Deep(2, [0, 1]))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_cut_off_file_is_named(path, share):
    Deep(1, [0, 1]).save(path)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match=r"agent\.safetensors is cut off"):
        dl.load(path)


def test_a_file_cannot_cause_an_import(path):
    Deep(1, [0, 1]).save(path)
    rewrite_header(path, lambda header: header["agent"].update({"class": "this.Zen"}))
    with pytest.raises(ValueError, match="never chooses what is imported"):
        dl.load(path)
    assert "this" not in sys.modules


def test_a_later_format_asks_for_an_upgrade(path):
    Deep(1, [0, 1]).save(path)
    rewrite_header(path, lambda header: header.update(format_version=99))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        dl.load(path)


def test_a_write_that_fails_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    old = Deep(1, [0, 1])
    old.save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        Deep(1, [0, 1], seed=1).save(path)
    np.testing.assert_array_equal(dl.load(path).W, old.W)
    assert list(path.parent.iterdir()) == [path]


class Holder(dl.agents.Agent):
    contents: object = None

    def init(self, key):
        return self.contents()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda: {"a/b": 1.0, "a": {"b": 2.0}}, "Two leaves"),
        (lambda: jax.numpy.zeros(2, jax.numpy.float8_e4m3fn), "16 bits"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(contents, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        Holder(contents).save(tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_a_dict_space_keeps_keys_that_are_not_text(tmp_path):
    space = gymnasium.spaces.Dict({0: gymnasium.spaces.Discrete(2)})
    dl.agents.Zero(space).save(tmp_path / "a")
    assert dl.load(tmp_path / "a")(0.0) == {0: 0}


def test_another_optimiser_function_is_noticed(tmp_path):
    dl.agents.Deep(2, [0, 1], optimizer=optax.adam).save(tmp_path / "a")
    with pytest.raises(ValueError, match="adamax"):
        dl.load(tmp_path / "a", like=dl.agents.Deep(2, [0, 1], optimizer=optax.adamax))


@pytest.mark.parametrize("name", ["mppi", "bangbang", "tabular"])
def test_gains_that_a_search_took_out_of_their_range_load(name, path):
    agent = dl.make_agent(name, "FrozenLake-v1" if name == "tabular" else "Pendulum-v1")
    search = ZeroOrder(agent)
    search.params = {key: -0.5 - value for key, value in agent.params.items()}
    for tuned in (search, search.agent):
        tuned.save(path)
        assert_same(tuned, dl.load(path))


def test_another_setting_of_a_module_inside_the_agent_is_noticed(path):
    ZeroOrder(PID(2.0, index=0), dl.search.ARS(4, top=1)).save(path)
    with pytest.warns(UserWarning, match=r"method\.top=1, but the given agent has 2"):
        dl.load(path, like=ZeroOrder(PID(3.0, index=0), dl.search.ARS(4, top=2)))
