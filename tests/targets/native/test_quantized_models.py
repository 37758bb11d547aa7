"""QDQ, operator-form and dynamically quantized models, against what their nodes say."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.support.fusing import assert_as_plain, unfused_types, whole_range
from tests.support.quantized_models import as_written, assert_within_a_step, integers, parsed
from tests.support.running import assert_identical, open_session, run, run_session

pytestmark = pytest.mark.usefixtures("every_layer")
RANDOM = np.random.default_rng(0)
NO_KERNEL = {"Reshape", "Shape", "OnnxFerryPermute", "Transpose"}
each_type = pytest.mark.parametrize("dtype", [np.int8, np.uint8], ids=["int8", "uint8"])

LAYERS = {
    "dense": ("Conv<pads = [1, 1, 1, 1]>", "N, 8, H, W", (16, 8, 3, 3), 0),
    "strided": ('Conv<strides = [2, 2], auto_pad = "SAME_UPPER">', "N, 3, H, W", (16, 3, 3, 3), 0),
    "depthwise": ("Conv<group = 16, pads = [1, 1, 1, 1]>", "N, 16, H, W", (16, 1, 3, 3), 0),
    "one axis": ("Conv<dilations = [2], pads = [2, 2]>", "N, 8, W", (16, 8, 3), 0),
    "transposed": (
        "ConvTranspose<strides = [2, 2], pads = [0, 1, 1, 1], output_padding = [0, 1]>",
        "N, 8, H, W",
        (8, 16, 3, 3),
        1,
    ),
    "product": ("MatMul", "N, W, 40", (40, 16), 1),
    "general": ("Gemm<transB = 1>", "W, 40", (16, 40), 0),
}
DECLINED = {
    "three axes": ("Conv", "N, 4, 3, H, W", (16, 4, 2, 2, 2), 0),
    "narrow groups": ("Conv<group = 8>", "N, 16, H, W", (16, 2, 3, 3), 0),
    "scaled": ("Gemm<alpha = 0.5>", "W, 40", (40, 16), 1),
}


def images(dims, dtype):
    for sizes in ({"N": 2, "H": 7, "W": 9}, {"N": 1, "H": 3, "W": 23}):
        yield integers(RANDOM, dtype, *(int(sizes.get(x, x)) for x in dims.split(", ")))


def qdq_layer(layer, dtype, weight_type=np.int8, channels=16, after="f = Identity(c)"):
    node, dims, shape, axis = layer
    name, scales = np.dtype(dtype).name, RANDOM.uniform(1, 2, channels).astype(np.float32) / 256
    zeros = RANDOM.integers(120, 136, channels) * (weight_type == np.uint8)
    return parsed(
        f"""({name}[{dims}] x) => (y) {{
            d = DequantizeLinear(x, xs, xz) v = DequantizeLinear<axis = {axis}>(w, ws, wz)
            b = DequantizeLinear<axis = 0>(bias, bs) c = {node}(d, v{", b" * (node != "MatMul")})
            {after} y = QuantizeLinear(f, ys, yz) }}""",
        xs=np.float32(0.05),
        xz=dtype(9),
        w=integers(RANDOM, weight_type, *shape),
        ws=scales.squeeze(),
        wz=zeros.astype(weight_type).squeeze(),
        bias=RANDOM.integers(-9999, 9999, 16, np.int32),
        bs=(scales * np.float32(0.05)).squeeze(),
        ys=np.float32(0.7),
        yz=dtype(100),
    )


def assert_as_written(model, inputs, route="direct", reference=None):
    session = open_session(model, route)
    for x in inputs:
        arrays = x if isinstance(x, list) else [x]
        results = zip(
            run_session(session, arrays), as_written(reference or model, arrays), strict=True
        )
        for got, want in results:
            assert_within_a_step(got, want)


def assert_all_ours(model, but=()):
    assert set(unfused_types(model)) <= {*NO_KERNEL, *but}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize(
    ("dtype", "weight_type", "channels"),
    [(np.int8, np.int8, 16), (np.uint8, np.int8, 1), (np.uint8, np.uint8, 16)],
)
def test_a_qdq_layer_of_any_size(layer, dtype, weight_type, channels):
    model = qdq_layer(layer, dtype, weight_type, channels, after="f = Relu(c)")
    assert_all_ours(model)
    assert_as_written(model, images(layer[1], dtype))


@each_type
@pytest.mark.parametrize("layer", [*LAYERS.values(), *DECLINED.values()], ids=[*LAYERS, *DECLINED])
def test_what_onnxruntime_runs_does_not_saturate(layer, dtype):
    model, inputs = qdq_layer(layer, dtype, after="f = Relu(c)"), [*images(layer[1], dtype)]
    assert_as_written(model, inputs, "pyop")
    assert_as_written(ferry.optimize(model), inputs, "portable", reference=model)
    if layer in DECLINED.values():
        assert_as_written(model, inputs)


def test_optimize_leaves_weights_that_cannot_saturate():
    model = qdq_layer(LAYERS["dense"], np.uint8)
    (weights,) = (x for x in model.graph.initializer if x.name == "w")
    weights.raw_data = (np.frombuffer(weights.raw_data, np.int8) // 2).tobytes()
    assert ferry.optimize(model) == model


@each_type
@pytest.mark.parametrize("sizes", ["2, 5, 24", "N, M, K"], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("route", ["direct", "pyop"])
def test_a_product_of_two_tensors(dtype, sizes, route):
    name = np.dtype(dtype).name
    model = parsed(
        f"""({name}[{sizes}] a, int8[{sizes}] b) => (y) {{
            d = DequantizeLinear(a, s, z) e = DequantizeLinear(b, s, bz)
            t = Transpose<perm = [0, 2, 1]>(e) m = MatMul(d, t) y = QuantizeLinear(m, ys, z) }}""",
        18,
        s=np.float32(0.1),
        z=dtype(77),
        bz=np.int8(-3),
        ys=np.float32(20),
    )
    assert_all_ours(model)
    assert_as_written(model, [[integers(RANDOM, x, 2, 5, 24) for x in (dtype, np.int8)]], route)


@pytest.mark.parametrize("route", ["direct", "pyop"])
@pytest.mark.parametrize("opset", [10, 21])
@pytest.mark.parametrize("name", ["dense", "depthwise", "product"])
def test_the_operator_form(name, opset, route):
    (node, dims, _, _), twin = LAYERS[name], qdq_layer(LAYERS[name], np.uint8)
    operands = "x, xs, xz, w, ws, wz, ys, yz" + ", bias" * (name != "product")
    model = parsed(f"(uint8[{dims}] x) => (y) {{ y = QLinear{node}({operands}) }}", opset)
    model.graph.initializer.extend(twin.graph.initializer)
    assert_all_ours(model)
    assert_as_written(model, images(dims, np.uint8), route, reference=twin)


@pytest.mark.parametrize("route", ["direct", "pyop"])
@pytest.mark.parametrize("name", ["dense", "strided", "depthwise", "one axis", "product"])
def test_dynamic_quantization(name, route):
    node, dims, shape, _ = LAYERS[name]
    op_type, _, attributes = node.partition("<")
    ports, scales = f"(float[{dims}] x) => (y)", RANDOM.uniform(1, 2, 16).astype(np.float32)
    constants = {"w": integers(RANDOM, np.int8, *shape), "one": np.float32(1)}
    constants["ws"] = scales.reshape(-1, *[1] * (len(shape) - 2))
    start, end = "q, s, z = DynamicQuantizeLinear(x)", "both = Mul(s, ws) y = Mul(f, both)"
    layer = f"i = {op_type}Integer{_}{attributes}(q, w, z) f = Cast<to = 1>(i)"
    model = parsed(f"{ports} {{ {start} {layer} {end} }}", **constants)
    layer = f"d = DequantizeLinear(q, one, z) v = Cast<to = 1>(w) f = {node}(d, v)"
    twin = parsed(f"{ports} {{ {start} {layer} {end} }}", **constants)
    assert_all_ours(model)
    inputs = [x.astype(np.float32) + 50 for x in images(dims, np.int8)]
    inputs += [inputs[0] * 0, abs(inputs[0]), -abs(inputs[0]) / 7, inputs[0][:0]]
    assert_as_written(model, inputs, route, reference=twin)


WINDOW = "<kernel_shape = [3]>"
MICROSOFT = {
    "QLinearAdd(x, s, z, x, t, z, t, z)": "e = DequantizeLinear(x, t, z) f = Add(d, e)",
    "QLinearMul(x, s, z, x, t, z, t, z)": "e = DequantizeLinear(x, t, z) f = Mul(d, e)",
    "QLinearSigmoid(x, s, z, t, z)": "f = Sigmoid(d)",
    "QLinearLeakyRelu<alpha = 0.3>(x, s, z, t, z)": "f = LeakyRelu<alpha = 0.3>(d)",
    "QLinearSoftmax<axis = -1, opset = 13>(x, s, z, t, z)": "f = Softmax(d)",
    "QLinearGlobalAveragePool<channels_last = 0>(x, s, z, t, z)": "f = GlobalAveragePool(d)",
    f"QLinearAveragePool{WINDOW}(x, s, z, t, z)": f"f = AveragePool{WINDOW}(d)",
    "QLinearConcat<axis = 1>(t, z, x, s, z, x, s, z)": "f = Concat<axis = 1>(d, d)",
}


@pytest.mark.parametrize("node", MICROSOFT, ids=lambda node: node.split("(")[0].split("<")[0])
def test_the_quantized_operators_of_onnxruntime(node):
    ports = "(uint8[2, 16, 9] x) => (y)"
    constants = {"s": np.float32(0.013), "t": np.float32(1 / 58.01), "z": np.uint8(99)}
    model = parsed(f"{ports} {{ y = com.microsoft.{node} }}", 13, **constants)
    steps = f"d = DequantizeLinear(x, s, z) {MICROSOFT[node]} y = QuantizeLinear(f, t, z)"
    assert_all_ours(model, but=["Concat", "QLinearSoftmax"])
    twin = parsed(f"{ports} {{ {steps} }}", **constants)
    assert_as_written(model, [integers(RANDOM, np.uint8, 2, 16, 9)], reference=twin)


@pytest.mark.parametrize("route", ["direct", "pyop"])
def test_the_products_of_onnxruntime(route):
    twin = qdq_layer(LAYERS["general"], np.uint8)
    node = "com.microsoft.QGemm<transB = 1>(x, xs, xz, w, ws, wz, bias, ys, yz)"
    model = parsed(f"(uint8[W, 40] x) => (y) {{ y = {node} }}")
    model.graph.initializer.extend(twin.graph.initializer)
    assert_all_ours(model)
    assert_as_written(model, images("W, 40", np.uint8), route, reference=twin)

    constants = {"w": integers(RANDOM, np.int8, 40, 16), "ws": np.float32([0.1])}
    node = "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws)"
    model = parsed(f"(float[W, 40] x) => (y) {{ {node} }}", **constants)
    steps = """q, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(q, s, z)
        v = DequantizeLinear(w, ws) y = MatMul(d, v)"""
    twin = parsed(f"(float[W, 40] x) => (y) {{ {steps} }}", **constants)
    inputs = [x.astype(np.float32) for x in images("W, 40", np.int8)]
    assert_as_written(model, inputs, route, reference=twin)
    assert_as_written(twin, inputs, route)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("channels", [(), (5,)], ids=["whole", "by channel"])
def test_quantizing_keeps_every_bit(dtype, channels):
    model = parsed(
        """(float[N, 5, 31] x) => (q, y)
        { n = Neg(x) q = QuantizeLinear(n, s, z) d = DequantizeLinear(q, s, z) y = Neg(d) }""",
        s=RANDOM.choice(np.float32([0.5, 0.3, 1e-3, 7]), channels),
        z=integers(RANDOM, dtype, *channels),
    )
    assert_all_ours(model)
    ties = (np.arange(5 * 31, dtype=np.float32).reshape(1, 5, 31) - 70) / 4
    assert_as_plain(model, [whole_range(RANDOM, np.float32, (9, 5, 31))], [ties])


@each_type
@pytest.mark.parametrize(
    "steps",
    [
        "f = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(e)",
        "f = Resize(e, , by)",
        "n = Neg(e) f = Concat<axis = 1>(e, n)",
        "f = Pad(e, pads)",
        "f, unread = Split<axis = 1, num_outputs = 2>(e)",
        """g = Sigmoid(e) h = QuantizeLinear(g, fine, yz)
        i = DequantizeLinear(h, fine, yz) f = Mul(e, i)""",
        "g = GlobalAveragePool(e) h = HardSigmoid(g) f = Mul(e, h)",
        "f = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(e)",
    ],
    ids="pool resize concat pad split swish excitation mean".split(),
)
def test_what_lies_between_layers(dtype, steps):
    after = f"q = QuantizeLinear(c, step, yz) e = DequantizeLinear(q, step, yz) {steps}"
    model = qdq_layer(LAYERS["dense"], dtype, after=after)
    constants = {
        "step": np.float32(0.61),
        "fine": np.float32(1 / 27),
        "by": np.float32([1, 1, 2, 3]),
    }
    constants["pads"] = np.array([0, 0, 1, 2, 0, 0, 3, 0])
    model.graph.initializer.extend(parsed("() => () {}", **constants).graph.initializer)
    assert_all_ours(model, but=["Concat", "HardSigmoid", "Pad", "Split"])
    assert_as_written(model, images(LAYERS["dense"][1], dtype))


def test_weights_that_the_graph_quantizes():
    model = parsed(
        """(float[N, 40] x) => (y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        p = QuantizeLinear(w, s, z) v = DequantizeLinear(p, s, z) t = Transpose(v)
        y = MatMul(d, t) }""",
        s=np.float32(0.02),
        z=np.int8(-5),
        w=RANDOM.standard_normal((16, 40), np.float32),
    )
    assert_all_ours(model)
    assert_as_written(model, [RANDOM.standard_normal((n, 40), np.float32) for n in (0, 1, 50)])


@pytest.mark.parametrize("route", ["direct", "pyop"])
def test_float_weights_are_not_quantized(route):
    model = parsed(
        """(uint8[1, 8, 3, 9, 9] x) => (y)
        { d = DequantizeLinear(x, s, z) c = Conv(d, w) y = QuantizeLinear(c, ys, z) }""",
        s=np.float32(0.02),
        ys=np.float32(0.3),
        z=np.uint8(120),
        w=RANDOM.uniform(-1, 1, (16, 8, 3, 3, 3)).astype(np.float32),
    )
    inputs = [integers(RANDOM, np.uint8, 1, 8, 3, 9, 9)]
    assert_as_written(model, inputs, route)
    assert_as_written(ferry.optimize(model), inputs, "portable", reference=model)


@pytest.mark.parametrize(
    "step",
    [
        "Dropout({})",
        "Cast<to = 1>({})",
        "Mul(one, {})",
        "Expand({}, ones)",
        "Transpose<perm = [0, 1]>({})",
    ],
)
def test_an_idle_node_hides_no_saturation(step):
    model = parsed(
        f"""(uint8[5, 40] x) => (y) {{ d = DequantizeLinear(x, s, z) v = DequantizeLinear(w, s)
        a = {step.format("d")} b = {step.format("v")} m = MatMul(a, b)
        y = QuantizeLinear(m, ys, z) }}""",
        13,
        s=np.float32(0.1),
        ys=np.float32(20),
        z=np.uint8(120),
        one=np.float32(1),
        ones=np.int64([1]),
        w=integers(RANDOM, np.int8, 40, 16),
    )
    inputs = [integers(RANDOM, np.uint8, 5, 40)]
    assert_as_written(ferry.optimize(model), inputs, "portable", reference=model)


@pytest.mark.parametrize(
    "node",
    [
        "AveragePool<kernel_shape = [2, 2], strides = [2,2], ceil_mode = 1, count_include_pad = 1>",
        "AveragePool<kernel_shape = [2, 2], dilations = [2, 2]>",
    ],
)
def test_pools_that_onnxruntime_would_get_wrong_on_integers(node):
    model = parsed(
        f"""(uint8[1, 8, 7, 7] x) => (y)
        {{ d = DequantizeLinear(x, s, z) p = {node}(d) y = QuantizeLinear(p, t, z) }}""",
        19,
        s=np.float32(0.1),
        t=np.float32(0.1037),
        z=np.uint8(20),
    )
    inputs = [integers(RANDOM, np.uint8, 1, 8, 7, 7)]
    assert_as_written(model, inputs)
    assert_as_written(ferry.optimize(model), inputs, "portable", reference=model)


@pytest.mark.parametrize(
    "layer",
    [
        "p = MatMul(d, floats) m = Add(p, bias)",
        "v = DequantizeLinear(w, s) b = DequantizeLinear(counts, s) m = Gemm(d, v, b)",
        "v = DequantizeLinear(w, s) b = DequantizeLinear(counts, s) p = MatMul(d, v) m = Add(b, p)",
        "v = DequantizeLinear(w, dying) m = Gemm(d, v, bias)",
        "t = Mul(s, s) v = DequantizeLinear(w, t) p = MatMul(d, v) m = Mul(p, ys)",
    ],
)
def test_layers_whose_integer_form_would_differ(layer):
    model = parsed(
        f"""(uint8[5, 40] x) => (y)
        {{ d = DequantizeLinear(x, s, z) {layer} y = QuantizeLinear(m, ys, z) }}""",
        s=np.float32(0.1),
        ys=np.float32(20),
        z=np.uint8(120),
        w=integers(RANDOM, np.int8, 40, 16),
        floats=np.float32(RANDOM.normal(size=(40, 16)) * ([4000] + [10] * 15)),
        bias=np.full(16, 300, np.float32),
        counts=RANDOM.integers(-9999, 9999, 16, np.int32),
        dying=np.float32([0.1] * 15 + [1e-12]),
    )
    inputs = [integers(RANDOM, np.uint8, 5, 40)]
    assert_as_written(ferry.optimize(model), inputs, "portable", reference=model)


@pytest.mark.parametrize("scale", [1e-44, -1, 1e38])
def test_odd_scales(scale):
    after = """q = QuantizeLinear(c, odd, yz) e = DequantizeLinear(q, odd, yz)
        f = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(e)"""
    model = qdq_layer(LAYERS["dense"], np.int8, after=after)
    model.graph.initializer.extend(parsed("() => () {}", odd=np.float32(scale)).graph.initializer)
    assert_as_written(model, images(LAYERS["dense"][1], np.int8))


def test_weights_that_the_options_replace():
    model, twin = (qdq_layer(LAYERS["product"], np.uint8) for _ in range(2))
    (weights,) = (x for x in twin.graph.initializer if x.name == "w")
    options, x = onnxruntime.SessionOptions(), integers(RANDOM, np.uint8, 2, 5, 40)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(onnx.numpy_helper.to_array(weights))
    options.add_initializer("w", value)
    (got,) = ferry.session(model, options).run(None, {"x": x})
    next(x for x in model.graph.initializer if x.name == "w").CopyFrom(weights)
    assert_within_a_step(got, as_written(model, [x])[0])


@each_type
@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
@pytest.mark.parametrize("name", ["MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"])
def test_optimize_suits_every_pair_of_types(name, dtype, weight_type):
    x, w = integers(RANDOM, dtype, 9, 64), integers(RANDOM, weight_type, 64, 32)
    want, operands = (x.astype(np.int32) - 3) @ (w.astype(np.int32) - 5), "x, w, xz, wz"
    if "QLinear" in name:
        if (dtype, weight_type) == (np.int8, np.uint8):
            pytest.skip("onnxruntime has no such kernel")
        want = np.clip(np.rint(want / 2**14) + 3, np.iinfo(dtype).min, None)
        want, operands = want.astype(dtype), "x, one, xz, w, one, wz, s, xz"
    if "Conv" in name:
        x, w, want = x[..., None].T.copy(), w.T[..., None].copy(), want[..., None].T
    model = parsed(
        f"({np.dtype(dtype)}{list(x.shape)} x) => (y) {{ y = {name}({operands}) }}",
        w=w,
        xz=dtype(3),
        wz=weight_type(5),
        one=np.float32(1),
        s=np.float32(2**14),
    )
    assert_identical(run(ferry.optimize(model), x, route="portable"), [want])
    assert_identical(run(model, x, route="pyop"), [want])


def test_an_integer_layer_is_exact():
    x, w = integers(RANDOM, np.uint8, 7, 3000), integers(RANDOM, np.int8, 3000, 24)
    zeros = integers(RANDOM, np.int8, 24)
    graph = "(uint8[N, 3000] x, uint8 z) => (y) { y = MatMulInteger(x, w, z, zeros) }"
    model = parsed(graph, w=w, zeros=zeros)
    want = (x.astype(np.int32) - 201) @ (w.astype(np.int32) - zeros)
    assert_identical(run(model, x, np.uint8(201)), [want])
