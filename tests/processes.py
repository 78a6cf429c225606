"""For the tests that start real processes."""

import time

SMALL = "--env CartPole-v1 --set max_steps=50 --episodes 5"
ON_CPU = {"JAX_PLATFORMS": "cpu"}  # a machine may have only one GPU


def finish(process, status=0):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == status, output
    return output


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)
