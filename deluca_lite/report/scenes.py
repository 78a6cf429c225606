"""What each built-in env looks like at one step, as strokes in the plane."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from deluca_lite.report.figures import COLOURS, GREY

Constants = Mapping[str, Any]
_BLUE, _ORANGE, _GREEN = COLOURS[:3]


class Stroke(NamedTuple):
    """A line through `points`, or with a `marker`, one of those at each."""

    points: Any
    colour: str
    width: float
    marker: str | None = None


def _cartpole(obs: np.ndarray, c: Constants) -> list[Stroke]:
    x, _, angle, _ = obs
    tip = (x + 2 * c["length"] * np.sin(angle), 2 * c["length"] * np.cos(angle))
    return [
        Stroke([(-c["x_threshold"], -0.1), (c["x_threshold"], -0.1)], GREY, 1),
        Stroke([(x - 0.15, 0), (x + 0.15, 0)], _BLUE, 14),
        Stroke([(x, 0), tip], _ORANGE, 4),
    ]


def _pendulum(obs: np.ndarray, c: Constants) -> list[Stroke]:
    turn = np.linspace(0, 2 * np.pi, 60)
    return [
        Stroke(np.c_[np.cos(turn), np.sin(turn)], "#E6E6E6", 1),
        Stroke([(0, 0), (-obs[1], obs[0])], _ORANGE, 10),
        Stroke([(0, 0)], GREY, 6, "o"),
    ]


def _acrobot(obs: np.ndarray, c: Constants) -> list[Stroke]:
    first, second = c["LINK_LENGTH_1"], c["LINK_LENGTH_2"]
    upper, lower = complex(*obs[:2]), complex(*obs[2:4])
    joints = -1j * np.cumsum([0, first * upper, second * upper * lower])
    points = np.c_[joints.real, joints.imag]
    return [
        Stroke([(-first - second, 1), (first + second, 1)], _GREEN, 1),
        Stroke(points, _BLUE, 7),
        Stroke(points[:2], _ORANGE, 7, "o"),
    ]


def _mountain_car(obs: np.ndarray, c: Constants) -> list[Stroke]:
    def on_hill(x: Any, lift: float = 0.0) -> np.ndarray:
        return np.c_[x, 0.45 * np.sin(3 * np.asarray(x)) + lift]

    goal = c["goal_position"]
    return [
        Stroke(on_hill(np.linspace(c["min_position"], c["max_position"], 80)), GREY, 1.5),
        Stroke(np.r_[on_hill(goal), on_hill(goal, 0.15)], _GREEN, 3),
        Stroke(on_hill(obs[0], 0.04), _BLUE, 14, "o"),
    ]


def _quadrotor(obs: np.ndarray, c: Constants) -> list[Stroke]:
    along = [np.cos(obs[2]), np.sin(obs[2])]
    arm = c["l"] * np.array(along)
    rotors = [obs[:2] - arm, obs[:2] + arm]
    return [
        Stroke([(0, 0)], _GREEN, 12, "+"),
        Stroke(rotors, _BLUE, 4),
        Stroke(rotors, _ORANGE, 8, "o"),
    ]


def _catch(obs: np.ndarray, c: Constants) -> list[Stroke]:
    rows, columns = np.nonzero(obs.reshape(c["rows"], c["columns"]))
    return [
        *_board(["." * c["columns"]] * c["rows"]),
        Stroke(np.c_[columns, -rows], _BLUE, 16, "s"),
    ]


def _courier(obs: np.ndarray, c: Constants) -> list[Stroke]:
    doors = (2 * np.arange(c["doors"]) + 1) / c["doors"] - 1
    return [
        Stroke([(-1, 0), (1, 0)], GREY, 1),
        Stroke([(door, 0.15) for door in doors], "#E6E6E6", 22, "s"),
        Stroke([(doors[int(obs[0])], 0.15)], _GREEN, 22, "s"),
        Stroke([(obs[1], 0)], _BLUE, 14, "o"),
    ]


def _board(rows: Any) -> list[Stroke]:
    cells = [(x, -y, letter) for y, row in enumerate(rows) for x, letter in enumerate(row)]
    colours = {"H": GREY, "G": _GREEN}
    size = min(300 / len(rows[0]), 170 / len(rows))
    return [Stroke([(x, y)], colours.get(kind, "#E6E6E6"), size, "s") for x, y, kind in cells]


def _walker(obs: np.ndarray, rows: Any) -> list[Stroke]:
    row, column = divmod(int(obs[0]), len(rows[0]))
    return [*_board(rows), Stroke([(column, -row)], _BLUE, 14, "o")]


def _frozen_lake(obs: np.ndarray, c: Constants) -> list[Stroke]:
    from gymnasium.envs.toy_text.frozen_lake import MAPS

    return _walker(obs, c["desc"] or MAPS[c["map_name"]])


SCENES: dict[str, Callable[[np.ndarray, Constants], list[Stroke]]] = {
    "Acrobot": _acrobot,
    "CartPole": _cartpole,
    "Catch": _catch,
    "CliffWalkingWall": lambda obs, c: _walker(obs, ["." * 12] * 3 + ["." + "H" * 10 + "G"]),
    "Courier": _courier,
    "FrozenLake": _frozen_lake,
    "MountainCar": _mountain_car,
    "MountainCarContinuous": _mountain_car,
    "Pendulum": _pendulum,
    "PlanarQuadrotor": _quadrotor,
}
"""By the env's class name. Each takes a flattened observation and the env's constants."""
