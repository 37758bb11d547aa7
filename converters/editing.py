"""The changes that a caller asks for in a source model, made before any node is lowered."""

import difflib
from collections.abc import Mapping
from dataclasses import replace

from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.source import SourceGraph, SourceModel, TensorKey
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import as_shape, show_shape


def edited(source: SourceModel, options: ConversionOptions) -> SourceModel:
    if options.signature is not None:
        if options.signature not in source.signatures:
            known = list(source.signatures) or "none"
            raise FerryError(f"no signature is called {options.signature!r}; the file has {known}")
        source = source.signatures[options.signature]()
    graph = _with_input_shapes(source.graph, options.input_shapes)
    if options.outputs is None:
        return replace(source, graph=graph)
    if not options.outputs:
        raise FerryError("outputs must name at least one tensor")
    tensors = graph.named_tensors()
    outputs = [(name, _find(name, tensors)) for name in dict.fromkeys(options.outputs)]
    return replace(source, graph=replace(graph, outputs=outputs)).pruned()


def _with_input_shapes(graph: SourceGraph, shapes: InputShapes) -> SourceGraph:
    keys, tensors = dict(graph.inputs), dict(graph.tensors)
    for name, dims in shapes.items():
        if keys.get(name) not in tensors:
            raise FerryError(f"no input is called {name!r}; the inputs are {list(keys)}")
        tensor, shape = tensors[keys[name]], as_shape(dims)
        if tensor.shape and len(tensor.shape) != len(shape):
            raise FerryError(
                f"input {name!r} has rank {len(tensor.shape)}, unlike {show_shape(shape)}"
            )
        tensors[keys[name]] = replace(tensor, shape=shape, replaced_shape=tensor.shape)
    return replace(graph, tensors=tensors)


def _find(name: str, known: Mapping[str, TensorKey]) -> TensorKey:
    """TensorFlow's tools write a node's first output both with `:0` and without."""
    for spelling in (name, name.removesuffix(":0")):
        if spelling in known:
            return known[spelling]
    close = difflib.get_close_matches(name, known)
    hint = f"the closest names are {close}, and " if close else ""
    raise FerryError(f"no tensor is called {name!r}; {hint}`inspect --tensors` lists them all")
