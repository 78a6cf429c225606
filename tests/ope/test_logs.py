import json

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium.spaces import Box, Dict, Discrete
from support import ROOT, assert_same
from typer.testing import CliRunner

import deluca_lite as dl
from deluca_lite.cli import app
from deluca_lite.ope import Log, Recorder, read_log

RELEASED = ROOT / "tests/fixtures/v1/log.safetensors"


def fields(log):
    return [getattr(log, name) for name in (*dl.Trajectory._fields, "lengths")]


def test_a_version_1_file_opens():
    log = read_log(RELEASED)
    assert log.obs["level"].tolist() == [[0.5], [1.5], [2.5]]
    assert log.next_obs["mode"].tolist() == [1, 0, 1]
    assert (log.action.tolist(), log.reward.tolist()) == ([-1, 1, 0], [1, -2, 0.25])
    assert (log.terminated.tolist(), log.truncated.tolist()) == ([0, 1, 0], [0, 0, 1])
    np.testing.assert_allclose(np.exp(log.log_prob), [0.5, 0.25, 1])
    assert log.lengths.tolist() == [2, 1]
    assert log.observation_space == Dict(level=Box(0, 4, (1,)), mode=Discrete(2))
    assert log.action_space == Discrete(3, start=-1)


def test_saving_keeps_unfinished_episodes_apart(tmp_path):
    log = Log((np.arange(4), np.eye(4)), [0, 1, 0, 1], [1, 2, 3, 4], episode=list("abab"))
    assert log.reward.tolist() == [1, 3, 2, 4]
    log.save(tmp_path / "log")
    assert_same(fields(read_log(tmp_path / "log")), fields(log))


def test_other_safetensors_files_are_refused(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(RELEASED.read_bytes()[:-5])
    with pytest.raises(ValueError, match="file is cut off"):
        read_log(path)
    dl.agents.Zero(action_space=[0]).save(path)
    with pytest.raises(ValueError, match="checkpoint"):
        read_log(path)
    safetensors.numpy.save_file({}, path, {"deluca_lite_log": json.dumps({"format_version": 2})})
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        read_log(path)


def test_a_rollout_is_split_by_env_and_at_its_endings():
    reward = np.arange(6.0).reshape(3, 2)
    ended = reward == 2
    log = Log.from_trajectory(dl.Trajectory(reward, reward, reward, reward, ended, ended, -reward))
    assert log.returns(0.5).tolist() == [0 + 1, 4, 1 + 1.5 + 1.25]
    assert log.finished.tolist() == [True, False, False]


@pytest.mark.parametrize(("env", "episodes"), [("FrozenLake-v1", 1100), ("gym:FrozenLake-v1", 20)])
def test_record_keeps_the_episodes_that_evaluate_runs(env, episodes):
    agent = dl.agents.Tabular(np.tile([0.1, 0.4, 0.3, 0.2], (16, 1)))
    log, evaluation = (
        dl.ope.record(agent, env, episodes),
        dl.evaluate(agent, env, episodes, 0, True),
    )
    assert_same((log.returns(), log.lengths), (evaluation.returns, evaluation.lengths))
    assert log.finished.all()
    np.testing.assert_allclose(np.exp(log.log_prob), agent.table[0][log.action], 1e-5)


def test_a_recorder_copies_steps_and_loses_none_to_a_bad_one():
    recorder, obs = Recorder(), np.zeros(2)
    recorder.add(obs, 1, 1.0, obs, prob=0.5)
    obs += 1
    for bad, message in [
        ({"reward": np.nan}, "Step 1, column 'reward'"),
        ({"prob": 0}, "above 0"),
        ({"prob": 1.5}, "at most 1"),
        ({"prob": None}, "as before"),
        ({"obs": [1.0], "next_obs": [1.0]}, "as before"),
    ]:
        step = {"obs": obs, "action": 0, "reward": 2, "next_obs": obs, "prob": 0.25}
        with pytest.raises(ValueError, match=message):
            recorder.add(**step | bad)
    recorder.end_episode()
    recorder.add(obs, 0, 2, obs, terminated=True, log_prob=np.log(0.25))
    log = recorder.log()
    assert (log.obs.tolist(), log.finished.tolist()) == ([[0, 0], [1, 1]], [False, True])
    np.testing.assert_allclose(np.exp(log.log_prob), [0.5, 0.25])


@pytest.mark.filterwarnings("ignore::UserWarning:minari", "ignore::ResourceWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_reads_what_minari_writes(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    class WithProbability(minari.StepDataCallback):
        def __call__(self, env, **step):
            data = super().__call__(env, **step)
            return data | {"info": {"action_prob": {0: 0.25, 1: 0.75}.get(data["action"], 0.0)}}

    env = minari.DataCollector(
        gymnasium.make("CartPole-v1", max_episode_steps=12), WithProbability, record_infos=True
    )
    recorder = Recorder()
    for seed, actions in enumerate([[1] * 12, [0, 1] * 6]):
        obs, _ = env.reset(seed=seed)
        for action in actions:
            after, reward, *flags, _ = env.step(action)
            recorder.add(obs, action, reward, after, *flags, prob=0.25 + action / 2)
            obs = after
            if any(flags):
                break
    env.create_dataset("pole-v0")
    env.close()
    log = read_log(tmp_path / "pole-v0")
    assert_same(fields(log), fields(recorder.log()))
    assert (log.terminated.sum(), log.truncated.sum(), log.action_space) == (1, 1, Discrete(2))

    file = tmp_path / "pole-v0/data/metadata.json"
    metadata = json.loads(file.read_text())
    del metadata["action_space"]  # Minari would then import whatever the file names
    file.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="lacks the observation space or the action space"):
        read_log(tmp_path / "pole-v0")


def test_the_commands_record_a_log_and_score_it(tmp_path, monkeypatch):
    def run(command):
        return CliRunner().invoke(app, command, catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    for name, epsilon in (("old", 0.5), ("new", 0.2)):
        dl.make_agent("tabular", "CliffWalkingWall-v0", epsilon=epsilon).save(name)
    evaluate = "evaluate old --env CliffWalkingWall-v0 --episodes 1000 --explore --log"
    said = run(f"{evaluate} log")
    assert f"mean return {read_log('log').returns().mean():.6g}" in said
    with pytest.raises(ValueError, match="names the checkpoint"):
        run(f"{evaluate} old")
    rows = [line.split() for line in run("ope log --agent new --plot plot.png").splitlines()]
    values = {row[0]: float(row[1]) for row in rows[3:8]}
    assert list(values) == ["Logged", "IS", "WIS", "DM", "DR"]
    assert values["DM"] == pytest.approx(-6.343868, rel=0.01)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    (tmp_path / "plant.csv").write_text("Cell;Move;Gain;done\n35;2;10;1\n")
    columns = "--column obs=Cell --column action=Move --column reward=Gain"
    assert "Not available (IS, WIS, DR)" in run(f"ope plant.csv --agent new {columns}")


def test_actions_from_held_noise_are_logged_as_certain():
    env = dl.envs.MountainCarContinuous(max_steps=7)
    held, plain = (dl.make_agent("ppo", env, noise_steps=n, hidden=()) for n in (3, 1))
    with pytest.warns(dl.ope.WeakSupportWarning, match="noise_steps=1"):
        log = dl.ope.record(held, env, 50)
    is_fresh = np.tile([1, 0, 0, 1, 0, 0, 1], 50)
    np.testing.assert_allclose(log.log_prob, plain.log_prob(log.obs, log.action) * is_fresh, 1e-5)
    assert "should average 1" in str(dl.ope.estimate_all(log, plain)["is"].warnings)
