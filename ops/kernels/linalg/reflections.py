"""Householder's reflections `I - tau v v'`, stored as LAPACK does: `v` begins with an implied 1.

From the left, they round as the portable body of Qr does, so the two choose the same signs.
"""

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import fma, lanewise
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.linalg.cells import largest, scales
from onnx_ferry.ops.kernels.linalg.matrices import STRIP, Matrix, Vector, identity


@subroutine
def make_reflector(x: Vector) -> Value:
    """Gives `tau`. `x[0]` becomes all that the reflection leaves of `x`, and the rest holds `v`."""
    unit, down = scales(largest(x))
    head, squares = x[0] * down, variable(0.0, x.cell)
    for i in loop(1, x.size):
        squares += (x[i] * down) * (x[i] * down)
    norm, is_needless = lanewise("sqrt", head * head + squares), squares == 0.0
    image = select(head < 0.0, norm, -norm)
    factor = select(is_needless, 0.0, 1.0 / (head - image))
    for i in loop(1, x.size):
        x[i] = x[i] * down * factor
    x[0] = select(is_needless, x[0], image * unit)
    return select(is_needless, 0.0, (image - head) / image)


@subroutine
def reflect_columns(a: Matrix, start: Value, v: Vector, tau: Value) -> None:
    """Those from `start` on."""
    for strip in a.strips(start):
        total = variable(strip[0])
        for i in loop(1, v.size):
            total += v[i] * strip[i]
        weight = tau * total
        strip[0] = strip[0] - weight
        for i in loop(1, v.size):
            strip[i] = strip[i] - v[i] * weight


@subroutine
def reflect_rows(a: Matrix, start: Value, source: Matrix, tau: Value) -> None:
    """In the columns from `start` on, where the first row of `source` holds `v`."""
    kept, source[0, start] = source[0, start], 1.0
    for i in loop(a.rows):
        total = variable(0.0, STRIP)
        for strip in a.strips(start):
            total.set(fma(strip[i], strip.of(source)[0], total))
        weight = -tau * a.across(total)
        for strip in a.strips(start):
            strip[i] = fma(strip.of(source)[0], weight, strip[i])
    source[0, start] = kept


def reduce_column(a: Matrix, k: Value) -> Value:
    """Reflect away what is below the diagonal in a column. Gives `tau`."""
    v = a.column(k).tail(k)
    tau = make_reflector(v)
    reflect_columns(a.below(k), k + 1, v, tau)
    return tau


def reduce_row(a: Matrix, k: Value) -> Value:
    """Reflect away what is right of the superdiagonal in a row. Gives `tau`."""
    tau = make_reflector(a.row(k).tail(k + 1))
    reflect_rows(a.below(k + 1), k + 1, a.below(k), tau)
    return tau


def apply_column_reflectors(
    a: Matrix, taus: Vector, count: Value, target: Matrix, *, is_identity: bool
) -> None:
    """Multiply `target` from the left by the product of the first `count` from `reduce_column`."""
    for back in loop(count):
        k = count - 1 - back
        reflect_columns(target.below(k), k * int(is_identity), a.column(k).tail(k), taus[k])


def multiply_row_reflectors(a: Matrix, taus: Vector, product: Matrix) -> None:
    """Make `product` the transposed product of those from `reduce_row`, on a square matrix."""
    product.fill(identity)
    for back in loop(a.rows - 2):
        k = a.rows - 3 - back
        reflect_rows(product.below(k + 1), k + 1, a.below(k), taus[k])
