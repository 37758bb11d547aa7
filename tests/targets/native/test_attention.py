"""Attention in its exporters' spellings, against plain onnxruntime and NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.support import guard_pages
from tests.support.fusing import SEEDS, assert_as_plain, unfused_types
from tests.support.running import build, open_session, run, run_session

RANDOM = np.random.default_rng(23)
CLOSE = {"rtol": 2e-5, "atol": 2e-5}
LEAST = np.finfo(np.float32).min


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def beside_a_guard(x, at_end):
    copy = guard_pages.guarded(x.nbytes, at_end).view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def parse(opset, text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')


def masked(q, k, v, mask):
    op = q.builder.op
    return op.MatMul(op.Softmax(op.MatMul(q, k) * 0.25 + mask), v)


def guarded(q, k, v, mask):
    op = q.builder.op
    weights = op.Softmax(op.MatMul(q * 0.5, op.Transpose(k, perm=[0, 2, 1]) * 0.5) + mask)
    return op.MatMul(op.Where(op.IsNaN(weights), np.float32(0), weights), v)


def expected(q, k, v, mask):
    scores = q.astype(np.float64) @ k / 4 + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("function", [masked, guarded])
def test_sizes_around_every_tile(function, threads):
    model = build(function, *[floats(1, 1, 1)] * 4, symbolic=True)
    assert unfused_types(model) == []
    session = open_session(model, threads=threads)
    sizes = [RANDOM.choice([1, 2, 3, 4, 5, 7, 13, 16, 17, 33, 70], 4) for _ in range(60)]
    for queries, depth, length, width in [*sizes, (200, 8, 600, 24), (2, 64, 5000, 64)]:
        q, k, v = floats(3, queries, depth), floats(3, depth, length), floats(3, length, width)
        mask = floats(1, queries, length)
        stored = k if function is masked else k.swapaxes(1, 2).copy()
        arrays = [beside_a_guard(x, at_end=threads == 1) for x in (q, stored, v, mask)]
        (y,) = run_session(session, arrays)
        np.testing.assert_allclose(y, expected(q, k, v, mask), **CLOSE)


@pytest.mark.usefixtures("other_vectors")
def test_other_vectors():
    test_sizes_around_every_tile(guarded, 1)


def test_every_size_may_broadcast_or_be_empty():
    model = build(masked, *[floats(1, 1, 1, 1)] * 4, symbolic=True)
    feeds = []
    for _ in range(80):
        b, h, t, s = (lambda n=n: RANDOM.choice([1, n]) for n in (2, 3, 7, 9))
        keys, columns = s(), s()
        shapes = (t(), 5), (5, keys), (max(keys, columns), 4), (t(), columns)
        feeds.append([floats(b(), h(), *shape) for shape in shapes])
    for b, t, d, s in (1 - np.eye(4, dtype=int)) * 5:
        feeds.append([floats(b, 2, *shape) for shape in ((t, d), (d, s), (s, 3), (t, s))])
    assert_as_plain(model, *feeds, **CLOSE)


@pytest.mark.parametrize(
    ("index", "shape", "message"),
    [
        (1, (2, 4, 6), "5 columns by 4 rows"),
        (2, (2, 7, 4), "6 columns by 7 rows"),
        (2, (3, 6, 4), "cannot broadcast 2 with 3"),
        (3, (2, 3, 5), "cannot broadcast 6 with 5"),
    ],
)
def test_sizes_that_disagree_are_an_error(index, shape, message):
    arrays = [floats(2, 3, 5), floats(2, 5, 6), floats(2, 6, 4), floats(2, 3, 6)]
    model = build(masked, *arrays, symbolic=True)
    arrays[index] = floats(*shape)
    with pytest.raises(Exception, match=message):
        run(model, *arrays)


@pytest.mark.parametrize("queries", [2, 8])
@pytest.mark.parametrize("function", [masked, guarded])
def test_masked_rows_nan_and_infinities(function, queries):
    feeds = []
    for number in (np.nan, np.inf, -np.inf, LEAST):
        for index, place in [*((i, (0, 1, 2)) for i in range(4)), (3, (0, 1))]:
            arrays = [floats(2, queries, 20), floats(2, 20, 20), floats(2, 20, 6)]
            arrays.append(np.zeros((2, queries, 20), np.float32))
            if index == 3 or number != LEAST:
                arrays[index][place] = number
                feeds.append(arrays)
    assert_as_plain(build(function, *feeds[0], symbolic=True), *feeds, **CLOSE)


def test_heads_are_read_and_written_where_they_lie():
    heads = """
        {0}s = Shape ({0})
        {0}b = Gather ({0}s, zero)
        {0}t = Gather ({0}s, one)
        {0}b1 = Unsqueeze <axes = [0]> ({0}b)
        {0}t1 = Unsqueeze <axes = [0]> ({0}t)
        {0}target = Concat <axis = 0> ({0}b1, {0}t1, split)
        {0}4 = Reshape ({0}, {0}target)
        {0}h = Transpose <perm = {1}> ({0}4)
    """
    orders = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    model = parse(11, f"""
        bert (float[b, t, 24] q, float[b, s, 24] k, float[b, s, 24] v, float[m, 1, 1, s] mask)
        => (float[n, t, 3, 8] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[2] split = {{3, 8}}, float root = {{2.83}}> {{
            {"".join(heads.format(*pair) for pair in orders.items())}
            products = MatMul (qh, kh)
            scaled = Div (products, root)
            scores = Add (scaled, mask)
            weights = Softmax <axis = 3> (scores)
            mixed = MatMul (weights, vh)
            y = Transpose <perm = [0, 2, 1, 3]> (mixed)
        }}
    """)  # fmt: skip
    assert unfused_types(model) == []
    feeds = [
        [floats(b, t, 24), floats(b, s, 24), floats(b, s, 24), floats(m, 1, 1, s)]
        for b, t, s, m in ((2, 9, 9, 2), (1, 1, 30, 1), (1, 20, 5, 3))
    ]
    assert_as_plain(model, *feeds, **CLOSE)


@pytest.mark.parametrize("picks", ["split", "gather", "slice"])
def test_one_tensor_may_hold_all_three(picks):
    g = ferry.Graph()
    op, x, mask = g.op, g.input("x", np.float32, ["b", "t", 90]), g.input("m", np.float32, ["t"])
    stacked = op.Transpose(op.Reshape(x, [0, 0, 3, 2, 15]), perm=[2, 0, 3, 1, 4])
    if picks == "split":
        parts = (op.Reshape(y, [0, 0, 2, 15]) for y in op.Split(x, [30] * 3, axis=2, outputs=3))
        q, k, v = (op.Transpose(y, perm=[0, 2, 1, 3]) for y in parts)
    elif picks == "gather":
        q, k, v = (op.Gather(stacked, i) for i in (0, -2, 2))
    else:
        q, k, v = (op.Squeeze(op.Slice(stacked, [i], [i + 1], [0]), [0]) for i in range(3))
    g.output("y", masked(q, op.Transpose(k, perm=[0, 1, 3, 2]), v, mask))
    assert unfused_types(g.model()) == []
    assert_as_plain(g.model(), *([floats(2, t, 90), floats(t)] for t in (1, 11)), **CLOSE)


def test_a_step_of_decoding_with_grouped_queries():
    def repeated(x):
        shape = op.Shape(x)
        wide = op.Expand(op.Unsqueeze(x, [2]), [1, 1, 3, 1, 1])
        target = op.Concat(shape[:1], [6], shape[2:3], [16], axis=0)
        return op.Reshape(wide, target, allowzero=1)

    g = ferry.Graph()
    op, q = g.op, g.input("q", np.float32, ["b", 6, "t", 16])
    k, v = (repeated(g.input(name, np.float32, ["b", 2, "s", 16])) for name in "kv")
    mask = g.input("mask", np.float32, ["t", "s"])
    g.output("y", masked(q, op.Transpose(k, perm=[0, 1, 3, 2]), v, mask))
    assert unfused_types(g.model()) == []
    cache = floats(2, 2, 21, 16), floats(2, 2, 21, 16)
    feeds = ([floats(2, 6, t, 16), *cache, floats(t, 21)] for t in (1, 5))
    assert_as_plain(g.model(), *feeds, **CLOSE)


def test_any_program_between_the_products():
    def function(q, k, v, keep, gate):
        op = q.builder.op
        scores = op.Where(keep, op.Tanh(op.MatMul(q, k)) * 3.0 + bias, np.float32(-1e4))
        powers = op.Exp(scores - op.ReduceMax(scores, [-1]))
        return op.MatMul(powers / op.ReduceSum(powers, [-1]) * gate, v)

    bias = floats(7, 37)
    arrays = floats(2, 7, 4), floats(2, 4, 37), floats(37, 5), floats(7, 37) > 0, floats(2, 1, 1)
    model = build(function, *arrays)
    assert unfused_types(model) == []
    assert_as_plain(model, arrays, **CLOSE)


@pytest.mark.parametrize("lookalike", ["read", "columns", "widened", "swapped"])
def test_lookalikes_stay_right(lookalike):
    def function(q, k, v, mask):
        op = q.builder.op
        weights = op.Softmax(op.MatMul(q, k), axis=0 if lookalike == "columns" else -1)
        if lookalike == "widened":
            return op.MatMul(weights * mask, v)
        if lookalike == "swapped":
            return op.MatMul(v, weights)
        return [op.MatMul(weights, v), *[weights] * (lookalike == "read")]

    arrays = floats(6, 4), floats(4, 1 if lookalike == "widened" else 6), floats(6, 6), floats(6, 6)
    assert_as_plain(build(function, *arrays, symbolic=True), arrays, **CLOSE)


@pytest.mark.parametrize(
    ("is_flat", "groups", "mask", "is_causal", "has_past"),
    [(0, 4, None, 0, 0), (1, 2, bool, 0, 0), (0, 1, np.float32, 1, 0), (1, 2, None, 1, 1)],
)
def test_the_standard_node(is_flat, groups, mask, is_causal, has_past):
    def heads(count, length, size):
        return floats(2, length, count * size) if is_flat else floats(2, count, length, size)

    arrays = {"q": heads(4, 5, 8), "k": heads(groups, 7, 8), "v": heads(groups, 7, 6)}
    if mask:
        arrays["m"] = floats(2, 1, 5, 7) > 0 if mask is bool else floats(5, 7)
        arrays["m"][..., 2, :] = False if mask is bool else -np.inf
    if has_past:
        arrays |= {"pk": floats(2, groups, 3, 8), "pv": floats(2, groups, 3, 6)}
    inputs = ", ".join(
        f"{'bool' if x.dtype == bool else 'float'}{['?', *x.shape[1:]]} {name}".replace("'", "")
        for name, x in arrays.items()
    )
    outputs = ["y", *["keys", "values"] * has_past]
    counts = f", q_num_heads = 4, kv_num_heads = {groups}" * is_flat
    operands = ", ".join(arrays).replace("v, pk", "v, , pk")
    model = parse(23, f"""
        one ({inputs}) => ({", ".join(f"float[] {y}" for y in outputs)}) {{
            {", ".join(outputs)} = Attention <is_causal = {is_causal}{counts}> ({operands})
        }}
    """)  # fmt: skip
    assert not {"Attention", "MatMul", "Softmax"} & {*unfused_types(model)}
    assert_as_plain(model, [*arrays.values()], **CLOSE)


def test_quantized_attention_is_within_a_step():
    def rounded(x, scale, zero=3):
        grid = np.float32(scale), np.int8(zero)
        return op.DequantizeLinear(op.QuantizeLinear(x, *grid), *grid)

    def heads(name, perm):
        x = rounded(g.input(name, np.float32, ["b", "t", 24]), 0.031)
        return rounded(op.Transpose(op.Reshape(x, [0, 0, 3, 8]), perm=perm), 0.031)

    g, swap = ferry.Graph(), [0, 2, 1, 3]
    op = g.op
    scores = rounded(op.MatMul(heads("q", swap), heads("k", [0, 2, 3, 1])), 0.117) * 0.3
    weights = op.Reshape(op.Softmax(op.Flatten(scores, axis=3)), op.Shape(scores))
    weights = rounded(op.Sqrt(rounded(weights, 1 / 255, -128)), 1 / 255, -128)
    g.output("y", op.Transpose(rounded(op.MatMul(weights, heads("v", swap)), 0.05), perm=swap))
    assert unfused_types(g.model()) == []
    arrays = floats(3, 2, 37, 24)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = onnxruntime.InferenceSession(g.model().SerializeToString(), options)
    steps = abs(run(g.model(), *arrays)[0] - run_session(plain, arrays)[0]) / 0.05
    assert steps.max() < 1.01
    assert steps.mean() < 0.01


def rearranged(random, x):
    """By one node that a view can stand for."""
    op, axis = x.builder.op, int(random.integers(x.ndim))
    size, shape = x.shape[axis], [*x.shape]
    match random.integers(6):
        case 0:
            return op.Transpose(x, perm=random.permutation(x.ndim).tolist())
        case 1 if size % 2 == 0:
            return op.Reshape(x, [*shape[:axis], size // 2, 2, *shape[axis + 1 :]])
        case 2 if x.ndim > 2:
            return op.Gather(x, int(random.integers(-size, size)), axis=axis)
        case 3 if size > 2:
            return op.Slice(x, [int(random.choice([1, -2]))], [size], [axis])
        case 4:
            wide = op.Expand(op.Unsqueeze(x, [axis + 1]), [3, *[1] * (x.ndim - 1 - axis)])
            return op.Reshape(wide, [*shape[:axis], size * 3, *shape[axis + 1 :]])
        case 5 if size > 1:
            return op.Split(x, [1, size - 1], axis=axis, outputs=2)[random.integers(2)]
    return x * 0.5


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_views(seed):
    random = np.random.default_rng(seed)

    def function(*inputs):
        op, results = inputs[0].builder.op, []
        for x in inputs:
            for _ in range(random.integers(1, 6)):
                x = rearranged(random, x)
            k = op.Transpose(x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
            results.append(op.MatMul(op.Softmax(op.MatMul(x, k) * 0.25 + 1.0), x))
        return results

    arrays = floats(12, 2, 4, 6, 8)
    assert_as_plain(build(function, *arrays), arrays, **CLOSE)
