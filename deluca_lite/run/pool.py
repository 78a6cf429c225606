"""Gymnasium envs, single or vector, behind one batched interface."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from deluca_lite.core import spaces
from deluca_lite.core.tracing import PyTree, float_dtype
from deluca_lite.envs.description import describe_env


class Stepped(NamedTuple):
    next_obs: PyTree
    """From before any reset."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    real: np.ndarray
    """False where an env was idle, or spent the step on a reset."""


class Pool:
    """`size` envs on the host. `obs` is what each should act on next."""

    obs: PyTree

    def __init__(self, example: Any, size: int) -> None:
        self.description = describe_env(example)
        self.size = size

    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in the first `len(seeds)` envs. The others may be reset too."""
        raise NotImplementedError

    def step(self, actions: PyTree, active: np.ndarray, restart: bool) -> Stepped:
        """Step the `active` envs. Unless `restart`, one that ends stays idle until `reset`."""
        raise NotImplementedError

    def _to_jax(self, obs: PyTree) -> PyTree:
        return spaces.to_jax(self.description.observation_space, obs, "observation", batched=True)

    def _stack(self, observations: list[PyTree]) -> PyTree:
        space = self.description.observation_space
        return self._to_jax(
            spaces.map_space(lambda _, *parts: np.array(parts), space, *observations)
        )


class ListPool(Pool):
    """Separate envs, stepped in turn, and only while they are needed."""

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]]) -> None:
        super().__init__(envs[0], len(envs))
        self._envs = envs

    def reset(self, seeds: Sequence[int]) -> None:
        firsts = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=False)]
        self._last = firsts + firsts[:1] * (self.size - len(firsts))
        self.obs = self._stack(self._last)

    def step(self, actions: PyTree, active: np.ndarray, restart: bool) -> Stepped:
        reward = np.zeros(self.size, float_dtype())
        terminated, truncated = np.zeros((2, self.size), bool)
        space = self.description.action_space
        for i in np.flatnonzero(active).tolist():
            action = spaces.to_host(space, jax.tree.map(lambda x, i=i: x[i], actions))
            self._last[i], paid, *flags, _ = self._envs[i].step(action)
            terminated[i], truncated[i] = map(bool, flags)
            reward[i] = np.asarray(paid).item()
        self.obs = next_obs = self._stack(self._last)
        if restart and (done := terminated | truncated).any():
            for i in np.flatnonzero(done).tolist():
                self._last[i] = self._envs[i].reset()[0]
            self.obs = self._stack(self._last)
        return Stepped(next_obs, reward, terminated, truncated, active)


class VectorPool(Pool):
    """A Gymnasium vector env, in any of its autoreset modes. All its envs step together."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env, env.num_envs)
        self._env = env
        # The attribute comes first, since vector envs of one class may share their metadata.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        is_piped = isinstance(env.unwrapped, AsyncVectorEnv) and not env.unwrapped.shared_memory
        if is_piped and self._mode is AutoresetMode.NEXT_STEP:
            raise ValueError(
                "Got an AsyncVectorEnv with shared_memory=False and next-step autoreset, whose "
                "workers may reset again after reset(). Pass it autoreset_mode='SameStep'."
            )

    def reset(self, seeds: Sequence[int]) -> None:
        takes_list = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        seed: Any = [seeds[i % len(seeds)] for i in range(self.size)] if takes_list else seeds[0]
        self.obs = self._to_jax(self._env.reset(seed=seed)[0])
        self._resetting = np.zeros(self.size, bool)

    def step(self, actions: PyTree, active: np.ndarray, restart: bool) -> Stepped:
        def to_env(part: Any, action: np.ndarray) -> np.ndarray:
            return spaces.in_dtype_of(part, action.reshape(self.size, *part.shape))

        actions = spaces.map_space(to_env, self.description.action_space, actions)
        obs, reward, terminated, truncated, info = self._env.step(actions)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        done, real = terminated | truncated, active & ~self._resetting
        self.obs = next_obs = self._to_jax(obs)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif done.any() and self._mode is AutoresetMode.SAME_STEP:
            rows = [jax.tree.map(lambda x, i=i: x[i], next_obs) for i in range(self.size)]
            finals = zip(_final_observations(info), done, rows, strict=True)
            next_obs = self._stack([final if ended else row for final, ended, row in finals])
        elif done.any():
            self.obs = self._to_jax(self._env.reset(options={"reset_mask": done})[0])
        return Stepped(next_obs, np.array(reward, float_dtype()), terminated, truncated, real)


def _final_observations(info: Any) -> Any:
    """One for each env. Gymnasium's `DictInfoToList` gives each env an info of its own."""
    return [one.get("final_obs") for one in info] if isinstance(info, list) else info["final_obs"]
