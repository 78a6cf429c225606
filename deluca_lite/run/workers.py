"""Copies of a Gymnasium env, each in a process of its own."""

import contextlib
import copy
import os
import signal
import sys
import types
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from deluca_lite.core import spaces
from deluca_lite.run.interrupts import holding_ctrl_c


def start(env: gymnasium.Env[Any, Any], copies: int) -> AsyncVectorEnv:
    """In this mode they take the very steps that envs in one process would."""
    spec: Any = env.spec
    parent = os.getpid()

    def make() -> gymnasium.Env[Any, Any]:  # nested, so that it travels without importing JAX
        if os.getpid() == parent:
            return gymnasium.make(spec)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all; the parent acts on it
        made: Any = gymnasium.make(spec)

        def call(method: Any, *arguments: Any, **options: Any) -> Any:
            try:
                return method(*arguments, **options)
            except Exception as error:  # Gymnasium can pass on only one that takes a single text
                raise RuntimeError(f"The env raised {type(error).__name__}: {error}") from error

        step, reset, close = made.step, made.reset, made.close

        # Infos go unused, and Gymnasium would have to pickle them and merge the envs' into arrays.
        def plain_step(action: Any) -> Any:
            obs, reward, terminated, truncated, _ = call(step, action)
            if terminated or truncated:  # the reset that follows may write into the same arrays
                obs = copy.deepcopy(obs)
            return obs, np.asarray(reward).item(), bool(terminated), bool(truncated), {}

        def close_quietly() -> None:
            close()
            if isinstance(sys.exception(), BrokenPipeError):  # the parent was killed
                sys.exit(1)

        made.step, made.close = plain_step, close_quietly
        made.reset = lambda **options: (call(reset, **options)[0], {})
        return made

    with _without_main():  # and no fork, which is not safe once JAX has started its threads
        return _Workers([make] * copies, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)


class _Workers(AsyncVectorEnv):
    """Can be closed after Ctrl-C, or the death of a process, has come in the middle of a call."""

    def step(self, actions: Any) -> Any:
        def listed(part: Any, rows: Any) -> list[Any]:  # an array would hand out NumPy's integers
            return [spaces.to_host(part, row) for row in rows]

        with self._whole_call():
            return super().step(spaces.map_space(listed, self.single_action_space, actions))

    def reset(self, **options: Any) -> Any:
        with self._whole_call():
            return super().reset(**options)

    @contextlib.contextmanager
    def _whole_call(self) -> Iterator[None]:
        with holding_ctrl_c():
            try:
                yield
            except KeyboardInterrupt:
                self._kill()
                raise
            except (EOFError, ConnectionError) as error:
                for process in self.processes:
                    process.join(0.1)
                if not (codes := [p.exitcode for p in self.processes if p.exitcode]):
                    raise  # the env's own error
                self._kill()
                raise RuntimeError(
                    f"A process that stepped a copy of the env died with the status {codes[0]}, as "
                    "in a crash or for lack of memory. Resume from a checkpoint, or pass a factory "
                    "as the env to step it in this process."
                ) from error

    def _kill(self) -> None:
        for process in self.processes:
            process.kill()
            process.join()
        self.closed = True


@contextlib.contextmanager
def _without_main() -> Iterator[None]:
    """A spawned process first runs the user's script again, unless it cannot find it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
