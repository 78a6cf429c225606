"""PPO's speed on CartPole against rejax and Stable-Baselines3, at equal work.

Separate 64×64 tanh actor and critic, 16 envs × 128 steps, 4 epochs × 4 minibatches, no
normalisation. Each timed call trains from newly drawn parameters. For 8 seeds we run `compare`,
over a device for each core, and rejax is vmapped; each then evaluates one episode a seed.

    python experiments/ppo_speed.py [--rounds 5] [--starts 5] [--cores all one] [--seeds 1 8]
"""

import argparse
import functools
import os
import sys

from peers import Worker, alternate, print_table, serve

ENVS, HORIZON, EPOCHS, MINIBATCHES = 16, 128, 4, 4
BATCH = ENVS * HORIZON
LEARNING_RATE, ENTROPY_COEF, MAX_GRAD_NORM = 3e-4, 0.01, 0.5
UPDATES, SB3_UPDATES = 100, 10
"""For each seed, in a timed call."""


def ours(seeds):
    import jax
    import optax  # noqa: F401 (rejax too imports it before the clock starts)

    import deluca_lite as dl

    dl.use_all_cores()
    env, steps = dl.make_env("CartPole-v1"), UPDATES * BATCH
    make_agent = functools.partial(
        dl.agents.PPO.from_env,
        env,
        num_envs=ENVS,
        horizon=HORIZON,
        epochs=EPOCHS,
        minibatches=MINIBATCHES,
        learning_rate=LEARNING_RATE,
        learning_rate_decay=0,
        entropy_coef=ENTROPY_COEF,
        max_grad_norm=MAX_GRAD_NORM,
        normalize_observations=False,
        normalize_rewards=False,
    )

    def work(seed):
        if seeds > 1:
            chosen = range(seed * seeds, (seed + 1) * seeds)
            dl.compare([make_agent()], env, steps, chosen, episodes=1, progress=False)
            return seeds * steps
        run = dl.train(make_agent(seed=seed), env, steps, seed, progress=False)
        jax.block_until_ready(run.agent.params)
        return run.steps

    return work


def rejax(seeds):
    import jax
    from rejax import PPO
    from rejax.evaluate import evaluate

    def one_episode(algorithm, state, key):
        return evaluate(algorithm.make_act(state), key, algorithm.env, algorithm.env_params, 1, 500)

    steps = UPDATES * BATCH
    algorithm = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=ENVS,
        num_steps=HORIZON,
        num_epochs=EPOCHS,
        num_minibatches=MINIBATCHES,
        learning_rate=LEARNING_RATE,
        ent_coef=ENTROPY_COEF,
        max_grad_norm=MAX_GRAD_NORM,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=one_episode if seeds > 1 else lambda *_: ())

    def train(key):
        state, evaluation = algorithm.train(key)
        return state.actor_ts.params, state.critic_ts.params, evaluation

    compiled = jax.jit(train if seeds == 1 else jax.vmap(train))

    def work(seed):
        key = jax.random.PRNGKey(seed)
        jax.block_until_ready(compiled(key if seeds == 1 else jax.random.split(key, seeds)))
        return seeds * steps

    return work


def sb3(seeds):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(os.process_cpu_count())

    def work(seed):
        model = PPO(
            "MlpPolicy",  # by default, these very networks
            make_vec_env("CartPole-v1", ENVS, seed),
            n_steps=HORIZON,
            n_epochs=EPOCHS,
            batch_size=BATCH // MINIBATCHES,
            learning_rate=LEARNING_RATE,
            ent_coef=ENTROPY_COEF,
            max_grad_norm=MAX_GRAD_NORM,
            seed=seed,
            device="cpu",
        )
        return model.learn(SB3_UPDATES * BATCH).num_timesteps

    return work


def run_worker(library, seeds, cores):
    if cores == "one":  # before any thread pool is sized
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    serve({"ours": ours, "rejax": rejax, "sb3": sb3}[library](int(seeds)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--starts", type=int, default=5, help="processes, for the compile time")
    parser.add_argument("--cores", nargs="+", choices=["all", "one"], default=["all", "one"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 8])
    options = parser.parse_args()
    rows = []
    for seeds in options.seeds:
        for cores in options.cores:
            peers = {"ours": None, "rejax": "rejax"} | ({"sb3": "sb3"} if seeds == 1 else {})
            workers = {
                name: Worker("ppo_speed.py", ["worker", name, seeds, cores], peer)
                for name, peer in peers.items()
            }
            timings = alternate(workers, options.rounds, options.starts)
            for name, (rate, compile_seconds) in timings.items():
                lead = f"{timings['ours'].rate / rate:.2f}×"
                rows.append([seeds, cores, name, f"{rate:,.0f}", lead, f"{compile_seconds:.1f}"])
    print_table(["Seeds", "Cores", "Library", "Steps/s", "Ours over it", "Compile (s)"], rows)


if __name__ == "__main__":
    run_worker(*sys.argv[2:]) if sys.argv[1:2] == ["worker"] else main()
