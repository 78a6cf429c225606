"""`rollout` against gymnax and Gymnasium's vector envs, with the whole trajectory kept.

The policy is softmax-linear for discrete actions, and clipped linear for continuous ones. "gymnax,
tuned" has Philox keys, our XLA settings, and our reuse of freed memory.

    python experiments/rollout_speed.py [ENV ...]
"""

import os
import sys

from peers import Worker, alternate, print_table, serve

ENVS = ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"]
LENGTHS = {1: 50_000, 16: 8_000, 256: 1_000, 4096: 200, 65_536: 200}
GYMNASIUM_LENGTHS = {1: 1_000, 16: 200, 256: 20, 4096: 4}
# What our JAX does unasked, for the older one that gymnax needs.
SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=524288"


def ours(env_id, count, all_cores=True):
    import jax

    import deluca_lite as dl

    if all_cores:
        dl.use_all_cores()
    env = dl.make_env(env_id)
    if hasattr(env.action_space, "n"):
        agent = dl.make_agent("deep", env)
    else:
        agent = dl.make_agent("linear", env, normalize=False, bias=False)
        agent.params = {"weights": agent.params["weights"] + 0.5}

    def work(seed):
        return jax.block_until_ready(
            dl.rollout(agent, env, LENGTHS[count], count, seed)
        ).reward.size

    return work


def gymnax(env_id, count, xla_flags=None):
    import numpy as np

    if tuned := xla_flags is not None:
        os.environ["XLA_FLAGS"] = xla_flags
        np.empty(2**25 - 2**16, np.uint8)  # as our rollout does
    import gymnax
    import jax
    import jax.numpy as jnp

    env, constants = gymnax.make(env_id)
    space = env.action_space(constants)
    discrete = hasattr(space, "n")
    shape = (*env.observation_space(constants).shape, space.n if discrete else 1)
    weights = jax.random.uniform(jax.random.key(0), shape) if discrete else jnp.full(shape, 0.5)

    def rollout(key, weights):
        def step(carry, key):
            obs, state = carry
            action_key, env_key = jax.random.split(key)
            outputs = obs @ weights
            if discrete:
                action = jax.random.categorical(action_key, outputs)
                log_prob = jax.nn.log_softmax(outputs)[action]
            else:
                action, log_prob = space.high * jnp.clip(outputs, -1, 1), 0.0
            after, state, reward, *flags, info = env.step(env_key, state, action, constants)
            return (after, state), (obs, action, reward, info["final_observation"], flags, log_prob)

        reset_key, key = jax.random.split(key)
        keys = jax.random.split(key, LENGTHS[count])
        return jax.lax.scan(step, env.reset(reset_key, constants), keys)[1]

    @jax.jit
    def run(seed, weights):
        key = jax.random.key(seed, impl="philox4x32" if tuned else None)
        return jax.vmap(rollout, (0, None), 1)(jax.random.split(key, count), weights)

    return lambda seed: jax.block_until_ready(run(seed, weights))[2].size


def gymnasium(env_id, count):
    import gymnasium
    import numpy as np

    envs, random = gymnasium.make_vec(env_id, count), np.random.default_rng(0)
    space = envs.single_action_space
    weights = random.random((*envs.single_observation_space.shape, getattr(space, "n", 1)))
    last = [envs.reset(seed=0)[0]]

    def work(seed):
        rows = []
        for _ in range(GYMNASIUM_LENGTHS[count]):
            outputs = last[0] @ weights
            if hasattr(space, "n"):
                action = (outputs + random.gumbel(size=outputs.shape)).argmax(axis=1)
            else:
                action = space.high * outputs.clip(-1, 1)
            rows.append((last[0], action, *envs.step(action)[:4]))
            last[0] = rows[-1][2]
        return len(rows) * count

    return work


LIBRARIES = {
    "ours": (ours, None),
    "ours, one device": (lambda *task: ours(*task, all_cores=False), None),
    "gymnax": (gymnax, "gymnax"),
    "gymnax, tuned": (lambda *task: gymnax(*task, xla_flags=sys.argv[5]), "gymnax"),
    "Gymnasium": (gymnasium, None),
}


def main(env_ids):
    rows = []
    for env_id in env_ids:
        for count in (1, 16, 256, 4096):
            flags = SMALL_LOOPS + " --xla_cpu_prefer_vector_width=512" * (count >= 32)
            workers = {
                name: Worker("rollout_speed.py", ["worker", name, env_id, count, flags], peer)
                for name, (_, peer) in LIBRARIES.items()
            }
            timings = alternate(workers)
            we, they = timings["ours"], timings["gymnax"]
            rates = [f"{timing.rate / 1e6:.3g}" for timing in timings.values()]
            compiling = f"{we.compile_seconds:.1f}, {they.compile_seconds:.1f}"
            rows.append([env_id, count, *rates, f"{we.rate / they.rate:.1f}×", compiling])
    print_table(["Env", "Envs", *LIBRARIES, "Over gymnax", "Compile (s): ours, gymnax"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["worker"]:
        serve(LIBRARIES[sys.argv[2]][0](sys.argv[3], int(sys.argv[4])))
    else:
        main(sys.argv[1:] or ENVS)
