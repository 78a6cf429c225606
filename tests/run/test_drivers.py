import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import Recorder, assert_close, assert_same, compilations, differ

import deluca_lite as dl
from deluca_lite.agents import Decision, Deep, Episodes, Zero
from deluca_lite.core import keys, memory
from deluca_lite.run import blocks, fused, fused_training, pacing, rounds


class Counter(dl.envs.Env):
    """Counts its steps and pays 1 for each, but NaN from `broken_at`."""

    broken_at: float = np.inf
    max_steps = 3
    observation_space, action_space = Box(0, 99, (1,)), Discrete(2)

    def init(self, key):
        return jnp.zeros(1)

    def dynamics(self, state, action, key):
        return state + 1

    def reward(self, state, action, next_state):
        return jnp.where(next_state >= self.broken_at, jnp.nan, 1)


class GymCounter(gymnasium.Env):
    """The same, for Gymnasium. It pays a Python int, and reuses its observation's array."""

    observation_space, action_space = Box(0, 99, (1,)), Discrete(2)

    def __init__(self):
        self.count, self.steps = np.zeros(1, np.float32), 0

    def reset(self, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1
        self.steps += 1
        return self.count, 1, False, bool(self.count[0] == 3), {}


COUNTERS = {"ours": Counter, "factory": lambda: GymCounter} | {
    mode.name: lambda mode=mode: SyncVectorEnv([GymCounter] * 2, autoreset_mode=mode)
    for mode in AutoresetMode
}
every_counter = pytest.mark.parametrize("make", COUNTERS.values(), ids=COUNTERS)


def cartpole_pair(seed=0, **constants):
    env = dl.make_env("CartPole-v1", **constants)
    return dl.make_agent("deep", env, seed), env


@every_counter
def test_rollout_has_no_reset_steps_and_keeps_last_observations(make):
    steps = dl.rollout(Zero([0, 1]), make(), length=7, num_envs=2)
    assert steps.obs[..., 0].T.tolist() == [[0, 1, 2, 0, 1, 2, 0]] * 2
    np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)
    np.testing.assert_array_equal(steps.truncated, steps.next_obs[..., 0] == 3)
    assert np.all(steps.reward == 1)


@every_counter
def test_train_counts_and_learns_from_real_steps_only(make):
    env = make()
    run = dl.train(dl.agents.ZeroOrder(Deep(1, [0, 1]), population=4), env, steps=25)
    assert (run.steps, run.returns.tolist()) == (25, [3] * 8)
    spaces = {"observation_space": Counter.observation_space, "action_space": [0, 1]}
    run = dl.train(Recorder(num_envs=2, **spaces), env, steps=25)
    assert (run.steps, run.returns.tolist()) == (25, [3] * 8)
    assert np.all(run.agent.params.reward == 1)
    np.testing.assert_array_equal(run.agent.params.next_obs, run.agent.params.obs + 1)


@every_counter
def test_evaluate_gives_exactly_the_episodes_asked_for(make):
    assert dl.evaluate(Zero([0, 1]), make(), episodes=5).returns.tolist() == [3] * 5


@pytest.mark.parametrize("episodes", [1, 9])
@pytest.mark.parametrize("tiled", [False, True])
def test_padding_never_steps_from_a_terminal_state(episodes, tiled, monkeypatch):
    monkeypatch.setattr(fused, "has_tiled_kernels", lambda: tiled)
    seen = set()

    class Watched(Counter):
        max_steps = 30

        def dynamics(self, state, action, key):
            jax.debug.callback(lambda count: seen.add(count.item()), state)
            return state + 1 + action

        def terminal(self, state):
            return state[0] >= 6

    dl.evaluate(dl.make_agent("random", Watched()), Watched(), episodes)
    jax.effects_barrier()
    assert max(seen) in (4, 5)


def test_a_gymnasium_env_is_stepped_no_more_than_the_budget():
    dl.train(Deep(1, [0, 1]), env := GymCounter(), steps=20)
    assert env.steps == 20


def test_extras_and_memory_may_hold_an_empty_array():
    class Sparing(dl.agents.Agent):
        def init(self, key):
            return jnp.zeros(())

        def init_memory(self, params):
            return jnp.zeros(0)

        def schedule(self):
            return Episodes(1, 3)

        def act(self, params, memory, obs, noise, explore):
            return Decision(0, memory, extras=jnp.zeros(0))

        def learn(self, params, learner, batch, key):
            return params + batch.reward.sum(), learner, {}

    assert dl.train(Sparing.from_env(Counter()), Counter(), steps=6).agent.params == 6


def test_nothing_is_learned_from_beyond_the_budget():
    agent = Deep(1, [0, 1], max_episode_length=3)
    assert not differ(agent.W, dl.train(agent, Counter(), steps=2).agent.W)
    assert differ(agent.W, dl.train(agent, Counter(), steps=3).agent.W)


def test_generations_are_learned_from_at_any_total_and_refused_if_too_long_to_count(monkeypatch):
    for module in (pacing, fused_training, sys.modules["deluca_lite.run.train"]):
        monkeypatch.setattr(module, "MOST_STEPS", 50)

    class Fresh(Counter):
        """Compiles under the lower limit, and leaves no such program for other tests."""

    search = dl.agents.ZeroOrder(Deep(1, [0, 1]), population=6)
    run = dl.train(search, Fresh(), steps=1800)
    assert run.ended_at[5::6].tolist() == list(range(18, 1801, 18))
    with pytest.raises(ValueError, match="may take 54 steps; expected at most 50"):
        dl.train(search, Fresh(max_steps=9), steps=1800)


def test_a_long_episodes_return_does_not_drift():
    class Dripping(Counter):
        def reward(self, state, action, next_state):
            return 0.1

    agent, env = Zero([0, 1]), Dripping(max_steps=200_000)
    assert dl.evaluate(agent, env, episodes=1).mean == pytest.approx(20_000, rel=1e-6)
    assert dl.train(agent, env, 400_000).returns.tolist() == pytest.approx([20_000] * 2, rel=1e-6)


def test_the_last_observation_of_a_pendulum_survives_the_reset():
    class Released(dl.envs.Pendulum):
        def init(self, key):
            return jnp.array([1.0, 0.0])

    env = Released(max_steps=1)
    steps = dl.rollout(Zero(env.action_space), env, length=2)
    np.testing.assert_allclose(steps.next_obs[0, 0], [0.513485, 0.858099, 0.631103], atol=1e-6)
    np.testing.assert_array_equal(steps.obs[0], steps.obs[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: "CartPole-v1",
        lambda: "gym:CartPole-v1",
        lambda: gymnasium.make_vec("CartPole-v1", 8, vectorization_mode="sync"),
    ],
)
def test_no_start_is_used_twice_within_or_across_seeds(make):
    starts = []
    for seed in (0, 1):
        steps = dl.rollout(Zero([0, 1]), make(), length=40, num_envs=8, seed=seed)
        starts += [steps.obs[0], np.asarray(steps.obs)[1:][steps.terminated[:-1]]]
    starts = np.concatenate(starts)
    assert len(np.unique(starts, axis=0)) == len(starts) > 50


def test_a_new_seed_learning_rate_mass_or_budget_does_not_recompile():
    dl.train(*cartpole_pair(), steps=500)
    with compilations() as compiled:
        agent, env = cartpole_pair(seed=1, masscart=2)
        agent.lr = 1
        dl.train(agent, env, steps=900, seed=2)
    assert compiled == []


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU gets the hint.")
@pytest.mark.parametrize(
    ("name", "settings", "is_hinted"),
    [("dqn", {"horizon": 16}, True), ("dqn", {"horizon": 1}, False), ("ars", {}, False)],
)
def test_only_long_rounds_of_a_network_go_without_hoisting(name, settings, is_hinted):
    env = Counter()
    agent = dl.make_agent(name, env, **settings)
    models, state = (agent._pure(), env._pure()), (agent._params(), agent._state.learner)
    carry = fused_training._first_carry.eval_shape(*models, *state, keys.first_keys(0, "train"))
    traced = fused_training._run_chunk.trace(*models, carry, pacing.budget(0, 99), None)
    program = traced.lower().as_text()
    hinted = [line for line in program.splitlines() if "disable_loop_instr_hoisting" in line]
    assert ["stablehlo.while" in line for line in hinted] == [True] * is_hinted


@pytest.mark.parametrize("precision", [None, "highest"])
def test_what_is_compiled_ahead_is_not_compiled_again(precision):
    with jax.default_matmul_precision(precision):  # a setting that other threads do not see
        env = Counter()
        agent = dl.make_agent("deep", env, episodes_per_update=3)
        with compilations("backend_compile") as compiled:
            dl.train(agent, env, steps=500)
        assert sorted(compiled) == ["jit(first_carry)", "jit(run_chunk)"]
        with compilations("backend_compile") as compiled:
            dl.compare([agent], env, steps=500, seeds=2, episodes=2)
    assert compiled.count("jit(_over_lanes)") == 3  # to start, to train and to evaluate


def test_making_an_agent_compiles_one_program_even_under_a_transform():
    class New(Deep):
        pass

    def first_params(seed):
        return New(4, [0, 1], seed=seed).params

    Deep(4, [0, 1])
    for make, name in [(jax.jit(first_params), "first_params"), (first_params, "fresh_state")]:
        with compilations() as compiled:
            make(3)
        assert compiled == [f"jit({name})"]


@pytest.mark.parametrize("count", [1, 2, 9, 32, 33, 70])
def test_episodes_that_start_together_end_in_the_order_of_their_lengths(count):
    lengths = np.random.default_rng(count).integers(1, 12, count, dtype=np.int32)
    expected, total = np.zeros(count, int), 0
    for tick in range(1, 12):
        for episode in np.flatnonzero(lengths == tick):
            expected[episode] = total = total + 1
        total += np.sum(lengths > tick)
    assert rounds._ending_steps(jnp.asarray(lengths)).tolist() == expected.tolist()


@pytest.mark.parametrize("num_envs", [2, 8])
def test_each_block_of_a_long_rollout_has_draws_of_its_own(num_envs, monkeypatch):
    class Restless(Counter):
        max_steps, action_space = 1, Box(0, 1, (1,))

        def init(self, key):
            return jax.random.uniform(key, (1,))

        def dynamics(self, state, action, key):
            return jax.random.uniform(key, (1,))

    monkeypatch.setattr(blocks, "_MOST_DRAWN", 4 * num_envs)
    steps = dl.rollout(dl.make_agent("random", env := Restless()), env, 11, num_envs)
    draws = np.stack([steps.obs, steps.action, steps.next_obs])
    assert len(np.unique(draws)) == 3 * 11 * num_envs


@pytest.mark.parametrize("length", [96, 97])
def test_a_loop_of_short_scans_is_the_plain_scan(length, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    inputs = np.random.default_rng(0).integers(0, 9, (length, 100, 2), np.int32)
    first = np.zeros((100, 2), np.int32)
    assert blocks._short_length(length, 100) < length
    sums = blocks._stack(lambda total, row: (total + row,) * 2, first, inputs)
    assert_same(sums, inputs.cumsum(0, np.int32))


def test_rollout_tells_infinity_from_rewards_whose_sum_overflows():
    class Rich(Counter):
        def reward(self, state, action, next_state):
            return jnp.where(next_state >= self.broken_at, -jnp.inf, 3e38)

    assert np.all(dl.rollout(Zero([0, 1]), Rich(), 5).reward == np.float32(3e38))
    with pytest.raises(dl.DivergenceError, match="at step 3"):
        dl.rollout(Zero([0, 1]), Rich(broken_at=3), 5)


def test_rollout_is_differentiable():
    def total(kp):
        agent = dl.agents.PID(kp, index=2, limits=(-2, 2))
        return dl.rollout(agent, dl.envs.Pendulum(), length=5).reward.sum()

    total = jax.jit(jax.value_and_grad(total))
    slope = (total(0.21)[0] - total(0.19)[0]) / 0.02
    assert total(0.2)[1] == pytest.approx(float(slope), rel=0.02)


def test_a_rollouts_gradient_holds_no_step_past_its_end(monkeypatch):
    class Finite(Counter):
        max_steps, action_space = 99, Box(-9, 9, (1,))

        def reward(self, state, action, next_state):
            return action[0] * jnp.sqrt(37 - next_state[0])

    def total(gain):
        agent = dl.agents.PID(gain, ki=0, kd=0, setpoint=1)
        return dl.rollout(agent, Finite(), length=37, num_envs=128).reward.sum() / 128

    monkeypatch.setattr(blocks, "has_tiled_kernels", lambda: True)
    assert 37 % blocks._short_length(37, 128)
    count = np.arange(37)
    assert jax.grad(total)(0.1) == pytest.approx((1 - count) @ np.sqrt(36 - count), rel=1e-4)


def test_rollout_finds_nan_in_an_episodes_first_observation():
    class Ratio(Counter):
        def observe(self, state):
            return state / state

    with pytest.raises(dl.DivergenceError, match="at step 1"):
        dl.rollout(Zero([0, 1]), Ratio(), 5)


def test_divergence_says_when_and_keeps_the_last_finite_run():
    agent, env = Deep(1, [0, 1], max_episode_length=3), Counter(broken_at=2)
    for drive in (dl.rollout, dl.evaluate, dl.train):
        with pytest.raises(dl.DivergenceError, match="at step 2") as caught:
            drive(agent, env, 5)
    assert_same(caught.value.run.agent.W, agent.W)


def test_ctrl_c_keeps_what_was_learned(capsys):
    seen = []

    def interrupt(run):
        seen.append(run)
        if len(seen) == 2:
            raise KeyboardInterrupt

    run = dl.train(*cartpole_pair(), steps=20_000, callback=interrupt)
    assert run.interrupted
    assert 0 < seen[0].steps < run.steps == seen[1].steps < 20_000
    assert_same(run.agent.W, seen[1].agent.W)
    assert capsys.readouterr().err.startswith(f"Ctrl-C stopped training at step {run.steps:,}.")


def test_a_search_ends_the_same_however_the_clock_cuts_it(monkeypatch):
    env, reports, read = dl.make_env("CartPole-v1"), [], fused_training.read_report
    monkeypatch.setattr(fused_training, "read_report", lambda *a: reports.append(a) or read(*a))
    monkeypatch.setattr(pacing, "_PACED_SECONDS", 1e9)
    paced = dl.train(dl.make_agent("ars", env), env, 100_000)
    assert len(reports) == 2
    steady = dl.train(dl.make_agent("ars", env), env, 100_000, callback=lambda run: False)
    assert len(reports) > 6
    assert_same(paced.agent, steady.agent)
    assert_same((paced.returns, paced.ended_at), (steady.returns, steady.ended_at))


def test_candidates_score_the_same_in_groups(monkeypatch):
    env = dl.make_env("CartPole-v1")
    agent = dl.make_agent("ars", env, population=6, episodes=2)
    pure = agent._pure(), env._pure()
    first_keys = keys.first_keys(0, "train")
    carry = fused_training._first_carry(*pure, agent._params(), agent._state.learner, first_keys)

    def in_groups_of(size):
        monkeypatch.setattr(rounds, "_GROUP_SIZES", [size])
        return jax.jit(lambda: rounds.collect(*pure, carry, jax.random.key(0)))()

    grouped, whole = in_groups_of(2), in_groups_of(6)
    assert np.ptp(whole.experience.returns) > 0
    assert_close(grouped, whole, 1e-5)


@pytest.mark.parametrize(("name", "keep"), [("ars", False), ("deep", True)])
def test_a_lone_episode_is_the_same_without_its_axis(name, keep, monkeypatch):
    env = dl.make_env("CartPole-v1")
    agent = dl.make_agent(name, env)

    def play(key):
        return fused.run_episodes(agent._pure(), agent._params(), env._pure(), key, 1, True, keep)

    def with_tiles(tiled):
        monkeypatch.setattr(fused, "has_tiled_kernels", lambda: tiled)
        return jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 5))

    with_axis = with_tiles(False)
    assert np.ptp(with_axis.lengths) > 0
    assert_close(with_tiles(True), with_axis, 1e-5)


@pytest.mark.parametrize("show", [None, True])
def test_the_bar_is_quiet_off_a_terminal(capsys, monkeypatch, show):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    dl.train(*cartpole_pair(), steps=500, progress=show)
    assert ("Deep" in capsys.readouterr().err) == bool(show)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    whole = dl.train(*cartpole_pair(), steps=9000)
    file = {"checkpoint": tmp_path / "run.safetensors"}
    part = dl.train(*cartpole_pair(), steps=9000, callback=lambda run: run.steps > 3000, **file)
    assert part.steps < 9000
    with pytest.raises(FileExistsError, match="resume=True"):
        dl.train(*cartpole_pair(), steps=9000, **file)
    with pytest.raises(IsADirectoryError, match="expected the path of a file"):
        dl.train(*cartpole_pair(), steps=9000, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"another env: masscart was 1\.0, is now 2\.0"):
        dl.train(*cartpole_pair(masscart=2), steps=9000, resume=True, **file)
    with pytest.raises(ValueError, match="given other params"):
        dl.train(part.agent, "CartPole-v1", steps=9000, resume=True, **file)
    rest = dl.train(*cartpole_pair(), steps=9000, resume=True, **file)
    assert_same(
        (whole.agent, whole.returns, whole.ended_at), (rest.agent, rest.returns, rest.ended_at)
    )


def test_a_run_on_gymnasium_resumes_with_new_episodes(tmp_path):
    agent, file = Deep(1, [0, 1]), {"checkpoint": tmp_path / "run.safetensors", "resume": True}
    dl.train(agent, GymCounter(), steps=6, **file)
    run = dl.train(agent, env := GymCounter(), steps=12, **file)
    assert (env.steps, run.ended_at.tolist()) == (6, [3, 6, 9, 12])


@pytest.mark.parametrize(
    "request_",
    [
        lambda: dl.rollout(*cartpole_pair(), length=10**7, num_envs=10**6),
        lambda: Deep(4, [0, 1], max_episode_length=10**9, episodes_per_update=10**3),
        lambda: dl.compare(["deep"], "CartPole", 10, seeds=10**11),
    ],
)
def test_what_cannot_fit_is_refused_with_its_size(request_):
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GiB"):
        request_()


def test_the_states_of_the_envs_count_towards_a_trainings_size(monkeypatch):
    class Large(Counter):
        def init(self, key):
            return jnp.zeros(2**22)

        def observe(self, state):
            return state[:1]

    monkeypatch.setattr(memory, "capacity", lambda: 2**28)
    agent = dl.make_agent("ppo", env := Large(), num_envs=16)  # whose states alone fill that
    with pytest.raises(MemoryError, match="Training PPO needs"):
        dl.train(agent, env, steps=100)


def test_a_buffer_shorter_than_the_time_limit_is_refused():
    with pytest.raises(ValueError, match="max_episode_length=500"):
        dl.train(Deep(4, [0, 1], max_episode_length=100), "CartPole", 10)
