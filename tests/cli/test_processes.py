"""What takes real processes: exit codes, kills and several devices."""

import functools
import os
import signal

import numpy as np
import pytest
from processes import ON_CPU, SMALL, finish, wait_for
from support import assert_same

import deluca_lite as dl

pytestmark = pytest.mark.xdist_group("processes")


def test_an_error_is_one_line_and_a_status(start):
    output = finish(start("-m deluca_lite train dep --env CartPole-v1"), status=1)
    assert output.startswith("Error: Unknown agent 'dep'. Did you mean 'deep'?")
    assert output.count("\n") == 1


def test_gymnasiums_warnings_lose_their_colour_codes(start):
    output = finish(
        start("-m deluca_lite train dep --env gym:CartPole-v0", PYTHONWARNINGS="once"), 1
    )
    assert "Warning: WARN: The environment CartPole-v0 is out of date" in output
    assert "x1b" not in output


TWO_PROGRAMS = """
import jax
from deluca_lite import cli
cli.app = lambda **options: jax.numpy.sin(1.0) + 1
cli.main()
"""


def test_a_damaged_cache_is_reported_once_with_the_fix(start, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROGRAMS)
    line, cache = "script.py", tmp_path / "cache"
    variables = {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    assert "Warning" not in finish(start(line, **variables))
    files = list(cache.glob("*-cache"))
    assert len(files) > 1
    for file in files:
        file.write_bytes(file.read_bytes()[:20])
    output = finish(start(line, **variables))
    assert output.count("Warning") == 1
    assert f"The compilation cache in {cache} failed" in output


COLLECTING = """
import gc, signal, time, deluca_lite as dl
from deluca_lite import cli

def press_once(phase, info):  # where JAX's own callback may meet it
    gc.callbacks.remove(press_once)
    signal.raise_signal(signal.SIGINT)

def compare(*arguments, **options):
    gc.callbacks.append(press_once)
    gc.collect()
    for _ in range(1000):
        time.sleep(0.01)
    raise RuntimeError("Ctrl-C was lost")

dl.compare = compare
cli.main()
"""


def test_ctrl_c_during_a_garbage_collection_is_not_lost(start, tmp_path):
    (tmp_path / "collecting.py").write_text(COLLECTING)
    output = finish(start(f"collecting.py compare random {SMALL} --steps 1k"), status=130)
    assert "Traceback" not in output


COMPILING = """
import atexit, os, signal, sys, threading, time, jax, deluca_lite as dl
from deluca_lite import cli

def press_in_compilation():
    main = threading.main_thread().ident
    while "backend_compile" not in sys._current_frames()[main].f_code.co_name:
        time.sleep(0.001)
    time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)

def slow_to_compile(x):
    for _ in range(300):
        x = jax.lax.sort(jax.lax.sin(x))
    return x

def compare(*arguments, **options):
    atexit.register(print, "the user's handler ran")
    lowered = jax.jit(slow_to_compile).lower(jax.ShapeDtypeStruct((9,), "float32"))
    threading.Thread(target=press_in_compilation, daemon=True).start()
    lowered.compile()
    time.sleep(10)

atexit.register(print, "torn down")
dl.compare = compare
cli.main()
"""


def test_ctrl_c_during_a_compilation_does_not_tear_python_down_beneath_xla(start, tmp_path):
    (tmp_path / "compiling.py").write_text(COMPILING)
    output = finish(
        start(f"compiling.py compare random {SMALL} --steps 1k --out a", XLA_FLAGS=""), status=130
    )
    assert output.endswith("nothing to resume.\nthe user's handler ran\n")
    assert not (tmp_path / "a").exists()


def test_a_killed_run_resumes_to_the_same_end(start, tmp_path, cache):
    start = functools.partial(start, XLA_FLAGS="")  # optimised, as a user's run is
    line = f"-m deluca_lite train deep {SMALL} --steps 1M --checkpoint-seconds 0"
    finish(start(f"{line} --out whole"))
    assert any("run_chunk" in file.name for file in (cache / "deluca_lite").iterdir())
    victim = start(f"{line} --out broken")
    wait_for((tmp_path / "broken/checkpoint.safetensors").exists, victim)
    victim.send_signal(signal.SIGSTOP)
    for flag in ("--resume", "--overwrite"):
        second = start(f"{line} --out broken {flag}")
        assert "Another process is writing to broken" in finish(second, status=1)
    victim.kill()
    victim.wait()
    assert not (tmp_path / "broken/returns.csv").exists()
    finish(start("-m deluca_lite train --resume --out broken"))
    whole, broken = (tmp_path / name for name in ("whole", "broken"))
    assert (whole / "returns.csv").read_bytes() == (broken / "returns.csv").read_bytes()
    assert sorted(os.listdir(whole)) == sorted(os.listdir(broken))
    assert_same(*(dl.load(folder / "checkpoint.safetensors") for folder in (whole, broken)))


ON_DEVICES = """
import sys, jax, numpy as np, deluca_lite as dl
dl.use_all_cores(count := int(sys.argv[1]))
env = dl.make_env("CartPole-v1", max_steps=64)
dl.run.blocks._MOST_DRAWN = 200 * 64  # three blocks of 171 steps, which is one too many
steps = dl.rollout(dl.make_agent("random", env), env, length=512, num_envs=64)
assert len(steps.obs.devices()) == count
if count == 2:  # recycling on one device has tests of its own
    dl.run.pages._LARGE = 0
    large = lambda seed: dl.rollout(dl.make_agent("random", env), env, 512, 64, seed)
    last_shard = large(1).obs.addressable_data(1)
    seen = np.array(last_shard)
    address = large(2).obs.addressable_data(0).unsafe_buffer_pointer()
    recycled = large(0)
    assert recycled.obs.addressable_data(0).unsafe_buffer_pointer() == address
    assert recycled.obs.sharding == steps.obs.sharding
    assert all(map(np.array_equal, [*steps, seen], [*recycled, last_shard]))
run = dl.train(dl.make_agent("ars", env, population=4096), env, 200_000)
assert len(run.agent.params["weights"].devices()) == 1
scores = dl.compare(["random"], env, 1, seeds=3, episodes=5).scores["random"]
weights = run.agent.params["weights"]
assert weights.any()
env = dl.make_env("CartPole-v1", max_steps=256)
deep = dl.train(dl.make_agent("deep", env, episodes_per_update=1024), env, 40_000)
assert (deep.agent.W != dl.make_agent("deep", env).W).all()
tried = dl.evaluate(dl.make_agent("random", env), env, 1024, explore=True).returns
results = [steps.action, steps.obs, run.returns[:4096], weights, scores, deep.agent.W, tried]
meeting = jax.lax.pmean
for name, total, settings in [
    ("ppo", 2048, dict(horizon=128, minibatches=2, epochs=2)),
    ("dqn", 64, dict(batch_size=512, learning_starts=0, horizon=16, num_envs=2, gradient_steps=2)),
]:
    met = []
    jax.lax.pmean = lambda *arguments: met.append(1) or meeting(*arguments)
    # Unlike Adam's steps, these show the size of the gradient.
    settings |= dict(optimizer="sgd", learning_rate=0.1, max_grad_norm=1e6, hidden=(64, 64))
    agent = dl.make_agent(name, env, **settings)
    trained = dl.train(agent, env, total).agent
    assert bool(met) == (count == 2)
    before, after = (jax.flatten_util.ravel_pytree(a.params)[0] for a in (agent, trained))
    assert len(after.devices()) == 1 and np.median(abs(after - before)) > 0
    results.append(10 * (after - before))
np.savez(sys.argv[1], *results)
"""


def test_a_seed_draws_the_same_on_any_number_of_devices(start, tmp_path):
    (tmp_path / "script.py").write_text(ON_DEVICES)
    for process in [start(f"script.py {count}", **ON_CPU) for count in (1, 2)]:
        finish(process)
    with np.load(tmp_path / "1.npz") as one, np.load(tmp_path / "2.npz") as two:
        for name in one:
            np.testing.assert_allclose(one[name], two[name], atol=1e-4)


UNDER_A_MESH = """
import jax, numpy as np, deluca_lite as dl
dl.use_all_cores(2)

def results():
    env = dl.make_env("CartPole-v1", max_steps=64)
    agent = dl.make_agent("random", env)
    steps = dl.rollout(agent, env, length=512, num_envs=64)
    return steps.obs, dl.compare(["random"], env, 1, seeds=2, episodes=5).scores["random"]

plain = results()
assert not plain[0].sharding.is_fully_replicated
with jax.set_mesh(mesh := jax.make_mesh((2,), ("mine",))):
    for under_mesh, expected in zip(results(), plain):
        np.testing.assert_allclose(under_mesh, expected, atol=1e-4)
    assert jax.sharding.get_mesh() == mesh
    trained = dl.train(dl.make_agent("deep", "CartPole-v1"), "CartPole-v1", 100).agent
assert dl.rollout(trained, "CartPole-v1", length=512, num_envs=64).reward.mean() == 1
print("alike")
"""


def test_the_drivers_work_under_the_users_own_mesh(start, tmp_path):
    (tmp_path / "script.py").write_text(UNDER_A_MESH)
    assert finish(start("script.py", **ON_CPU)).endswith("alike\n")


TROUBLED_ENV = """
import multiprocessing, os, signal, time, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Troubled(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        trouble = os.environ["TROUBLE"]
        if self.steps == 100 and trouble == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)  # a terminal sends it to every process
        if self.steps == 100 and os.getpid() == int(open("first").read().split()[0]):
            if trouble == "death":
                os._exit(9)
            if trouble == "kill":
                os.kill(multiprocessing.parent_process().pid, signal.SIGTERM)
                return super().step(action)
            for _ in range(1 if trouble == "Ctrl-C" else 30):
                os.kill(multiprocessing.parent_process().pid, signal.SIGINT)
                time.sleep(1)
        return super().step(action)

    def reset(self, **options):
        with open("first", "a") as file:
            print(os.getpid(), file=file)
        return super().reset(**options)

    def close(self):
        if self.steps >= 100:
            os.write(1, f"closed after {os.environ['TROUBLE']}\\n".encode())

gymnasium.register("Troubled-v0", "troubled:Troubled", max_episode_steps=50)
"""
IN_TROUBLE = """
import multiprocessing, os, deluca_lite as dl
dl.run.subprocesses.pay_off = lambda env, copies, steps: steps > 0
agent = dl.make_agent("ppo", dl.make_env("CartPole-v1"), num_envs=2, horizon=16, hidden=())
for os.environ["TROUBLE"] in ("Ctrl-C", "hang", "death", "kill"):
    open("first", "w").close()
    try:
        run = dl.train(agent, "gym:troubled:Troubled-v0", 1000)
        print(os.environ["TROUBLE"], run.interrupted, 0 < run.steps <= 200, flush=True)
    except RuntimeError as error:
        print(error, flush=True)
    assert not multiprocessing.active_children()
"""


def test_envs_in_processes_meet_ctrl_c_a_hang_a_death_and_a_killed_parent(start, tmp_path):
    (tmp_path / "troubled.py").write_text(TROUBLED_ENV)
    (tmp_path / "script.py").write_text(IN_TROUBLE)
    output = finish(start("script.py"), -signal.SIGTERM)
    assert "Ctrl-C True True" in output
    assert output.count("closed after Ctrl-C") == 2
    assert "hang True True" in output
    assert "died with the status 9" in output
    assert "closed after kill" in output
    assert "Traceback" not in output
