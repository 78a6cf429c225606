"""The rollout, search, PPO and loop benchmarks on one NVIDIA GPU, up to sizes that suit it.

It needs JAX's CUDA plugin, as from `pip install "jax[cuda13]"`.

    python experiments/gpu_speed.py
"""

from peers import Worker, alternate, print_table
from rollout_speed import ENVS

# A missing GPU is then an error, and the two sides can share its memory.
ON_GPU = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
ENVIRONMENTS = {"gymnax": "gymnax", "evosax": "gymnax", "rejax": "rejax"}


def tasks():
    """For each row: its label, the script, the peer and the arguments."""
    sizes = [(ENVS[0], count) for count in (1, 16, 256, 4096, 65_536)]
    for env_id, count in sizes + [(env_id, 4096) for env_id in ENVS[1:]]:
        label = f"Rollout, {env_id}, {count:,} env{'s' * (count > 1)}"
        yield label, "rollout_speed.py", "gymnax", (env_id, count)
    for env_id, population in ((ENVS[0], 256), (ENVS[0], 4096), (ENVS[1], 4096)):
        arguments = (env_id, population)
        yield f"ARS, {env_id}, population {population:,}", "search_speed.py", "evosax", arguments
    for seeds in (1, 8, 64, 256):
        yield f"PPO, {seeds} seed{'s' * (seeds > 1)}", "ppo_speed.py", "rejax", (seeds, "all")
    yield "A Python loop", "loop_speed.py", "eager", (500,)


def main():
    print_table(
        ["Task", "Peer", "ours", "The peer", "Ratio", "Compile (s): ours, the peer"], rows()
    )


def rows():
    for label, script, peer, arguments in tasks():
        workers = {
            name: Worker(script, ["worker", name, *arguments], ENVIRONMENTS.get(name), ON_GPU)
            for name in ("ours", peer)
        }
        we, they = alternate(workers, rounds=7).values()
        rates = [f"{timing.rate / 1e6:,.4g}" for timing in (we, they)]
        compiling = f"{we.compile_seconds:.1f}, {they.compile_seconds:.1f}"
        yield label, peer, *rates, f"{we.rate / they.rate:.1f}×", compiling


if __name__ == "__main__":
    main()
