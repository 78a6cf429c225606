"""Compiles rollouts and every agent's training for an H100, on a machine that needs no GPU.

Nothing is run, so this shows that XLA's CUDA compiler accepts the programs, and not their speed.
It needs JAX's CUDA plugin, as from `pip install "jax[cuda13]"`.

    JAX_PLATFORMS=cpu python experiments/gpu_compile.py
"""

import collections
import re
import time
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from peers import print_table
from rollout_speed import ENVS

import deluca_lite as dl
from deluca_lite.catalog import AGENTS
from deluca_lite.core import keys
from deluca_lite.registry import agents_that_fit
from deluca_lite.run import fused_training, pacing

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 85000000000 memory_bandwidth: 3350000000000
}
"""
LENGTH, COUNT = 200, 4096
TRAINING_ENVS = ["CartPole-v1", "Oscillator-v0", "FrozenLake-v1"]
SETTINGS = {"predestined": {"actions": [0, 1]}}


def compile_for_h100(function, *arguments):
    """The optimised program, as text."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    there = jax.sharding.make_single_device_sharding(topology.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), arguments
    )
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        return jax.jit(function, keep_unused=True).lower(*shapes).compile().as_text()


def operations_in_a_step(program):
    """How often each kind of operation stands in the body of the loop over steps."""
    (name,) = re.findall(rf'body=(%[\w.]+).*"known_trip_count":{{"n":"{LENGTH}"', program)
    body = re.search(rf"^{re.escape(name)} .*?^}}", program, re.MULTILINE | re.DOTALL)[0]
    return collections.Counter(re.findall(r" ([a-z-]+)\(%", body))


def rollout_row(env_id):
    env = dl.make_env(env_id)
    agent = dl.make_agent("deep" if hasattr(env.action_space, "n") else "linear", env)
    program = compile_for_h100(
        lambda seed: dl.rollout(agent, env, LENGTH, COUNT, seed), np.uint32(0)
    )
    counts = operations_in_a_step(program)
    kernels = counts["fusion"] + counts["custom-call"] + counts["copy"]
    return env_id, kernels, counts["conditional"] + counts["while"]


def training_row(name):
    env_id, *_ = (id_ for id_ in TRAINING_ENVS if name in agents_that_fit(dl.make_env(id_)))
    env = dl.make_env(env_id)
    agent = dl.make_agent(name, env, **SETTINGS.get(name, {}))
    pure = agent._pure(), env._pure()

    def chunk(params, learner, seed):
        carry = fused_training.first_carry(*pure, params, learner, keys.first_keys(seed, "train"))
        return fused_training.run_chunk(*pure, carry, pacing.budget(0, 1000))

    start = time.perf_counter()
    compile_for_h100(chunk, agent.params, agent._state.learner, np.uint32(0))
    return name, env_id, f"{time.perf_counter() - start:.1f}"


if __name__ == "__main__":
    print_table(["Rollout", "Kernels a step", "Branches and inner loops"], map(rollout_row, ENVS))
    print()
    print_table(["Training", "Env", "Compile (s)"], map(training_row, AGENTS))
