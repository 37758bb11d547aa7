"""Qr. Variant: the element type, the mode, and whether there is a second output."""

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.compiler.values import select
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.linalg.batches import Batch, Group, Stack
from onnx_ferry.ops.kernels.linalg.matrices import Matrix, identity
from onnx_ferry.ops.kernels.linalg.reflections import apply_column_reflectors, reduce_column


@entry_point
def main(call: Call, element: Type, mode: str, has_second: bool) -> None:
    a = Stack.of(call, 0, element)
    batch, m, n, is_raw = Batch(call, a), a.rows, a.columns, mode == "raw"
    inner = minimum(m, n) if mode == "reduced" else m
    first = batch.output(0, element, inner, n)
    if has_second:
        second = batch.output(1, element, *([minimum(m, n)] if is_raw else [m, inner]))

    def factor(group: Group, r: Matrix, taus: Matrix, q: Matrix | None = None) -> None:
        group.load(a, r)
        count = minimum(m - 1, n)  # A column of one element needs no reflection.
        for k in loop(count):
            taus[0, k] = reduce_column(r, k)
        if q is not None:
            q.fill(identity)
            apply_column_reflectors(r, taus.row(0), count, q, is_identity=True)
            group.store(q, second)
        elif has_second:
            taus.fill(lambda _, k: select(k < count, taus[0, k], 0.0))
            group.store(taus, second)
        if not is_raw:
            r.corner(inner, n).clear_lower()
        group.store(r.corner(inner, n), first)

    batch.run(factor, [(m, n), (1, minimum(m, n)), *[(m, inner)] * (has_second and not is_raw)])
