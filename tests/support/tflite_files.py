"""Writes .tflite files from tensors and the operators between them."""

from dataclasses import dataclass, field, replace

import numpy as np

from tests.support.flatbuffer_writer import serialized
from tests.support.tflite_codes import ACTIVATIONS, BUILTINS, OPTION_CODES, PADDINGS, TABLES, TYPES

_NAMED = {"fused": ACTIVATIONS, "padding": PADDINGS}


@dataclass(eq=False)
class Tensor:
    """With `data` it is a constant, and with `fed` an input. `fields` override the table's."""

    dtype: object
    shape: tuple = ()
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: object = None
    fed: object = None
    variable: bool = False
    name: str = ""
    fields: dict = field(default_factory=dict)
    block_scales: "Tensor | None" = None

    def like(self, **changes):
        """A tensor of the same type and scale, for an operator to write."""
        return replace(self, **{"data": None, "fed": None, "name": "", "fields": {}} | changes)

    def fixed(self):
        """This input as a constant."""
        return replace(self, data=self.fed, fed=None)


def fed(array, **declared):
    array = np.asarray(array)
    return Tensor(array.dtype, array.shape, fed=array, **declared)


def constant(array, dtype=None, **declared):
    """Python's numbers become 32 bits wide."""
    if dtype is None and not isinstance(array, (np.ndarray, np.generic)):
        dtype = {"i": np.int32, "f": np.float32, "U": object}.get(np.asarray(array).dtype.kind)
    return fed(np.asarray(array, dtype), **declared).fixed()


class Graph:
    """A subgraph. Its inputs are the tensors that are fed, unless they are listed."""

    def __init__(self, *inputs):
        self.inputs, self.outputs, self.nodes = list(inputs), [], []
        self.tolerance = 1e-5

    def add(self, op, *inputs, out=None, intermediates=(), custom=None, **options):
        """Gives `out`, which is by default like the first input. Options may be `Graph`s."""
        inputs = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
        out = inputs[0].like(shape=()) if out is None else out
        results = out if isinstance(out, list) else [out]
        self.inputs += [x for x in dict.fromkeys(inputs) if x and x.fed is not None]
        self.inputs = list(dict.fromkeys(self.inputs))
        self.nodes.append((op, inputs, results, intermediates, custom, options))
        self.outputs = results
        return out

    def returning(self, *outputs):
        self.outputs = list(outputs)
        return self

    @property
    def arrays(self):
        return [x.fed for x in self.inputs]

    def save(self, path, **keywords):
        path.write_bytes(serialize(self, **keywords))
        return path


def single(op, *inputs, tolerance=1e-5, **keywords):
    """The graph of one operator."""
    graph = Graph()
    graph.add(op, *inputs, **keywords)
    graph.tolerance = tolerance
    return graph


def serialize(
    main, signatures=None, buffers_behind=False, version=3, metadata=None, entry="TFLITE_METADATA"
):
    """`signatures` maps a name to a graph, and to its input's and outputs' names by tensor."""
    graphs, codes, buffers, numbers = [main], {}, [b""], {}

    def index_of(graph):
        if graph not in graphs:
            graphs.append(graph)
        return graphs.index(graph)

    def subgraph(graph):
        tensors = numbers.setdefault(graph, {})

        def keys(items):
            return [-1 if x is None else tensors.setdefault(x, len(tensors)) for x in items]

        fields = {"inputs": keys(graph.inputs), "outputs": keys(graph.outputs), "operators": []}
        for op, inputs, outputs, intermediates, custom, options in graph.nodes:
            operator = {"code": codes.setdefault(op, len(codes)), "inputs": keys(inputs)}
            operator |= {"outputs": keys(outputs), "intermediates": keys(intermediates)}
            if custom is not None:
                operator["custom"] = bytes(custom)
            if options:
                values = {
                    key: index_of(x)
                    if isinstance(x, Graph)
                    else _NAMED[key][x]
                    if key in _NAMED
                    else x
                    for key, x in options.items()
                }
                union = "options" if OPTION_CODES[op] > 0 else "options_2"
                operator |= {f"{union}_type": abs(OPTION_CODES[op]), union: (op, values)}
            fields["operators"].append(("Operator", operator))
        prefix = f"g{index_of(graph)}"
        keys([x.block_scales for x in tensors])
        fields["tensors"] = [
            _tensor(x, f"{prefix}t{i}", buffers, tensors) for x, i in tensors.items()
        ]
        return "Subgraph", fields

    for graph, _ in (signatures or {}).values():
        index_of(graph)
    subgraphs = [subgraph(graph) for graph in graphs]  # The list grows as bodies are met.
    entries = []
    for key, (graph, names) in (signatures or {}).items():
        sides = {
            side: [
                ("Alias", {"name": name, "tensor": numbers[graph][x]})
                for x, name in names.items()
                if x in getattr(graph, side)
            ]
            for side in ("inputs", "outputs")
        }
        entries.append(("Signature", {"key": key, "subgraph": index_of(graph), **sides}))

    about = {}
    if metadata is not None:
        about["metadata"] = [("Metadata", {"name": entry, "buffer": len(buffers)})]
        buffers.append(metadata)

    def file(stored):
        fields = {"version": version, "codes": list(map(_code, codes)), "subgraphs": subgraphs}
        fields |= {"buffers": [("Buffer", x) for x in stored], "signatures": entries}
        return serialized(TABLES, ("Model", fields | about), b"TFL3")

    if not buffers_behind:
        return file([{"data": data} for data in buffers])
    start = len(file([{"offset": 1, "size": 1} for _ in buffers]))
    offsets = start + np.cumsum([0, *map(len, buffers)])
    places = [{"offset": x, "size": len(data)} for x, data in zip(offsets, buffers, strict=False)]
    return file(places) + b"".join(buffers)


def _code(op):
    code = BUILTINS.get(op, BUILTINS["CUSTOM"])
    custom = {} if op in BUILTINS else {"custom": op}
    return "Code", {
        "deprecated": min(code, 127),
        "builtin": code,
        "version": 1 + (op == "BROADCAST_TO"),
        **custom,
    }


def _tensor(tensor, name, buffers, numbers):
    element = tensor.dtype if tensor.dtype in TYPES else np.dtype(tensor.dtype).name
    fields = {"shape": list(tensor.shape), "type": TYPES[element], "name": tensor.name or name}
    fields |= {"variable": tensor.variable, "has_rank": True}
    if tensor.data is not None:
        fields["buffer"] = len(buffers)
        buffers.append(_strings(tensor.data) if element == "object" else tensor.data.tobytes())
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale)
        zeros = np.broadcast_to(tensor.zero, scales.shape)
        quantization = {"scale": scales, "zero_point": zeros, "axis": tensor.axis}
        fields["quantization"] = ("Quantization", quantization)
    if scales := tensor.block_scales:
        size = np.prod(tensor.shape) // scales.data.size
        blocks = "Blocks", {"scales": numbers[scales], "zero_points": -1, "size": size}
        fields["quantization"] = ("Quantization", {"details_type": 2, "details": blocks})
    return "Tensor", fields | tensor.fields


def _strings(array):
    texts = [text.encode() for text in array.flat]
    offsets = 4 * (len(texts) + 2) + np.cumsum([0, *map(len, texts)])
    return np.int32([len(texts), *offsets]).tobytes() + b"".join(texts)
