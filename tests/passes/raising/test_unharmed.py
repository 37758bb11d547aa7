"""`optimize` and `lower` never change or break a model that ran.

Each of onnx's own tests is declared with old opsets, and given a Unique and a large Transpose.
One in `STRIDE` is tried; `--hypothesis-profile thorough` tries them all.
"""

import contextlib

import numpy as np
import onnx
import pytest
from hypothesis import settings
from onnx import TensorProto, helper

import onnx_ferry as ferry
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.files.protos import copy_model
from onnx_ferry.graphs.files.saving import save_model
from onnx_ferry.passes.raising import optimize_model
from tests.support.running import assert_identical, open_session, run
from tests.support.standard_models import op_types, parse

STRIDE = 1 if settings().max_examples > 100 else 40
CUBE = np.arange(48**3, dtype=np.float32).reshape(48, 48, 48)
RANDOM = {"Bernoulli", "Dropout", "RandomUniformLike"}


def with_bait(model):
    """A copy with a large Transpose, and from opset 11 on a Unique of the first output."""
    model = copy_model(model)
    graph, first = model.graph, model.graph.output[0]
    graph.input.append(helper.make_tensor_value_info("cube", TensorProto.FLOAT, CUBE.shape))
    graph.node.append(helper.make_node("Transpose", ["cube"], ["turned"]))
    graph.output.append(helper.make_tensor_value_info("turned", TensorProto.FLOAT, CUBE.shape))
    if opset_of(model) >= 11 and first.type.tensor_type.elem_type in (1, 6, 7):
        graph.node.extend(
            [
                helper.make_node("Cast", [first.name], ["whole"], to=TensorProto.INT64),
                helper.make_node("Unique", ["whole"], ["set", "", "inverse"]),
                helper.make_node("Shape", ["inverse"], ["count"]),
            ]
        )
        graph.output.extend(helper.make_tensor_value_info(x, 7, [None]) for x in ("set", "count"))
    return model


def opset_of(model):
    return next(entry.version for entry in model.opset_import if entry.domain == "")


def outputs(model, arrays, route="portable"):
    session = open_session(model, route)
    return session.run(None, dict(zip((x.name for x in session.get_inputs()), arrays, strict=True)))


def running_cases(cases, opset):
    """Those that are valid at `opset` and that onnxruntime runs, with their inputs and outputs."""
    plain = [case for case in cases if "_expanded" not in case.name and case.data_sets]
    for case in plain[opset % STRIDE :: STRIDE]:
        model, arrays = copy_model(case.model), [*case.data_sets[0][0], CUBE]
        if RANDOM & {*op_types(model.graph)} or [x.domain for x in model.opset_import] != [""]:
            continue
        model.opset_import[0].version = opset
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)
        model = with_bait(model)
        try:
            onnx.checker.check_model(model, full_check=True)
            expected = outputs(model, arrays)
        except Exception:
            continue
        if all(isinstance(y, np.ndarray) for y in expected):
            yield case.name, model, arrays, expected


@contextlib.contextmanager
def noting(faults, name):
    try:
        yield
    except Exception as error:
        faults.append(f"{name}: {' '.join(str(error).split())[:250]}")


@pytest.mark.parametrize("opset", [8, 10, 11, 13, 17, 22])
def test_onnx_cases_at_their_own_opset(cases, opset):
    faults, count = [], 0
    for name, model, arrays, expected in running_cases(cases, opset):
        count += 1
        with noting(faults, name):
            optimized = ferry.optimize(model)
            assert "Permute" in op_types(optimized.graph)
            for result in (optimized, ferry.lower(optimized)):
                assert opset_of(result) == opset
                onnx.checker.check_model(result, full_check=True)
                assert_identical(outputs(result, arrays), expected)
    assert count > 3
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("old", "new"), [(10, 13), (11, 21), (17, 21), (21, 13), (28, 17)])
def test_onnx_cases_at_another_opset_or_refused_by_name(cases, old, new):
    faults, count = [], 0
    for name, model, arrays, expected in running_cases(cases, old):
        with noting(faults, name):
            try:
                result = ferry.lower(model, opset=new)
            except ferry.FerryError as error:
                if f"opset {new}" not in str(error):
                    raise
                continue
            count += 1
            onnx.checker.check_model(result, full_check=True)
            for got, want in zip(outputs(result, arrays), expected, strict=True):
                if want.dtype.kind == "f":
                    tolerance = 1e-2 if want.dtype == np.float16 else 1e-4
                    np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
                else:
                    assert_identical(got, want)
    assert count > 3
    assert not faults, "\n".join(faults)


IMAGE = np.arange(16).reshape(1, 1, 4, 4)
TRAPS = {
    "nearest Resize": (10, "float", "y = Resize(x, scales)"),
    "half Clip": (10, "float16", "y = Clip<min = 2.0>(x)"),
    "double Pad": (10, "double", "y = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1], value = 3.0>(x)"),
    "omitted sizes": (13, "float", 'y, z = Split<axis = 2>(x, "")'),
    "early LayerNormalization": (14, "float", "y = LayerNormalization(x, scales)"),
    "ceil_mode": (
        12,
        "float",
        "y = MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x)",
    ),
    "dilated SAME": (
        22,
        "float",
        'y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2], auto_pad = "SAME_UPPER">(x)',
    ),
    "Softmax read in a branch": (
        11,
        "float",
        """s = Softmax(x)
        y = If(yes) <then_branch = a () => (p) { p = Identity(s) },
            else_branch = b () => (q) { q = Neg(s) }>""",
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_what_onnxs_converter_and_inference_get_wrong(name):
    opset, dtype, nodes = TRAPS[name]
    text = f"""g ({dtype}[1, 1, 4, 4] x) => ({dtype}[?, ?, ?, ?] y)
        <float[4] scales = {{1, 1, 0.75, 0.75}}, bool yes = {{1}}> {{ {nodes} }}"""
    model = with_bait(parse(text, opset))
    arrays = [IMAGE.astype({"float": np.float32}.get(dtype, dtype)), CUBE]
    expected, optimized = outputs(model, arrays), ferry.optimize(model)
    assert not {"Transpose", "Unique"} & {*op_types(optimized.graph)}
    assert_identical(outputs(optimized, arrays, "direct"), expected)
    for result in (optimized, ferry.lower(optimized)):
        assert_identical(outputs(result, arrays), expected)


@pytest.mark.parametrize(
    "node", ['y, "", i = Unique', "y, i = onnx_ferry.Distinct<index_type = 7>"]
)
def test_a_negative_size_is_an_unknown_one(node):
    model = parse(
        f"""g (int64[1, 1] x) => (int64[1] count) {{
            row = Flatten<axis = 0>(x)
            flat = Squeeze(row)
            {node}(flat)
            count = Shape(i)
        }}"""
    )
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_value = -1
    for result, route in ((ferry.optimize(model), "direct"), (ferry.lower(model), "portable")):
        assert run(result, np.zeros((4, 3), np.int64), route=route)[0].tolist() == [12]


def test_a_shape_that_is_declared_wrongly_is_no_obstacle():
    model = parse('g (int64[2, 2] x) => (int64[2, 2] i) { y, "", i = Unique(x) }')
    assert run(ferry.optimize(model), np.eye(2, dtype=np.int64))[0].tolist() == [1, 0, 0, 1]


def test_a_classifier_keeps_its_maps(tmp_path):
    model = parse("""g (float[1, 2] x) => (seq(map(int64, float)) scores, float[k] y) {
        scores = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(x)
        y = Unique(x)
    }""")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    in_memory = load_model(model)
    optimize_model(in_memory)
    save_model(in_memory, tmp_path / "m.onnx")
    optimized = ferry.optimize(model)
    for result in (optimized, ferry.lower(optimized), onnx.load(tmp_path / "m.onnx")):
        assert result.graph.output == model.graph.output
        assert outputs(result, [np.float32([[1, 2]])], "direct")[0] == [{7: 1, 9: 2}]


def test_the_initializers_of_ir_3_stay_constants():
    model = parse("g (float[1] w) => (float[1] y) <float[1] w = {2}> { y = Neg(w) }", 8)
    model.ir_version = 3
    assert ferry.lower(model).ir_version == 3
    optimized = ferry.optimize(with_bait(model))
    for result in (optimized, ferry.lower(optimized), ferry.lower(with_bait(model), opset=13)):
        assert [value.name for value in result.graph.input] == ["cube"]
        assert outputs(result, [CUBE])[0].tolist() == [-2]
