"""Plain onnxruntime as the oracle of `ferry.session`, on models that are written as text."""

import itertools
import logging
from logging.handlers import BufferingHandler

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import onnx_ferry as ferry

_BALLAST = np.zeros(2**16, np.float32)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def parsed(graph, opset=18, domains=(), ir_version=10, **constants):
    """`graph` is a graph's text from its inputs on, and then that of any functions."""
    imports = "".join(f', "{domain}": 1' for domain in domains)
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports}]>'
    model = onnx.parser.parse_model(f"{header} g {graph}")
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def annotated(model):
    """With the `value_info` that most exporters add."""
    return onnx.shape_inference.infer_shapes(model)


def without_shadowing(model):
    """A copy in which subgraphs have names of their own.

    Where one branch of an If reads an outer tensor, onnxruntime gives it to the other too, in the
    place of an initializer of the same name.
    """
    copy, numbers = onnx.ModelProto.FromString(model.SerializeToString()), itertools.count()

    def rename_below(graph, outer):
        for item in (x for node in graph.node for x in node.attribute if x.HasField("g")):
            body, suffix = item.g, f"/{next(numbers)}"
            names = outer | {x.name: x.name + suffix for x in (*body.input, *body.initializer)}
            for x in (*body.input, *body.initializer, *body.output, *body.value_info):
                x.name = names.get(x.name, x.name)
            for node in body.node:
                node.input[:] = [names.get(name, name) for name in node.input]
            rename_below(body, names)

    rename_below(copy.graph, {})
    return copy


def with_ballast(model):
    """A tiny model is not worth compiling, so this adds work that has nothing to do with it."""
    graph = model.graph
    for ports, name in ((graph.input, "ballast"), (graph.output, "ballast/3")):
        ports.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, _BALLAST.shape))
    names = ["ballast", *(f"ballast/{n}" for n in range(4))]
    graph.node.extend(helper.make_node("Neg", [names[n]], [names[n + 1]]) for n in range(4))
    return model


def is_fused(model, *op_types):
    """Whether a kernel has taken some node of each of these types."""
    before, after = ([x.op_type for x in m.graph.node] for m in (model, ferry.bind(model)))
    return all(after.count(op_type) < before.count(op_type) for op_type in op_types)


def quiet_options():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    return options


def plain_session(model, options=None):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options or quiet_options())


def our_session(*arguments, **keywords):
    """`ferry.session`, which must not warn, as it does when it gives up on its kernels."""
    log, handler = logging.getLogger("onnx_ferry"), BufferingHandler(capacity=1000)
    handler.setLevel(logging.WARNING)
    log.addHandler(handler)
    try:
        session = ferry.session(*arguments, **keywords)
    finally:
        log.removeHandler(handler)
    assert not handler.buffer, [record.getMessage() for record in handler.buffer]
    return session


def results(session, feeds):
    has_ballast = any(port.name == "ballast" for port in session.get_inputs())
    return session.run(None, {**feeds, "ballast": _BALLAST} if has_ballast else feeds)


def assert_close(got, want, tolerance=1e-4):
    """For tensors, sequences and maps. `tolerance` is for floats, relative to the largest."""
    assert type(got) is type(want)
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_close(*pair, tolerance)
    elif not isinstance(want, np.ndarray):
        assert got == want
    elif want.dtype.kind == "f":
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, 0, tolerance * largest, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_agrees(model, *feeds, options=quiet_options, tolerance=1e-4):
    """Both sessions have the same ports, and give the same for each of `feeds`."""
    plain, ours = plain_session(without_shadowing(model), options()), our_session(model, options())
    assert ports(ours) == ports(plain)
    for feed in feeds:
        assert_close(results(ours, feed), results(plain, feed), tolerance)


def ports(session):
    """What onnxruntime infers of an output's shape depends on the nodes, so that is left out."""
    inputs = (session.get_inputs(), session.get_overridable_initializers())
    described = [[(x.name, x.type, x.shape) for x in group] for group in inputs]
    return [*described, [(y.name, y.type) for y in session.get_outputs()]]
