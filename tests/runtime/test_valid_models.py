"""What onnxruntime opens, `ferry.session` and `ferry.compile` open too, with the same results."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.oracles.plain import (
    annotated,
    assert_agrees,
    assert_close,
    floats,
    is_fused,
    our_session,
    parsed,
    plain_session,
    quiet_options,
    results,
    with_ballast,
)

CONV = "Conv<pads = [1, 1, 1, 1]>"
links = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="links a Linux library"
)


def recurrence():
    graph = """(float[32, 64] h, float[32, 64] x) => (float[32, 64] y)
        { t = Tanh(h) a = MatMul(t, U) b = MatMul(x, W) y = Add(a, b) }"""
    model = parsed(graph, U=floats(64, 64), W=floats(64, 64, seed=1))
    return model, {"h": floats(32, 64), "x": floats(32, 64, seed=1)}


def shortcut():
    graph = f"""(float[1, 8, 16, 16] x) => (float[1, 8, 16, 16] y)
        {{ s = {CONV}(x, w) r = Relu(s) a = {CONV}(r, u) b = {CONV}(s, w) y = Add(a, b) }}"""
    model = parsed(graph, u=floats(8, 8, 3, 3), w=floats(8, 8, 3, 3, seed=1))
    return model, {"x": floats(1, 8, 16, 16)}


def shortcut_first():
    model, feeds = shortcut()
    first, relu, a, b, add = model.graph.node
    return with_nodes(model, [first, b, relu, a, add]), feeds


def unsorted_nodes():
    model, feeds = shortcut()
    return with_nodes(model, model.graph.node[::-1]), feeds


def quantized_shortcut():
    def layer(x, y):
        return f"""{y}q, {y}s, {y}z = DynamicQuantizeLinear({x})
            {y}i = ConvInteger<pads = [1, 1, 1, 1]>({y}q, w, {y}z)
            {y}f = Cast<to = 1>({y}i) {y} = Mul({y}f, {y}s)"""

    graph = f"""(float[1, 8, 16, 16] s) => (float[1, 8, 16, 16] y)
        {{ r = Relu(s) {layer("r", "a")} {layer("s", "b")} c = Add(a, b) y = Relu(c) }}"""
    weights = np.abs(floats(8, 8, 3, 3) * 9).astype(np.uint8)
    return parsed(graph, w=weights), {"s": floats(1, 8, 16, 16)}


def unannotated_softmax():
    graph = "(float[4, 8] x) => (y) { a = Mul(x, x) s = Softmax(a) y = Neg(s) }"
    model = annotated(with_ballast(parsed(graph)))
    kept = [info for info in model.graph.value_info if info.name != "s"]
    del model.graph.value_info[:]
    model.graph.value_info.extend(kept)
    return model, {"x": floats(4, 8)}


def long_side_chain():
    chain = " ".join(f"z{n + 1} = Add(z{n}, step)" for n in range(400))
    graph = f"""(float[32, 64] x, float[32, 64] z0) => (float[32, 64] y)
        {{ m = MatMul(x, W) {chain} y = Add(m, z400) }}"""
    model = parsed(graph, W=floats(64, 64), step=floats(64) / 400)
    return model, {"x": floats(32, 64), "z0": floats(32, 64, seed=1)}


def resize_by_nine_tenths():
    graph = f"""(float[1, 3, 30, 30] x) => (float[?, ?, ?, ?] y)
        {{ r = Resize<mode = "linear">(x, , s) c = {CONV}(r, w) y = Relu(c) }}"""
    model = parsed(graph, s=np.float32([1, 1, 0.9, 0.9]), w=floats(8, 3, 3, 3))
    return annotated(model), {"x": floats(1, 3, 30, 30)}


def broadcast_residual(batches=(3, 1), channels=8):
    image = f"float[N, {channels}, 16, 16]"
    graph = f"""({image} x, {image} z) => ({image} y)
        {{ c = {CONV}(x, w) a = Add(c, z) y = Relu(a) }}"""
    model = annotated(parsed(graph, w=floats(channels, channels, 3, 3)))
    return model, {name: floats(n, channels, 16, 16) for name, n in zip("xz", batches, strict=True)}


def broadcast_layer():
    # Where channels fill its vectors, onnxruntime blocks them, and then can't broadcast either.
    return broadcast_residual((1, 3), channels=7)


def reshape_with_a_fixed_size_called_batch():
    graph = """(float[4, 6] x) => (float[2, 12] y)
        <float[4, 6] m, float[2, 12] r, float[batch, 12] p>
        { m = Mul(x, x) r = Reshape(m, shape) p = Relu(r) y = Softmax(p) }"""
    return with_ballast(parsed(graph, shape=np.int64([2, 12]))), {"x": floats(4, 6)}


def reshape_that_is_annotated_as_changing_nothing():
    model, feeds = reshape_with_a_fixed_size_called_batch()
    for info in model.graph.value_info:
        for dim, name in zip(info.type.tensor_type.shape.dim, ("batch", "width"), strict=True):
            dim.dim_param = name
    return model, feeds


def with_nodes(model, nodes):
    graph = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(graph.node)
    return model


EXAMPLES = [
    recurrence,
    shortcut,
    shortcut_first,
    unsorted_nodes,
    quantized_shortcut,
    unannotated_softmax,
    long_side_chain,
    resize_by_nine_tenths,
    broadcast_residual,
    broadcast_layer,
    reshape_with_a_fixed_size_called_batch,
    reshape_that_is_annotated_as_changing_nothing,
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_session(example):
    model, feeds = example()
    assert_agrees(model, feeds)
    assert_agrees(annotated(model), feeds)


def test_a_broadcast_layer_whose_channels_fill_a_vector():
    (model, feeds), unblocked = broadcast_residual((1, 3)), quiet_options()
    unblocked.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    want = results(plain_session(model, unblocked), feeds)
    assert_close(results(our_session(model), feeds), want)


@pytest.mark.parametrize(("example", "op_type"), [(recurrence, "MatMul"), (shortcut, "Conv")])
def test_branches_that_rejoin_are_fused(example, op_type):
    assert is_fused(example()[0], op_type, "Add")


@links
@pytest.mark.parametrize(
    "example", [recurrence, shortcut, unannotated_softmax, resize_by_nine_tenths, broadcast_layer]
)
def test_a_compiled_pair(example, tmp_path):
    (model, feeds), options = example(), quiet_options()
    ferry.compile(model, tmp_path)
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    compiled = plain_session(tmp_path / "model.onnx", options)
    assert_close(results(compiled, feeds), results(plain_session(model), feeds))


UNLOADABLE = {
    "an operator that nothing defines": ("y = vendor.Mystery(x)", "Mystery"),
    "no standard operator": ("y = Mystery(x)", "Mystery"),
    "an input that nothing gives": ("y = Add(x, nowhere)", "nowhere"),
    "a type without a kernel": (
        "m = Flatten(x) e = EyeLike<dtype = 3>(m) y = Cast<to = 1>(e)",
        "EyeLike",
    ),
}


@links
@pytest.mark.parametrize(("nodes", "cause"), UNLOADABLE.values(), ids=UNLOADABLE)
def test_what_cannot_load_is_refused_and_nothing_is_written(nodes, cause, tmp_path):
    model = with_ballast(parsed(f"(float[2] x) => (float[2] y) {{ {nodes} }}", domains=["vendor"]))
    with pytest.raises(Exception, match=cause):
        plain_session(model)
    with pytest.raises(ferry.FerryError, match=cause):
        ferry.session(model)
    with pytest.raises(ferry.FerryError, match=cause):
        ferry.compile(model, tmp_path / "served")
    assert not list(tmp_path.glob("served/*"))


@links
def test_the_command_fails_on_a_node_that_nothing_defines(tmp_path):
    model = parsed("(float[2] x) => (float[2] y) { y = vendor.Mystery(x) }", domains=["vendor"])
    onnx.save(model, tmp_path / "m.onnx")
    command = [
        sys.executable,
        "-m",
        "onnx_ferry",
        "compile",
        tmp_path / "m.onnx",
        "-o",
        tmp_path / "served",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, "Mystery" in result.stderr) == (1, True)
    assert not list(tmp_path.glob("served/*"))


def loop(parameter="v", own=""):
    return f"""y = Loop(turns, , x) <body = body (int64 i, bool go, float[8] {parameter})
        => (bool more, float[8] next) {own}
        {{ more = Identity(go) p = Mul({parameter}, k) next = Add(p, k) }}>"""


def branches(then, otherwise):
    return f"""y = If(flag) <then_branch = yes () => (float[8] out) {then},
        else_branch = no () => (float[8] out) {otherwise}>"""


OWN_K = "<float[8] k = {1, 2, 3, 4, -1, -2, -3, -4}>"
SCALED = "{ p = Mul(x, k) out = Add(p, k) }"
REUSED_NAMES = {
    "a loop's initializer": loop(own=OWN_K),
    "an initializer of another shape": loop(own="<float k = {0.5}>"),
    "a loop's count": loop(own="<float[8] turns = {1, 2, 3, 4, 5, 6, 7, 8}>").replace(
        "(p, k)", "(p, turns)"
    ),
    "a loop's state": loop("k"),
    "a loop's state and an input": loop("x"),
    "one branch's initializer": branches(OWN_K + SCALED, SCALED),
    "both branches' results": branches(SCALED, "{ p = Add(x, k) out = Mul(p, k) }"),
    "a later result": branches(SCALED, SCALED).replace("y = If", "t = If")
    + "p = Neg(t) y = Abs(p)",
    "a branch in a loop": f"""y = Loop(turns, , x) <body = body (int64 i, bool go, float[8] x)
        => (bool more, float[8] next) {{ more = Identity(go)
        {branches(OWN_K + SCALED, SCALED).replace("y = If", "next = If")} }}>""",
    "a scan's element": """rows = Unsqueeze(x, first) y = Scan(rows) <num_scan_inputs = 1,
        body = body (float[8] k) => (float[8] out) { p = Mul(k, k) out = Add(p, k) }>""",
}


@pytest.mark.parametrize("nodes", REUSED_NAMES.values(), ids=REUSED_NAMES)
def test_a_name_that_a_subgraph_uses_again(nodes):
    graph = f"(float[8] x, bool flag) => (y, z) {{ z = Mul(x, k) {nodes} }}"
    model = with_ballast(parsed(graph, k=floats(8, seed=1) / 2, turns=np.int64(30), first=[0]))
    feeds = [{"x": floats(8), "flag": np.array(flag)} for flag in (True, False)]
    assert_agrees(model, *feeds)
    assert_agrees(annotated(model), *feeds)


def test_a_fused_loop_reads_its_own_weights():
    graph = """(float[256] x) => (float[256] y, float[256] z) { z = Add(x, k)
        y = Loop(turns, , x) <body = body (int64 i, bool go, float[256] v)
        => (bool more, float[256] next)
        { more = Identity(go) n = Neg(v) a = Abs(n) next = Add(a, k) }> }"""
    model, own = parsed(graph, k=floats(256), turns=np.int64(30)), floats(256, seed=1)
    model.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(own, "k"))
    assert is_fused(annotated(model), "Loop")
    assert_agrees(annotated(model), {"x": floats(256, seed=2)})


def test_a_name_that_a_function_uses_again():
    graph = """(float[8] x) => (float[8] y) { p = Mul(x, k) q = local.F(p, x) y = Add(q, k) }
        <domain: "local", opset_import: ["": 18]>
        F (k, p) => (x) { y = Sub(k, p) x = Mul(y, k) }"""
    model = with_ballast(parsed(graph, domains=["local"], k=floats(8, seed=1)))
    assert_agrees(model, {"x": floats(8)})


BETWEEN_LAYERS = {
    "lists of int32": ("c = Slice(b, start, end, axis)", 13, ""),
    "a bound of unknown length": ("c = Clip(b, low)", 18, ""),
    "an output listed twice": ("c = Sin(b)", 18, ", float[1, 8, 16, 16] c, float[1, 8, 16, 16] c"),
    "floats of a byte": ("h = Cast<to = 17>(b) c = Cast<to = 1>(h)", 19, ", float8e4m3fn h"),
}


@pytest.mark.parametrize("name", BETWEEN_LAYERS)
def test_a_node_that_changes_its_layout_with_the_layers(name):
    nodes, opset, outputs = BETWEEN_LAYERS[name]
    graph = f"""(float[1, 8, 16, 16] x, float[P] low) => (y {outputs})
        {{ a = {CONV}(x, w) b = {CONV}(a, w) {nodes} y = {CONV}(c, w) }}"""
    lists = dict(zip(("start", "end", "axis"), np.int32([[1], [9], [2]]), strict=True))
    model = parsed(graph, opset, w=np.sign(floats(8, 8, 3, 3)), **lists)
    assert is_fused(model, "Conv")
    feeds = {"x": np.sign(floats(1, 8, 16, 16)), "low": np.float32([0])}
    got, want = (x.run(["y"], feeds) for x in (ferry.session(model), plain_session(model)))
    assert_close(got, want)


@pytest.mark.parametrize(
    "nodes", ["y = Softmax<axis = 1>(x)", "y = Upsample(x, scales)", "y = RoiAlign(x, box, first)"]
)
def test_an_old_spelling_beside_a_repair_that_needs_a_new_one(nodes):
    graph = f"(float[1, 2, 3, 4] x, int64[N] k) => (y, p) {{ {nodes} p = ReduceProd(k) }}"
    constants = {
        "scales": np.float32([1, 1, 2, 2]),
        "box": np.float32([[0, 0, 2, 2]]),
        "first": [0],
    }
    model = parsed(graph, 9 if "Upsample" in nodes else 10, **constants)
    feeds = {"x": floats(1, 2, 3, 4), "k": np.int64([2**31 + 1, 2**30 + 1])}
    y, product = ferry.session(model).run(None, feeds)
    assert_close(y, plain_session(model).run(["y"], feeds)[0])
    assert product.item() == (2**31 + 1) * (2**30 + 1)


@pytest.mark.parametrize("opset", [11, 18])
def test_a_loop_of_no_turns_gives_the_sizes_that_its_body_states(opset):
    graph = """(int64 n, float[A, B] x) => (y) { y = Loop(n, "") <body = turn (int64 i, bool go)
        => (bool on, float[2, 3] row) { on = Identity(go) t = Neg(x) row = Mul(t, x) }> }"""
    feeds = [{"n": np.array(turns), "x": floats(2, 3)} for turns in (0, 2)]
    assert_agrees(with_ballast(parsed(graph, opset)), *feeds)


def test_a_function_of_another_opset():
    graph = """(float[2, 3, 4] x) => (y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 13]> f (a) => (b) { b = Relu(a) }"""
    assert_agrees(with_ballast(parsed(graph, domains=["local"])), {"x": floats(2, 3, 4)})


def test_an_input_that_is_also_an_output_keeps_its_own_type():
    graph = """(float[N] x, int64 n) => (float[5] x, y) { y = Loop(n, "", x) <body = turn
        (int64 i, bool go, float[N] state) => (go, next) { t = Neg(state) next = Mul(t, x) }> }"""
    model, feeds = with_ballast(parsed(graph)), {"x": floats(7), "n": np.array(2)}
    assert_close(*(results(x, feeds) for x in (ferry.session(model), plain_session(model))))
