import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import as_if_on, assert_close, assert_same, compilations, write_until_killed

import deluca_lite as dl
from deluca_lite.core import memory
from deluca_lite.core.schedules import Trials
from deluca_lite.core.trajectory import Decision
from deluca_lite.run import fused_training, lanes, pacing
from deluca_lite.run.jobs import Job

pytestmark = pytest.mark.xdist_group("compare")
ENV = dl.make_env("CartPole-v1", max_steps=50)
BUDGET = {"steps": 2000, "episodes": 5}


class Leaning(dl.agents.Agent):
    """A learner whose params are a setting, and whose learner state is drawn."""

    gain: float = 0.0
    param_names = ("gain",)

    def schedule(self):
        return Trials(2)

    def init_learner(self, params, key):
        return jax.random.normal(key)

    def candidate(self, params, learner, index):
        return params

    def act(self, params, memory, obs, noise, explore):
        return Decision((obs[2] + params["gain"] * obs[3] > 0).astype(int))

    def learn(self, params, learner, batch, key):
        return {"gain": params["gain"] + learner}, learner, {}


class Biased(Leaning):
    """Draws from its seed as it is built."""

    def setup(self):
        self.bias = np.random.default_rng(self.seed).normal(size=())


class Doubling(dl.agents.Agent):
    weights: jax.Array

    def act(self, params, memory, obs, noise, explore):
        return Decision(((self.weights + self.weights) @ obs > 0.3).astype(int))


def deep(seed=0, **settings):
    return dl.make_agent("deep", ENV, seed, **settings)


def test_each_seed_is_the_run_that_train_and_evaluate_give():
    result = dl.compare({"deep": deep(seed=9)}, ENV, seeds=[3, 1, 4, 5], **BUDGET)
    for seed, score, curve in zip([3, 1, 4, 5], result.scores["deep"], result.curves, strict=True):
        run = dl.train(deep(seed), ENV, BUDGET["steps"], seed)
        np.testing.assert_array_equal(curve.returns, run.returns)
        np.testing.assert_array_equal(curve.ended_at, run.ended_at)
        assert score == dl.evaluate(run.agent, ENV, 5, seed).mean


def test_there_is_a_warning_if_setup_draws_from_the_seed():
    with pytest.warns(UserWarning, match=r"Biased.setup reads the seed.*init\(\)"):
        dl.compare([Biased()], ENV, 1, 1, episodes=5)


def test_a_contender_does_not_change_the_dtype_of_another():
    weights = np.array([0, 0, 1, 1])
    agents = {"flags": Doubling(weights.astype(bool)), "floats": Doubling(weights.astype(float))}
    alone = {label: dl.evaluate(agent, ENV, 5, 0).mean for label, agent in agents.items()}
    assert alone["flags"] != alone["floats"]
    assert dl.compare(agents, ENV, 1, 1, episodes=5).scores == alone


def test_a_path_that_cannot_be_written_is_refused_before_training(tmp_path, monkeypatch):
    (file := tmp_path / "notes").write_text("mine")
    monkeypatch.delattr(lanes, "run_lanes")
    monkeypatch.delattr(fused_training.FusedTrainer, "advance")
    for attempt in (
        lambda: dl.compare(["deep"], ENV, 10, checkpoints=file),
        lambda: dl.train(deep(), ENV, 10, checkpoint=file / "runs" / "run.safetensors"),
    ):
        with pytest.raises(NotADirectoryError, match="notes is a file; expected a folder"):
            attempt()


@pytest.mark.parametrize("name", ["deep", "ars", "tuned gains"])
def test_seeds_that_a_gpu_draws_together_run_as_those_drawn_apart(name, tmp_path):
    agent = Leaning(gain=0.3) if name == "tuned gains" else dl.make_agent(name, ENV)
    runs = {}
    for backend in ("cpu", "gpu"):
        with as_if_on(backend):
            result = dl.compare({"a": agent}, ENV, 300, [3, 1, 4], checkpoints=tmp_path / backend)
        kept = dl.load(tmp_path / backend / "a-seed4.safetensors", like=agent)
        runs[backend] = [curve.returns for curve in result.curves], kept.params, kept.seed
    assert_close(*runs.values())


def test_large_reports_of_a_gpu_are_read_through_pinned_memory():
    small, large = ([jax.numpy.arange(size)] for size in (10, 2**18))
    with as_if_on("gpu"):
        assert memory.pinned(small) is small
        (moved,) = memory.pinned(large)
    assert moved.sharding.memory_kind == "pinned_host"
    np.testing.assert_array_equal(memory.read_back(moved), np.arange(2**18))


def test_trained_agents_are_built_only_for_checkpoints(tmp_path, monkeypatch):
    built, build = [], Job.first_agent
    monkeypatch.setattr(Job, "first_agent", lambda job: built.append(job.seed) or build(job))
    plain = dl.compare(["deep"], ENV, seeds=4, **BUDGET)
    assert built == []
    kept = dl.compare(["deep"], ENV, seeds=4, checkpoints=tmp_path, **BUDGET)
    assert built == [0, 1, 2, 3]
    assert_same(plain.scores, kept.scores)


def test_searches_end_the_same_however_the_clock_cuts_them(monkeypatch):
    def run(seconds):
        chunks = []
        monkeypatch.setattr(pacing, "_PACED_SECONDS", seconds)
        jobs = [Job("ars", dl.make_agent("ars", ENV), ENV, None, seed) for seed in range(4)]
        finished = lanes.run_lanes(jobs, 4, 20_000, 5, chunks.append, keep_agents=True)
        return len(chunks), [(a.params, r.curve.returns, r.curve.ended_at) for a, r in finished]

    (few, paced), (many, steady) = run(1e9), run(0)
    assert few == 2 < many
    assert_same(paced, steady)


def test_frozen_agents_are_references_that_meet_the_same_starts():
    trained = dl.train(deep(), ENV, 1000).agent
    agents = {"=a$": trained.frozen(), "[b]": trained.frozen(), "learner": deep()}
    result = dl.compare(agents, ENV, seeds=4, **BUDGET)
    expected = [dl.evaluate(trained, ENV, 5, seed).mean for seed in range(4)]
    assert result.scores["=a$"].tolist() == result.scores["[b]"].tolist() == expected
    assert "Too few seeds" in str(result)
    ax = result.plot(ax=Figure().add_subplot())
    assert any(np.all(np.array(line.get_ydata()) == np.mean(expected)) for line in ax.lines)


def test_an_agent_that_diverges_takes_no_other_down():
    both = dl.compare({"wild": deep(learning_rate=3e38), "tame": deep()}, ENV, seeds=2, **BUDGET)
    alone = dl.compare({"tame": deep()}, ENV, seeds=4, **BUDGET)
    assert np.isnan(both.scores["wild"]).all()
    assert "diverged at step" in str(both)
    np.testing.assert_array_equal(both.scores["tame"], alone.scores["tame"][:2])


def test_numbers_share_a_compilation_and_shapes_are_grouped():
    dl.compare(["deep"], ENV, seeds=4, **BUDGET)
    grid = {"learning_rate": np.array([0.0, 0.1]), "masscart": [1, 2]}
    with compilations() as compiled:
        result = dl.sweep("deep", ENV, grid, seeds=[7], **BUDGET)
    assert compiled == []
    assert result.score_grid.shape == (2, 2, 1)
    heavy = ENV.replace(masscart=2)
    assert result.score_grid[0, 1, 0] == dl.evaluate(deep(7), heavy, 5, 7).mean
    assert result.best["learning_rate"] == 0.1

    shaped = dl.sweep("deep", ENV, {"max_steps": [50, 5]}, seeds=4, **BUDGET)
    assert shaped.scores["max_steps=5"].tolist() == [5] * 4
    assert shaped.scores["max_steps=50"].min() > 5


def test_a_model_based_controller_keeps_its_model():
    grid = {"force_mag": [10.0, -10.0]}
    scores = dl.sweep("lqr", ENV, grid, seeds=1, **BUDGET).score_grid
    assert scores[0] == 50
    assert scores[1] < 15


def test_runs_that_do_not_fit_together_go_in_batches(monkeypatch):
    whole = dl.compare(["deep"], ENV, seeds=4, **BUDGET)
    size = lanes.fused_training.working_size(deep(), ENV)
    monkeypatch.setattr(memory, "capacity", lambda: 8.5 * size)
    widths, run_lanes = [], lanes.run_lanes
    monkeypatch.setattr(lanes, "run_lanes", lambda *a: widths.append(a[1]) or run_lanes(*a))
    split = dl.compare(["deep"], ENV, seeds=7, **BUDGET)
    assert widths == [4, 4]
    np.testing.assert_array_equal(split.scores["deep"][:4], whole.scores["deep"])


def test_finished_runs_are_kept_on_resume(tmp_path):
    first = dl.compare(["deep"], ENV, seeds=4, checkpoints=tmp_path, **BUDGET)
    written = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match="resume=True"):
        dl.compare(["deep"], ENV, seeds=4, checkpoints=tmp_path, **BUDGET)
    with pytest.raises(ValueError, match="another budget: steps was 2000, is now 10"):
        dl.compare(["deep"], ENV, 10, 4, episodes=5, checkpoints=tmp_path, resume=True)
    more = dl.compare(["deep"], ENV, seeds=8, checkpoints=tmp_path, resume=True, **BUDGET)
    assert written == {file: file.stat().st_mtime_ns for file in written}
    np.testing.assert_array_equal(more.scores["deep"][:4], first.scores["deep"])
    np.testing.assert_array_equal(more.curves[2].returns, first.curves[2].returns)
    agent = dl.load(tmp_path / "deep-seed6.safetensors")
    assert dl.evaluate(agent, ENV, 5, 6).mean == more.scores["deep"][6]


def test_resuming_clears_away_its_own_half_written_checkpoints(tmp_path):
    def half_written():
        return {file.name.split(".")[1] for file in tmp_path.glob(".*.partial")}

    write_until_killed(tmp_path, ["deep-seed3.safetensors", "deep-seed4.safetensors", "run.st"])
    dl.compare(["deep"], ENV, seeds=4, checkpoints=tmp_path, resume=True, **BUDGET)
    assert half_written() == {"deep-seed4", "run"}  # another process may be writing those
    dl.train(deep(), ENV, BUDGET["steps"], checkpoint=tmp_path / "run.st", resume=True)
    assert half_written() == {"deep-seed4"}


def test_gymnasium_envs_can_be_compared_and_swept():
    grid = {"env.max_episode_steps": [3, 4]}
    result = dl.sweep("deep", "gym:CartPole-v1", grid, steps=24, seeds=2, episodes=2)
    assert result.score_grid.tolist() == [[3, 3], [4, 4]]
    assert [len(curve.returns) for curve in result.curves] == [8, 8, 6, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dl.compare("deep", ENV, 10), "expected a list"),
        (lambda: dl.compare(None, ENV, 10), "expected a list"),
        (lambda: dl.compare(["deep", "deep"], ENV, 10), "each once"),
        (lambda: dl.compare(["deep"], ENV, 10, seeds=[1, 1]), "distinct seeds"),
        (lambda: dl.sweep("deep", ENV, {"gama": [1]}, 10), "Did you mean 'gamma'"),
        (lambda: dl.sweep("deep", ENV, {"gamma": 0.9}, 10), "expected a list"),
        (lambda: dl.sweep("deep", ENV, {"gamma": [2]}, 10), "from 0 to 1"),
        (lambda: dl.sweep("pid", "Pendulum", {"dt": [1]}, 10), "'agent.dt' or 'env.dt'"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_runs_that_learn_in_turn_end_as_they_would_alone(tmp_path, monkeypatch):
    wrapped, wrap = [], fused_training.sequential_vmap
    monkeypatch.setattr(fused_training, "sequential_vmap", lambda f: wrapped.append(f) or wrap(f))
    monkeypatch.setattr(fused_training, "_FEWEST_PRODUCTS_ALONE", 0)
    env = dl.make_env("CartPole-v1")
    settings = {"hidden": (5,), "horizon": 8, "num_envs": 2, "epochs": 2, "optimizer": "sgd"}
    agents = {
        label: dl.make_agent("ppo", env, learning_rate=rate, **settings)
        for label, rate in [("slow", 0.1), ("fast", 0.3)]
    }
    dl.compare(agents, env, 48, seeds=[3, 4], episodes=1, checkpoints=tmp_path)
    assert bool(wrapped) == (jax.default_backend() == "cpu")
    for label, agent in agents.items():
        alone = dl.make_agent("ppo", env, learning_rate=agent.learning_rate, seed=4, **settings)
        together = dl.load(tmp_path / f"{label}-seed4.safetensors")
        assert_close(together.params, dl.train(alone, env, 48, seed=4).agent.params, 1e-4)


def test_a_generations_best_episodes_do_not_count_as_reaching_the_threshold():
    search = dl.make_agent("ars", ENV, population=128, sigma=1.0)
    (entry,) = dl.compare({"ars": search}, ENV, 6000, seeds=1, episodes=5).entries
    first = entry.curves[0].returns[:128]
    assert first.mean() < 30 < first[-20:].mean()
    table = dl.report.format_table([entry], threshold=30)
    assert ("not reached" in table, "one generation: 128 episodes" in table) == (True, True)


def test_resuming_in_another_precision_warns(tmp_path):
    options = {"steps": 1, "seeds": 1, "episodes": 2, "checkpoints": tmp_path, "resume": True}
    dl.compare(["zero"], "CartPole-v1", **options)
    with jax.enable_x64(True), pytest.warns(UserWarning, match="jax_enable_x64=False"):
        dl.compare(["zero"], "CartPole-v1", **options)
