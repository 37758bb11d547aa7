"""One check for every way in which an operator can run."""

import onnx

from tests.support.running import SESSION_ROUTES, assert_identical, build, run

ROUTES = ("arrays", *SESSION_ROUTES)


def compute(route, function, *arrays, symbolic=False):
    if route == "arrays":
        results = function(*arrays)
        return list(results) if isinstance(results, tuple) else [results]
    return run(build(function, *arrays, symbolic=symbolic), *arrays, route=route)


def check(route, function, arrays, expected, symbolic=False):
    assert_identical(compute(route, function, *arrays, symbolic=symbolic), expected)


def check_inference(function, arrays, expected):
    """Stock shape inference, given only the inputs and bare nodes, describes `expected`."""
    model = build(function, *arrays)
    del model.functions[:]
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.ClearField("type")
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {info.name: info.type for info in (*inferred.output, *inferred.value_info)}
    for output, want in zip(inferred.output, expected, strict=True):
        tensor = types[output.name].tensor_type
        assert onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) == want.dtype
        assert tensor.HasField("shape")
        for dim, size in zip(tensor.shape.dim, want.shape, strict=True):
            assert dim.dim_param or dim.dim_value == size
        assert sum(bool(dim.dim_param) for dim in tensor.shape.dim) <= 1
