"""Names, sizes, state, metadata and refusals."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import onnx_ferry as ferry
from onnx_ferry import FerryError
from tests.converters.tflite.cases import drawn, results
from tests.converters.tflite.cases.stateful import accumulate, handle, starting_from
from tests.support.running import assert_identical, open_session, run
from tests.support.tflite_files import Graph, Tensor, constant, fed, serialize, single

X = np.float32([[1, -2, 3]])


@pytest.fixture
def convert(tmp_path):
    def convert(data, *arguments, **options):
        data = serialize(data) if isinstance(data, Graph) else data
        (tmp_path / "model.tflite").write_bytes(data)
        return ferry.convert(tmp_path / "model.tflite", *arguments, **options)

    return convert


def names(ports):
    return [port.name for port in ports]


def sizes(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def test_signatures_name_the_ports_in_the_subgraphs_order(convert):
    a, b, c = fed(X), fed(2 * X), fed(X)
    first, second = single("SUB", a, b), single("NEG", c)
    signatures = {
        "negate": (second, {c: "x", second.outputs[0]: "x"}),
        "serve": (first, {b: "alpha", a: "omega", first.outputs[0]: "gap"}),
    }
    data = serialize(first, signatures)
    model = convert(data)
    assert (names(model.graph.input), names(model.graph.output)) == (["omega", "alpha"], ["gap"])
    assert_identical(run(model, X, 2 * X, route="portable"), [-X])
    model = convert(data, signature="negate")
    assert (names(model.graph.input), names(model.graph.output)) == (["x"], ["x_1"])
    with pytest.raises(FerryError, match=r"no signature is called 'y'.*\['negate', 'serve'\]"):
        convert(data, signature="y")


def test_an_output_may_be_listed_twice_or_be_an_input(convert):
    graph = single("NEG", x := fed(X, name="x"), out=Tensor("float32", name="y"))
    model = convert(graph.returning(*graph.outputs * 2, x))
    assert names(model.graph.output) == ["y", "y_1", "x_1"]
    assert_identical(run(model, X, route="portable"), [-X, -X, X])


def test_the_sizes_that_are_unpacked_from_a_shape_stay_known(convert):
    graph, sizes_type = Graph(), Tensor("int32")
    x = fed(X, name="x", fields={"signature": [-1, 3]})
    shape = graph.add("SHAPE", x, out=sizes_type.like())
    rows, columns = graph.add("UNPACK", shape, out=[sizes_type.like() for _ in range(2)], count=2)
    graph.add("FILL", graph.add("PACK", columns, rows, count=2), 1.0, out=Tensor("float32"))
    assert sizes(convert(graph).graph.output[0]) == [3, "x_0"]


def test_free_sizes_become_symbols_and_can_be_fixed(convert):
    graph = single("ABS", fed(X, name="x", fields={"signature": [-1, 3]}))
    assert sizes(convert(graph).graph.output[0]) == ["x_0", 3]
    assert sizes(convert(graph, {"x": [7, 5]}).graph.output[0]) == [7, 5]


@pytest.mark.parametrize("shape", [(3,), (1, 3)])
def test_the_declared_rank_decides_whether_a_free_size_is_squeezed(shape, convert):
    x = fed(X[:, None], fields={"signature": [-1, 1, 3]})
    model = convert(single("SQUEEZE", x, out=Tensor("float32", shape)))
    assert_identical(run(model, x.fed, route="portable"), [X.reshape(shape)])


def test_a_constant_of_zeros_may_have_the_scale_zero(convert):
    x = fed(np.uint8([3, 200]), scale=0.5, zero=9)
    model = convert(single("ADD", constant(np.uint8([0, 0]), scale=0), x, out=x.like()))
    assert_identical(run(model, x.fed, route="portable"), [x.fed])


def test_scales_and_zero_points_are_in_the_metadata(convert):
    x = fed(np.int8([1]), scale=0.1, zero=-3, name="x")
    graph = single("DEQUANTIZE", x, out=Tensor("float32"))
    for model in (convert(graph), convert(graph, qdq=True)):
        entries = {entry.key: entry.value for entry in model.metadata_props}
        assert entries == {"onnx_ferry.scale:x": "0.1", "onnx_ferry.zero_point:x": "-3"}


def test_buffers_behind_the_flatbuffer_and_appended_files(convert):
    graph = single("ADD", fed(X), constant(X * 2))
    for data in (serialize(graph, buffers_behind=True), serialize(graph) + b"PK\3\4labels.txt"):
        assert_identical(run(convert(data), X, route="portable"), [3 * X])
    with pytest.raises(FerryError, match="cut short"):
        convert(serialize(graph, buffers_behind=True)[:-1])


def test_a_variable_is_an_input_with_a_default_and_an_output(convert):
    graph = starting_from("total", X)
    graph.returning(accumulate(graph, handle(graph, "total"), fed(X, name="x")))
    session = open_session(model := convert(graph), "portable")
    assert names(model.graph.input) == ["x", "total"]
    assert_identical(session.run(["total_next"], {"x": X}), [2 * X])
    assert_identical(session.run(["total_next"], {"x": X, "total": 5 * X}), [6 * X])


def test_a_hash_table(convert):
    def table(graph):
        return graph.add("HASHTABLE", out=Tensor("resource", (1,)), table_id=4)

    init, graph = Graph(), Graph()
    init.add("HASHTABLE_IMPORT", table(init), ["b", "a"], np.int64([20, 10]), out=[])
    graph.add("CALL_ONCE", out=[], init=init)
    words = np.array([["a", "c", "b"]], object)
    found = graph.add("HASHTABLE_FIND", table(graph), fed(words), np.int64(-1), out=Tensor("int64"))
    size = graph.add("HASHTABLE_SIZE", table(graph), out=Tensor("int64"))
    got = run(convert(graph.returning(found, size)), words, route="portable")
    assert_identical(got, [np.int64([[10, -1, 20]]), np.int64([2])])


def test_sorted_segments(convert):
    graph = single("SEGMENT_SUM", fed(X[0]), fed(np.int32([0, 0, 2])))
    assert_identical(run(convert(graph), *graph.arrays, route="portable"), [np.float32([-1, 0, 3])])


def test_a_complex_output_comes_in_two_parts(convert):
    graph = single("RFFT2D", fed(X), [1, 4], out=Tensor("complex64", name="z"))
    model = convert(graph)
    real, imaginary = run(model, X, route="portable")
    assert names(model.graph.output) == ["z_real", "z_imag"]
    np.testing.assert_allclose(real + 1j * imaginary, np.fft.rfft(X, 4), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("move-GATHER-int8", ["BatchGather"]),
        ("move-TRANSPOSE-int8", ["Permute"]),
        ("unique-int8", ["Distinct"]),
        ("convolution-int8", ["IntegerConv", "Rescale"]),
        ("squashing-TANH-int8", ["TableLookup"]),
    ],
)
def test_graphs_stay_compact(name, nodes, convert):
    assert [node.op_type for node in convert(drawn(name)[0]).graph.node] == nodes


def test_qdq_weights_feed_their_layer_directly(convert):
    nodes = convert(drawn("depthwise-int8")[0], qdq=True).graph.node
    producers = {node.output[0]: node.op_type for node in nodes}
    (conv,) = (node for node in nodes if node.op_type == "Conv")
    assert [producers[name] for name in conv.input] == ["DequantizeLinear"] * 3
    nodes = convert(drawn("dense-int8")[0], qdq=True).graph.node
    assert {node.op_type for node in nodes} & {"Gemm", "MatMulInteger", "Transpose"} == {"Gemm"}


def test_qdq_leaves_a_float_layer_between_quantized_tensors_in_floats(convert):
    graph, rng = Graph(), np.random.default_rng(0)
    x = fed(rng.integers(-128, 128, (1, 4, 4, 8), np.int8), scale=0.02)
    weights = constant(rng.uniform(-1, 1, (4, 1, 1, 8)), "float32")
    steps = dict.fromkeys(("stride_w", "stride_h", "dilation_w", "dilation_h"), 1)
    y = graph.add("CONV_2D", graph.add("DEQUANTIZE", x, out=Tensor("float32")), weights, **steps)
    graph.add("QUANTIZE", y, out=Tensor("int8", scale=0.05))
    want = np.round((x.fed * 0.02) @ weights.data[:, 0, 0].T / 0.05).clip(-128, 127)
    assert_identical(run(convert(graph, qdq=True), x.fed, route="portable"), [np.int8(want)])


def test_qdq_keeps_state_and_leaves_hybrid_layers_alone(convert):
    graph, runs = drawn("svdf-int8")
    exact, close = (open_session(convert(graph, qdq=qdq), "portable") for qdq in (False, True))
    np.testing.assert_allclose(results(close, runs)[-1], results(exact, runs)[-1], atol=1)
    graph, _ = drawn("dense-hybrid")
    assert convert(graph, qdq=True) == convert(graph)


def test_one_refusal_names_every_obstacle_and_until_cuts_them_off(convert):
    graph = Graph()
    y = graph.add("ABS", fed(X), out=Tensor("float32", name="y"))
    listed = graph.add("FlexOptionalFromValue", y, out=Tensor("variant", name="list"))
    graph.add(
        "edgetpu-custom-op", graph.add("SKIP_GRAM", graph.add("ethos-u", listed, out=y.like()))
    )
    with pytest.raises(FerryError) as refusal:
        convert(graph)
    for words in ("'list'", "variant", "Edge TPU; start from", "Ethos-U", "Flex", "SKIP_GRAM"):
        assert words in str(refusal.value)
    assert_identical(run(convert(graph, outputs=["y"]), X, route="portable"), [abs(X)])


def test_random_numbers_without_seeds_are_new_on_every_run(convert):
    graph = Graph()
    shape = fed(np.int32([20000]))
    first, second = (graph.add("RANDOM_UNIFORM", shape, out=Tensor("float32")) for _ in range(2))
    session = open_session(convert(graph.returning(first, second)), "portable")
    draws = np.array(results(session, [graph.arrays] * 2))
    assert draws.shape == (4, 20000)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.05)
    np.testing.assert_allclose(np.quantile(draws, [0, 0.3, 1]), [0, 0.3, 1], atol=0.02)


@pytest.mark.parametrize("axes", [[0, 3], [1, -2]])
def test_axes_that_are_fed_must_exist_and_differ(convert, axes):
    model = convert(single("SUM", fed(X[None]), fed(np.int32([0, 1])), keep_dims=False))
    with pytest.raises(Exception, match="out of data bounds"):
        run(model, X[None], np.int32(axes), route="portable")


def test_a_batch_that_does_not_fit_the_state_is_refused(convert):
    graph, _ = drawn("svdf-int8")
    x = graph.inputs[0]
    with pytest.raises(FerryError, match=r"fixes its state at .*the batch can't be 7"):
        convert(graph, {"g0t0": [7, x.shape[1]]})


def test_an_unhandled_option_is_no_obstacle_if_it_is_empty_or_cut_off(convert):
    graph = Graph()
    y = graph.add("FULLY_CONNECTED", fed(X), X, out=Tensor("float32", name="y"), quant_spec=b"")
    graph.add("NEG", y, later=1)
    assert_identical(run(convert(graph, outputs=["y"]), X, route="portable"), [X @ X.T])


def _with_zero_points(op, zero):
    x = fed(np.ones((1, 1, 1, 3), np.int8), scale=1)
    shape = (2, 1, 1, 3) if op == "CONV_2D" else (2, 3)
    return single(op, x, constant(np.ones(shape, np.int8), scale=np.ones_like(zero), zero=zero))


def _loop(taken, given):
    """Of one variable, with a body of so many inputs and outputs."""
    cond, body = Graph(fed(X)), Graph(*(fed(X) for _ in range(taken)))
    cond.add("LESS", *cond.inputs, X, out=Tensor("bool"))
    return single("WHILE", fed(X), cond=cond, body=body.returning(*body.inputs[:1] * given))


def _recursive():
    graph = Graph(fed(X))
    graph.add("IF", [True], *graph.inputs, out=Tensor("float32"), then=graph, otherwise=graph)
    return graph


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (_recursive(), "nested more than 16"),
        (_loop(2, 1), "must take 1 values"),
        (_loop(1, 2), "must have 1 outputs"),
        (single("BROADCAST_ARGS", [2], [3]), "the sizes differ"),
        (single("ADD", fed(X), fed(X), fused="TANH"), "does not apply the fused activation tanh"),
        (single("ABS", fed(X), out=Tensor("int32")), "gives float32, but .* declared as int32"),
        (single("TANH", fed(np.int8(X), scale=0.1), out=Tensor("int8")), "must be quantized"),
        (single("ABS", fed(np.int8(X), scale=np.nan)), "negative or not finite"),
        (single("ABS", fed(np.int8(X), scale=1, zero=200)), "zero point that does not fit int8"),
        (single("ABS", fed(np.int8(X), scale=[1, 2, 3], axis=1)), "needs one positive scale"),
        (single("ABS", constant(X, fields={"shape": [9]})), "36 bytes, but the file holds 12"),
        (single("ABS", constant(X, fields={"buffer": 9})), "refers to buffer 9"),
        (single("ABS", fed(X, fields={"type": 99})), "unknown element type 99"),
        (single("PACK", fed(X), None, fed(X)), "PACK lacks its input 1"),
        (single("LESS", fed(X), fed(np.int16(X))), "needs inputs of one type"),
        (single("READ_VARIABLE", fed(X)), "must be the handle"),
        (single("RNN", *[fed(X)] * 5), "marked as variables"),
        (single("EXP", fed(np.complex64(X))), "not converted for complex numbers"),
        (single("TFLite_Detection_PostProcess", fed(X), custom=b"\1\2"), "options are damaged"),
        (single("MaxUnpooling2D", fed(X), custom=b"\1"), "options are cut short"),
        (
            single("FULLY_CONNECTED", fed(X), X, quant_spec=b"\1"),
            r"FULLY_CONNECTED\): sets quant_spec",
        ),
        (single("ADD", fed(X), X, later=1), r"ADD\): sets field 40 of a later schema"),
        (single("NEG", fed(X), later=1), r"NEG\): sets field 40"),
        (single("NEG", fed(X, fields={"later": 1})), "tensor 0: sets field 40"),
        (single("Mfcc", fed(X), custom=flexbuffers.Dumps({"_T": 1, "mel": 2})), "sets mel, which"),
        (_with_zero_points("CONV_2D", 3), "zero point, which LiteRT ignores"),
        (_with_zero_points("FULLY_CONNECTED", [0, 3]), "zero point, which LiteRT ignores"),
        (
            single("STRIDED_SLICE", fed(X), [0], [1], [1], offset=True, new_axis=1),
            "one plain index",
        ),
        (single("STRIDED_SLICE", fed(X[0]), [2], [2], [1], offset=True), "must lie inside"),
        (serialize(single("ABS", fed(X)), version=2), "schema version 2"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_refusals(graph, cause, convert):
    with pytest.raises(FerryError, match=cause):
        convert(graph)
