"""Settings are read from annotations, in each of the ways that Python lets a user write them."""

import inspect
from typing import TYPE_CHECKING, ClassVar, Literal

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


def test_an_alias_is_read_as_the_type_that_it_names():
    class Aliased(dl.agents.Agent):
        gain: Gain = 1
        limit: Gain | None = 2
        side: Side = "left"
        offset: Offset = 0.5

        def act(self, params, memory, obs, noise, explore):
            return dl.agents.Decision(self.gain * obs + self.offset)

    # As whole numbers they would be static, and could be neither tuned nor differentiated.
    assert {1.0, 2.0, 0.5} <= {x for x in jax.tree.leaves(Aliased()) if isinstance(x, float)}
    with pytest.raises(TypeError, match="gain is 'high'; expected a number"):
        Aliased(gain="high")
    with pytest.raises(ValueError, match="Did you mean 'left'"):
        Aliased(side="lefft")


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
