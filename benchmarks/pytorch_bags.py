"""The Loops that PyTorch 2.13 exports for `embedding_bag`, as in `pytorch_graphs`."""

import onnx

from benchmarks.pytorch_graphs import Size, model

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


def padded_embedding_bag(
    k: Size, c: Size, n: Size, b: Size, mode: str, weighted: bool = False
) -> onnx.ModelProto:
    """`embedding_bag(indices, table, given, ..., padding_idx=2)`."""
    nodes = f"""
        found = Gather(table, indices)
        {"column = Unsqueeze(weights, v1) rows = Mul(found, column)" * weighted}
        {"" if weighted else "rows = Identity(found)"}
        length = Shape(indices)
        heights = Shape<end = 1>(table)
        height = Squeeze(heights)
        width = Shape<start = 1>(table)
        count = Size(given)
        offsets = Concat<axis = 0>(given, length)
        nothing = SequenceEmpty()
        nowhere = Shape<start = 0, end = 0>(indices)
        enters = Less(zero, count)
        end_bag, all = Loop("", enters, zero, nothing) <
            body = body (int64 turn, bool flag, bag, so_far) => (goes_on, next, longer) {{
                next = Add(bag, one)
                start = Gather(offsets, bag)
                end = Gather(offsets, next)
                any = Less(start, end)
                places, end_place = Loop("", any, nowhere, start) <
                    body = inner (int64 t, bool f, kept, j) => (more, now_kept, next_j) {{
                        index = Gather(indices, j)
                        is_negative = Less(index, zero)
                        wrapped = If(is_negative) <
                            then_branch = a () => (up) {{ up = Add(index, height) }},
                            else_branch = b () => (own) {{ own = Identity(index) }}>
                        is_padding = Equal(wrapped, two)
                        counts = Not(is_padding)
                        now_kept = If(counts) <
                            then_branch = c () => (added) {{
                                place = Reshape(j, last)
                                added = Concat<axis = 0>(kept, place)
                            }},
                            else_branch = d () => (same) {{ same = Identity(kept) }}>
                        next_j = Add(j, one)
                        more = Less(next_j, end)
                    }}>
                size = Size(places)
                is_empty = Equal(size, zero)
                row = If(is_empty) <
                    then_branch = empty () => (blank) {{
                        shape = Concat<axis = 0>(v1, width)
                        blank = ConstantOfShape(shape)
                    }},
                    else_branch = filled () => (full) {{
                        part = Gather(rows, places)
                        full = Reduce{mode.title()}(part, v0)
                    }}>
                longer = SequenceInsert(so_far, row)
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
