"""`outputs` and `channels_first`, on the same small network in every source format."""

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry import FerryError
from tests.support.ms_writer import MsFile, channels
from tests.support.running import assert_identical, open_session, run
from tests.support.tfjs_files import GraphModel
from tests.support.tflite_files import Graph, Tensor, fed
from tests.support.tosa_files import Block, Const, floats, one, serialize

X, OTHER = floats(np.float32, 1, 4, 5, 3), floats(np.float32, 1, 4, 5, 2)
WEIGHTS = floats(np.float32, 2, 1, 1, 3)
CONV = X @ WEIGHTS[:, 0, 0].T
MAGNITUDE = abs(CONV)
NCHW = (0, 3, 1, 2)


# Each writes y = abs(conv(x)) + other. With `last`, that operator takes the place of the sum.
def tosa(folder, last="ADD", **declared):
    block, zero = Block(), one(0, np.float32)
    x, other = block.input(X, name="x"), block.input(OTHER, name="other")
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "FP32"}
    conv, magnitude = (block.tensor(CONV, name=name) for name in ("conv", "magnitude"))
    block.add("CONV2D", x, Const(WEIGHTS), zero, zero, zero, out=conv, **window)
    block.add("ABS", conv, out=magnitude)
    block.add(last, magnitude, other, out=block.tensor(CONV, name="y", **declared))
    (folder / "m.tosa").write_bytes(serialize(block.returning("y")))
    return folder / "m.tosa"


def nnacl(folder, last="AddFusion", **declared):
    file = MsFile()
    x, other = file.input("f4", X.shape, name="x"), file.input("f4", OTHER.shape, name="other")
    conv, magnitude = (file.tensor("f4", CONV.shape, name=name) for name in ("conv", "magnitude"))
    y = file.tensor("f4", CONV.shape, name="y", **declared)
    window = {"stride": [1, 1], "dilation": [1, 1], "pad_mode": 2, "group": 1}
    # Weights that the reader must still decode, whatever else it meets.
    weights = file.constant((WEIGHTS * 4).astype(np.int8), quant=channels(0.25))
    file.node("Conv2DFusion", [x, weights], [conv], quant_type=4, **window)
    file.node("Abs", [conv], [magnitude])
    file.node(last, [magnitude, other], [y])
    return file.save(folder / "m.ms", [y])


def tfjs(folder, last="AddV2", **attributes):
    g = GraphModel()
    x, other = g.placeholder("f4", X.shape, "x"), g.placeholder("f4", OTHER.shape, "other")
    weights = WEIGHTS.transpose(1, 2, 3, 0)
    g.node("Conv2D", x, weights, name="conv", strides=[1] * 4, padding="VALID")
    g.node(last, g.node("Abs", "conv", name="magnitude"), other, name="last", **attributes)
    return g.write(folder, edit=lambda m: m["signature"].update(outputs={"y": {"name": "last"}}))


def tflite(folder):
    g, x, other = Graph(), fed(X, name="x"), fed(OTHER, name="other")
    conv, magnitude, y = (Tensor("f4", name=name) for name in ("conv", "magnitude", "y"))
    g.add("CONV_2D", x, WEIGHTS, out=conv, padding="VALID", stride_h=1, stride_w=1)
    g.add("ADD", g.add("ABS", conv, out=magnitude), other, out=y)
    return g.save(folder / "m.tflite")


@pytest.fixture(params=[tosa, nnacl, tfjs, tflite])
def source(request, tmp_path):
    return request.param(tmp_path)


def converted(*arguments, **options):
    model = ferry.convert(*arguments, **options)
    onnx.checker.check_model(model, full_check=True)
    return model


def results(model, *arrays):
    return [y + 0 for y in run(model, *arrays, route="portable")]  # Without -0.0.


def names(ports):
    return [port.name for port in ports]


def test_named_tensors_become_the_outputs(source):
    model = converted(source, outputs=["magnitude", "conv", "magnitude"])
    assert (names(model.graph.input), names(model.graph.output)) == (["x"], ["magnitude", "conv"])
    assert_identical(results(model, X), [MAGNITUDE, CONV + 0])


def test_the_models_own_ports_may_be_named(source):
    model = converted(source, outputs=["y", "x", "conv:0"])
    assert names(model.graph.output) == ["y", "x", "conv:0"]
    assert_identical(results(model, X, OTHER), [MAGNITUDE + OTHER, X, CONV + 0])


@pytest.mark.parametrize(
    ("write", "fault", "words"),
    [
        (tosa, {"last": "CUSTOM"}, "unsupported operators"),
        (tosa, {"last": "BITWISE_AND"}, "BITWISE_AND"),
        (tosa, {"element": "FP8E4M3"}, "FP8E4M3"),
        (nnacl, {"last": "Mfcc"}, "unsupported operators"),
        (nnacl, {"last": "Custom"}, "vendor"),
        (nnacl, {"dims": [1] * 9}, "tensor 'y'"),
        (tfjs, {"last": "Frobnicate"}, "unsupported operators"),
        (tfjs, {"last": "RandomUniform"}, "random numbers"),
        (tfjs, {"T": {"type": "DT_VARIANT"}}, "DT_VARIANT"),
    ],
)
def test_only_an_obstacle_before_the_cut_counts(write, fault, words, tmp_path):
    path = write(tmp_path, **fault)
    for outputs in (None, ["y"]):
        with pytest.raises(FerryError, match=words):
            ferry.convert(path, outputs=outputs)
    assert_identical(results(converted(path, outputs="magnitude"), X), [MAGNITUDE])


def test_channels_first_leaves_no_transpose(source):
    model = converted(source, channels_first=["x", "other", "y"])
    assert [node.op_type for node in model.graph.node] == ["Conv", "Abs", "Add"]
    got = results(model, X.transpose(NCHW), OTHER.transpose(NCHW))
    assert_identical(got, [(MAGNITUDE + OTHER).transpose(NCHW)])


@pytest.mark.parametrize("turned", ["x", "other", "y"])
def test_channels_first_turns_only_what_is_named(source, turned):
    arrays = {"x": X, "other": OTHER, "y": MAGNITUDE + OTHER}
    x, other, y = (a.transpose(NCHW) if name == turned else a for name, a in arrays.items())
    assert_identical(results(converted(source, channels_first=[turned]), x, other), [y])


@pytest.mark.parametrize("write", [nnacl, tfjs])
def test_all_options_together(write, tmp_path):
    shapes, ports = {"x": ["n", 4, 5, 3]}, ["conv", "x"]
    model = converted(write(tmp_path), shapes, outputs=ports, channels_first=ports)
    assert open_session(model, "portable").get_inputs()[0].shape == ["n", 3, 4, 5]
    conv, x = (np.concatenate([a, -a]).transpose(NCHW) + 0 for a in (CONV, X))
    assert_identical(results(model, x), [conv, x])


def test_a_variables_default_turns_with_it(tmp_path):
    block, volume = Block(), floats(np.float32, 1, 2, 3, 4, 5)
    v = block.tensor(volume, name="v", variable=True, data=volume.tobytes())
    (tmp_path / "m").write_bytes(serialize(block.returning(block.add("ABS", v, out=volume))))
    model = converted(tmp_path / "m", channels_first=["v", "v_next"])
    assert_identical(results(model), [abs(volume), np.moveaxis(volume, -1, 1)])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": ["magnitud"]}, r"no tensor is called 'magnitud'.*\['magnitude'\]"),
        ({"outputs": []}, "at least one"),
        ({"outputs": [0]}, "outputs takes names"),
        ({"channels_first": True}, "channels_first takes names"),
        ({"channels_first": ["conv"]}, r"'conv'; there are \['x', 'other', 'y'\]"),
    ],
)
def test_wrong_names_are_refused(source, options, words):
    with pytest.raises(FerryError, match=words):
        ferry.convert(source, **options)


def test_only_images_and_volumes_have_channels(tmp_path):
    g = GraphModel()
    path = g.write(tmp_path, g.node("Abs", g.placeholder("f4", [4, 5, 3], "x")))
    for name in ("x", "output_0"):
        with pytest.raises(FerryError, match=rf"'{name}': .*rank 4.*float32\[4, 5, 3\]"):
            ferry.convert(path, channels_first=[name])


def test_a_refusal_counts_the_obstacles_that_it_does_not_list(tmp_path):
    block = Block()
    block.returning(*(block.add("BITWISE_NOT", X, out=X) for _ in range(23)))
    (tmp_path / "m").write_bytes(serialize(block))
    with pytest.raises(FerryError, match=r"\(and 22 more like it\)$"):
        ferry.convert(tmp_path / "m")


def test_a_cut_keeps_the_obstacle_of_a_variable(tmp_path):
    block = Block()
    block.add("CAST", X, out=block.tensor(X, "FP8E4M3", name="v", variable=True))
    (tmp_path / "m").write_bytes(serialize(block))
    with pytest.raises(FerryError, match="FP8E4M3"):
        ferry.convert(tmp_path / "m", outputs=["v_next"])
