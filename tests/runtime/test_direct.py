"""The direct bridge as a host of any kernel."""

import ctypes

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.compiler.code import Loaded
from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.compiler.types import i64, u8
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.host import entry_point
from onnx_ferry.runtime import direct
from tests.support.running import build
from tests.support.staging import compiled


@entry_point
def weighted_sum(call):
    first = call.input(0)
    total = call.output(0, first.shape, first.rank).view(i64)
    total[0] = call.parameter_count
    for index in loop(call.input_count):
        total[0] += call.parameters[index] * call.input(index).data.view(i64)[0]


def session_of(kernel, names):
    bound = ir.node("Sum", [ir.val(x) if x else None for x in names], outputs=[ir.val("y")])
    direct.bind_launch(bound, "Permute", Launch(kernel, tuple(range(500))))
    node = ir.to_proto(bound)
    inputs, (output,) = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [1]) for name in group]
        for group in (filter(None, names), ["y"])
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", inputs, [output]),
        opset_imports=[onnx.helper.make_opsetid("", 21)],
        ir_version=10,
    )
    return ferry.session(model)


@pytest.mark.parametrize("given_as", ["object code", "address"])
def test_hundreds_of_inputs_and_parameters(given_as):
    kernel = compiled(weighted_sum, u8)
    if given_as == "address":
        kernel = Loaded("sum", address_of(kernel))
    feeds = {f"x{i}": np.int64([i]) for i in range(300)}
    (got,) = session_of(kernel, list(feeds)).run(None, feeds)
    assert got.tolist() == [500 + sum(i * i for i in range(300))]


def test_thousands_of_kernels():
    first = compiled(weighted_sum, u8)
    direct.provide(first)
    memory = ctypes.create_string_buffer(2000)
    for offset in range(2000):  # None of these runs.
        other = Loaded("other", ctypes.addressof(memory) + offset)
        direct.provide(other)
    assert session_of(first, ["x"]).run(None, {"x": np.int64([1])})[0].tolist() == [500]


def test_an_onnxruntime_without_the_functions_that_it_needs_gets_the_other_bridge(monkeypatch):
    model = build(ferry.unique, np.int32([3, 1, 3]))
    monkeypatch.setattr(onnxruntime, "__version__", "1.17.3")
    monkeypatch.setattr(direct, "available", direct.available.__wrapped__)
    assert ferry.bind(model) == ferry.bind(model, "pyop")
    with pytest.raises(ferry.FerryError, match=r"before onnxruntime 1\.18"):
        ferry.bind(model, "direct")
