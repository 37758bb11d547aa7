"""A session that fuses loses nothing of the model, and takes `InferenceSession`'s arguments."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import onnx_ferry as ferry
from tests.oracles.plain import (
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

X = floats(4, 8)
FLAG = np.array(True)
CPU = "CPUExecutionProvider"
DOMAINS = ["ai.onnx.ml", "com.microsoft"]


def around(nodes, inputs="", outputs="", **settings):
    """Nodes that can be fused lead to `a`, and on from `b`."""
    graph = f"""(float[4, 8] x {inputs}) => (y {outputs})
        {{ s = Mul(x, x) a = Sub(s, x) {nodes} t = Mul(b, b) y = Sub(t, b) }}"""
    return with_ballast(parsed(graph, domains=DOMAINS, **settings))


def assert_passes(model, *feeds):
    assert_agrees(model, *({"x": X, **feed} for feed in feeds or [{}]))
    assert is_fused(model, "Mul", "Sub")


MIDDLES = {
    "another vendor's node": "b = com.microsoft.QuickGelu<alpha = 1.5>(a)",
    "one with a standard name": "f = Reshape(a, flat) b, i, c = com.microsoft.Unique(f)",
    "one that changes the shape": "b = com.microsoft.FusedMatMul<transB = 1>(a, a)",
    "one with skipped outputs": 'b, "", "", r = com.microsoft.SkipLayerNormalization(a, x, gamma)',
    "one without a schema in onnx": "b = SimplifiedLayerNormalization(a, gamma)",
    "classical learning": "b = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(a)",
    "a sequence": "q = SplitToSequence(a) r = SequenceErase(q) b = ConcatFromSequence<axis = 1>(r)",
    "a mapped sequence": """q = SplitToSequence(a)
        r = SequenceMap(q) <body = each (float[?, ?] e) => (float[?, ?] o)
        { n = Neg(e) o = Mul(n, e) }>
        b = ConcatFromSequence<axis = 0>(r)""",
    "an optional": "o = Optional(a) b = OptionalGetElement(o)",
    "strings": "w = Cast<to = 8>(a) b = Cast<to = 1>(w)",
    "a random node": """r = RandomUniformLike<seed = 1.0>(a) q = RandomUniformLike<seed = 2.0>(a)
        b = Sub(r, q)""",
    "half floats": "h = Cast<to = 16>(a) b = Cast<to = 1>(h)",
}


@pytest.mark.parametrize("nodes", MIDDLES.values(), ids=MIDDLES)
def test_nodes_that_no_kernel_takes(nodes):
    assert_passes(around(nodes, gamma=floats(8), flat=[-1]))


def test_a_node_that_nothing_defines_is_kept_for_the_callers_library():
    model = around('b = vendor.Mystery<mode = "odd", sizes = [1, 2]>(a, "", x)')
    model.opset_import.add(domain="vendor", version=3)
    model.graph.node[2].name, model.graph.node[2].doc_string = "mine", "what it does"
    bound = ferry.bind(model)
    assert model.graph.node[2] in bound.graph.node
    assert helper.make_opsetid("vendor", 3) in bound.opset_import
    assert is_fused(model, "Mul", "Sub")


def test_the_default_of_an_input():
    model = around("b = Add(a, k)", ", float[8] k", k=floats(8))
    assert_passes(model, {}, {"k": floats(8, seed=1)})


def test_a_default_that_decides_a_shape():
    model = around("b = Reshape(a, shape)", ", int64[2] shape", shape=[2, 16])
    assert_passes(model, {}, {"shape": np.int64([32, 1])})


def test_ports_that_are_unused_repeated_or_passed_on():
    model = around("b = Neg(a)", ", int8[n] unused", ", float[4, 8] x, k, a, a", k=floats(3))
    assert_agrees(model, {"x": X, "unused": np.int8([1])})


def test_sequences_at_the_ports():
    nodes = "b = SequenceAt(given, zero) more = SequenceInsert(given, a)"
    model = around(nodes, ", seq(float[]) given", ", seq(float[]) more", zero=np.int64(0))
    assert_passes(model, {"given": [floats(3), floats(2, 2)]})


def test_an_optional_input():
    model = around("b = Neg(a) has = OptionalHasElement(o)", ", optional(float[2]) o", ", has")
    assert_passes(model, {}, {"o": floats(2)})


def test_maps_at_the_ports():
    nodes = """b = ai.onnx.ml.DictVectorizer<string_vocabulary = ["p", "q"]>(words)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2, 3, 4, 5, 6, 7, 8]>(a)"""
    model = around(nodes, ", map(string, float) words", ", seq(map(int64, float)) scores")
    assert_passes(model, {"words": {"q": 2.5}})


def test_strings_at_the_ports_and_as_weights():
    names = np.array(["größe", "", "a\nb"], object)
    nodes = "b = Neg(a) joined = Concat<axis = 0>(words, names)"
    model = around(nodes, ", string[n] words", ", joined", names=names)
    assert_passes(model, {"words": np.array(["日本"], object)})


def test_metadata():
    model = around("b = Neg(a)")
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string, model.graph.name = "model", "graph", "name"
    helper.set_model_props(model, {"labels": "cat,dog", "": "ü"})
    fields = "producer_name domain version description graph_description graph_name"
    ours, plain = (opening(model).get_modelmeta() for opening in (our_session, plain_session))
    for field in [*fields.split(), "custom_metadata_map"]:
        assert getattr(ours, field) == getattr(plain, field)


def test_stated_shapes_of_the_ports_and_an_override_of_a_named_size():
    graph = "(float[batch, 8] x) => (float[batch, width] y) { s = Mul(x, x) y = Sub(s, x) }"
    model = with_ballast(parsed(graph))
    assert our_session(model).get_outputs()[0].shape[0] == "batch"

    def options():
        (made := quiet_options()).add_free_dimension_override_by_name("batch", 4)
        return made

    assert_agrees(model, {"x": X}, options=options)


@pytest.mark.parametrize("opset", range(7, 29))
def test_every_opset_keeps_its_meanings(opset):
    """Until 13, Softmax takes all axes from `axis` on. The others moved attributes to inputs."""
    nodes = [
        "u = Unsqueeze(a, first)" if opset >= 13 else "u = Unsqueeze<axes = [0]>(a)",
        "c = Clip(u, low)" if opset >= 11 else "c = Clip<min = 0.25>(u)",
        "p = Pad(c, pads)" if opset >= 11 else "p = Pad<pads = [0, 1, 0, 0, 0, 0]>(c)",
        "m = Softmax<axis = 1>(p) d = Softmax(p) e = Add(m, d)",
        "b = ReduceMax(e, first)" if opset >= 18 else "b = ReduceMax<axes = [0]>(e)",
    ]
    constants = {"first": [0], "low": np.float32(0.25), "pads": [0, 1, 0, 0, 0, 0]}
    assert_agrees(around(" ".join(nodes), opset=opset, **constants), {"x": X})


@pytest.mark.parametrize("opset", [7, 12, 13, 28])
def test_every_opset_is_fused(opset):
    assert_passes(around("b = Neg(a)", opset=opset))


UNTYPED = {
    "If": """b = If(flag) <then_branch = yes () => (p) { n = Neg(a) p = Mul(n, a) },
        else_branch = no () => (q) { q = ReduceMax<keepdims = 0>(a) }>""",
    "Loop": """b, all = Loop(turns, flag, a)
        <body = body (int64 i, bool go, v) => (more, next, each)
        { more = Identity(go) n = Neg(v) next = Add(n, a) each = Abs(n) }>""",
    "Loop that grows": """b = Loop(turns, flag, a)
        <body = body (int64 i, bool go, v) => (more, next)
        { more = Identity(go) n = Neg(v) p = Add(n, n) next = Concat<axis = 0>(p, v) }>""",
    "Scan": """b = Scan(a) <num_scan_inputs = 1,
        body = body (row) => (out) { n = Neg(row) out = Add(n, n) }>""",
}


@pytest.mark.parametrize("nodes", UNTYPED.values(), ids=UNTYPED)
def test_untyped_subgraphs(nodes):
    model = around(nodes, ", bool flag", turns=np.int64(3))
    assert_passes(model, {"flag": FLAG}, {"flag": np.array(False)})


@pytest.mark.parametrize("in_one_file", [False, True])
@pytest.mark.parametrize("has_options", [False, True])
def test_external_weights(tmp_path, in_one_file, has_options):
    nodes = """k = Constant<value = float[8] {1, 2, 3, 4, 5, 6, 7, 8}>() m = MatMul(a, w)
        r = Reshape(m, shape) b = If(flag) <then_branch = yes () => (p) { p = Add(r, k) },
        else_branch = no () => (q) { q = Add(r, own) }>"""
    model = around(nodes, ", bool flag", w=floats(8, 64), shape=[-1, 8], own=floats(8))
    model.graph.node[5].attribute[1].g.initializer.append(model.graph.initializer.pop())
    feeds = [{"x": X, "flag": np.array(flag)} for flag in (True, False)]
    want = [results(plain_session(model), feed) for feed in feeds]
    how = {"all_tensors_to_one_file": in_one_file, "size_threshold": 64}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **how)
    session = our_session(tmp_path / "m.onnx", quiet_options() if has_options else None)
    assert_close([results(session, feed) for feed in feeds], want)


def test_the_arguments_of_an_inference_session():
    model, options = around("b = Neg(a)"), quiet_options()
    options.logid, serialized = "mine", model.SerializeToString()
    session = our_session(serialized, sess_options=options, providers=[CPU], provider_options=[{}])
    assert isinstance(session, onnxruntime.InferenceSession)
    assert (session.get_session_options().logid, session.get_providers()) == ("mine", [CPU])
    assert_close(results(session, {"x": X}), results(plain_session(model), {"x": X}))


def test_bytes_are_bound_to_our_kernels():
    graph = "(int32[n] x) => (int32[k] y) { y, inverse = onnx_ferry.Distinct(x) }"
    session = our_session(parsed(graph, 21, ["onnx_ferry"]).SerializeToString())
    assert session.run(None, {"x": np.int32([7, 3, 7])})[0].tolist() == [7, 3]


def test_provider_options_reach_onnxruntime():
    model, arguments = around("b = Neg(a)"), {"providers": [CPU], "provider_options": [{}, {}]}
    with pytest.raises((ferry.FerryError, ValueError), match="same length"):
        ferry.session(model.SerializeToString(), enable_fallback=False, **arguments)


def test_onnxruntimes_own_format(tmp_path, fallbacks):
    model, options = around("b = Neg(a)"), quiet_options()
    options.optimized_model_filepath = str(path := tmp_path / "m.ort")
    want = results(plain_session(model, options), {"x": X})
    for source in (path, path.read_bytes()):
        assert_close(results(ferry.session(source), {"x": X}), want)
    assert len(fallbacks) == 2


def test_bytes_that_are_no_model():
    with pytest.raises(ferry.FerryError):
        ferry.session(b"no model")
