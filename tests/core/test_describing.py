"""A file tells enums and named tuples apart by their values, where it recorded those."""

import contextlib
import enum
import json
from typing import NamedTuple

import numpy as np
import pytest

import deluca_lite as dl
from deluca_lite.core import describing
from deluca_lite.core.checkpoint import Checkpoint


class Side(enum.StrEnum):
    INTO, AWAY = "into", "away"


class Sign(enum.Enum):
    PLUS, MINUS = 1, -1


class Config(NamedTuple):
    sign: int
    weights: object = None


class Lean(dl.agents.Agent):
    side: Side = Side.INTO
    sign: Sign = Sign.PLUS
    config: Config | None = None

    def act(self, params, memory, obs, noise, explore):
        return dl.agents.Decision(int(self.side is Side.INTO and self.sign is Sign.PLUS))


def compare(agent, folder, **options):
    options |= {"steps": 10, "seeds": 1, "episodes": 2, "checkpoints": folder}
    return dl.compare({"lean": agent}, "CartPole-v1", **options).scores["lean"]


def test_members_are_rebuilt_from_the_class_alone(tmp_path):
    Lean(Side.AWAY, Sign.MINUS).save(tmp_path / "a")
    agent = Checkpoint(tmp_path / "a").agent({}, own_classes=[Lean])
    assert agent.side is Side.AWAY
    assert agent.sign is Sign.MINUS


@pytest.mark.parametrize("change", [{"sign": Sign.MINUS}, {"config": Config(-1)}])
def test_loading_and_resuming_refuse_another_value(tmp_path, change):
    agent, (name,) = Lean(config=Config(1)), change
    compare(agent, tmp_path)
    with pytest.raises(ValueError, match=f"another agent: {name} "):
        compare(agent.replace(**change), tmp_path, resume=True)
    with pytest.raises(ValueError, match=f"was saved with {name}="):
        dl.load(tmp_path / "lean-seed0.safetensors", like=agent.replace(**change))


@contextlib.contextmanager
def naming_only_classes():
    def without_details(value):
        return {k: v for k, v in value.items() if k not in ("member", "fields")}

    def by_class(value):
        described = describe(value)
        return without_details(described) if isinstance(value, Sign | Config) else described

    describe = describing.describe
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(describing, "describe", by_class)
        yield


def test_a_file_that_names_only_their_classes_loads_and_resumes(tmp_path):
    agent = Lean(config=Config(1))
    with naming_only_classes():
        scores = compare(agent, tmp_path)
    path = tmp_path / "lean-seed0.safetensors"
    assert b"PLUS" not in path.read_bytes()
    assert dl.load(path, like=agent).sign is Sign.PLUS
    assert compare(agent, tmp_path, resume=True) == scores


def test_such_a_file_with_another_envs_bounds_resumes_with_a_warning(tmp_path):
    class Still(Lean):
        def act(self, params, memory, obs, noise, explore):
            return dl.agents.Decision(0 * obs[:1])

    first, env = (dl.make_env("Pendulum-v1", max_torque=torque) for torque in (2.0, 3.0))
    options = {"steps": 10, "seeds": 1, "episodes": 2, "checkpoints": tmp_path, "resume": True}
    with naming_only_classes():
        before = dl.compare({"still": Still.from_env(first)}, env, **options)
    with pytest.warns(UserWarning, match="other action bounds"):
        after = dl.compare({"still": Still.from_env(env)}, env, **options)
    assert after.scores["still"] == before.scores["still"]


def test_weights_and_functions_stay_out_of_a_named_tuples_description():
    for weights in (np.zeros((200, 200)), np.tanh):
        described = json.loads(json.dumps(describing.describe(Config(1, weights))))
        assert described["fields"] == {"sign": 1}
