"""ARS against evosax with gymnax, in useful env steps a second.

Both search a linear policy on normalised observations, with the same population, step sizes and
budget of steps. A step after the end of an episode is not useful.

    python experiments/search_speed.py
"""

import sys

from peers import Worker, alternate, print_table, serve

SIGMA, LEARNING_RATE = 0.2, 0.1
STEPS = {32: 2_000_000, 256: 2_000_000, 4096: 32_000_000}
"""For each population."""


def ours(env_id, population):
    import deluca_lite as dl

    dl.use_all_cores()
    env = dl.make_env(env_id)
    settings = {"population": population, "sigma": SIGMA, "learning_rate": LEARNING_RATE}

    def work(seed):
        agent = dl.make_agent("ars", env, seed, agent="linear", **settings)
        return dl.train(agent, env, STEPS[population], seed, progress=False).steps

    return work


def evosax(env_id, population):
    import jax
    import jax.numpy as jnp
    import optax
    from evosax.algorithms import ARS
    from evosax.problems.rl.gymnax import GymnaxProblem
    from flax import linen

    is_cartpole = env_id == "CartPole-v1"

    class Linear(linen.Module):
        @linen.compact
        def __call__(self, obs, key):
            outputs = linen.Dense(2 if is_cartpole else 1, kernel_init=linen.initializers.zeros)(
                obs
            )
            return outputs.argmax() if is_cartpole else 2 * jnp.clip(outputs, -1, 1)

    problem = GymnaxProblem(env_id, Linear())
    start = problem.sample(jax.random.key(0))
    search = ARS(population, start, optax.sgd(LEARNING_RATE), optax.constant_schedule(SIGMA))
    settings = search.default_params

    def generation(loop):
        key, state, problem_state, steps = loop
        key, ask_key, run_key, tell_key = jax.random.split(key, 4)
        candidates, state = search.ask(ask_key, state, settings)
        returns, problem_state, _ = problem.eval(run_key, candidates, problem_state)
        state, _ = search.tell(tell_key, candidates, -returns, state, settings)
        # CartPole pays 1 a step, and Pendulum's episodes all run to the time limit.
        useful = returns.sum() if is_cartpole else population * problem.episode_length
        return key, state, problem_state, steps + useful

    @jax.jit
    def run(key):
        loop = (key, search.init(key, start, settings), problem.init(key), 0.0)
        return jax.lax.while_loop(lambda loop: loop[3] < STEPS[population], generation, loop)

    return lambda seed: jax.block_until_ready(run(jax.random.key(seed)))[3]


def main():
    rows = []
    for env_id in ("CartPole-v1", "Pendulum-v1"):
        for population in STEPS:
            workers = {
                name: Worker("search_speed.py", ["worker", name, env_id, population], peer)
                for name, peer in {"ours": None, "evosax": "gymnax"}.items()
            }
            we, they = alternate(workers, rounds=9).values()
            rates = [f"{timing.rate / 1e6:.3g}" for timing in (we, they)]
            compiling = f"{we.compile_seconds:.1f}, {they.compile_seconds:.1f}"
            rows.append([env_id, population, *rates, f"{we.rate / they.rate:.1f}×", compiling])
    print_table(["Env", "Population", "ours", "evosax", "Ratio", "Compile (s): ours, evosax"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["worker"]:
        serve({"ours": ours, "evosax": evosax}[sys.argv[2]](sys.argv[3], int(sys.argv[4])))
    else:
        main()
