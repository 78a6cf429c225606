"""What differs on a GPU or TPU, as far as a CPU can check it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support import as_if_on, assert_close, plain, scan

import deluca_lite as dl
from deluca_lite import control, rl
from deluca_lite.core import keys
from deluca_lite.run import fused, stacking

DRIFT = np.array([[1.0001, 0.1], [0.0, 1.0]], np.float32)


class Drifter(dl.envs.Env):
    """Every method has a product of matrices, written with no thought of precision."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (2,))

    def init(self, key):
        return DRIFT @ jax.random.normal(key, (2,))

    def dynamics(self, state, action, key):
        return DRIFT @ (state + action)

    def reward(self, state, action, next_state):
        return -state @ state - action @ action

    def terminal(self, state):
        return state @ state > 100

    def observe(self, state):
        return DRIFT @ state

    def state_from_obs(self, obs):
        return np.linalg.inv(DRIFT) @ obs

    def equilibrium(self):
        return DRIFT @ jnp.zeros(2), jnp.zeros(2)


class Switched(Drifter):
    action_space = Discrete(2)

    def equilibrium(self):
        return None


def fused_steps(agent, env, count):
    pair, params = (agent._pure(), env._pure()), agent.params

    def steps():
        key = keys.stream(0, "rollout")
        workers = fused.start_workers(pair[0], params, pair[1], key, count)
        return fused.run_steps(pair[0], params, pair[1], workers, key, 30, explore=True)[1]

    return jax.jit(steps)


def precisions(function):
    """Those of all the products of matrices in `function`."""
    products = re.findall(r"stablehlo\.dot_general.*", jax.jit(function).lower().as_text())
    return {(re.findall(r"precision = \[(\w+)", line) or ["DEFAULT"])[0] for line in products}


@pytest.mark.parametrize("name", ["random", "ilqr", "mppi"])
def test_an_envs_products_keep_all_digits_in_loops_drivers_and_plans(name):
    agent = dl.make_agent(name, env := Drifter())
    obs, _ = env.reset(seed=0)
    assert precisions(lambda: scan(env, agent, obs, 2)[1]) == {"HIGHEST"}
    assert precisions(fused_steps(agent, env, 8)) == {"HIGHEST"}


@pytest.mark.parametrize(
    "function",
    [
        lambda: control.linearize(Drifter()),
        lambda: control.linearize(Switched(), np.zeros(2), 0.0),
        lambda: control.solve_ilqr(
            lambda x, u: DRIFT @ x + u, lambda x, u: x @ x + u @ u, np.ones(2), np.zeros((3, 2))
        ),
    ],
)
def test_a_models_products_keep_all_digits(function):
    assert precisions(function) == {"HIGHEST"}


def test_a_precision_that_the_user_chose_holds():
    agent = dl.make_agent("random", env := Drifter())
    with jax.default_matmul_precision("high"):
        assert precisions(fused_steps(agent, env, 8)) == {"HIGH"}


def test_envs_restart_alike_without_a_branch_for_the_host_to_decide():
    env = dl.make_env("CartPole-v1")
    agent, steps, branches = dl.make_agent("random", env), {}, {}
    for backend in ("cpu", "gpu"):
        with as_if_on(backend):
            lowered = fused_steps(agent, env, 16).lower()
        steps[backend], branches[backend] = lowered.compile()(), "hlo.case" in lowered.as_text()
    assert branches == {"cpu": True, "gpu": False}
    assert steps["cpu"].done.sum(axis=0).max() > 1
    assert_close(steps["cpu"], steps["gpu"])


@pytest.fixture(params=[False, True], ids=["whole", "in_columns"])
def stacked_on_gpu(request):
    def stacked(step, inputs):
        with as_if_on("gpu"):
            return stacking.scan(lambda carry, x: (carry, step(x)), None, inputs, request.param)[1]

    return stacked


@pytest.mark.parametrize("wide", [False, True])
def test_packed_outputs_of_a_loop_keep_every_bit(stacked_on_gpu, wide):
    values = np.array([[-0.0, np.nan, np.inf], [1e-40, -1.5, 0.1]])
    with jax.enable_x64(wide):
        inputs = {
            "floats": [jnp.asarray(values, kind) for kind in (float, "float16", "bfloat16")],
            "integers": [jnp.array([-1, 127], kind) for kind in (int, "int8")],
            "flags": jnp.asarray(values > 0),
            "rows": [jnp.arange(6.0 * n).reshape(2, 3, n) for n in (1, 4, 9)],
            "others": [jnp.zeros((2, 0)), jnp.array([1j, 2]), keys.split(keys.stream(0, "test"))],
        }
        outputs = jax.jit(lambda inputs: stacked_on_gpu(lambda row: row, inputs))(inputs)
    assert jax.tree.map(jax.typeof, outputs) == jax.tree.map(jax.typeof, inputs)
    assert [leaf.tobytes() for leaf in plain(outputs)] == [leaf.tobytes() for leaf in plain(inputs)]


def test_small_outputs_of_a_loop_share_one_write_and_large_ones_do_not(stacked_on_gpu):
    def step(x):
        return x, x > 0, x.astype(int), jnp.full(2**18 + 1, x)

    program = jax.jit(lambda xs: stacked_on_gpu(step, xs)).lower(np.ones(5)).compile().as_text()
    written = re.findall(r"= (\w+\[[\d,]+\])\S* dynamic-update-slice\(", program)
    assert sorted(written) == ["f32[5,262145]", "u32[5,3]"]


def test_derivatives_pass_through_packed_outputs_and_unused_ones_add_no_nan(stacked_on_gpu):
    def total(x):
        cubes, _ = stacked_on_gpu(lambda scale: (scale * x**3, jnp.sqrt(x - 2)), np.ones(4))
        return cubes.sum()

    derivatives = [jax.grad(total), jax.jacfwd(total), jax.grad(jax.grad(total))]
    assert [derivative(2.0) for derivative in derivatives] == [48, 48, 48]


@pytest.mark.parametrize("length", [1, 16, 37])
def test_returns_are_right_where_their_loop_is_unrolled(length):
    with as_if_on("gpu"):
        returns = rl.discounted_returns(np.ones(length), np.full(length, 0.5), np.zeros(length))
    np.testing.assert_allclose(returns, 2 - 0.5 ** np.arange(length)[::-1], rtol=1e-6)
