"""Where a large trajectory's memory comes from, and where it goes."""

import gc
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from support import assert_same, compilations, plain

import deluca_lite as dl
from deluca_lite.run import pages, recycling

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu" or not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="needs a CPU backend, and Linux with huge pages",
)


class Wide(dl.envs.Env):
    """Its arrays are so large that each is a mapping of its own, which no one advised before."""

    max_steps = 3
    observation_space, action_space = Box(0, 9, (200,)), Box(0, 1, (1,))

    def init(self, key):
        return jnp.zeros(1)

    def dynamics(self, state, action, key):
        return state + action

    def observe(self, state):
        return state + jnp.linspace(0, 1, 200)

    def reward(self, state, action, next_state):
        return action[0]


def roll(seed, length=256, num_envs=4):
    return dl.rollout(dl.make_agent("random", env := Wide()), env, length, num_envs, seed)


def addresses(steps):
    return [leaf.unsafe_buffer_pointer() for leaf in steps]


def mapping_of(address):
    """What Linux says of the mapping that holds `address`."""
    smaps = Path("/proc/self/smaps").read_text()
    for start, end, lines in re.findall(r"^(\w+)-(\w+) .*?\n(.*?^VmFlags.*?)$", smaps, re.M | re.S):
        if int(start, 16) <= address < int(end, 16):
            return {name: value.split() for name, value in re.findall(r"(\w+):(.*)", lines)}


@pytest.fixture(autouse=True)
def no_spares(monkeypatch):
    gc.collect(0)  # JAX lets go of NumPy's memory at any collection
    monkeypatch.setattr(recycling, "_spares", {})


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(pages, "_LARGE", 0)


def test_it_lies_in_huge_pages_which_the_system_may_take_back(monkeypatch):
    advised = roll(0, 1024, 96)
    size, middle = advised.obs.nbytes, advised.obs.unsafe_buffer_pointer() + advised.obs.nbytes // 2
    assert "hg" in mapping_of(middle)["VmFlags"]
    assert mapping_of(middle)["LazyFree"] == ["0", "kB"]

    monkeypatch.setattr(pages, "buffer_callback", None)
    usual = roll(0, 1024, 96)
    assert "hg" not in mapping_of(usual.obs.unsafe_buffer_pointer() + size // 2)["VmFlags"]
    assert_same(advised, usual)

    del advised
    gc.collect(0)
    assert int(mapping_of(middle)["LazyFree"][0]) > size / 1024 / 2


@pytest.mark.parametrize(("length", "is_kept"), [(1200, False), (1600, True)])
def test_memory_is_kept_from_64_mebibytes(length, is_kept):
    """A step is 46 bytes, so these are 53 and 70 MiB."""
    dl.rollout(dl.make_agent("random", env := dl.make_env("CartPole-v1")), env, length, 1000)
    gc.collect(0)
    assert bool(recycling._spares) == is_kept


def test_a_dropped_one_is_written_over_in_full(all_are_large, monkeypatch):
    first = addresses(roll(1))
    monkeypatch.delattr(pages, "blank")  # nothing new may be allocated
    with compilations() as compiled:
        second = roll(2)
    assert addresses(second) == first
    assert not compiled
    monkeypatch.setattr(pages, "buffer_callback", None)
    usual = roll(2)
    assert_same(second, usual)
    assert [(jax.typeof(leaf), leaf.committed) for leaf in second] == [
        (jax.typeof(leaf), leaf.committed) for leaf in usual
    ]


@pytest.mark.parametrize(
    "keep",
    [
        lambda obs: obs,
        lambda obs: np.asarray(obs)[5:].T,
        lambda obs: np.from_dlpack(obs),
        lambda obs: obs.addressable_data(0),
        lambda obs: jax.device_put(obs, jax.devices()[0], may_alias=True),
        jax.jit(lambda obs: obs.at[0].set(0), donate_argnums=0),
    ],
    ids=["itself", "NumPy view", "DLPack", "shard", "alias", "donated"],
)
def test_what_a_user_keeps_never_changes(keep, all_are_large):
    steps = roll(1)
    expected, reward = plain(keep(steps.obs.copy())), steps.reward.unsafe_buffer_pointer()
    kept = keep(steps.obs)
    del steps
    assert roll(2).reward.unsafe_buffer_pointer() == reward
    assert_same(kept, expected)


def test_a_computation_in_flight_keeps_its_input(all_are_large):
    @jax.jit
    def slow_total(obs):
        return jax.lax.fori_loop(0, 500, lambda i, total: total + jnp.sin(obs + i).sum(), 0.0)

    expected = float(slow_total(roll(1).obs.copy()))
    running = slow_total(roll(1).obs)
    roll(2)
    assert running == expected


def test_spares_are_one_trajectory_at_most_and_go_if_they_do_not_fit(all_are_large):
    many = [roll(seed) for seed in range(3)]
    del many
    gc.collect(0)
    assert len(recycling._spares) == len(dl.Trajectory._fields)
    shorter = roll(0, length=8)
    assert shorter.obs.shape == (8, 4, 200)
    assert not recycling._spares


def test_deleting_every_live_array_breaks_no_later_rollout(all_are_large):
    expected = plain(roll(1))
    gc.collect(0)
    assert recycling._spares
    for spare in recycling._spares.values():  # as a loop over jax.live_arrays() would
        spare.delete()
    assert_same(roll(1), expected)
