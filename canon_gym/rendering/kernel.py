"""The settings and three-vector arithmetic of the compiled code. Vectors are tuples, held in registers."""

from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from canon_gym import jit

Vector: TypeAlias = tuple[Any, Any, Any]

# Kernels allocate nothing, so they run without Numba's reference counting, which costs an atomic
# operation per array per call. Reordering sums (fastmath) would open cracks between triangles.
kernel = jit.cached(nogil=True, error_model="numpy", _nrt=False)
inline = numba.njit(error_model="numpy", _nrt=False, forceinline=True)  # type: ignore[call-overload]


def _typed_prefetch(context: Any, address: Any) -> Any:
    """Ask the processor to load the cache line at this address, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(values[0], pointer), number(0), number(3), number(1)])
        return context.get_dummy_value()

    return numba.void(address), generate


prefetch: Any = intrinsic(_typed_prefetch)


@inline
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def multiply(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def scale(a: Vector, factor: Any) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def unit(a: Vector) -> Vector:
    return scale(a, 1 / np.sqrt(dot(a, a)))


@inline
def mix(rows: tuple[Vector, Vector, Vector], weights: Vector) -> Vector:
    return add(add(scale(rows[0], weights[0]), scale(rows[1], weights[1])), scale(rows[2], weights[2]))


@inline
def vector(values: np.ndarray, start: int = 0) -> Vector:
    return np.float64(values[start]), np.float64(values[start + 1]), np.float64(values[start + 2])


@inline
def rotate(matrix: np.ndarray, v: Vector) -> Vector:
    return dot(vector(matrix[0]), v), dot(vector(matrix[1]), v), dot(vector(matrix[2]), v)


@inline
def transform(matrix: np.ndarray, point: Vector) -> Vector:
    """Apply a (3, 4) affine matrix."""
    return add(rotate(matrix, point), vector(matrix[:, 3]))


@inline
def clamp(value: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`, so that a clamped index is always safe."""
    value = value if value > low else low
    return value if value < high else high


@inline
def smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inline
def larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inline
def saturate(colour: Vector) -> Vector:
    return clamp(colour[0], 0.0, 1.0), clamp(colour[1], 0.0, 1.0), clamp(colour[2], 0.0, 1.0)


@inline
def get(rows: np.ndarray, column: int) -> Vector:
    return rows[0, column], rows[1, column], rows[2, column]


@inline
def put(rows: np.ndarray, column: int, value: Vector) -> None:
    rows[0, column], rows[1, column], rows[2, column] = value


@inline
def columns(rows: np.ndarray) -> tuple[Vector, Vector, Vector]:
    return get(rows, 0), get(rows, 1), get(rows, 2)
