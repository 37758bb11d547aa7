"""Graphs of the shape that PyTorch 2.13 exports, written out so that nothing here needs PyTorch.

Each function takes sizes, which are numbers or names.
"""

import onnx
import onnx.parser

Size = int | str

_NUMBERS = "int64 zero = {0}, int64 one = {1}, int64 two = {2}, bool yes = {1}"
_VECTORS = "int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v2 = {2}, int64[1] last = {-1}"


def model(inputs: str, outputs: str, nodes: str, opset: int = 20) -> onnx.ModelProto:
    result = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}]>
        g ({inputs}) => ({outputs}) <{_NUMBERS}, {_VECTORS}> {{ {nodes} }}
    """)
    # The exporter states every shape, as well as this can.
    return onnx.shape_inference.infer_shapes(result, data_prop=True)


def _gathering(n: Size, k: Size, w: Size, c: Size, nodes: str) -> onnx.ModelProto:
    return model(f"float[{n}, {k}, {c}] v, int64[{n}, {w}] i", f"float[{n}, {w}, {c}] y", nodes)


def gather(n: Size, k: Size, w: Size, c: Size, modulo: bool = False) -> onnx.ModelProto:
    """`torch.gather(v, 1, i[:, :, None].expand(-1, -1, c))`; `take_along_dim` adds the modulo."""
    nodes = f"""
        column = Unsqueeze(i, v2)
        width = Shape<start = 2>(v)
        target = Concat<axis = 0>(v1, v1, width)
        spread = Expand(column, target)
        lengths = Shape<start = 1, end = 2>(v)
        length = Squeeze(lengths)
        {"wrapped = Mod(spread, length)" * modulo}
        y = GatherElements<axis = 1>(v, {"wrapped" if modulo else "spread"})
    """
    return _gathering(n, k, w, c, nodes)


def index_by_batch(n: Size, k: Size, w: Size, c: Size) -> onnx.ModelProto:
    """`v[torch.arange(n)[:, None], i]`."""
    nodes = """
        sizes = Shape<start = 0, end = 1>(v)
        size = Squeeze(sizes)
        numbers = Range(zero, size, one)
        column = Unsqueeze(numbers, v1)
        both = Max(column, i)
        target = Shape(both)
        spread = Expand(column, target)
        first = Unsqueeze(spread, last)
        second = Unsqueeze(i, last)
        coordinates = Concat<axis = -1>(first, second)
        y = GatherND(v, coordinates)
    """
    return _gathering(n, k, w, c, nodes)


def unbind(shape: list[Size], axis: int) -> onnx.ModelProto:
    """`x.unbind(axis)`."""
    places, rest = range(int(shape[axis])), ", ".join(map(str, shape[:axis] + shape[axis + 1 :]))
    nodes = "".join(
        f"""
        start{i} = Constant<value_ints = [{i}]>()
        end{i} = Constant<value_ints = [{i + 1}]>()
        slice{i} = Slice(x, start{i}, end{i}, v{axis})
        y{i} = Squeeze(slice{i}, v{axis})
        """
        for i in places
    )
    outputs = ", ".join(f"float[{rest}] y{i}" for i in places)
    return model(f"float[{', '.join(map(str, shape))}] x", outputs, nodes)


def _scattering(s: Size, n: Size, c: Size, nodes: str) -> onnx.ModelProto:
    inputs = f"float[{s}, {c}] base, int64[{n}] ids, float[{n}, {c}] x"
    return model(inputs, f"float[{s}, {c}] y", "column = Unsqueeze(ids, last)\n" + nodes)


def index_add(s: Size, n: Size, c: Size) -> onnx.ModelProto:
    """`base.index_add(0, ids, x)`."""
    return _scattering(s, n, c, 'y = ScatterND<reduction = "add">(base, column, x)')


def scatter_reduce(
    s: Size, n: Size, c: Size, reduction: str, include_self: bool = True
) -> onnx.ModelProto:
    """`base.scatter_reduce(0, ids[:, None].expand_as(x), x, ...)`."""
    neutral, resets = {
        "add": (0.0, "none"),
        "mul": (1.0, "none"),
        "max": (-3.4028235e38, "min"),
        "min": (3.4028235e38, "max"),
    }[reduction]
    reset = f"""
        neutral = ConstantOfShape<value = float[1] {{{neutral}}}>(target)
        reset = ScatterElements<reduction = "{resets}">(base, spread, neutral)
    """
    nodes = f"""
        target = Shape(x)
        spread = Expand(column, target)
        {"" if include_self else reset}
        y = ScatterElements<reduction = "{reduction}">
            ({"base" if include_self else "reset"}, spread, x)
    """
    return _scattering(s, n, c, nodes)
