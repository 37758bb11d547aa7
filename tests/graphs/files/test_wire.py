"""Going around the protocol buffer library gives what the library does."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_ferry as ferry
from onnx_ferry.graphs.files import wire
from onnx_ferry.graphs.files.loading import view_model
from tests.support.standard_models import parse

RANDOM = np.random.default_rng(0)


def weights_of(model):
    return {x.name: numpy_helper.to_array(x).tobytes() for x in model.graph.initializer}


@pytest.fixture
def model():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.doc_string, model.graph.doc_string = "before", "after"
    for code in ("FLOAT", "BFLOAT16", "INT4", "BOOL", "INT64"):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, code))
        for size in (0, 3, 2**14 - 1, 2**14, 2**15 + 1, 2**21):
            array = RANDOM.integers(0, 7, (size, 1)).astype(dtype)
            model.graph.initializer.append(numpy_helper.from_array(array, f"{code} {size}"))
    listed = onnx.helper.make_tensor("listed", onnx.TensorProto.FLOAT, [9000], range(9000))
    model.graph.initializer.append(listed)
    return model


def test_a_model_comes_back_whole(model):
    pieces = wire.serialize(view_model(model.SerializeToString()))
    again = onnx.ModelProto.FromString(b"".join(pieces))
    assert weights_of(again) == weights_of(model)
    assert (again.doc_string, again.graph.doc_string) == ("before", "after")


def test_large_weights_are_never_copied(model):
    data = model.SerializeToString()
    graph, whole = view_model(data), np.frombuffer(data, np.uint8)
    assert np.shares_memory(graph.graph.initializers["FLOAT 16384"].const_value.numpy(), whole)
    views = [np.frombuffer(piece, np.uint8) for piece in wire.serialize(graph)]
    assert sum(x.size for x in views if np.shares_memory(x, whole)) > 0.95 * len(data)


def test_a_file_that_is_cut_short_is_refused(model):
    data = model.SerializeToString()
    for size in RANDOM.integers(50, len(data) - 100, 10):
        with pytest.raises(ferry.FerryError, match="damaged"):
            view_model(data[:size])
