"""A model file of any format, opened so that the tensors inside it can be read."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.cli.runner import Runner
from onnx_ferry.converters.driver import build_graph, finish_model
from onnx_ferry.converters.editing import edited
from onnx_ferry.converters.formats import parse_source
from onnx_ferry.converters.notes import UNSIGNED, from_metadata, noted_quantization
from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.sniffing import is_bundle, is_onnx, read_file
from onnx_ferry.converters.source import SourceGraph, TensorKey, reachable
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.files.saving import save_model, scratch_folder
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import (
    all_nodes,
    all_values,
    constant_tensor,
    dependencies,
    type_of,
)
from onnx_ferry.graphs.rewriting.qdq import stated_quantization
from onnx_ferry.graphs.rewriting.unpacking import unpack
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, TensorType, as_shape
from onnx_ferry.passes.preparing import proven_types
from onnx_ferry.runtime.compiling import MODEL_FILE, is_compiled

_QUANTIZED: Final = re.compile("uantize|Integer|QLinear|Rescale|NBits")
_MAY_GIVE_NO_TENSOR: Final = re.compile("Sequence|Optional|ZipMap|^(Identity|If|Loop)$")
_MOVES: Final = re.compile("transpose|reshape|quant", re.IGNORECASE)

Run = Callable[[Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class Probe:
    name: str
    operator: str
    type: TensorType | None
    """An unsigned one, where a signed type holds the bits of unsigned numbers."""
    grid: Quantization | None = None
    """What its integers stand for; or for floats, the integers that they come from or go to."""
    rounded: "Probe | None" = None
    """What a QuantizeLinear makes of it, if nothing else reads it. A clamp may lie only there."""

    @property
    def is_integer(self) -> bool:
        return self.type is not None and self.type.dtype.kind in "iu"

    @property
    def is_narrow(self) -> bool:
        """Whether it has a type that numbers are quantized to."""
        return self.is_integer and self.type is not None and self.type.dtype.itemsize <= 2


@dataclass(frozen=True)
class Probed:
    path: Path
    inputs: Mapping[str, Probe]
    """Those without a default."""
    tensors: Mapping[str, Probe]
    """The outputs and all that is computed from the inputs, in order."""
    outputs: Sequence[str]
    is_quantized: bool
    """Whether it computes in integers."""
    is_qdq: bool
    """Whether it has layers whose rounding is up to the runtime."""
    file: Path | None
    """What runs as it is, unless the model is a source."""
    exposing: Callable[[Collection[str]], ir.Model]
    has_quantized_weights: bool = False
    """Only a source says so."""

    @property
    def is_compiled(self) -> bool:
        return is_compiled(self.path)

    @property
    def has_scales(self) -> bool:
        return any(x.grid for x in self.tensors.values())

    @property
    def is_hybrid(self) -> bool:
        """Whether it finds its activations' scales as it runs."""
        return self.is_quantized and self.has_quantized_weights and not self.has_scales

    def weights(self) -> Array:
        """The numbers of all float constants."""
        unpack(model := self.exposing(()).clone())
        tensors = (constant_tensor(x) for x in all_values(model))
        arrays = [
            x.numpy().ravel() for x in tensors if x is not None and x.dtype.is_floating_point()
        ]
        return np.concatenate([np.empty(0), *arrays], dtype=np.float32, casting="unsafe")

    def open(self, inner: Collection[str] = (), kernels: bool = True) -> Run:
        """What gives the outputs and these tensors. No kernel can be fused across one of them."""
        inner = [name for name in dict.fromkeys(inner) if name not in self.outputs]
        if self.file and not inner:
            runner = Runner(self.path, self.file, kernels)
        else:
            with scratch_folder() as folder:
                with located(self.path):
                    save_model(self.exposing(inner), folder / "probed.onnx")
                runner = Runner(self.path, folder / "probed.onnx", kernels)

        def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
            arrays = runner(dict(feeds))
            results = zip(runner.names_of(arrays), arrays, strict=True)
            return {k: y.view(_unsigned(y)) if runner.is_unsigned(k) else y for k, y in results}

        return run


def needs_converting(path: Path) -> bool:
    with located(path):
        return not is_compiled(path) and not is_onnx(path)


def probe(path: Path, options: ConversionOptions) -> Probed:
    """`options` apply if it is a source."""
    if needs_converting(path):
        with located(path):
            return _probe_source(path, options)
    is_folder = is_compiled(path)
    model = load_model(path / MODEL_FILE if is_folder else path)
    graph, own = model.graph, list(model.graph.outputs)
    values = {y.name or "": y for node in graph for y in node.outputs}
    with located(path), proven_types(model):
        inputs, outputs = _ports(model)
        inner = {} if is_folder else {x.name: x for x in _onnx_tensors(model)}

    def exposing(names: Collection[str]) -> ir.Model:
        graph.outputs.clear()
        graph.outputs.extend([*own, *(values[name] for name in names)])
        return model

    rounded = (node.inputs[0] for node in graph if node.op_type == "QuantizeLinear")
    is_qdq = any(x is not None and x.producer() is not None for x in rounded)
    is_quantized = _is_quantized(model) or any(x.grid for x in (inner | outputs).values())
    return Probed(path, inputs, inner | outputs, [*outputs], is_quantized, is_qdq, path, exposing)


def _is_quantized(model: ir.Model) -> bool:
    return any(_QUANTIZED.search(node.op_type) for node in all_nodes(model.graph))


def _unsigned(like: Array | TensorType) -> np.dtype:
    return np.dtype(f"u{like.dtype.itemsize}")


def _ports(model: ir.Model) -> tuple[dict[str, Probe], dict[str, Probe]]:
    editor, notes = Editor(model), from_metadata(model.metadata_props)

    def port(value: ir.Value) -> Probe:
        noted = notes.get(value.name or "", {})
        found = _probe(editor, value, noted)
        if found.type and UNSIGNED in noted:
            return replace(found, type=replace(found.type, dtype=_unsigned(found.type)))
        return found

    inputs = (x for x in model.graph.inputs if x.const_value is None)
    return {x.name: x for x in map(port, inputs)}, {
        y.name: y for y in map(port, editor.graph.outputs)
    }


def _onnx_tensors(model: ir.Model) -> Iterator[Probe]:
    editor, varying = Editor(model), set(model.graph.inputs)
    for node in model.graph:
        if varying.isdisjoint(dependencies(node)):
            continue
        varying.update(node.outputs)
        for y in (y for y in node.outputs if y.name):
            found, readers = _probe(editor, y), y.consumers()
            if not (
                _is_readable(found.type)
                if found.type
                else not _MAY_GIVE_NO_TENSOR.search(node.op_type)
            ):
                continue
            if readers and all(x.op_type == "QuantizeLinear" and x.inputs[0] is y for x in readers):
                found = replace(found, rounded=_readable(_probe(editor, readers[0].outputs[0])))
            elif node.op_type == "DequantizeLinear" and (x := node.inputs[0]) and x.producer():
                found = replace(found, rounded=_readable(_probe(editor, x)))
            yield found


def _is_readable(known: TensorType) -> bool:
    """onnxruntime gives no array for the types of four bits, nor for floats of eight."""
    return known.dtype in FLOATS or (known.dtype.kind in "biuO" and known.dtype.isbuiltin == 1)


def _readable(integers: Probe) -> Probe | None:
    return integers if integers.grid and integers.type and _is_readable(integers.type) else None


def _probe(editor: Editor, value: ir.Value, noted: Mapping[str, str] | None = None) -> Probe:
    known, producer = type_of(value), value.producer()
    found = Probe(value.name or "", producer.op_type if producer else "input", None)
    if not isinstance(known, TensorType):
        return found
    grid = noted_quantization(noted or value.metadata_props, known)
    if known.dtype not in FLOATS:
        nodes = [x for x in (producer,) if x and x.op_type == "QuantizeLinear"]
        nodes += [x for x in value.consumers() if x.op_type == "DequantizeLinear"]
    elif producer is None:
        nodes = [x for x in value.consumers() if x.op_type == "QuantizeLinear"]
    else:
        nodes = [producer] if producer.op_type == "DequantizeLinear" else []
    with suppress(FerryError):
        grid = grid or next((stated_quantization(editor.node(x)) for x in nodes), None)
    return replace(found, type=known, grid=grid)


def _probe_source(path: Path, options: ConversionOptions) -> Probed:
    data = read_file(path)
    member = options.member if is_bundle(data) else None  # It may be meant for the other model.
    dialect, source = parse_source(data, path, replace(options, input_shapes={}, member=member))
    shapes = _beyond_declared(source.graph, options.input_shapes)
    source = edited(source, ConversionOptions(input_shapes=shapes))
    graph, typed = source.graph, build_graph(dialect, source, options)
    types, whole = typed.types, finish_model(typed, options)
    inputs, outputs = _ports(whole)
    for name, key in graph.inputs:
        if name in inputs and not inputs[name].grid and not inputs[name].is_integer:
            inputs[name] = replace(inputs[name], grid=_first_grid(graph, key))

    makers = {key: node for node in graph.nodes for key in node.outputs}
    followers: dict[TensorKey | None, list[TensorKey]] = {}
    for node in graph.nodes:
        for read in node.inputs:
            followers.setdefault(read, []).extend(node.outputs)
    varying = set(reachable([key for _, key in graph.inputs], followers.get))
    names = {key: name for name, key in graph.named_tensors().items() if name not in inputs}
    tensors, keys = {}, {}
    for key, known in types.items():
        if key in makers and key in varying and names.get(key) and _is_readable(known):
            record, name = graph.tensor(key).quantization, names[key]
            tensors[name] = Probe(name, makers[key].op, known, record and record.fitted(known))
            keys[name] = key
    for name, port in outputs.items():
        tensors[name] = replace(port, operator=tensors.get(name, port).operator)

    def exposing(inner: Collection[str]) -> ir.Model:
        if not inner:
            return whole
        wider = replace(graph, outputs=[*graph.outputs, *((x, keys[x]) for x in inner)])
        return finish_model(build_graph(dialect, replace(source, graph=wider), options), options)

    is_quantized = _is_quantized(whole) or any(x.grid for x in tensors.values())
    found = Probed(path, inputs, tensors, [*outputs], is_quantized, options.qdq, None, exposing)
    constants = (x for x in graph.tensors.values() if x.data is not None)
    return replace(found, has_quantized_weights=any(x.quantization for x in constants))


def _beyond_declared(graph: SourceGraph, shapes: InputShapes) -> InputShapes:
    """Those that the source doesn't take as it is. They may be meant in the other's layout."""

    def is_taken(sizes: Iterable[object], key: TensorKey) -> bool:
        left = list(sizes)
        declared = graph.tensor(key).shape or ()
        fixed = [size for size in declared if isinstance(size, int)]
        return len(left) == len(declared) and all(fixed.count(x) <= left.count(x) for x in fixed)

    given = ((name, key) for name, key in graph.inputs if name in shapes)
    return {x: shapes[x] for x, key in given if not is_taken(as_shape(shapes[x]), key)}


def _first_grid(graph: SourceGraph, key: TensorKey) -> Quantization | None:
    """That to which a float input is quantized before any layer reads it."""
    for node in graph.nodes:
        if key in node.inputs[:1] and node.outputs and _MOVES.search(node.op):
            key = node.outputs[0]
            if grid := graph.tensor(key).quantization:
                return grid
    return None
