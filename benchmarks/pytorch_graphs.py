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


_BAG_ROWS = {
    "sum": "part = Slice(rows, start, end) \n full = ReduceSum(part, v0)",
    "mean": """
        part = Slice(rows, start, end)
        final = Sub(count, one)
        is_final = Equal(bag, final)
        full = If(is_final) <
            then_branch = a () => (mean) {
                sum = ReduceSum(part, v0)
                total = Shape<start = 0, end = 1>(indices)
                rest = Sub(total, start)
                any = Greater(rest, zero)
                mean = If(any) <
                    then_branch = b () => (ratio) { f = Cast<to = 1>(rest) ratio = Div(sum, f) },
                    else_branch = c () => (same) { same = Identity(sum) }>
            },
            else_branch = d () => (plain) { plain = ReduceMean(part, v0) }>
    """,
    "max": """
        final = Sub(count, one)
        is_final = Equal(bag, final)
        part = If(is_final) <
            then_branch = a () => (rest) { rest = Slice(rows, start, length) },
            else_branch = b () => (own) { own = Slice(rows, start, end) }>
        full = ReduceMax(part, v0)
    """,
}


def _bagging(k: Size, c: Size, n: Size, b: Size, weighted: bool, nodes: str) -> onnx.ModelProto:
    inputs = f"float[{k}, {c}] table, int64[{n}] indices, int64[{b}] given"
    return model(inputs + f", float[{n}] weights" * weighted, f"float[?, {c}] y", nodes)


def embedding_bag(
    k: Size, c: Size, n: Size, b: Size, mode: str, weighted: bool = False, closed: bool = False
) -> onnx.ModelProto:
    """`embedding_bag(indices, table, given, ...)`; `closed` is `include_last_offset`."""
    nodes = f"""
        flat = Reshape(indices, last)
        length = Shape(flat)
        unit = Constant<value_floats = [1.0]>()
        {"" if weighted else "weights = Expand(unit, length)"}
        found = Gather(table, flat)
        column = Unsqueeze(weights, v1)
        rows = Mul(found, column)
        unread = Identity(rows)
        size = Size(given)
        count = {"Sub(size, one)" if closed else "Identity(size)"}
        offsets = {"Identity(given)" if closed else "Concat<axis = 0>(given, length)"}
        width = Shape<start = 1>(table)
        nothing = SequenceEmpty()
        enters = Less(zero, count)
        all, end_bag = Loop("", enters, nothing, zero) <
            body = body (int64 turn, bool flag, so_far, bag) => (goes_on, longer, next) {{
                place = Reshape(bag, last)
                step = CastLike(one, place)
                second = Add(place, step)
                third = Add(place, two)
                start = Slice(offsets, place, second)
                end = Slice(offsets, second, third)
                is_empty = Equal(start, end)
                row = If(is_empty) <
                    then_branch = empty () => (blank) {{
                        naught = Constant<value_floats = [0.0]>()
                        shape = Concat<axis = 0>(v1, width)
                        blank = Expand(naught, shape)
                    }},
                    else_branch = filled () => (full) {{ {_BAG_ROWS[mode]} }}>
                longer = SequenceInsert(so_far, row)
                next = Add(bag, one)
                goes_on = Less(next, count)
            }}>
        joined = ConcatFromSequence<axis = 0>(all)
        y = Cast<to = 1>(joined)
    """
    return _bagging(k, c, n, b, weighted, nodes)


def traced_embedding_bag(
    k: Size, c: Size, n: Size, b: Size, mode: str, weighted: bool = False
) -> onnx.ModelProto:
    """The same from the older exporter (`dynamo=False`)."""
    weighing = """
        factors = Slice(weights, start, end, v0)
        column = Unsqueeze(factors, v1)
        weighed = Mul(rows, column)
    """
    nodes = f"""
        length = Shape(indices)
        starts = Concat<axis = 0>(given, length)
        far = Constant<value_ints = [9223372036854775807]>()
        ends = Slice(starts, v1, far)
        count = Size(ends)
        y = Loop(count, yes) <
            body = body (int64 bag, bool flag) => (bool goes_on, float[?] row) {{
                first = Gather(starts, bag)
                past = Gather(ends, bag)
                start = Unsqueeze(first, v0)
                end = Unsqueeze(past, v0)
                own = Slice(indices, start, end, v0)
                rows = Gather(table, own)
                {weighing * weighted}
                row = Reduce{mode.title()}<keepdims = 0>({"weighed" if weighted else "rows"}, v0)
                goes_on = Cast<to = 9>(yes)
            }}>
    """
    return _bagging(k, c, n, b, weighted, nodes)
