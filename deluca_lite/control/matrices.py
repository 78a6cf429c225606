"""The matrices of a linear system: checked once, then multiplied inside compiled loops."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core.small import UNROLL_LIMIT
from deluca_lite.core.tracing import is_concrete

_ROUNDING = 1e-6
"""Relative to a matrix's largest entry. Matrices that come from autodiff are float32."""


class System(NamedTuple):
    """x′ = Ax + Bu + w and y = Cx, at the cost xᵀQx + uᵀRu."""

    A: Any
    B: Any
    C: Any
    Q: Any
    R: Any


def checked_system(A: Any, B: Any, C: Any = None, Q: Any = None, R: Any = None) -> System:
    """The matrices in two dimensions, with identities for those left out.

    A vector is one column of B or one row of C. Values are checked unless they are traced.
    """
    A, B = _numbers("A", A), _numbers("B", B)
    A = A.reshape(1, 1) if A.size == 1 else A
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"A has shape {A.shape}; expected a square matrix.")
    size = len(A)
    B = B.reshape(-1, 1) if B.ndim < 2 else B
    if B.ndim != 2 or len(B) != size:
        raise ValueError(
            f"B has shape {B.shape}; expected ({size}, inputs), a row for each of A's."
        )
    C = np.eye(size) if C is None else _numbers("C", C)
    C = C.reshape(1, -1) if C.ndim < 2 else C
    if C.ndim != 2 or C.shape[1] != size:
        raise ValueError(
            f"C has shape {C.shape}; expected (outputs, {size}), a column for each of A's."
        )
    return System(A, B, C, checked_weight("Q", Q, size), checked_weight("R", R, B.shape[1], True))


def checked_weight(name: str, value: Any, size: int, definite: bool = False) -> Any:
    """A symmetric positive (semi-)definite matrix. A number is that multiple of the identity."""
    matrix = _numbers(name, 1.0 if value is None else value)
    matrix = matrix * np.eye(size) if not matrix.ndim else matrix
    matrix = matrix.reshape(1, 1) if matrix.size == size == 1 else matrix
    if matrix.shape != (size, size):
        raise ValueError(f"{name} has shape {matrix.shape}; expected {(size, size)}, or a number.")
    if not is_concrete(matrix):
        return matrix
    slack = _ROUNDING * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > slack:
        raise ValueError(f"{name} is not symmetric. Pass ({name} + {name}.T) / 2.")
    matrix = (matrix + matrix.T) / 2
    least = np.linalg.eigvalsh(matrix)[0]
    if least <= 1e-9 * slack if definite else least < -slack:
        kind, bound = ("definite", "above 0") if definite else ("semi-definite", "at least 0")
        raise ValueError(
            f"{name} is not positive {kind}: its least eigenvalue is {least:.3g}; expected {bound}."
        )
    return matrix


def _numbers(name: str, value: Any) -> Any:
    if not is_concrete(value):
        return jnp.asarray(value)
    try:
        array = np.asarray(value, np.float64)
    except TypeError, ValueError:
        raise ValueError(f"{name} is {value!r}; expected a matrix of numbers.") from None
    if not array.size or not np.isfinite(array).all():
        raise ValueError(f"{name} is {array.tolist()}; expected a matrix of finite numbers.")
    return array


def spectral_radius(matrix: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def dot(left: Any, right: Any) -> jax.Array:
    """`left @ right` for vectors and matrices, at full precision. Small ones fuse into a loop."""
    left, right = jnp.asarray(left), jnp.asarray(right)
    if len(right) > UNROLL_LIMIT:
        return jnp.matmul(left, right, precision="highest")
    rows = right.reshape(len(right), *(1,) * (left.ndim - 1), *right.shape[1:])
    columns = left.T.reshape(*left.T.shape, *(1,) * (right.ndim - 1))
    terms = [column * row for column, row in zip(columns, rows, strict=True)]
    return sum(terms[1:], terms[0])


def quadratic(weight: Any, vector: jax.Array) -> jax.Array:
    """vectorᵀ · weight · vector."""
    return dot(vector, dot(weight, vector))
