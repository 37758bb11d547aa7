"""Weights in a saved file, in as few bytes as give their very bits back.

Passes see weights as the layers read them. Only the finished model holds a smaller form, behind
standard nodes that any runtime folds as it loads. DequantizeLinear is not among them, since
onnxruntime would fuse it into a kernel that rounds the other factor too.
"""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.files.export import IS_TYPED_KEY
from onnx_ferry.graphs.files.origins import Fingerprint, fingerprint, origin_of
from onnx_ferry.graphs.rewriting.inspection import all_values
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, Array, DType, element_code

UNPACKING: Final = "unpack_weights"
"""How the name of each such node starts."""
_INT32: Final = np.dtype(np.int32)
_MOST_ORDERS: Final = 120
_STEP_BYTES: Final = 128
"""About what a node takes in the file."""
_LEAST_BYTES: Final = 512
_SAMPLE: Final = 2048
"""So many elements rule most forms out."""
_NARROWER: Final[dict[str, list[DType]]] = {
    "f": [*map(np.dtype, ("i1", "u1", "f2", "i2")), BFLOAT16, np.dtype("f4")],
    "i": [*map(np.dtype, ("i1", "u1", "i2", "i4"))],
}


@dataclass(frozen=True)
class _Step:
    op_type: str
    inputs: Sequence[_Form]
    attributes: Mapping[str, Any] = field(default_factory=dict)


_Form: TypeAlias = Array | ir.Value | _Step


def pack(model: ir.Model) -> None:
    """Put a smaller form, if there is one, in the place of each weight. It keeps its name."""
    graph, writer = model.graph, _Writer(model)
    new: ir.Value
    earlier: dict[Fingerprint, tuple[ir.Value, Array]] = {}
    for name, old in list(graph.initializers.items()):
        tensor = old.const_value
        if tensor is None or old.is_graph_input() or old.is_graph_output():
            continue
        if tensor.dtype.is_string() or tensor.nbytes < _LEAST_BYTES or tensor.dtype.itemsize > 8:
            continue
        weights: Array = tensor.numpy()
        new = old
        key = fingerprint(weights)
        shared = _rearranged(*earlier[key], weights) if key in earlier else None
        if (form := shared or _smallest(weights)) is not weights:
            new = writer.write(form)
            old.replace_all_uses_with(new)
            del graph.initializers[name]
            if isinstance(form, _Step):
                new.name = name
        earlier.setdefault(key, (new, weights))
    if writer.nodes:
        graph.insert_before(graph[0], writer.nodes)
        model.meta.pop(IS_TYPED_KEY, None)


class _Writer:
    """Turns forms into nodes, and stores equal arrays once."""

    def __init__(self, model: ir.Model) -> None:
        self.nodes: list[ir.Node] = []
        self._graph = model.graph
        self._names = Counter(x.name or "" for x in all_values(model))
        self._names.update(node.name or "" for node in model.graph.all_nodes())
        self._stored: dict[tuple[DType, tuple[int, ...], bytes], ir.Value] = {}

    def write(self, form: _Form) -> ir.Value:
        if isinstance(form, ir.Value):
            return form
        if isinstance(form, _Step):
            inputs, name = [*map(self.write, form.inputs)], unique_name(UNPACKING, self._names)
            y = ir.val(unique_name("u", self._names))
            self.nodes.append(
                ir.node(form.op_type, inputs, form.attributes, outputs=[y], name=name)
            )
            return y
        key = form.dtype, form.shape, hashlib.sha256(form.tobytes()).digest()
        if key not in self._stored:
            name = unique_name("packed", self._names)
            self._stored[key] = ir.Value(name=name, const_value=ir.Tensor(form))
            self._graph.register_initializer(self._stored[key])
        return self._stored[key]


def _rearranged(form: _Form, held: Array, x: Array) -> _Form | None:
    """`form`, which gives `held`, transposed and reshaped so that it gives `x`."""
    for order in itertools.islice(itertools.permutations(range(held.ndim)), _MOST_ORDERS):
        moved = held.transpose(order)
        if _same(_sample(moved), _sample(x)) and _same(moved.reshape(x.shape), x):
            if list(order) != sorted(order):
                form = _Step("Transpose", [form], {"perm": order})
            return form if moved.shape == x.shape else _reshaped(form, x.shape)
    return None


def _smallest(x: Array) -> _Form:
    if x.nbytes < _LEAST_BYTES or x.dtype.kind not in "fiu":
        return x
    ways = _narrowed, _indexed, _recomputed, _halved, _sparse, _summed
    with np.errstate(all="ignore"):
        forms = [form for way in ways for form in way(x)]
    best = min(forms, key=_bytes, default=x)
    return best if _bytes(best) < 0.8 * x.nbytes else x


def _bytes(form: _Form) -> int:
    if isinstance(form, _Step):
        return _STEP_BYTES + sum(map(_bytes, form.inputs))
    return 0 if isinstance(form, ir.Value) else form.nbytes


def _narrowed(x: Array) -> Iterator[_Form]:
    """In a narrower type that holds every element."""
    for dtype in _NARROWER.get(x.dtype.kind, ()):
        if dtype.itemsize < x.itemsize and all(
            _same(part.astype(dtype).astype(x.dtype), part) and not np.isnan(part).any()
            for part in (_sample(x), x)
        ):
            yield _cast(_smallest(x.astype(dtype)), x.dtype)
            return


def _indexed(x: Array) -> Iterator[_Form]:
    """As bytes that each pick a row of a table: one of 256 numbers, two of 16, or four of 4.

    ONNX's own int4 would need a newer onnxruntime.
    """
    most = 16 if x.itemsize == 1 else 256
    if np.unique(_bits(_sample(x))).size > most or (known := np.unique(_bits(x))).size > most:
        return
    width = next(n for n in (2, 4, 8) if known.size <= 2**n and not x.size % (8 // n))
    shifts = np.arange(0, 8, width, dtype=np.uint8)
    places = np.searchsorted(known, _bits(x)).astype(np.uint8).reshape(-1, shifts.size)
    codes = np.bitwise_or.reduce(places << shifts, axis=1)
    rows = (np.arange(int(codes.max()) + 1)[:, None] >> shifts) % 2**width
    table = known.take(rows, mode="clip").view(x.dtype)
    held = min([table, *_narrowed(table)], key=_bytes)
    yield _reshaped(_Step("Gather", [held, _cast(codes, _INT32)]), x.shape)


def _recomputed(x: Array) -> Iterator[_Form]:
    """By the arithmetic that it came from."""
    with origin_of(x) as origin:
        if origin is None:
            return
        source, result, real = origin.source, origin.result, origin.arithmetic[0][1].dtype
        if source.dtype == np.uint16 and not any(y.ndim for _, y in origin.arithmetic):
            # Under one scale any order will do, such as that of an LSTM's gates.
            known, firsts = np.unique(_bits(result), return_index=True)
            places = firsts.take(np.searchsorted(known, _bits(x)), mode="clip")
            source, result = source.take(places), result.take(places)
        form = _smallest(source)
    if source.dtype.kind in "iu":
        # OpenVINO takes a Cast straight from bytes as leave to quantize the other factor too.
        form = _cast(form, _INT32)
    form = form if source.dtype == real else _cast(form, real)
    for op_type, operand in origin.arithmetic:
        form = _Step(op_type, [form, _smallest(operand)])
    form = form if real == x.dtype else _cast(form, x.dtype)
    if (moved := _rearranged(form, result, x)) is not None:
        yield moved


def _halved(x: Array) -> Iterator[_Form]:
    """Each direction of a recurrent layer has a scale of its own."""
    if x.ndim == 3 and len(x) == 2:
        yield _Step("Concat", [_smallest(x[:1]), _smallest(x[1:])], {"axis": 0})


def _sparse(x: Array) -> Iterator[_Form]:
    """As what isn't zero, and the distance from each to the next, which a byte must hold."""
    if np.count_nonzero(_sample(x)) > 0.6 * _sample(x).size or x.size >= 2**31:
        return
    kept = _bits(x).ravel() != 0
    kept[::255] = True
    places = np.flatnonzero(kept)
    if places.size < 0.6 * x.size:
        zeros = _Step("Expand", [np.zeros((), x.dtype), np.array([x.size], np.int64)])
        gaps = np.diff(places, prepend=0).astype(np.uint8)
        inputs = [zeros, _running_sum(_cast(_smallest(gaps), _INT32)), _smallest(x.ravel()[places])]
        yield _reshaped(_Step("ScatterElements", inputs), x.shape)


def _summed(x: Array) -> Iterator[_Form]:
    """A function's table or a run of indices, as its increments, which are few or mostly zero."""
    if x.dtype.kind == "i" and x.ndim == 1 and max(-int(x.min()), int(x.max())) < 2**24:
        increments = np.diff(x.astype(np.int32), prepend=np.int32(0))
        for form in (*_indexed(increments), *_sparse(increments)):
            yield _cast(_running_sum(form), x.dtype)


def _running_sum(form: _Form) -> _Step:
    return _Step("CumSum", [form, np.zeros((), np.int64)])


def _cast(form: _Form, dtype: DType) -> _Step:
    return _Step("Cast", [form], {"to": element_code(dtype)})


def _reshaped(form: _Form, shape: Sequence[int]) -> _Step:
    return _Step("Reshape", [form, np.array(shape, np.int64)])


def _sample(x: Array) -> Array:
    return np.asarray(x.flat[:: x.size // _SAMPLE | 1])


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _same(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype and np.array_equal(_bits(a), _bits(b))
