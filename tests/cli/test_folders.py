"""What the commands do to a folder that holds something already."""

import contextlib
import itertools
import shutil
from pathlib import Path

import pytest
from commands import SMALL, run
from support import write_until_killed

import deluca_lite as dl
from deluca_lite.cli import replacing
from deluca_lite.run.fused_training import FusedTrainer

pytestmark = [
    pytest.mark.xdist_group("compare"),  # whose compilations these share
    pytest.mark.usefixtures("in_empty_folder"),
]


def contents(folder="."):
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in paths}


def test_a_run_is_never_replaced_unasked(tmp_path):
    run(f"train deep {SMALL} --out a")
    (tmp_path / "a/notes.txt").write_text("mine")
    before = (tmp_path / "a/returns.csv").read_bytes()
    for line, message in [
        (f"train deep {SMALL} --out a", "--overwrite"),
        ("train --out a --resume --seed 1", "has seed = 0, but got 1"),
        ("train --out a --resume --steps 100", "has steps = 2000, but got 100"),
        (f"train deep {SMALL} --out a --overwrite --set max_episode_length=9", "buffer holds 9"),
        (f"train deep {SMALL} --out a --overwrite --set gamma=2", "from 0 to 1"),
        (f"sweep deep {SMALL} --out a --overwrite --grid gama=1", "Did you mean 'gamma'"),
    ]:
        with pytest.raises((FileExistsError, ValueError), match=message):
            run(line)
        assert (tmp_path / "a/returns.csv").read_bytes() == before
    assert "3,000 steps" in run("train --out a --resume --steps 3000")
    run(f"train deep {SMALL} --out a --overwrite")
    assert (tmp_path / "a/returns.csv").read_bytes() == before
    assert (tmp_path / "a/notes.txt").read_text() == "mine"


def test_a_tilde_in_an_option_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    run(f"train deep {SMALL} --out=~/a")
    run("plot home/a --out=~/curve.svg")
    assert (tmp_path / "home/curve.svg").exists()
    assert not (tmp_path / "~").exists()


def test_half_written_files_of_a_killed_command_are_cleared_away():
    run(f"train deep {SMALL} --out a")
    names = ("checkpoint.safetensors", "checkpoints/deep-seed0.safetensors", "mine.safetensors")
    write_until_killed(Path("a"), names)
    assert len(list(Path("a").rglob("*.partial"))) == 3
    run("train --out a --resume")
    assert [file.name.split(".")[1] for file in Path("a").rglob("*.partial")] == ["mine"]


BUGGY = """
import deluca_lite as dl

class Buggy(dl.agents.Agent):
    def act(self, params, memory, obs, noise, explore):
        raise ValueError("a bug")

class Stopped(dl.agents.Agent):
    def act(self, params, memory, obs, noise, explore):
        raise KeyboardInterrupt

class Diverging(dl.agents.Agent):
    def act(self, params, memory, obs, noise, explore):
        return dl.agents.Decision((obs[0] < 99) * 7)
"""


def test_a_run_that_stops_before_any_result_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    (tmp_path / "mine.py").write_text(BUGGY)
    (tmp_path / "runs").mkdir()
    run(f"compare deep {SMALL} --seeds 2 --out a --tensorboard")
    before = contents()
    for where in ("--out a --overwrite", "--out b/c/d", ""):
        for line, message in [("deep --seeds [1,1]", "distinct"), ("mine.py:Buggy", "a bug")]:
            with pytest.raises(ValueError, match=message):
                run(f"compare {line} {SMALL} {where}")
            assert contents() == before
        for command in ("compare", "train"):
            said = run(f"{command} mine.py:Stopped {SMALL} {where}", status=130)
            assert "--resume" not in said
            assert command == "train" or "nothing to resume" in said
            assert contents() == before
        with pytest.raises(dl.DivergenceError):
            run(f"train mine.py:Diverging {SMALL} {where}")
        assert contents() == before

    with pytest.raises(ValueError, match="a bug"):  # once a run has finished, there is no way back
        run(f"compare deep mine.py:Buggy {SMALL} --seeds [2,3] --out a --overwrite")
    left = {path.name for path in tmp_path.glob("a/**/*") if path.is_file()}
    assert left == {"settings.toml", "deep-seed2.safetensors", "deep-seed3.safetensors"}


def test_steps_without_an_episode_or_a_checkpoint_replace_nothing(monkeypatch):
    run(f"train deep {SMALL} --out a")
    before = contents()
    empty = dl.train(dl.make_agent("zero", "CartPole-v1"), dl.make_env("CartPole-v1"), steps=3)
    monkeypatch.setattr(dl, "train", raising(dl.DivergenceError("NaN", 4, empty)))
    with pytest.raises(dl.DivergenceError):
        run(f"train deep {SMALL} --out a --overwrite")
    assert contents() == before


def test_a_kill_at_any_point_of_a_replacement_loses_nothing(monkeypatch):
    """A copy of the folder before each move or deletion is what a kill there would leave."""
    run(f"compare deep {SMALL} --seeds 2 --out a --tensorboard")
    before, copies = contents("a"), []

    def copying_first(action):
        def act(*arguments, **options):
            copies.append(shutil.copytree("a", f"killed-{len(copies)}"))
            return action(*arguments, **options)

        return act

    with monkeypatch.context() as patch:
        for owner, name in [(shutil, "move"), (shutil, "rmtree"), (Path, "rename")]:
            patch.setattr(owner, name, copying_first(getattr(owner, name)))
        patch.setattr(dl, "compare", copying_first(dl.compare))
        with pytest.raises(ValueError, match="distinct"):
            run(f"compare deep {SMALL} --seeds [1,1] --out a --overwrite")
    assert len(copies) > 15
    for copy in copies:
        with pytest.raises(FileExistsError, match="holds a run already"):
            run(f"train deep {SMALL} --out {copy}")
        assert contents(copy) == before


def test_a_killed_replacement_can_be_resumed(monkeypatch):
    run(f"compare deep {SMALL} --seeds 2 --out a --tensorboard")
    with monkeypatch.context() as patch, contextlib.suppress(SystemError):
        patch.setattr(replacing, "settle", lambda folder: None)
        patch.setattr(dl, "train", raising(SystemError))
        run(f"train deep {SMALL} --out a --overwrite")
    assert Path("a/.deluca_lite.replaced/checkpoints/deep-seed1.safetensors").exists()
    assert not list(Path("a").rglob("*tfevents*"))
    with pytest.raises(FileNotFoundError, match=r"it replaces is in a/\.deluca_lite\.replaced"):
        run("evaluate a")
    run("train --resume --out a")
    run(f"train deep {SMALL} --out b")
    assert contents("a").keys() == contents("b").keys()


def test_a_comparisons_folder_names_a_checkpoint_that_works():
    run(f"compare deep {SMALL} --seeds 2 --out a")
    with pytest.raises(FileNotFoundError, match="a checkpoint for each agent and seed") as caught:
        run("evaluate a")
    assert "over 5 episodes" in run("evaluate --episodes 5", str(caught.value).split()[-1])


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize("command", ["compare deep", "sweep deep --grid gamma=.9,1"])
def test_overwriting_removes_the_run_and_not_the_users_files(command):
    mine = [
        "checkpoints/best-seed3.safetensors",
        "checkpoints/deep-seed0-keep.safetensors",
        "tensorboard/torch/events.out.tfevents.1.host",
    ]
    for folder, name in itertools.product("ab", mine):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(name)
    run(f"{command} {SMALL} --seeds 2 --out a --tensorboard")
    for folder in "ab":
        run(f"train deep {SMALL} --out {folder} --overwrite")
        assert [Path(folder, name).read_text() for name in mine] == mine
    assert contents("a").keys() == contents("b").keys()


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_typed_settings_are_kept(flag):
    typed = """agent = "deep"  # a comment
        env = "CartPole-v1"
        steps = 2000
        episodes = 5
        constants.max_steps = 50"""
    Path("settings.1.toml").write_text("taken")
    Path("settings.toml").write_text(typed)
    assert "kept as settings.2.toml" in run(f"train --config settings.toml --out . {flag}")
    assert Path("settings.2.toml").read_text() == typed
    assert Path("settings.1.toml").read_text() == "taken"
    assert "kept as" not in run(f"train --config settings.toml --out . {flag}")


def test_a_resume_that_fails_keeps_the_settings_and_one_with_fewer_seeds_warns():
    run(f"compare deep {SMALL} --seeds 2 --out a")
    before = contents()
    with pytest.raises(ValueError, match="distinct"):
        run("compare --resume --out a --seeds [0,0,1]")
    assert contents() == before
    assert "only seeds = [1]" in run("compare --resume --out a --seeds [1]")
    assert "Warning" not in run("compare --resume --out a --seeds 2")
    assert contents() == before


def test_a_stopped_resume_says_that_the_summary_is_old(monkeypatch):
    run(f"train deep {SMALL} --out a")
    monkeypatch.setattr(FusedTrainer, "advance", raising(KeyboardInterrupt))
    assert "of the shorter run" in run("train --resume --out a --steps 3k", status=130)
    assert dl.load("a").W.any()


def test_what_cannot_work_is_refused_before_training(monkeypatch):
    monkeypatch.setattr(FusedTrainer, "advance", raising(AssertionError))
    Path("link").symlink_to("nowhere")
    Path("bare").mkdir()
    Path("bare/returns.csv").touch()
    for line, message in [
        ("train deep --episodes 100000000000000", "100,000,000,000,000 episodes needs"),
        ("compare deep --episodes 100000000000000", "100,000,000,000,000 episodes needs"),
        ("train deep --checkpoint-seconds nan", "checkpoint_seconds is nan"),
        ("train deep --out link", "links to nowhere"),
        ("train deep --out bare --resume", "put back its settings.toml"),
    ]:
        with pytest.raises((MemoryError, OSError, ValueError), match=message):
            run(line.replace("deep", f"deep {SMALL}"))
