"""`Graph.call`. The oracle is NumPy, or plain onnxruntime on the called model itself."""

from importlib import resources
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_ferry as ferry
from onnx_ferry.graphs.files.protos import all_nodes
from tests.support.running import assert_identical, build, open_session, run
from tests.support.standard_models import op_types

IMAGE = np.random.default_rng(0).standard_normal((1, 4, 5, 6), np.float32)
WEIGHTS = np.random.default_rng(1).integers(-3, 4, (64, 64)).astype(np.float32)
SAVED = Path(__file__).parent.parent / "saved_models"


def parse(text, opset=21, ml=1, **constants):
    domains = f'"": {opset}, "local": 1, "com.microsoft": 1, "ai.onnx.ml": {ml}'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    return model


def calling(model, *arrays, **options):
    return build(lambda *x: graph_of(x[0]).call(model, *x), *arrays, **options)


def graph_of(value):
    g = ferry.Graph()
    g._builder = value.builder
    return g


def assert_runs(model, arrays, want):
    for route in ("portable", "direct"):
        assert_identical(run(model, *arrays, route=route), want)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
        (
            8,
            """t = Transpose<perm = [1, 0, 2, 3]>(x) z = ReduceMax<axes = [2], keepdims = 0>(t)
            u = Transpose<perm = [0, 2, 1, 3]>(t)
            s, y = Scan("", z, u) <num_scan_inputs = 1, directions = [1],
                body = b (float[1, w] p, float[1, w] e) => (float[1, w] q, float[1, w] r) {
                    q = Add(p, e) r = Mul(q, p) }>""",
        ),
        (9, "y, i = TopK<k = 2, axis = 1>(x)"),
        (9, "s = Constant<value = float[4] {1, 1, 2, 3}>() t = Abs(s) y = Upsample(x, t)"),
        (9, "i = ArgMax<axis = 2>(x) u = ReduceMin<axes = [2]>(x) y = Scatter<axis = 2>(x, i, u)"),
        (10, "s = Constant<value = float[4] {1, 1, 0.7, 1.6}>() y = Resize(x, s)"),
        (10, "s = Constant<value = float[4] {1, 1, 0.7, 0.4}>() y = Resize(x, s)"),
        (10, "s = Constant<value = float[4] {1, 1, 2.2, 0.6}>() t = Abs(s) y = Resize(x, t)"),
        (9, "y, mask = Dropout(x)"),
        (
            10,
            """v = com.microsoft.Gelu(x) c = Clip<min = 0.1>(v)
            p = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.0>(c) s = Softmax<axis = 2>(p)
            y = Neg(s)""",
        ),
        (
            11,
            """s = Constant<value = float[4] {1, 1, 1.5, 0.7}>() r = Constant<value = float[0] {}>()
            y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn",
                nearest_mode = "floor">(x, r, s)""",
        ),
        (11, "s = Softmax(x) y = ReduceMax<axes = [1]>(s)"),
        (
            13,
            """s = Constant<value = float {0.1}>() z = Constant<value = int8 {3}>()
            q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) t = Transpose(d)
            p = MaxPool<kernel_shape = [2, 1]>(t) y = Neg(p)""",
        ),
        (14, "s = Constant<value = float[6] {1, 2, 3, 4, 5, 6}>() y = LayerNormalization(x, s)"),
        (16, 'a, b, c = Split<axis = 3>(x) y = GridSample<mode = "bicubic">(x, a)'),
        (
            16,
            """i = ArgMax<axis = 2>(x) u = ReduceMin<axes = [2]>(x)
            y = ScatterElements<axis = 2, reduction = "min">(x, i, u)""",
        ),
        (22, "y = MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x)"),
        (23, "a = Attention(x, x, x) y = RMSNormalization(a, x)"),
        (25, "y = Transpose(x)"),
    ],
)
def test_any_opset_keeps_its_meaning(opset, nodes):
    model = parse(f"g (float[1, 4, h, w] x) => (float[a, b, c, d] y) {{ {nodes} }}", opset)
    before = model.SerializeToString()
    want = run(model, IMAGE, route="portable")
    for symbolic in (False, True):
        got = run(calling(model, IMAGE, symbolic=symbolic), IMAGE, route="portable")
        np.testing.assert_allclose(got, want, atol=1e-6, strict=True)
    assert model.SerializeToString() == before


def test_the_first_opsets():
    text = """g (float[1, 4, 5, 6] x) => (float[4, 30] y) {
        a = Add<broadcast = 1, axis = 1>(x, b) r = Relu<consumed_inputs = [0]>(a)
        d = Dropout<is_test = 1>(r) m = Mul(d, x) y = Reshape<shape = [4, 30]>(m) }"""
    bias = np.float32([1, 0, -1, 2])
    want = np.maximum(IMAGE + bias[:, None, None], 0) * IMAGE
    assert_runs(calling(parse(text, 3, b=bias), IMAGE), [IMAGE], [want.reshape(4, 30)])


def test_onnxs_default_opset():
    model = parse("g (float[n, n] x) => (float[n, n] y) { y = Gemm<transB = 1>(x, x) }", 29)
    assert_runs(calling(model, WEIGHTS), [WEIGHTS], [WEIGHTS @ WEIGHTS.T])


def test_nodes_that_load_only_while_their_shapes_are_unknown():
    text = """g (float[a, b] x) => (float[a] y, int64[b] r, float[2] k) <int64 z = {0}> {
        width = Shape<start = 1>(x) step = Squeeze(one) r = Range(z, width, step)
        is_thin = Equal(width, one)
        y, k = If(is_thin) <
            then_branch = t () => (p, w) <float[2] w = {1, 2}> { p = Squeeze(x, one) },
            else_branch = e () => (q, w) <float[2] w = {3, 4}> {
                q = ReduceSum<keepdims = 0>(x, one) }> }"""
    model = parse(text, 15, one=np.int64([1]))
    for x in (WEIGHTS[:2, :3], WEIGHTS[:2, :1]):
        assert_runs(calling(model, x), [x], run(model, x, route="portable"))


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (13, "MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x)"),
        (13, "Resize(x, , scales)"),
        (10, "Resize(x, scales)"),
    ],
)
def test_sizes_that_onnxruntime_would_infer_wrongly(opset, node):
    text = f"g (float[1, 1, h, w] x) => (int64[4] y) {{ t = {node} y = Shape(t) }}"
    model, x = parse(text, opset, scales=np.float32([1, 1, 1, 0.9])), np.ones((1, 1, 4, 30), "f4")
    assert_runs(calling(model, x), [x], run(model, x, route="portable"))


def test_the_opset_rises_only_as_far_as_a_node_needs():
    x, text = np.float32([3, 4, 4]), "g (float[n] x) => (float[n] y) {{ y = {} }}"
    swish, norm = (
        parse(text.format("Swish(x)"), 24),
        parse(text.format("RMSNormalization(x, x)"), 25),
    )
    assert calling(swish, x).opset_import[0].version == 21
    g = ferry.Graph()
    g.output("y", g.call(norm, ferry.unique(g.call(swish, g.input("x", x.dtype, [3])))[0]))
    onnx.checker.check_model(model := g.model(), full_check=True)
    assert (model.opset_import[0].version, model.ir_version) == (23, 11)
    y = (x / (1 + np.exp(-x)))[:2]
    for route in ("portable", "direct"):
        (got,) = run(model, x, route=route)
        np.testing.assert_allclose(got, y * y / np.sqrt(np.mean(y * y)), rtol=1e-5)


def test_weights_are_stored_once_and_files_are_not_kept(tmp_path):
    dense = parse("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", 13, w=WEIGHTS)
    inner = parse("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", 11)
    constant = helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHTS))
    inner.graph.node.insert(0, constant)
    onnx.save(dense, path := tmp_path / "dense.onnx", save_as_external_data=True, location="data")
    with pytest.raises(ferry.FerryError, match="give the model by its path"):
        calling(dense, WEIGHTS)

    g = ferry.Graph()
    x = g.call(path, g.input("x", np.float32, ["rows", 64]))
    assert x.shape == ("rows", 64)
    (x,) = g.loop(lambda i, v: g.call(str(path), v), [x], count=2)
    (x,) = g.cond(g.op.Size(x) > 64, lambda: g.call(inner, x), lambda: x)
    g.output("y", x)
    (tmp_path / "data").write_bytes(b"")
    model = g.model()
    assert WEIGHTS.nbytes < model.ByteSize() < 1.3 * WEIGHTS.nbytes
    rows = np.eye(2, 64, dtype=np.float32)
    assert_runs(model, [rows], [rows @ WEIGHTS @ WEIGHTS @ WEIGHTS @ WEIGHTS])


def test_names_never_clash():
    text = """g (float[n] x) => (float[n] y) {{ y = local.f(x) }}
        <domain: "local", opset_import: ["": 21]> f (x) => (y) {{ {} }}"""
    double = parse(text.format("y = Concat<axis = 0>(x, x)"))
    positive = parse(text.format("z = Sub(x, x) k = Greater(x, z) y = Compress(x, k)"))
    g = ferry.Graph("g")
    x = g.input("g/y", np.float32, ["n"])
    results = [g.call(double, x), g.call(positive, x), g.call(positive, -x)]
    assert len({x.shape, *(y.shape for y in results)}) == 4
    for name, y in zip(("y", "g_1/y", "x"), results, strict=True):
        g.output(name, y)
    onnx.checker.check_model(model := g.model(), full_check=True)
    want = [np.float32(y) for y in ([1, -2, 3, 1, -2, 3], [1, 3], [2])]
    assert_runs(model, [np.float32([1, -2, 3])], want)


def test_weights_named_as_others_will_be():
    text = 'g (float[2] x) => (float[2] y) { t = Add(x, w) y = Mul(t, "g/w") }'
    x = np.float32([1, 2])
    assert_runs(calling(parse(text, **{"w": x, "g/w": x * 5}), x), [x], [10 * x * x])


def test_stale_shapes_are_not_believed():
    model = parse("g (float[n] x) => (float[2] y) <float[2] t> { t = Neg(x) y = Abs(t) }")
    x = np.float32([1, 2, 3])
    built = build(lambda v: v.builder.op.Shape(graph_of(v).call(model, v)), x, symbolic=True)
    assert_runs(built, [x], [np.int64([3])])


@pytest.mark.parametrize("name", ["control_flow", "distinct", "converted_tfjs", "spelled_tflite"])
def test_our_nodes_stay_ours(name):
    inputs, outputs = (
        [np.load(path) for path in sorted((SAVED / name).glob(f"{kind}_*.npy"))]
        for kind in ("input", "output")
    )
    model = calling(path := SAVED / name / "model.onnx", *inputs)
    assert_runs(model, inputs, outputs)
    assert ("Distinct" in op_types(model.graph)) == ("Distinct" in op_types(onnx.load(path).graph))


def test_users_nodes_stay_theirs():
    rule = {"domain": "test.calling", "shape": lambda x: (x.dtype, x.shape), "compile": False}

    @ferry.operator(**rule, body=lambda x: x + x)
    def twice(x):
        return x * 2

    @ferry.operator(**rule)
    def backwards(x):
        return x[::-1]

    x = np.float32([1, 2])
    model = calling(build(lambda v: backwards(twice(v)), x), x)
    assert op_types(model.graph) == ["twice", "backwards"]
    assert_identical(run(model, x), [np.float32([4, 2])])


def test_sources():
    folder, ids = resources.files("onnx_ferry.models"), np.int32([7, 3, 7, 7, 1, 3, 9, 1])
    want = run(ferry.convert(folder / "dedup.ms"), ids)
    assert_runs(calling(folder / "dedup.ms", ids), [ids], want)
    with pytest.raises(ferry.FerryError, match=r"lookup.tosa: input .* takes int32\[1, 4\], got"):
        calling(folder / "lookup.tosa", ids)


def test_defaults_and_state():
    text = """g (float[1] gain, float[1] x, float[1] total) => (float[1] y, float[1] total_next) {
        y = Mul(x, gain) total_next = Add(total, y) }"""
    model = parse(text, gain=np.float32([2]), total=np.float32([100]))
    g = ferry.Graph()
    x = g.input("x", np.float32, [1])
    _, total = g.call(model, x)
    (total,) = g.loop(lambda i, state: g.call(model, x, total=state)[1], [total], count=3)
    totals = total, g.call(model, [3], x)[1], g.call(model, None, x, x)[1]
    g.output("totals", g.op.Concat(*totals, axis=0))
    assert [port.name for port in g.model().graph.input] == ["x"]
    assert_runs(g.model(), [np.float32([5])], [np.float32([140, 115, 15])])


def test_outputs_that_no_node_gives():
    model = parse("g (float[1] x) => (float[1] x, float[1] w, float[1] w) {}", w=np.float32([7]))
    x = np.float32([1])
    assert_runs(calling(model, x), [x], [x, x * 7, x * 7])


def test_sequences_maps_strings_and_versions_of_other_domains():
    classes = """g (float[n, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(x) }"""
    labels = """g (string[n] x) => (float[n] y) { t = StringConcat(x, end)
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["a!", "b!"], values_floats = [1.0, 2.0]>(t) }"""
    parts = "g (float[n] x) => (seq(float[1]) y) { y = SplitToSequence(x) }"
    whole = """g (seq(float[1]) x) => (float[1, n] y) {
        y = ConcatFromSequence<axis = 1, new_axis = 1>(x) }"""
    g = ferry.Graph()
    y = g.call(parse(labels, ml=2, end=np.array("!", object)), g.input("x", str, [2]))
    g.output("y", g.call(parse(classes), g.call(parse(whole), g.call(parse(parts), y))))
    for route in ("portable", "direct"):
        got = open_session(g.model(), route).run(None, {"x": np.array(["b", "a"])})
        assert got == [[{4: 2, 5: 1}]]


def test_a_vendors_omitted_outputs_stay_omitted():
    text = """g (float[1, 5, 6] x) => (float[1, 5, 6] y, float[1, 5, 6] total) {
        y, , , total = com.microsoft.SkipLayerNormalization(x, x, w) }"""
    model, x = parse(text, 17, w=np.ones(6, np.float32)), IMAGE[0, :1]
    called = calling(model, x)
    assert [*next(all_nodes(called.graph.node)).output] == ["y0", "", "", "y1"]
    assert_runs(called, [x], run(model, x, route="portable"))


def test_fixed_sizes_are_checked_as_the_model_runs():
    model = parse("g (float[2, 3] x) => (float[6] y) { y = Reshape(x, s) }", s=np.int64([-1]))
    x = np.ones((2, 3), np.float32)
    called = calling(model, x, symbolic=True)
    assert_runs(called, [x], [x.ravel()])
    for route in ("portable", "direct"):
        with pytest.raises(Exception, match=r"input 'x' takes float32\[2, 3\]"):
            run(called, x.T.copy(), route=route)


PAIR = np.float32([1, 2])


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ([PAIR], {}, "input 'b' is missing"),
        ([PAIR] * 3, {}, r"got 3 inputs, but the model takes \['a', 'b'\]"),
        ([PAIR], {"c": PAIR}, "no input is called 'c'"),
        ([PAIR, np.int32([1, 2])], {}, r"input 'b' takes float32\[n\], got int32\[2\]"),
        ([PAIR[None], PAIR], {}, r"input 'a' takes float32\[2\], got float32\[1, 2\]"),
        ([PAIR, np.float32([1, 2, 3])], {}, r"node 'sum' \(Add\)"),
        ([PAIR, ferry.Graph().constant(PAIR)], {}, "input 'b': .* belongs to another graph"),
    ],
)
def test_wrong_inputs_are_refused_by_name(inputs, named, message):
    model = parse("g (float[2] a, float[n] b) => (float[2] y) { [sum] y = Add(a, b) }")
    with pytest.raises(ferry.FerryError, match=message):
        ferry.Graph().call(model, *inputs, **named)


def test_what_is_no_model_is_refused(tmp_path):
    for model, message in ((tmp_path / "no.onnx", "no.onnx: cannot read"), (3, "or a path, got")):
        with pytest.raises(ferry.FerryError, match=message):
            ferry.Graph().call(model)
