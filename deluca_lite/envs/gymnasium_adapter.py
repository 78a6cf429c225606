"""Our envs behind Gymnasium's interface."""

import copy
from typing import Any

import gymnasium

from deluca_lite.core.env import Env

_SPACES = ("observation_space", "action_space")


class _Adapter(gymnasium.Env[Any, Any]):
    def __init__(self, env: Env) -> None:
        self.env = copy.copy(env)
        # Copies, since seeding a space changes it.
        self.observation_space = copy.deepcopy(env.observation_space)
        self.action_space = copy.deepcopy(env.action_space)

    def __setattr__(self, name: str, value: Any) -> None:
        """A constant is passed on, so that `env.unwrapped.g = 2.0` acts as on Gymnasium's envs."""
        if self._is_constant(name):
            setattr(self.env, name, value)
            for space in _SPACES:
                if (new := getattr(self.env, space)) != getattr(self, space):
                    setattr(self, space, copy.deepcopy(new))
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name) if self._is_constant(name) else self.__getattribute__(name)

    def _is_constant(self, name: str) -> bool:
        is_gymnasiums = name in ("env", *_SPACES) or hasattr(type(self), name)
        return not is_gymnasiums and "env" in vars(self) and name in self.env._settings

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(f"Got the reset options {options}; this env takes none. Set .state.")
        super().reset(seed=seed)
        return self.env.reset(seed=int(self.np_random.integers(2**32)))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return self.env.step(action)

    @property
    def state(self) -> Any:
        return self.env.state

    @state.setter
    def state(self, value: Any) -> None:
        self.env.state = value


def to_gymnasium(env: Env) -> gymnasium.Env[Any, Any]:
    """A `gymnasium.Env` that steps a copy of `env`."""
    if not isinstance(env, Env):
        raise TypeError(f"Got {env!r}; expected an instance of deluca_lite.envs.Env.")
    return _Adapter(env)


def compiled_env(env: gymnasium.Env[Any, Any]) -> Env | None:
    """The env of ours inside a Gymnasium env, if there is one."""
    return env.unwrapped.env if isinstance(env.unwrapped, _Adapter) else None
