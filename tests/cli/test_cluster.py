"""A cluster of two real processes on loopback."""

import signal
import socket

import jax
import numpy as np
import pytest
from processes import ON_CPU, SMALL, finish, wait_for

import deluca_lite as dl

pytestmark = pytest.mark.xdist_group("processes")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def cluster(start):
    """Starts a command twice: process 0 by flags, and process 1 by Slurm's variables."""

    def cluster(line, others_devices=1):
        line = f"-m deluca_lite {line} --coordinator {free_address()}"
        slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
        writer = start(f"{line} --devices 1 --processes 2 --process-id 0", **ON_CPU)
        return writer, start(f"{line} --devices {others_devices}", **slurm, **ON_CPU)

    return cluster


def test_a_cluster_stops_when_a_process_dies_and_resumes_without_loss(cluster, tmp_path):
    line = f"compare zero deep {SMALL} --steps 2k --seeds 3 --out a"
    writer, other = cluster(line)
    wait_for((tmp_path / "a/checkpoints/zero-seed2.safetensors").exists, writer)
    other.kill()
    assert "Process 0 of 2 has lost touch with another" in finish(writer, status=1)
    kept = {file: file.stat().st_mtime_ns for file in tmp_path.glob("a/checkpoints/*")}

    writer, other = cluster(f"{line} --resume", others_devices=2)
    assert "| deep" in finish(writer)
    assert "| deep" not in finish(other)
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    env = dl.make_env("CartPole-v1", max_steps=50)
    for curve in dl.read_returns(tmp_path / "a/returns.csv").curves:
        alone = dl.train(dl.make_agent("deep", env, curve.seed), env, 2000, curve.seed)
        np.testing.assert_array_equal(curve.returns, alone.returns)
    assert curve.seed == 2


def test_an_error_in_one_process_ends_both_without_a_crash(cluster, tmp_path):
    (tmp_path / "returns.csv").touch()
    writer, other = cluster(f"compare zero {SMALL} --out .")
    assert "holds a run already" in finish(writer, status=1)
    assert "because process 0 has ended" in finish(other, status=1)


SCRIPT = """
import signal, sys, jax, deluca_lite as dl
from deluca_lite.run import exchange
dl.join_cluster(sys.argv[1], 2, own := int(sys.argv[2]))
env = dl.make_env("CartPole-v1", max_steps=20)

def attempt(call, *arguments, **options):
    try:
        print(call(*arguments, **options), flush=True)
    except BaseException as error:
        print(repr(error), flush=True)

attempt(dl.compare, ["zero"], env, 1, [0, 1 + own])
attempt(dl.compare, ["zero"], env.replace(length=0.5 + own), 1, 2)
agent = dl.make_agent("linear", env)
agent.params = jax.tree.map(lambda value: value + own, agent.params)
attempt(dl.compare, {"mine": agent}, env, 1, 2)
with jax.enable_x64(own == 1):
    attempt(dl.compare, ["zero"], env, 1, 2)
attempt(dl.compare, ["zero"], env.replace(length=0.5 + own * 1e-7), 1, 2, episodes=2)

seeded = jax.random.split(jax.random.key(7, impl=dl.core.keys.KIND), 2)
spread = dl.run.devices.put(seeded, dl.run.devices.mesh_for(2))
attempt(lambda: f"same keys {(exchange.fetch([spread])[0] == seeded).tolist()}")

agent = dl.make_agent("deep", env)
size = dl.run.fused_training.working_size(agent, env)
dl.core.memory.capacity = lambda: size * (100, 8)[own]
print("width", dl.run.lanes.width_for([dl.run.jobs.Job("deep", agent, env, env, 0)] * 24))

add = exchange._sum_over_processes
if own == 1:  # Ctrl-C between the roll call and the message
    def add_and_interrupt(array):
        exchange._sum_over_processes, total = add, add(array)
        signal.raise_signal(signal.SIGINT)
        return total
    exchange._sum_over_processes = add_and_interrupt
attempt(exchange.from_writer, "first", lambda: b"interrupted")
attempt(exchange.from_writer, "second", lambda: b"in step")
attempt(exchange.from_writer, f"topic {own}", lambda: b"astray")
"""


def test_processes_refuse_other_work_and_stay_in_step(start, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    address = free_address()
    writer, other = map(finish, [start(f"script.py {address} {i}", **ON_CPU) for i in (0, 1)])
    for output in (writer, other):
        assert output.count("ValueError") == output.count("Process 1 was given other work") == 4
        assert "| zero" in output  # a setting that only rounds differently
        assert "same keys [True, True]" in output
        assert "width 4\n" in output  # half of the smaller memory, for both on this machine
        assert "in step" in output
        assert "is in another call" in output
        assert "astray" not in output
    assert "seeds is [0, 2], not [0, 1]" in other
    assert "zero env length is 1.5, not 0.5" in other
    assert "mine first_params" in other
    assert "jax_enable_x64 is True, not False" in other
    assert "interrupted" in writer
    assert "KeyboardInterrupt" in other


def test_processes_refuse_another_version_of_jax(start, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, jax, deluca_lite as dl; jax.__version__ = '9.' + sys.argv[1]\n"
        f"dl.join_cluster({free_address()!r}, 2, int(sys.argv[1]))"
    )
    for process in [start(f"script.py {i}", **ON_CPU) for i in (0, 1)]:
        assert "Process 1 has JAX 9.1, but process 0 has 9.0" in finish(process, status=1)


def test_a_process_says_what_it_waits_for_and_ctrl_c_ends_the_wait(start, tmp_path):
    address = free_address()
    (tmp_path / "script.py").write_text(
        "import deluca_lite as dl; dl.run.cluster._QUIET_WAIT_SECONDS = 0.5\n"
        f"dl.join_cluster({address!r}, 2, 0)"
    )
    process = start("script.py", **ON_CPU)
    assert any(f"waiting for the others at {address!r}" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == -signal.SIGINT


def test_sigterm_stops_a_process_that_has_joined(start, tmp_path):
    (tmp_path / "script.py").write_text(
        f"import signal, deluca_lite as dl; dl.join_cluster({free_address()!r}, 1, 0)\n"
        "signal.raise_signal(signal.SIGTERM)"
    )
    finish(start("script.py", **ON_CPU), status=-signal.SIGTERM)


@pytest.mark.parametrize("address", ["127.0.0.1", ":5000", "127.0.0.1:port", "127.0.0.1:70000"])
def test_a_coordinator_needs_a_host_and_a_port(address):
    with pytest.raises(ValueError, match="expected HOST:PORT"):
        dl.join_cluster(address, 2, 1)


def test_a_port_that_is_taken_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(OSError, match=f"cannot listen at {address}"):
            dl.join_cluster(address, 2, 0)


def test_a_script_runs_as_the_only_task_of_srun(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.delenv("SLURM_STEP_NUM_TASKS", raising=False)
    with pytest.raises(ValueError, match="expected all three"):
        dl.join_cluster()  # in a batch script, without srun
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "1")
    dl.join_cluster()
    assert not jax.distributed.is_initialized()


def test_a_task_of_srun_can_work_apart(start, tmp_path):
    line = "compare zero --env gym:CartPole-v1 --episodes 1 --seeds [1] --processes 1 --out own"
    finish(start(f"-m deluca_lite {line}", SLURM_STEP_NUM_TASKS="2", SLURM_PROCID="1", **ON_CPU))
    assert (tmp_path / "own/checkpoints/zero-seed1.safetensors").exists()
