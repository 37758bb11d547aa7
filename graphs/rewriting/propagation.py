"""The types that follow from a model's inputs and constants, whatever its file says of them.

onnxruntime checks the ranks and fixed sizes of what it is fed, but not that sizes of one name are
equal. So each unknown size gets a symbol of its own, and two are equal only if their symbols are.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.building.inference import Signature, checked_call, schema_of
from onnx_ferry.graphs.operator import DATA_DEPENDENT, OPSET
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.evaluator import evaluate
from onnx_ferry.graphs.rewriting.inspection import (
    bodies_of,
    constant_tensor,
    operator_on,
    original,
    shape_of,
    type_of,
)
from onnx_ferry.graphs.types import shape_arithmetic
from onnx_ferry.graphs.types.disputes import undisputed
from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES
from onnx_ferry.graphs.types.tensor_type import (
    Array,
    Dim,
    TensorType,
    ValueType,
    intersect_shapes,
    static,
    unite_shapes,
)
from onnx_ferry.graphs.value import Value

_ML_DOMAIN: Final = "ai.onnx.ml"
_MOST_ELEMENTS: Final = 4096
"""Of a value whose contents are followed. That is for sizes and settings, not for weights."""
_EXACT: Final = RESHAPES.union(
    """
    Abs Add And Cast Ceil Concat ConstantOfShape Div Equal Expand Floor Gather Greater
    GreaterOrEqual Less LessOrEqual Mul Neg Not Or Range Slice Split Sqrt Sub Tile Transpose
    """.split()
)
"""For these, the evaluator gives the very bits that onnxruntime does."""
_EXACT_ON_INTEGERS: Final = _EXACT | {"Max", "Min", "Mod", "ReduceProd", "Where"}
_CONVOLUTIONS: Final = ("Conv", "ConvTranspose")
_MOST_BROADCAST_SYMBOLS: Final = 8


@dataclass
class Proof:
    values: dict[ir.Value, Value] = field(default_factory=dict)
    """The inputs of graphs and the outputs of nodes, each with its type and any known contents."""
    obstacles: dict[ir.Node, str] = field(default_factory=dict)
    """For each node that no rule covers, why not. If it is invalid, a runtime will say so too."""


def prove_types(model: ir.Model, *, trusting: bool = False) -> Proof:
    """This changes nothing. Nodes of ours should hold their operators.

    A file is believed in just two things: the element types after a node that has no rule, and
    the rank that a node of ours reads, on which its portable body relies as well. Who is about
    to add such nodes, which check their inputs, may be `trusting`: of any stated rank where none
    follows, and of the inputs' names for their sizes.
    """
    propagation = _Propagation(model, trusting)
    propagation.graph(model.graph, [propagation.port_type(x) for x in model.graph.inputs])
    return propagation.proof


def infer_node(node: ir.Node, inputs: Sequence[Value | None], editor: Editor) -> list[Value]:
    """What follows for the outputs of a node without bodies. Refused if the node is invalid."""
    if operator := operator_on(node):
        types = operator.infer([x.type for x in inputs if x is not None])
        types = [x.with_dim(DATA_DEPENDENT, None) for x in types]
        return [Value(editor, *pair) for pair in zip(node.outputs, types, strict=True)]
    op_type, domain = node.op_type, node.domain
    opset = editor.model.opset_imports.get(domain, 1) if domain else node.version or editor.opset
    attributes = (ir.serde.serialize_attribute(x) for x in node.attributes.data.values())
    serialized = tuple(item.SerializeToString() for item in attributes)
    call = checked_call(
        Signature(op_type, opset, serialized, len(node.outputs), True, domain), inputs
    )
    results = [Value(editor, *pair) for pair in zip(node.outputs, call.types, strict=True)]
    is_plain = not domain and all(x is None or x.is_tensor for x in (*inputs, *results))
    for result in results:
        if result.is_tensor and (shape := result.type.shape) is not None:
            trusted = undisputed(op_type, inputs, call.values, shape) if is_plain else None
            result.value_type = TensorType(result.dtype, trusted)
    if is_plain and (opset >= OPSET or _is_current(node)):
        _follow_contents(op_type, inputs, call.values, results)
    return results


def _is_current(node: ir.Node) -> bool:
    """Whether it has no attribute that became an input, which the evaluator would overlook."""
    return node.attributes.keys() <= schema_of(node.op_type, OPSET).attributes.keys()


def _follow_contents(
    op_type: str,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    results: list[Value],
) -> None:
    first, given = results[0], [x for x in inputs if x is not None]
    if op_type in ("Shape", "Size") and given[0].type.shape == ():
        return  # onnxruntime takes any array for an input that is stated to be a scalar.
    if shape := shape_arithmetic.shape(op_type, inputs, attributes):
        first.value_type = TensorType(first.dtype, intersect_shapes(first.type.shape, shape))
    types = [x.type for x in (*given, *results)]
    kinds = {x.dtype.char if x.dtype == np.float16 else x.dtype.kind for x in types}
    is_exact = op_type in (_EXACT if "f" in kinds else _EXACT_ON_INTEGERS) and kinds <= {*"bif"}
    is_exact |= first.type.size == 0 and len(results) == 1
    is_small = is_exact and all(x.size is not None and x.size <= _MOST_ELEMENTS for x in types)
    arrays: Sequence[Array] | None = None
    if is_small and all(x.constant is not None for x in given):
        operands = [None if x is None else x.constant for x in inputs]
        arrays = evaluate(op_type, operands, attributes, types[len(given) :])
    elif (dims := shape_arithmetic.contents(op_type, inputs, attributes, first.type)) is not None:
        first.dims = dims
        arrays = None if static(list(dims.flat)) is None else [dims.astype(first.dtype)]
    for result, array in zip(results, arrays or (), strict=False):
        result.constant, result.dims = array, None


class _Propagation:
    def __init__(self, model: ir.Model, trusting: bool) -> None:
        self.proof, self._editor, self._trusting = Proof(), Editor(model), trusting
        self._symbols: Counter[str] = Counter()
        self._broadcast_from: dict[Dim, frozenset[Dim]] = {}
        self._broadcast_to: dict[frozenset[Dim], Dim] = {}
        self._carried: dict[ir.Node, list[ValueType]] = {}

    def port_type(self, port: ir.Value) -> ValueType:
        known = type_of(port)
        if not isinstance(known, TensorType) or known.shape is None:
            return known
        dims = (unique_name(x, self._symbols) if isinstance(x, str) else x for x in known.shape)
        own = TensorType(known.dtype, tuple(dims))
        return known if self._trusting else own

    def graph(self, graph: ir.Graph, parameters: Sequence[ValueType]) -> list[ValueType]:
        if len(parameters) != len(graph.inputs):
            raise FerryError(f"its body must have {len(parameters)} inputs")
        for value, known in zip(graph.inputs, parameters, strict=True):
            self._record(Value(self._editor, value, known))
        for node in graph:
            if node.op_type != "Constant" or node.domain:
                self._node(node)
        return [self._value(value).value_type for value in graph.outputs]

    def _value(self, value: ir.Value) -> Value:
        known = self.proof.values.get(value)
        return self._editor.lookup(value) if known is None else known

    def _record(self, value: Value) -> None:
        if not value.is_tensor and isinstance(stated := type_of(value.ir), TensorType):
            value.value_type = TensorType(stated.dtype, None)
        if value.is_tensor and None in (shape := value.type.shape or ()):
            named = (unique_name("size", self._symbols) if x is None else x for x in shape)
            value.value_type = TensorType(value.dtype, tuple(named))
        self.proof.values[value.ir] = value

    def _node(self, node: ir.Node) -> None:
        inputs = [None if x is None else self._value(x) for x in node.inputs]
        self.proof.obstacles.pop(node, None)  # In a loop, it is seen again.
        try:
            results = self._results(node, inputs)
        except FerryError as error:
            self.proof.obstacles[node] = str(error)
            results = [Value(self._editor, x, _unknown(x)) for x in node.outputs]
            for body in bodies_of(node):
                self.graph(body, [*map(_unknown, body.inputs)])
        for result in results:
            self._record(result)
            if self._trusting and result.is_tensor:
                self._with_stated_rank(result)

    def _results(self, node: ir.Node, inputs: Sequence[Value | None]) -> list[Value]:
        given = [x for x in inputs if x is not None]
        if operator_on(node):
            return infer_node(node, [*map(self._with_stated_rank, given)], self._editor)
        if node.domain not in ("", _ML_DOMAIN):
            raise FerryError(f"we don't know the domain {node.domain!r}")
        if bodies_of(node):
            return self._control_flow(node, inputs)
        if not all(x.is_tensor for x in given):
            self.proof.obstacles[node] = "it reads a value that is no tensor of a known type"
        elif node.op_type == "Range" and any(x.type.shape for x in given):
            # onnxruntime minds only once it has folded them.
            self.proof.obstacles[node] = "its inputs should be scalars"
        elif node.op_type in _CONVOLUTIONS and len(given) > 1 and given[0].type.shape is None:
            inputs = [_with_rank_of(*given[:2]), *inputs[1:]]
        results = infer_node(node, inputs, self._editor)
        if node in self.proof.obstacles:
            return results
        if node.op_type in ELEMENTWISE:
            self._name_broadcast(results[0], given)
        elif node.op_type == "MatMul" and all(len(x.type.shape or ()) > 1 for x in given):
            self._name_broadcast(results[0], given, end=-2)
        return results

    def _with_stated_rank(self, value: Value) -> Value:
        if not value.is_tensor:
            raise FerryError(
                f"the type of {value.ir.name!r} can't be inferred; give it a value_info"
            )
        if value.type.shape is None and (stated := shape_of(value.ir)) is not None:
            value.value_type = TensorType(value.dtype, (None,) * len(stated))
            self._record(value)
        return value

    def _name_broadcast(self, result: Value, inputs: Sequence[Value], end: int = 0) -> None:
        """Sizes that broadcast from the same symbols are equal, as after `(a + b) * a`."""
        if not result.is_tensor or None not in (sizes := list(result.type.shape or ())):
            return
        for axis in (axis for axis in range(-len(sizes), end) if sizes[axis] is None):
            met = (x.shape[axis] for x in inputs if len(x.type.shape or ()) >= -axis)
            parts = frozenset().union(*(self._broadcast_from.get(x, {x}) for x in met if x != 1))
            if 1 < len(parts) <= _MOST_BROADCAST_SYMBOLS and None not in parts:
                symbol = self._broadcast_to.setdefault(parts, unique_name("size", self._symbols))
                sizes[axis], self._broadcast_from[symbol] = symbol, parts
        result.value_type = TensorType(result.dtype, tuple(sizes))

    def _control_flow(self, node: ir.Node, inputs: Sequence[Value | None]) -> list[Value]:
        given = [x.value_type for x in inputs[2 * (node.op_type == "Loop") :] if x is not None]
        if node.op_type == "If" and len(bodies_of(node)) == 2 and inputs[0] is not None:
            types = self._if(node, inputs[0].constant)
        elif node.op_type == "Loop" and min(len(inputs), len(bodies_of(node)[0].inputs)) >= 2:
            types = self._loop(node, given)
        elif node.op_type == "Scan" and (node.version or self._editor.opset) >= 9:
            types = self._scan(node, given)
        else:
            raise FerryError("we can't follow its body")
        if len(types) != len(node.outputs):
            raise FerryError("its body has another number of outputs")
        return [Value(self._editor, *pair) for pair in zip(node.outputs, types, strict=True)]

    def _if(self, node: ir.Node, flag: Array | None) -> list[ValueType]:
        bodies = (node.attributes[f"{name}_branch"].as_graph() for name in ("then", "else"))
        then, otherwise = (self.graph(body, []) for body in bodies)
        if flag is not None and flag.size == 1:
            return then if flag.item() else otherwise
        return [*map(_united, then, otherwise)]

    def _loop(self, node: ir.Node, state: list[ValueType]) -> list[ValueType]:
        (body,) = bodies_of(node)
        # onnxruntime gives the count and the condition as scalars or vectors, as the body states.
        count, flag = (
            TensorType(np.dtype(dtype), None if x.shape is None else (1,) * len(x.shape))
            for dtype, x in zip((np.int64, np.bool_), body.inputs, strict=False)
        )
        (_, *state), stacked = self._iterate(node, [count], [flag, *state], [])
        return state + [_stacked(x, fixed_turns(node)) for x in stacked]

    def _scan(self, node: ir.Node, inputs: list[ValueType]) -> list[ValueType]:
        carried = len(inputs) - node.attributes["num_scan_inputs"].as_int()
        if any(any(x.value) for name, x in node.attributes.items() if name.endswith("_axes")):
            raise FerryError("it scans along another axis than the first")
        rows = [
            TensorType(x.dtype, x.shape and x.shape[1:]) if isinstance(x, TensorType) else x
            for x in inputs[carried:]
        ]
        state, stacked = self._iterate(node, [], inputs[:carried], rows)
        first = inputs[-1].shape if isinstance(inputs[-1], TensorType) else None
        return state + [_stacked(x, first[0] if first else None) for x in stacked]

    def _iterate(
        self, node: ir.Node, before: list[ValueType], state: list[ValueType], after: list[ValueType]
    ) -> tuple[list[ValueType], list[ValueType]]:
        """The types of the state in every turn, and of what else a turn gives."""
        # What an earlier visit gave up stays so, or nested loops would take exponential time.
        state = [*map(_no_more_than, state, self._carried.get(node, state))]
        while True:
            results = self.graph(bodies_of(node)[0], [*before, *state, *after])
            if len(results) < len(state):
                raise FerryError("its body has too few outputs")
            if (widened := [*map(_united, state, results)]) == state:
                self._carried[node] = state
                return state, results[len(state) :]
            state = widened


def fixed_turns(loop: ir.Node) -> int | None:
    """How often a Loop runs, if it has a constant count and no way to stop early."""
    count, start = map(constant_tensor, loop.inputs[:2])
    if count is None or count.size != 1 or (loop.inputs[1] is not None and not _is_true(start)):
        return None
    return max(int(count.numpy().item()), 0) if never_stops(bodies_of(loop)[0]) else None


def never_stops(body: ir.Graph) -> bool:
    """Whether a Loop's body passes its condition on, or gives true."""
    flag = original(body.outputs[0])
    return flag is body.inputs[1] or _is_true(constant_tensor(flag))


def _with_rank_of(x: Value, weights: Value) -> Value:
    """A convolution fails on any other. So one lost rank doesn't cost the rest of a network."""
    shape = weights.type.shape
    return Value(x.builder, x.ir, TensorType(x.dtype, shape and (None,) * len(shape)))


def _is_true(tensor: ir.TensorProtocol | None) -> bool:
    return tensor is not None and bool(tensor.numpy().all())


def _unknown(value: ir.Value) -> ValueType:
    """A sequence keeps its stated type, from which only element types are ever taken."""
    stated = type_of(value)
    return onnx.TypeProto() if isinstance(stated, TensorType) else stated


def _united(first: ValueType, second: ValueType) -> ValueType:
    if not isinstance(first, TensorType):
        return first
    other = second.shape if isinstance(second, TensorType) else None
    return TensorType(first.dtype, unite_shapes(first.shape, other))


def _no_more_than(known: ValueType, before: ValueType) -> ValueType:
    if not isinstance(known, TensorType) or not isinstance(before, TensorType):
        return known
    if known.shape is None or before.shape is None or len(known.shape) != len(before.shape):
        return TensorType(known.dtype, None)
    pairs = zip(known.shape, before.shape, strict=True)
    return TensorType(known.dtype, tuple(None if old is None else new for new, old in pairs))


def _stacked(row: ValueType, count: Dim) -> ValueType:
    if not isinstance(row, TensorType) or row.shape is None:
        return row
    # With no rows, onnxruntime has only fixed sizes to go by.
    is_filled = isinstance(count, int) and count > 0
    sizes = (x if is_filled or isinstance(x, int) else None for x in row.shape)
    return TensorType(row.dtype, (count, *sizes))
