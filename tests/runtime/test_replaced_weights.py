"""However a caller puts other weights in the place of a model's, no kernel keeps the model's."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tests.oracles.plain import (
    annotated,
    assert_close,
    floats,
    is_fused,
    our_session,
    parsed,
    plain_session,
    quiet_options,
)

X, OLD, NEW, BIAS = floats(32, 64), floats(64, 64), floats(64, 64, seed=1), floats(64)
LAYER = "m = MatMul(x, w) y = Add(m, bias)"
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
# Options only borrow these.
NEW_VALUE, BIAS_VALUE = map(onnxruntime.OrtValue.ortvalue_from_numpy, (NEW, BIAS))
NEW_BYTES, BIAS_BYTES = NEW.tobytes(), BIAS.tobytes()


def layer(nodes=LAYER, inputs="", **settings):
    graph = f"(float[32, 64] x {inputs}) => (float[32, 64] y) {{ {nodes} }}"
    return annotated(parsed(graph, **settings, bias=BIAS, w=OLD))


def stored_outside(model, name, folder=None):
    """In a file of that name, which exists only if `folder` is given."""
    (tensor,) = (x for x in model.graph.initializer if x.name == name)
    if folder:
        (folder / name).write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, name, 0, len(tensor.raw_data))
    tensor.ClearField("raw_data")
    return model


def assert_takes_the_new_weights(model, prepare, feeds=(), run_options=None):
    for opening in (plain_session, our_session):
        prepare(options := quiet_options())
        got = opening(model, options).run(None, {"x": X, **dict(feeds)}, run_options)
        assert_close(got, [X @ NEW + BIAS])


def add_initializer(options):
    options.add_initializer("w", NEW_VALUE)


def add_tensor(options):
    options.add_external_initializers(["w"], [NEW_VALUE])


def add_file(options):
    options.add_external_initializers_from_files_in_memory(["w"], [NEW_BYTES], [len(NEW_BYTES)])


@pytest.fixture(params=["proto", "bytes", "path"])
def given(request, tmp_path):
    def given(model):
        (tmp_path / "model.onnx").write_bytes(serialized := model.SerializeToString())
        return {"proto": model, "bytes": serialized, "path": tmp_path / "model.onnx"}[request.param]

    return given


def test_the_layer_is_one_that_is_fused():
    assert is_fused(layer(), "MatMul", "Add")


def test_an_initializer_even_after_a_session_with_the_models_own(given):
    source = given(layer())
    assert_close(our_session(source).run(None, {"x": X}), [X @ OLD + BIAS])
    assert_takes_the_new_weights(source, add_initializer)


@pytest.mark.parametrize("as_file", [False, True])
def test_an_initializer_beside_external_ones(given, as_file, tmp_path):
    def prepare(options):
        add_initializer(options)
        if as_file:
            sizes = [len(BIAS_BYTES)]
            options.add_external_initializers_from_files_in_memory(["bias"], [BIAS_BYTES], sizes)
        else:
            options.add_external_initializers(["bias"], [BIAS_VALUE])

    assert_takes_the_new_weights(given(stored_outside(layer(), "bias", tmp_path)), prepare)


@pytest.mark.parametrize("prepare", [add_tensor, add_file])
@pytest.mark.parametrize("is_on_disk", [False, True])
def test_an_external_initializer(given, prepare, is_on_disk, tmp_path):
    model = stored_outside(layer(), "w", tmp_path if is_on_disk else None)
    assert_takes_the_new_weights(given(model), prepare)


def test_an_initializer_in_the_place_of_an_external_one(tmp_path):
    onnx.save(stored_outside(layer(), "w", tmp_path), tmp_path / "model.onnx")
    assert_takes_the_new_weights(tmp_path / "model.onnx", add_initializer)


def test_another_folder_of_external_data(given, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "w").write_bytes(NEW_BYTES)
    source, seen = given(stored_outside(layer(), "w", tmp_path)), []
    for opening in (plain_session, our_session):
        (options := quiet_options()).add_session_config_entry(DATA_FOLDER, str(other))
        seen.append(opening(source, options).run(None, {"x": X}))
    assert_close(*seen)


def test_the_result_of_a_constant_node():
    model = layer()
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
    )
    assert_takes_the_new_weights(model, add_initializer)


def test_a_sparse_initializer():
    model = layer()
    model.graph.initializer.pop()
    parts = numpy_helper.from_array(OLD[0], "w"), numpy_helper.from_array(np.arange(64))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, OLD.shape))
    assert_takes_the_new_weights(model, add_initializer)


def test_an_initializer_of_a_subgraph():
    nodes = f"""y = If(flag) <then_branch = yes () => (out) {{ {LAYER.replace("y =", "out =")} }},
        else_branch = no () => (out) {{ out = Neg(x) }}>"""
    model = layer(nodes, ", bool flag")
    model.graph.node[0].attribute[0].g.initializer.append(model.graph.initializer.pop())
    assert_takes_the_new_weights(model, add_initializer, {"flag": np.array(True)})


def test_a_weight_that_equals_another():
    nodes = "a = MatMul(x, twin) b = MatMul(x, w) c = Sub(b, a) d = Add(c, a) y = Add(d, bias)"
    assert_takes_the_new_weights(layer(nodes, twin=OLD), add_initializer)


def test_a_weight_whose_value_would_make_a_repair_needless():
    model = parsed("() => (int64[1] y) { y = ReduceSum(k) }", k=[1, 2])
    options, large = quiet_options(), np.int64([2**53, 1])
    options.add_initializer("k", value := onnxruntime.OrtValue.ortvalue_from_numpy(large))
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert our_session(model, options).run(None, {})[0] == value.numpy().sum()


def test_a_shared_weight_that_changes_between_runs():
    model, scale = layer("p = Mul(x, bias) y = MatMul(p, w)"), BIAS.copy()
    options, value = quiet_options(), onnxruntime.OrtValue.ortvalue_from_numpy(scale)
    options.add_initializer("bias", value)
    sessions = [plain_session(model, options), our_session(model, options)]
    scale *= -2
    for session in sessions:
        assert_close(session.run(None, {"x": X}), [(X * scale) @ OLD])


def test_an_input_with_a_default():
    model = layer(inputs=", float[64, 64] w")
    assert_close(our_session(model).run(None, {"x": X}), [X @ OLD + BIAS])
    assert_takes_the_new_weights(model, lambda _: None, {"w": NEW})
    assert_takes_the_new_weights(model, add_initializer)


def test_an_initializer_of_a_model_that_lists_them_all_as_inputs():
    model = layer(inputs=", float[64, 64] w, float[64] bias", opset=8, ir_version=3)
    assert_takes_the_new_weights(model, add_initializer)


def test_an_adapter(tmp_path):
    content, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    content.set_parameters({"w": NEW_VALUE})
    content.export_adapter(str(tmp_path / "new.onnx_adapter"))
    adapter.Load(str(tmp_path / "new.onnx_adapter"))
    (run_options := onnxruntime.RunOptions()).add_active_adapter(adapter)
    model = layer(inputs=", float[64, 64] w")
    assert_takes_the_new_weights(model, lambda _: None, run_options=run_options)
