"""Writes models as TOSA and runs the files.

They run read back, and on Arm's reference model too if TOSA_PYTHON names an interpreter with it.
"""

import os
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import onnx_ferry as ferry
from onnx_ferry.converters.tosa.reader import read
from tests.oracles import tosa_runner
from tests.support.running import run, run_session
from tests.support.tosa_files import convert_bytes


def model_of(nodes, inputs, constants=None, outputs=("y",), opset=21):
    """`nodes` are in ONNX's text syntax, and `inputs` are arrays by name."""
    graph = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}")
    for name, x in inputs.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(name, code, x.shape))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for name, x in (constants or {}).items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def unoptimized(model, *arrays):
    """What onnxruntime gives, node by node."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return run_session(onnxruntime.InferenceSession(model.SerializeToString(), options), arrays)


def written(source, input_shapes=None, **ranges):
    """The file, and the texts of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = ferry.to_tosa(source, input_shapes, input_ranges=ranges)
    return data, [str(item.message) for item in caught]


def run_file(data, *arrays):
    model = convert_bytes(data)
    types = [x.type.tensor_type.elem_type for x in model.graph.input]
    arrays = [
        x.astype(helper.tensor_dtype_to_np_dtype(t)) for x, t in zip(arrays, types, strict=False)
    ]
    outputs = run(model, *arrays, route="portable")
    if (python := os.environ.get("TOSA_PYTHON")) and np.int64 not in [y.dtype for y in outputs]:
        for got, want in zip(
            tosa_runner.run(python, "reference", data, arrays), outputs, strict=False
        ):
            tolerance = 1e-4 * (want.dtype.kind == "f")
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    return outputs


def operators(data):
    nodes = read(data, None).graph.all_nodes()
    return Counter(node.op for node in nodes if not node.op.startswith("CONST"))


def elements(data):
    return {tensor.element for tensor in read(data, None).graph.tensors.values()}


def assert_computes_alike(model, *arrays, **ranges):
    """The file gives what onnxruntime gives for the model. Returns the file."""
    data, _ = written(model, **ranges)
    for got, want in zip(run_file(data, *arrays), unoptimized(model, *arrays), strict=True):
        assert got.shape == want.shape
        if want.dtype.kind == "f":
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(got.astype(want.dtype), want)
    return data


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)
