import functools
from collections import namedtuple
from enum import IntEnum
from typing import Any

import jax
import numpy as np
import pytest
from support import compilations

from deluca_lite.core.module import Module
from deluca_lite.core.settings import Count, Positive


class Spring(Module):
    stiffness: Positive = 1.0
    coils: Count = 3

    def setup(self):
        if self.stiffness > 100 * self.coils:
            raise ValueError("too stiff")


def test_classes_with_equal_fields_never_run_one_anothers_code():
    call = jax.jit(lambda module: module.value())
    for number in range(30):
        members = {"__annotations__": {"x": float}, "value": lambda self, n=number: self.x + n}
        assert call(type("Twin", (Module,), members)(1.0)) == number + 1


def test_numbers_of_any_type_share_a_compilation_and_shapes_do_not():
    force = jax.jit(lambda spring: spring.stiffness * spring.coils)
    force(Spring())
    with compilations() as compiled:
        forces = [force(Spring(value)) for value in (2, 0.5, np.float32(4), np.array(1))]
    assert (forces, compiled) == ([6, 1.5, 12, 3], [])
    assert force(Spring(coils=5)) == 5


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("stiffness", -1, "stiffness is -1; expected a number above 0"),
        ("stiffness", "2", "expected a number"),
        ("stiffness", 1000, "too stiff"),
        ("coils", 1.5, "whole number"),
        ("stifness", 2, "Did you mean 'stiffness'"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(name, value, message):
    spring, errors = Spring(), (AttributeError, TypeError, ValueError)
    with pytest.raises(errors, match=message):
        setattr(spring, name, value)
    with pytest.raises(errors, match=message):
        spring.replace(**{name: value})
    assert spring.settings == {"stiffness": 1, "coils": 3}


def test_repr_shows_what_differs_from_the_defaults():
    assert repr(Spring(coils=4)) == "Spring(coils=4)"


class Board(Module):
    cells: Any


first_cell = jax.jit(lambda board: jax.tree.leaves(list(board.cells.values()))[0])


@pytest.mark.parametrize("make", [list, np.array, lambda row: [float(x) for x in row]])
def test_a_change_to_what_was_passed_in_reaches_no_module(make):
    row, boards = make([0]), []
    for value in (1, 2):
        row[0] = value
        boards += [Board({"rows": (row,)}), Board({"rows": ()})]
        boards[-1].cells = {"rows": (row,)}
    row[0] = 3
    boards.append(Board({"rows": (make([1]),)}))
    assert [first_cell(board).item() for board in boards] == [1, 1, 2, 2, 1]


def test_an_edit_in_place_is_refused_and_reaches_no_other_module():
    board = Board({"row": [7]})
    for edited in (jax.tree.map(lambda leaf: leaf, board), board):
        edited.cells["row"][0] = 9
        with pytest.raises(ValueError, match=r"cells was changed in place to \{'row': \[9\]\}"):
            first_cell(edited)
    assert first_cell(Board({"row": [7]})) == 7
    assert first_cell(board.replace()) == 9


def test_dicts_in_another_order_do_not_share_a_compilation():
    assert [first_cell(Board(cells)) for cells in ({"a": 1, "b": 2}, {"b": 2, "a": 1})] == [1, 2]


@pytest.mark.parametrize(
    "make", [lambda name: namedtuple(name, "n")(2), lambda name: IntEnum(name, "one").one]
)
def test_equal_values_of_two_classes_do_not_share_a_compilation(make):
    name_length = jax.jit(lambda board: len(type(board.cells).__name__))
    assert [name_length(Board(make(name))) for name in ("A", "BB")] == [1, 2]


def test_equal_builtin_values_have_one_structure():
    assert jax.tree.structure(Board(["a", 1])) == jax.tree.structure(Board(("a", np.int64(1))))


def test_a_default_list_is_not_shared():
    class Weighted(Module):
        weights: list = [1.0, 2.0]  # noqa: RUF012

    Weighted().weights[0] = 5.0
    assert Weighted().weights == [1.0, 2.0]


def test_a_cached_property_follows_a_changed_setting():
    class Cached(Spring):
        @functools.cached_property
        def rate(self):
            return float(np.sqrt(self.stiffness))  # which cannot be traced

    spring = Cached(4)
    assert spring.rate == 2
    spring.stiffness = 9
    assert spring.rate == jax.jit(lambda spring: spring.rate)(spring) == 3
