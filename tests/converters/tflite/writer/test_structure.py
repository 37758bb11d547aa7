"""Ports, symbolic sizes, control flow, state, and what the file looks like."""

import os

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.converters.tflite.cases import results
from tests.oracles import litert_runner
from tests.support.operator_cases import IMAGE, LINE
from tests.support.running import open_session
from tests.support.tflite_target import (
    assert_computes_alike,
    assert_gives,
    operators,
    read_back,
    tensors,
    versions,
    written,
)
from tests.support.tosa_target import model_of, normal, unoptimized

X = normal(2, 3)
WEIGHTS = {"w": normal(4, 4, 3, 3), "b": normal(4), "line": normal(4, 4, 3)}


def symbolic(model, *axes):
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    return model


def test_ports_keep_their_names_and_order():
    inputs = {"x:0": LINE, "unused": IMAGE}
    model = model_of('z = Identity(c) y = Identity("x:0")', inputs, {"c": normal(3)}, "zy")
    model.graph.output.append(model.graph.input[0])
    back = read_back(assert_computes_alike(model, *inputs.values())).graph
    assert [x.name for x in back.input] == ["x:0", "unused"]
    assert [y.name for y in back.output][:2] == ["z", "y"]


def test_channels_last_leaves_no_transpose():
    model = model_of("a = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(a)", {"x": IMAGE}, WEIGHTS)
    data, _ = written(model, channels_last=["x", "y"])
    assert operators(data) == {"CONV_2D": 1}
    (want,) = unoptimized(model, IMAGE)
    assert_gives(data, [IMAGE.transpose(0, 2, 3, 1).copy()], [want.transpose(0, 2, 3, 1)])
    with pytest.raises(ferry.FerryError, match=r"no input or output is called 'a'.*\['x', 'y'\]"):
        written(model, channels_last="a")


@pytest.mark.parametrize(
    ("nodes", "count"),
    [
        (
            """s = Softmax<axis=1>(a) p = MaxPool<kernel_shape=[5,1]>(s) f = Flatten(p)
            y = MatMul(f, m)""",
            1,
        ),
        (
            """r = Reshape(a, cut) t = Transpose<perm=[0,2,1,3,4]>(r) u = Reshape(t, whole)
            p, q = Split<axis=1,num_outputs=2>(u) c = Concat<axis=1>(q, p) y = Conv(c, w)""",
            3,
        ),
        (
            """r = Reshape(a, groups) n = InstanceNormalization(r, two, two) u = Reshape(n, whole)
            y = Conv(u, w)""",
            2,
        ),
        ('y = DepthToSpace<blocksize=2,mode="CRD">(a)', 1),
    ],
)
def test_transposes_stay_only_where_they_are_needed(nodes, count):
    constants = {"cut": [2, 2, 2, 5, 7], "whole": [2, 4, 5, 7], "groups": [2, 2, -1]}
    constants |= {"m": normal(28, 3), "two": normal(2), **WEIGHTS}
    data = assert_computes_alike(
        model_of(f"a = Conv(x, w) {nodes}", {"x": IMAGE}, constants), IMAGE
    )
    assert operators(data)["TRANSPOSE"] == count
    assert max(len(tensor["shape"]) for tensor in tensors(data)) == 4


def test_layers_of_one_axis_need_no_reshapes_between_them():
    nodes = "a = Conv<pads=[1,1]>(x, line) r = Relu(a) c = Conv<pads=[1,1]>(r, line) y = Add(c, r)"
    found = operators(assert_computes_alike(model_of(nodes, {"x": LINE}, WEIGHTS), LINE))
    assert found == {"TRANSPOSE": 2, "RESHAPE": 2, "CONV_2D": 2, "ADD": 1}


@pytest.mark.parametrize(
    "nodes",
    [
        "b = Transpose<perm=[5,0,3,1,4,2]>(a)",
        "b = Add(a, c)",
        "b = ReduceSum(a, axes)",
        "b = Slice(a, one, two, two)",
        "b = Concat<axis=3>(a, a)",
        "b = MatMul(a, a)",
        "b = Pad(a, pads)",
        "b = Tile(a, repeats)",
        "b = Gather<axis=3>(a, order)",
        "b = Softmax(a)",
    ],
)
def test_at_most_four_axes(nodes):
    x = normal(288)
    constants = {"c": normal(3, 2, 1, 1), "axes": [2, 3], "one": [1]}
    constants |= {"two": [2], "pads": [0, 0, 1, *[0] * 9], "repeats": [1, 1, 2, 1, 1, 1]}
    constants |= {"order": [[1, 0], [0, 0]], "cut": [2, 6, 3, 2, 2, 2]}
    model = model_of(f"a = Reshape(x, cut) {nodes} y = Flatten(b)", {"x": x}, constants)
    assert max(len(tensor["shape"]) for tensor in tensors(assert_computes_alike(model, x))) <= 4


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv<pads=[1,1,1,1]>(x, w, b)",
        "y = Conv<pads=[1,1,1,1],strides=[2,2]>(x, w, b)",
        "y = ConvTranspose<pads=[1,1,1,1],strides=[2,2],output_padding=[1,0]>(x, w, b)",
        "y = MaxPool<kernel_shape=[3,3],pads=[1,1,1,1],strides=[2,2]>(x)",
        "y = AveragePool<kernel_shape=[3,3],pads=[1,1,1,1]>(x)",
        "y = AveragePool<kernel_shape=[3,3],pads=[1,1,1,1],count_include_pad=1>(x)",
        'y = Resize(x, "", scales)',
        'y = Resize<mode="linear">(x, "", scales)',
        "y = Flatten<axis=3>(x)",
        "y = Reshape(x, copies)",
        "y = Slice(x, from, to, axes)",
        "y = GroupNormalization<num_groups=2>(x, b, b)",
        "a, y = Split<axis=3,num_outputs=2>(x)",
        """i = ArgMax<axis=2>(x) a = GatherElements<axis=2>(x, i) n = Neg(a)
        y = ScatterElements<axis=2>(x, i, n)""",
        "s = Shape(x) n = Gather(s, two) r = Range(two, n, two) y = Gather<axis=2>(x, r)",
        's = Shape(x) a = Expand(column, s) y = Pad<mode="reflect">(a, pads)',
    ],
)
def test_symbolic_sizes_stay_dynamic(nodes):
    constants = {"scales": np.float32([1, 1, 2, 3]), "copies": [0, 0, 0, -1, 1], "two": 2}
    constants |= {"from": [1, -4], "to": [-1, 99], "axes": [2, 3], "column": normal(4, 1, 1)}
    constants |= {"pads": [0, 0, 1, 2, 0, 0, 2, 1], **WEIGHTS}
    model = symbolic(model_of(nodes, {"x": IMAGE}, constants), 0, 2, 3)
    data = assert_computes_alike(model, IMAGE)
    assert tensors(data)[0]["signature"] == [-1, 4, -1, -1]
    other = normal(1, 4, 6, 4)
    assert_gives(data, [other], unoptimized(model, other))


@pytest.mark.parametrize("flag", [True, False])
def test_branches_read_from_around_them(flag):
    nodes = """
        y = If(c) <then_branch = t () => (float[?,3] a) { a = Concat<axis=0>(x, k) },
            else_branch = e () => (float[2,3] b) { b = Identity(x) }>
    """
    inputs = {"x": X, "c": np.array(flag)}
    assert_computes_alike(model_of(nodes, inputs, {"k": normal(1, 3)}), *inputs.values())


@pytest.mark.parametrize("count", [0, 1, 9])
def test_a_loop_that_the_data_end_and_whose_state_grows(count):
    nodes = """
        all, y, swapped, rows = Loop(n, "", none, x, k) <body = b
            (int64 i, bool c, float[?] s, float[2,3] u, float[2,3] v)
            => (bool d, float[?] t, float[2,3] p, float[2,3] q, float[2,3] r) {
            r = Mul(u, x) peak = ReduceMax(r) flat = Reshape(peak, one) t = Concat<axis=0>(s, flat)
            p = Identity(v) q = Identity(u) d = Less(i, three) }>
    """
    constants = {"none": np.zeros(0, np.float32), "one": [1], "three": 3, "k": normal(2, 3, seed=1)}
    inputs = {"x": X, "n": np.array(count)}
    model = model_of(nodes, inputs, constants, ("all", "y", "swapped", "rows"))
    assert_computes_alike(model, *inputs.values())


def test_state_becomes_a_variable():
    x, first = np.float32([1, 2]), np.float32([10, 20])
    nodes = "y = Mul(x, total) total_next = Add(total, x)"
    data, _ = written(
        model_of(nodes, {"x": x, "total": first}, {"total": first}, ("y", "total_next"))
    )
    assert {"CALL_ONCE", "READ_VARIABLE", "ASSIGN_VARIABLE"} <= {*operators(data)}
    found = [results(open_session(read_back(data), "portable"), [[x], [x]])]
    if python := os.environ.get("LITERT_PYTHON"):
        found.append(litert_runner.run(python, data, [[x], [x]]))
    assert np.array_equal(found, [[[10, 40], [11, 44]]] * len(found))


def test_each_operator_has_the_lowest_version_that_serves():
    nodes = """
        a = Conv(x, w) c = Conv<group=4,dilations=[2,2]>(a, each) d = Conv<group=2>(c, half)
        y = MatMul(d, m)
    """
    constants = {
        "each": normal(4, 1, 2, 2),
        "half": normal(4, 2, 1, 1),
        "m": normal(5, 2),
        **WEIGHTS,
    }
    data = assert_computes_alike(model_of(nodes, {"x": IMAGE}, constants), IMAGE)
    layers = {("CONV_2D", 1), ("CONV_2D", 6), ("DEPTHWISE_CONV_2D", 2), ("FULLY_CONNECTED", 5)}
    assert versions(data) == {("TRANSPOSE", 1), *layers}


def test_weights_are_stored_once():
    m = normal(64, 64)
    data, _ = written(model_of("a = MatMul(x, m) y = MatMul(a, m)", {"x": m}, {"m": m}))
    assert len(data) < 1.2 * m.nbytes


def test_every_obstacle_is_named_at_once():
    nodes = """
        [noise] a = RandomUniformLike(x) [wide] b = Exp(d)
        [pool] y = MaxPool<kernel_shape=[2,2],auto_pad="SAME_LOWER">(x)
    """
    model = symbolic(model_of(nodes, {"x": IMAGE, "d": X.astype(float)}, outputs="aby"), 2)
    with pytest.raises(ferry.FerryError) as caught:
        written(model)
    for part in (
        "'noise': the operator RandomUniformLike",
        "'wide'",
        "float64",
        "'pool'",
        "--shape x=",
    ):
        assert part in str(caught.value)
    model = symbolic(
        model_of('y = MaxPool<kernel_shape=[2,2],auto_pad="SAME_LOWER">(x)', {"x": IMAGE}), 2
    )
    assert_computes_alike(model, IMAGE, input_shapes={"x": IMAGE.shape})


@pytest.mark.parametrize(("first", "copies"), [("Add(a, x)", 1), ("Sin(a)", 0)])
def test_a_view_of_a_tensor_that_is_read_again_is_not_overwritten(first, copies):
    nodes = f"a = Exp(x) b = {first} c = Reshape(b, flat) d = Softmax(c) e = Reshape(d, shape)"
    model = model_of(f"{nodes} y = Mul(e, b)", {"x": X}, {"flat": [6], "shape": [2, 3]})
    assert operators(assert_computes_alike(model, X))["SLICE"] == copies


def test_windows_margins_and_resizes_of_any_size():
    window = "kernel_shape=[3,2],strides=[2,3],pads=[1,0,1,1],ceil_mode=1"
    nearest = 'coordinate_transformation_mode="asymmetric",nearest_mode="floor"'
    nodes = f"""a = MaxPool<{window}>(x) b = AveragePool<{window}>(x)
        c = AveragePool<{window},count_include_pad=1>(x)
        d = Pad<mode="edge">(x, pads) e = Pad<mode="wrap">(x, pads) f = Pad(x, crops)
        size = Shape(x) g = Resize<{nearest}>(a, , , size)
        h = Einsum<equation="bcij,bckj->bik">(x, x)
        volume = Unsqueeze(x, one) i = MaxPool<kernel_shape=[2,2,3],strides=[2,1,2]>(volume)
        j = Slice(x, start, end, last, last)"""
    constants = {"pads": [0, 0, 1, 0, 0, 0, 2, 6], "crops": [0, 0, -1, 2, 0, 0, 1, -1], "one": [1]}
    constants |= {"start": [-7], "end": [-99], "last": [-1]}
    model = symbolic(model_of(nodes, {"x": IMAGE}, constants, "abcdefghij"), 0, 2, 3)
    data, _ = written(model)
    for x in (normal(1, 4, 6, 5), normal(2, 4, 7, 9)):
        assert_gives(data, [x], unoptimized(model, x))


def test_suppression_of_no_boxes():
    inputs = {"boxes": normal(1, 2, 4), "scores": normal(1, 1, 2)}
    model = symbolic(model_of("y = NonMaxSuppression(boxes, scores, k)", inputs, {"k": [3]}), 1)
    model.graph.input[1].type.tensor_type.shape.dim[2].dim_param = "size1"
    assert_computes_alike(model, normal(1, 0, 4), normal(1, 1, 0))


@pytest.mark.parametrize(
    "node",
    [
        "ConvTranspose<group=2,strides=[2,3]>(x, w)",
        "ConvTranspose<dilations=[2,1],strides=[2,2],pads=[5,0,0,3]>(x, w)",
        "AveragePool<kernel_shape=[3,3],pads=[1,1,1,1],count_include_pad=1>(x)",
        "AveragePool<kernel_shape=[2,2],dilations=[2,2]>(x)",
    ],
)
def test_windows_need_no_fixed_batch(node):
    model = symbolic(model_of(f"y = {node}", {"x": IMAGE}, {"w": normal(4, 2, 3, 3)}), 0)
    assert_computes_alike(model, normal(3, *IMAGE.shape[1:]))
