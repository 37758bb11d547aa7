"""The changes that a caller asks for in a source model, made before any node is lowered."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.source import Edges, SourceGraph, SourceModel, TensorKey, reachable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import as_shape, show_shape


def edited(source: SourceModel, options: ConversionOptions) -> SourceModel:
    if options.signature is not None:
        if options.signature not in source.signatures:
            known = list(source.signatures) or "none"
            raise FerryError(f"no signature is called {options.signature!r}; the file has {known}")
        source = source.signatures[options.signature]()
    source = replace(source, graph=_with_input_shapes(source.graph, options.input_shapes))
    return source if options.outputs is None else _cut(source, options.outputs)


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
        tensors[keys[name]] = replace(tensor, shape=shape)
    return replace(graph, tensors=tensors)


def _cut(source: SourceModel, names: Sequence[str]) -> SourceModel:
    """With these outputs, and only the nodes, inputs and obstacles that lie on the way to them."""
    if not names:
        raise FerryError("outputs must name at least one tensor")
    graph, known = source.graph, source.graph.named_tensors()
    outputs = [(name, _find(name, known)) for name in dict.fromkeys(names)]
    operands: Edges = {key: node.inputs for node in graph.nodes for key in node.outputs}
    needed = reachable([key for _, key in outputs], operands)
    graph = replace(
        graph,
        inputs=[(name, key) for name, key in graph.inputs if key in needed],
        outputs=outputs,
        nodes=[node for node in graph.nodes if not needed.isdisjoint(node.outputs)],
    )
    used = needed.union(*([*node.inputs, *node.outputs] for node in graph.all_nodes()))
    obstacles = [x for x in source.obstacles if not x.tensors or not used.isdisjoint(x.tensors)]
    return replace(source, graph=graph, obstacles=obstacles)


def _find(name: str, known: Mapping[str, TensorKey]) -> TensorKey:
    """TensorFlow's tools write a node's first output both with `:0` and without."""
    for spelling in (name, name.removesuffix(":0")):
        if spelling in known:
            return known[spelling]
    close = difflib.get_close_matches(name, known)
    hint = f"the closest names are {close}, and " if close else ""
    raise FerryError(f"no tensor is called {name!r}; {hint}`inspect --tensors` lists them all")
