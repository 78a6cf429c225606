"""Settings are read from annotations, in each of the ways that Python lets a user write them."""

import copy
import dataclasses
import enum
import inspect
from typing import TYPE_CHECKING, Annotated, ClassVar, Final, Literal, NewType

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deluca_lite as dl

if TYPE_CHECKING:
    from jax.typing import ArrayLike

type Gain = float
type Side = Literal["left", "right"]
type Offset = ArrayLike

BOX = gymnasium.spaces.Box(-9, 9, (1,))


class Idle(dl.agents.Agent):
    def act(self, params, memory, obs, noise, explore):
        return dl.agents.Decision(0)


@pytest.mark.parametrize(
    "wrapped", [Gain, Gain | None, Annotated[float, "N/m"], Final[float], NewType("Mass", float)]
)
def test_a_wrapped_type_is_checked_with_a_warning_and_its_value_kept(wrapped):
    class Wrapped(dl.agents.Agent):
        gain: wrapped = 2
        side: Side = "left"
        offset: Offset = 0.5

        def act(self, params, memory, obs, noise, explore):
            return dl.agents.Decision(self.gain * obs if self.gain > 0 else obs)

    assert Wrapped()(np.ones(1)) == 2  # a whole number is static, so Python may branch on it
    assert jax.grad(lambda agent: agent.gain**2, allow_int=True)(Wrapped(gain=2.5)).gain == 5
    with pytest.warns(UserWarning, match="gain is 'high'; expected a number"):
        assert Wrapped(gain="high").gain == "high"
    with pytest.warns(UserWarning, match="Did you mean 'left'"):
        Wrapped(side="lefft")


def test_an_enum_is_given_by_member_value_or_name():
    class Direction(enum.Enum):
        INTO, AWAY = 1, -1

    class Directed(Idle):
        direction: Direction | None = None

    for given in (Direction.AWAY, -1, "AWAY"):
        assert Directed(direction=given).direction is Direction.AWAY
    assert Directed().direction is None
    with pytest.raises(ValueError, match=r"direction 'AWY'\. Did you mean 'AWAY'"):
        Directed(direction="AWY")


def test_defaults_may_be_dataclass_fields():
    class Fielded(Idle):
        needed: int = dataclasses.field()
        gain: float = dataclasses.field(default=2)
        taps: list[float] = dataclasses.field(default_factory=lambda: [1.0])

    agent = Fielded(3)
    assert (agent.needed, agent.gain, agent.taps) == (3, 2.0, [1.0])
    with pytest.raises(TypeError, match="needs the setting 'needed'"):
        Fielded()


def test_an_annotation_in_text_need_not_evaluate():
    class Sparse(Idle):
        matrix: "jax.not_imported.Matrix | None" = None  # noqa: UP037
        gain: "jax.Array[3]" = 1.0  # noqa: UP037

    assert Sparse(gain=2.0).gain == 2


def test_a_class_may_be_generic():
    class Base[T](Idle):
        item: T | None = None

    class Concrete(Base[int]):
        pass

    assert copy.replace(Concrete(), item=3).item == 3


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Drift(dl.envs.Env):
        observation_space = action_space = BOX
        table: ClassVar[ArrayLike] = 0
        start: ArrayLike = 1.0
        rate: float = 2

        def __init__(self, start: ArrayLike = 1.0, like: Drift | None = None):
            self.start, self.like = start, like

        def init(self, key: ArrayLike) -> ArrayLike:
            return jnp.full(1, self.start)

        def dynamics(self, state: ArrayLike, action: ArrayLike, key: ArrayLike) -> ArrayLike:
            return state + self.rate * action

        def reward(self, state: ArrayLike, action: ArrayLike, next_state: ArrayLike) -> ArrayLike:
            return next_state[0]

    class Push(dl.agents.Agent):
        def act(self, params, memory, obs: ArrayLike, noise, explore) -> dl.agents.Decision:
            return dl.agents.Decision(jnp.ones(1))

    assert list(inspect.signature(Drift).parameters) == ["start", "like", "max_steps", "rate"]
    assert isinstance(Drift().rate, float)
    np.testing.assert_array_equal(dl.rollout(Push(), Drift(), 3).reward.ravel(), [3, 5, 7])
    env, agent = Drift(), Push()
    assert env.step(agent(env.reset(seed=0)[0]))[1] == 3
