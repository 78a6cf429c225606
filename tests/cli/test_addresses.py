"""Clusters on machines whose own name means 127.0.1.1, as on Debian and Ubuntu."""

import socket
import subprocess
import sys
import warnings

import jax
import pytest

import deluca_lite as dl

pytestmark = pytest.mark.xdist_group("processes")

ISOLATED = "unshare --map-root-user --net --uts --pid --mount-proc --kill-child"
TWO_MACHINES = """
hostname node
printf '127.0.0.1 localhost\\n127.0.1.1 node\\n' > hosts
mount --bind hosts /etc/hosts
touch second
unshare --net=second true
ip link add near type veth peer name far netns ./second
ip link set lo up; ip link set near up; ip address add 10.9.0.1/24 dev near
nsenter --net=second sh -ec '
    ip link set lo up; ip link set far up; ip address add 10.9.0.2/24 dev far'
"""
ON_EACH = """
export JAX_PLATFORMS=cpu
nsenter --net=second "$0" -W error::UserWarning script.py 1 &
"$0" -W error::UserWarning script.py 0
wait $!
"""
SCRIPT = """
import sys, deluca_lite as dl
dl.join_cluster("10.9.0.1:29500", 2, int(sys.argv[1]))
print("heard", dl.run.exchange.gather("greeting", 7 + int(sys.argv[1])))
"""


def test_two_such_machines_reach_each_other_by_the_coordinators_address(tmp_path):
    def isolated(script):
        command = [*ISOLATED.split(), "sh", "-ec", script, sys.executable]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)

    try:
        isolated(TWO_MACHINES).check_returncode()
    except OSError, subprocess.CalledProcessError:
        pytest.skip("needs Linux's network namespaces, and the ip command")
    (tmp_path / "script.py").write_text(SCRIPT)
    done = isolated(TWO_MACHINES + ON_EACH)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("[7, 8]") == 2


@pytest.mark.parametrize(
    ("name_means", "coordinator", "slurm_nodes", "warns"),
    [
        ("127.0.1.1", "node:29500", None, True),
        ("127.0.1.1", None, "2", True),
        ("127.0.1.1", None, "1", False),
        ("127.0.1.1", "localhost:29500", None, False),
        ("127.0.1.1", "[::1]:29500", None, False),
        ("10.9.0.1", "node:29500", None, False),
        ("10.9.0.1", None, "2", False),
    ],
)
def test_a_process_that_others_may_fail_to_reach_warns_before_it_waits(
    monkeypatch, name_means, coordinator, slurm_nodes, warns
):
    def wait_for_ever(*arguments, **options):
        raise TimeoutError

    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "gethostname", lambda: "node")
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve(name_means, *a, **k))
    monkeypatch.setattr(jax.distributed, "initialize", wait_for_ever)
    monkeypatch.setenv("JAX_ENABLE_PREEMPTION_SERVICE", "0")  # so that no option is set
    if slurm_nodes:
        monkeypatch.setenv("SLURM_STEP_NUM_NODES", slurm_nodes)
        monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
        monkeypatch.setenv("SLURM_PROCID", "1")
    with warnings.catch_warnings(record=True, action="always") as seen, pytest.raises(TimeoutError):
        dl.join_cluster(coordinator, 2, 1)
    assert ["node, means 127.0.1.1 here" in str(w.message) for w in seen] == [True] * warns


def test_a_jax_that_cannot_be_given_the_address_is_a_warning(monkeypatch):
    monkeypatch.delattr("jax._src.lib._jax.make_gloo_tcp_collectives", raising=False)
    with pytest.warns(UserWarning, match=r"cannot be told to listen at 10\.9\.0\.1"):
        dl.run.addresses.listen_at("10.9.0.1")
