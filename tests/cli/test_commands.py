"""The commands, run in this process."""

import re
import tomllib

import gymnasium
import numpy as np
import pytest
from commands import SMALL, run
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from PIL import Image
from support import THERMOSTAT

import deluca_lite as dl
from deluca_lite.catalog import AGENTS, ENVS
from deluca_lite.cli import toml_text

pytestmark = [
    pytest.mark.xdist_group("compare"),  # whose compilations these share
    pytest.mark.usefixtures("in_empty_folder"),
]


def mean_in(output):
    return float(re.search(r"mean (?:return )?([-\d.]+),", output)[1])


def test_list_shows_every_name_or_those_that_fit():
    listed = run("list").split()
    assert all(name in listed for name in [*AGENTS, *ENVS])
    assert {"deep", "ppo"} & set(run("list --env Pendulum-v1").split()) == {"ppo"}


def test_train_writes_what_repeats_and_scores_the_run(tmp_path):
    printed = run(
        f"train deep {SMALL} --seed 3 --set gamma=.9 --set masscart=2 --out a --tensorboard"
    )
    env = dl.make_env("CartPole-v1", max_steps=50, masscart=2)
    expected = dl.train(dl.make_agent("deep", env, 3, gamma=0.9), env, 2000, seed=3)
    np.testing.assert_array_equal(dl.read_returns("a/returns.csv").returns, expected.returns)
    assert mean_in(printed) == pytest.approx(dl.evaluate(expected.agent, env, 5, 3).mean)
    assert mean_in(run("evaluate a --episodes 5 --seed 3")) == mean_in(printed)
    assert mean_in(run("evaluate a --env gym:CartPole-v1 --set max_episode_steps=4")) == 4
    with pytest.warns(UserWarning, match=r"trained with masscart=2\.0, but --env"):
        run("evaluate a --episodes 5 --env CartPole-v1 --set max_steps=50")
    assert imread("a/returns.png").std() > 0
    (events,) = tmp_path.glob("a/tensorboard/*/events.*")
    assert events.read_bytes().count(b"episode/return") == len(expected.returns)

    settings = tomllib.loads((tmp_path / "a/settings.toml").read_text())
    assert settings["settings"]["optimizer"] == "adam"  # the preset, which may change later
    assert settings["versions"]["deluca_lite"] == dl.__version__
    run("train --config a/settings.toml")
    (again,) = tmp_path.glob("runs/*/returns.csv")
    assert again.read_bytes() == (tmp_path / "a/returns.csv").read_bytes()


def test_compare_from_a_hand_typed_file_keeps_labels_as_text(tmp_path):
    label = "=1+[bold]$x$"
    text = f"""Agents = ["deep", "{label}"]
        env = "CartPole-v1"
        steps = 2e3
        seeds = 2
        episodes = 5
        constants.max_steps = 50
        [settings."{label}"]
        name = "deep"
        learning_rate = 0"""
    (tmp_path / "e.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert label in run("compare --config e.toml --out a --set deep.gamma=0.9")
    assert f"'{label}" in (tmp_path / "a/summary.csv").read_text()
    assert [curve.label for curve in dl.read_returns("a/returns.csv").curves][1:3] == [
        "deep",
        label,
    ]
    assert len(list(tmp_path.glob("a/checkpoints/*"))) == 4
    assert dl.load("a/checkpoints/deep-seed1.safetensors").gamma == 0.9
    table = (tmp_path / "a/summary.txt").read_text()
    assert table in run("compare --resume --out a")


def test_sweep_draws_its_grid(tmp_path):
    output = run(f"sweep deep {SMALL} --seeds 1 --grid gamma=.9,1 --grid env.length=0.5,1 --out a")
    assert "gamma=0.9, env.length=1" in output
    assert imread("a/sweep.png").std() > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes = 10", "Unknown key 'stpes'. Did you mean 'steps'"),
        ("gamma = 0.9", r"go under \[settings\]"),
        ("settings.gama = 0.9", "Did you mean 'gamma'"),
        ("settings.gamma = 0,9", "line 1.*without commas"),
        ("agent = “deep”", "straight quotes"),
        ("steps = 1.5", "steps is 1.5; expected a whole number"),
        ("command = 'sweep'", "deluca-lite sweep"),
        ("format_version = 2", "format_version is 2"),
    ],
)
def test_mistakes_in_a_file_are_explained(tmp_path, text, message):
    (tmp_path / "e.toml").write_text(text, encoding="utf-8")
    with pytest.raises((TypeError, ValueError), match=message):
        run("train deep --env CartPole-v1 --config e.toml")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--devices 0", "--devices is 0"), ("--set hidden=32,48", r"'32,48'; .* such as \[64,64\]")],
)
def test_mistakes_in_a_flag_are_explained(flag, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(f"train ppo --env CartPole-v1 {flag}")


TEXT = st.text().filter(lambda text: text != "none")
SCALARS = TEXT | st.integers(-(2**40), 2**40) | st.floats(allow_nan=False) | st.booleans()
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(TEXT, v, min_size=1))


@given(st.dictionaries(TEXT, VALUES))
def test_saved_settings_read_back_exactly(table):
    assert tomllib.loads(toml_text.to_text(table)) == table


def test_a_users_files_load_only_when_the_command_line_names_them(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from deluca_lite.agents import Agent, Decision\n"
        "class Heat(Agent):\n"
        "    def act(self, params, memory, obs, noise, explore):\n"
        "        return Decision(obs[0] < 0)\n"
    )
    score = mean_in(run("train mine.py:Heat --steps 300 --out a --env", THERMOSTAT))
    with pytest.raises(ValueError, match="Pass --env"):
        run("evaluate a")
    with pytest.raises(ValueError, match="--class"):
        run("evaluate a --env", THERMOSTAT)
    assert mean_in(run("evaluate a --class mine.py:Heat --env", THERMOSTAT)) == score


PLANT = """
import gymnasium

class Plant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, gain, offset):
        self.pay = gain + offset

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1 * self.pay, True, False, {}
"""
ON_PLANT = "zero --env plant.py:Plant --steps 2 --episodes 2 --set env.gain=2 --set env.offset=1"


def test_a_gymnasium_env_gets_the_arguments_that_it_needs(tmp_path):
    (tmp_path / "plant.py").write_text(PLANT)
    assert mean_in(run(f"train {ON_PLANT}")) == 3
    with pytest.raises(ValueError, match=r"write env\.gain"):
        run(f"train {ON_PLANT} --set gain=2")


def test_an_edit_does_not_reach_a_run_under_way_and_a_resumed_one_warns(tmp_path, monkeypatch):
    (file := tmp_path / "plant.py").write_text(PLANT)
    run(f"compare {ON_PLANT} --seeds 1 --out a")
    assert "edited" not in run("compare --resume --out a --seeds 2")

    def edit_and_evaluate(*arguments, evaluate=dl.evaluate):
        file.write_text(PLANT.replace("1 * self", "100 * self"))
        return evaluate(*arguments)

    monkeypatch.setattr(dl, "evaluate", edit_and_evaluate)
    assert mean_in(run(f"train {ON_PLANT}")) == 3
    for seeds in (2, 3):  # the first runs nothing, and must not make the edit look old
        assert "plant.py has been edited" in run(f"compare --resume --out a --seeds {seeds}")


def test_play_animates_and_plots_as_many_steps_as_asked():
    dl.make_agent("random", "CartPole-v1").save("a.safetensors")
    output = run("play a.safetensors --env CartPole-v1 --steps 4 --gif a.gif --plot a.png")
    assert "on CartPole-v1: a return of 4 in 4 steps" in output
    assert imread("a.png").std() > 0
    with Image.open("a.gif") as gif:
        assert gif.n_frames == 5


def test_a_wrapped_gymnasium_env_is_not_replaced_by_the_bare_one():
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    dl.train(dl.make_agent("zero", env), env, steps=5, checkpoint="a.safetensors")
    with pytest.raises(ValueError, match="NormalizeObservation"):
        run("evaluate a.safetensors")


def test_plot_summarises_each_file(tmp_path):
    (tmp_path / "one.csv").write_text("Return\n1\n3\n")
    (tmp_path / "two.csv").write_text("episode;reward\n1;0,5\n")
    output = run("plot one.csv two.csv --out both.svg")
    assert "one.csv: 2 episodes, mean 2, std 1" in output
    assert "two.csv: 1 episodes, mean 0.5" in output
    assert "<svg" in (tmp_path / "both.svg").read_text()


def test_a_saved_run_takes_no_preset_that_a_later_release_adds(tmp_path, monkeypatch):
    run(f"train deep {SMALL} --out a")
    later = {"CartPole-v1": {"episodes_per_update": 3}}
    monkeypatch.setattr(dl.registry, "_presets", lambda name: later)
    run("train --resume --out a --steps 3k")
    assert dl.load("a").episodes_per_update == 1
    assert dl.make_agent("deep", "CartPole-v1").episodes_per_update == 3


def test_a_setting_of_the_controller_inside_a_search_gets_a_hint():
    with pytest.raises(ValueError, match=r"write agent\.setpoint"):
        run(f"train cmaes {SMALL} --set agent=pid --set setpoint=1")


def test_naming_an_inner_agent_does_not_drop_its_settings_in_silence():
    with pytest.warns(UserWarning, match="Swap the two"):
        run(f"train ars {SMALL} --set agent.bias=false --set agent=linear")
    with pytest.warns(UserWarning, match=r"agent\.bias=true has no effect"):
        run(
            f"sweep ars {SMALL} --seeds 1 --set agent.bias=true",
            *("--grid", 'agent={name = "linear", bias = false}'),
        )
