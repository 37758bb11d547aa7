"""The kernel around a translated function: it passes the tensors, and holds the results to the
shape rule."""

import operator
from collections.abc import Sequence
from itertools import count
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import with_gaps
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.ops.compiler.codegen import compile_module
from onnx_ferry.ops.compiler.control import return_, when
from onnx_ferry.ops.compiler.functions import c_function, call_c, call_void, external
from onnx_ferry.ops.compiler.memory import Pointer, Record, clear, stack, table
from onnx_ferry.ops.compiler.processor import Processor
from onnx_ferry.ops.compiler.types import address, f64, u8
from onnx_ferry.ops.compiler.values import Value, as_value, variable
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, TENSOR
from onnx_ferry.ops.kernels.host import Call, fail
from onnx_ferry.ops.user.results import check_results, listed
from onnx_ferry.ops.user.shapes import Output
from onnx_ferry.ops.user.sizes import Expression
from onnx_ferry.ops.user.snapshot import Snapshot
from onnx_ferry.ops.user.specialization import Specialization, each_setting, unsized
from onnx_ferry.ops.user.translation import arrays, library, scalars
from onnx_ferry.ops.user.translation.kernel import HEAP, Translation, free_all, kernel, require
from onnx_ferry.ops.user.translation.objects import (
    Number,
    Shaped,
    Strided,
    UnsupportedError,
    is_number,
    kind_of,
    numpy_kind,
    register,
)
from onnx_ferry.ops.user.translation.parallel import ParallelInterpreter

_ANY_SIZE: Final = -1
_MOST_EMBEDDED_BYTES: Final = 1 << 20


def object_code(
    snapshot: Snapshot, wanted: Specialization, symbol: str, processor: Processor
) -> tuple[bytes, dict[str, list[Any]]]:
    """The object file, and its `Translation`'s loops and warnings. Raises `UnsupportedError`."""
    notes: dict[str, Any] = {"loops": [], "warnings": []}

    def run(argument: Value, heap: Value) -> None:
        records = Record(Pointer(argument), CALL), Record(Pointer(heap), HEAP)
        translation = Translation(wanted.name, *records, wanted.bounds_check, wanted.exact, **notes)
        with translation.staging():
            _Entry(translation, snapshot, wanted).run()

    def main(argument: Value) -> None:
        clear(heap := stack(u8, HEAP.itemsize), HEAP.itemsize)
        call_void(c_function(run, address, address), argument, heap)
        free_all(Record(heap, HEAP))

    return compile_module(lambda: c_function(main, address, export=symbol), processor), notes


class _Entry:
    def __init__(self, kernel: Translation, snapshot: Snapshot, wanted: Specialization) -> None:
        self._kernel, self._snapshot, self._wanted = kernel, snapshot, wanted
        self._call, self._outputs = Call(kernel.call), _outputs(wanted)
        self._embedded: dict[int, Strided] = {}
        self._misfits: list[str] = []
        self._returns = False

    def run(self) -> None:
        function, numbers = self._snapshot.function, count()
        places = count(len(self._wanted.inputs))

        def setting(x: Any) -> Any:
            if isinstance(x, TensorType):
                return self._input(next(places), x)
            if not isinstance(x, type):
                return x
            word = self._call.parameters[next(numbers)]
            return Number(x, word.view(f64) if x is float else word.to(register(x)))

        try:
            inputs = [self._input(index, x) for index, x in enumerate(self._wanted.inputs)]
            self._kinds = [numpy_kind(x.dtype) for x in self._outputs]
            settings = each_setting(self._wanted.settings, setting)
        except UnsupportedError as error:
            raise error.at(function.__code__, function.__code__.co_firstlineno) from None
        self._expected = _expected_shapes(self._call, self._wanted)
        self._lend_output()
        self._first_global, arguments = next(places), with_gaps(inputs, self._wanted.absent)
        ParallelInterpreter(self._finish, self._global_array).run(function, *arguments, **settings)
        if self._misfits and not self._returns:
            raise UnsupportedError(self._misfits[0])

    def _input(self, index: int, stated: TensorType, ordered: bool = True) -> Strided:
        call = Call(kernel().call)  # It may be a task's.
        tensor, dims = call.input(index), stated.shape or ()
        misdeclared = f"{self._wanted.name}: the model misstates the shape of input {index}"
        call.require(tensor.rank == len(dims), misdeclared)
        shape = [tensor.shape[axis] for axis in range(len(dims))]
        for size, dim in zip(shape, dims, strict=True):
            if isinstance(dim, int):
                call.require(size == dim, misdeclared)
        return arrays.borrowed(numpy_kind(stated.dtype), shape, tensor.data, ordered)

    def _global_array(self, x: Array) -> Strided:
        places = [index for index, other in enumerate(self._snapshot.arrays) if other is x]
        kind, ordered = numpy_kind(x.dtype), x.flags.c_contiguous
        if not self._wanted.embeds_arrays:
            (stated,) = unsized([TensorType(x.dtype, x.shape)])
            return self._input(self._first_global + places[0], stated, ordered)
        if x.nbytes > _MOST_EMBEDDED_BYTES:
            raise UnsupportedError("a global array of over 1 MB, which belongs in an input")
        if id(x) not in self._embedded:
            shape = list(map(as_value, x.shape))
            self._embedded[id(x)] = arrays.borrowed(kind, shape, table(x), ordered)
        return self._embedded[id(x)]

    def _lend_output(self) -> None:
        """Only a single output is lent: of two, each result might land in the other's place."""
        shapes = [case.outputs[0].shape for case in self._wanted.cases if case.outputs]
        self._output = None
        if len(self._outputs) == 1 and all(x is not None and None not in x for x in shapes):
            size = arrays.checked_size(self._expected[0]) * self._outputs[0].dtype.itemsize
            self._output = self._new_output(0, self._expected[0], size)
            self._kernel.heap.update(output=self._output, output_size=size)

    def _new_output(self, index: int, shape: Sequence[Value], size: Value) -> Pointer:
        """A host that makes no outputs is given memory to free."""
        with when(self._kernel.call["allocate_output"] == 0):
            tensor = self._kernel.call.follow("outputs", TENSOR) + index
            tensor["data"], tensor["rank"] = call_c(external("malloc"), size + 1), len(shape)
            require(tensor["data"] != 0, "MemoryError")
        sizes = self._kernel.scratch("sizes", len(shape))
        for axis, length in enumerate(shape):
            sizes[axis] = length
        return self._call.output(index, sizes, len(shape))

    def _finish(self, result: Any) -> None:
        items = listed(result, len(self._outputs))
        try:
            if any(item is None for item in items):
                raise FerryError("must return arrays or numbers, got None")
            results = [self._result(index, item, len(items)) for index, item in enumerate(items)]
            found = [TensorType(np.dtype(x.kind), (None,) * x.ndim) for x in results]
            check_results(found, [TensorType(x.dtype, x.unsized) for x in self._outputs])
        except UnsupportedError:
            raise
        except FerryError as error:  # Perhaps only on a way that is never taken.
            self._misfits.append(str(error))
            require(False, str(error))
            return
        self._returns = True
        self._kernel.end_step(results)
        for index, (x, expected) in enumerate(zip(results, self._expected, strict=True)):
            for axis, size in enumerate(expected):
                self._call.require(
                    (size == _ANY_SIZE) | (size == x.shape[axis]),
                    f"{self._wanted.name}: axis {axis} of output {index} has size {{}}, "
                    "but the shape rule says {}",
                    x.shape[axis],
                    size,
                )
        for index, x in enumerate(results):
            size = arrays.product(x.shape) * np.dtype(x.kind).itemsize
            target = self._output or self._new_output(index, x.shape, size)
            with when((target.word != x.pointer.word) & (size > 0)):
                call_void(external("memmove"), target, x.pointer, size)
        return_()

    def _result(self, index: int, item: Any, count: int) -> Strided:
        if is_number(item) and kind_of(item) in (int, float) and count == len(self._kinds):
            kind = self._kinds[index]  # Python's own numbers have no width, and take the rule's.
            if np.result_type(kind_of(item)(0), kind) == kind:
                item = Number(kind, scalars.converted(item, kind))
        x = item if isinstance(item, Shaped) else library.FUNCTIONS[np.asarray](item)
        return arrays.dense(x)


def _outputs(wanted: Specialization) -> tuple[Output, ...]:
    return next(case.outputs for case in wanted.cases if case.outputs)


def _expected_shapes(call: Call, wanted: Specialization) -> list[list[Value]]:
    shapes = [[variable(_ANY_SIZE) for _ in x.shape or ()] for x in _outputs(wanted)]
    for case in wanted.cases:
        met = (_evaluate(call, condition) == answer for condition, answer in case.conditions)
        with when(arrays.every(met)):
            if case.refusal:
                text = f"{wanted.name}: {case.refusal}".replace("{}", "{ }").encode()
                fail(call.record, text[: MESSAGE_BYTES - 1].decode(errors="ignore"))
                return_()
            for shape, output in zip(shapes, case.outputs, strict=False):
                for slot, size in zip(shape, output.shape or (), strict=True):
                    if size is not None:
                        slot.set(_evaluate(call, size))
                        message = f"{wanted.name}: the shape rule gives the size {{}}"
                        call.require(slot >= 0, message, slot)
    return shapes


def _evaluate(call: Call, expression: Expression) -> Value:
    if isinstance(expression, int):
        return as_value(expression)
    name, left, right = expression
    if name == "size":
        return call.input(_evaluate(call, left)).shape[_evaluate(call, right)]
    a, b = _evaluate(call, left), _evaluate(call, right)
    if name in ("floordiv", "mod"):  # Cases that don't apply are evaluated too, so none may trap.
        return scalars.floor_divmod(a, b)[name == "mod"]
    result: Value = getattr(operator, name)(a, b)
    return result
