"""Optional and variadic inputs, and tensor attributes, by every route."""

import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.rewriting.inspection import operator_on
from tests.support.running import assert_identical, build, run

DOMAIN = "test.ports"
A, B, C = np.random.default_rng(0).integers(-9, 9, (3, 2, 3)).astype(np.float32)


def define(function, shape=lambda x, *_, **__: (x.dtype, x.shape), **options):
    return ferry.operator(domain=DOMAIN, shape=shape, **options)(function)


def affine(x, scale=None, bias=None):
    y = x if scale is None else x * scale
    return y if bias is None else y + bias


def weighted(first, *others, step: float = 2):
    total = first
    for x in others:
        total = total * step + x
    return total


def lookup(x, *, table: npt.NDArray[np.float32]):
    return table[x] * OFFSETS[0]


OFFSETS = np.float32([1])


def every_use(affine, weighted):
    def use(a, b, c):
        sums = weighted(a), weighted(a, b, c), weighted(c, a, step=3)
        return affine(a), affine(a, b), affine(a, bias=b), affine(a, b, c), *sums

    return use


WANT = [A, A * B, A + B, A * B + C, A, 4 * A + 2 * B + C, 3 * C + A]


@pytest.mark.parametrize("compiled", [True, False])
def test_optional_and_variadic_inputs(compiled):
    use = every_use(define(affine, compile=compiled), define(weighted, compile=compiled))
    assert_identical(use(A, B, C), WANT)
    model = build(use, A, B, C, symbolic=True)
    onnx.checker.check_model(model, full_check=True)
    assert [len(x.input) for x in model.graph.node[3:]] == [1, 2, 3, 3]
    for route in ("direct", "pyop"):
        assert_identical(run(model, A, B, C, route=route), WANT)


def test_bodies_take_them_too():
    use = every_use(*(define(x, body=x, compile=False) for x in (affine, weighted)))
    model = build(use, A, B, C)
    onnx.checker.check_model(model, full_check=True)
    for form in (model, ferry.optimize(model), ferry.lower(model, opset=13)):
        assert_identical(run(form, A, B, C, route="portable"), WANT)
    assert_identical(run(model, A, B, C), WANT)


def test_optional_inputs_may_come_before_variadic_ones():
    def both(x, bias=None, *others):
        return weighted(affine(x, bias=bias), *others)

    op = define(both, body=both, compile=False)
    model = build(lambda a, b: [op(a), op(a, b), op(a, None, b)], A, B)
    onnx.checker.check_model(model, full_check=True)
    for route in ("portable", "direct"):
        assert_identical(run(model, A, B, route=route), [A, A + B, 2 * A + B])


def test_a_node_that_is_built_again_keeps_its_gaps():
    g = ferry.Graph()
    x = g.input("x", np.float32, [2, 3])
    node = define(affine, compile=False)(x, bias=x).ir.producer()
    g.output("y", x.builder.apply(operator_on(node), [x, x])[0])
    assert_identical(run(g.model(), A), [A + A])


def test_gradients_skip_what_is_left_out():
    shift = define(
        affine, gradient=lambda x, scale, bias, y, dy: (dy, None, dy + dy), compile=False
    )
    add = define(weighted, gradient=lambda *x, step: [x[-1]] * (len(x) - 2), compile=False)
    g = ferry.Graph()
    x = g.input("x", np.float32, [2, 3])
    g.output("dx", g.gradient(add(add(shift(A, bias=x), x)), x, B))
    assert_identical(run(g.model(), A), [3 * B])


@pytest.mark.parametrize("inputs", ['a, "", b', 'a, "", b, ""', 'a, "", t'])
def test_another_tools_node_leaves_inputs_out(inputs):
    def shifted(x, unused=None, bias=None, last=None):
        return x + bias

    define(shifted, body=shifted, compile=False)
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18, "{DOMAIN}": 1]>
        g (float[2, 3] a, float[2, 3] b) => (float[2, 3] y) {{
            t = Identity(b)
            y = {DOMAIN}.shifted({inputs})
        }}""")
    assert_identical(run(model, A, B), [A + B])
    assert_identical(run(ferry.lower(model), A, B, route="portable"), [A + B])


def test_another_tools_node_that_is_not_defined_says_what_to_do():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18, "elsewhere": 1]>
        g (float[2] x) => (float[2] y) { y = elsewhere.Relu(x) }""")
    with pytest.raises(ferry.FerryError, match=r"elsewhere:Relu.*onnx_ferry\.operator.*--import"):
        ferry.session(model)


@pytest.mark.parametrize("compiled", [True, False])
def test_tensor_attributes(compiled, tmp_path):
    op = define(
        lookup, lambda x, table: (table.dtype, (*x.shape, table.shape[1])), compile=compiled
    )
    first = np.arange(600_000, dtype=np.float32).reshape(-1, 2)  # Too long for `repr`.
    second, places = first.copy(), np.int64([0, 1234])
    second[1234] = -1
    want = [first[places], second[places]]
    assert_identical([op(places, table=x) for x in (first, second)], want)
    model = build(lambda x: [op(x, table=first), op(x, table=second)], places)
    assert model.graph.node[0].attribute[0].type == onnx.AttributeProto.TENSOR
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=compiled, convert_attribute=True)
    for bridge in ("direct", "pyop"):
        session = ferry.session(path, bridge=bridge)
        assert_identical(session.run(None, {model.graph.input[0].name: places}), want)


def test_a_body_reads_a_tensor_attribute_from_its_file(tmp_path):
    def scaled(x, *, gain: np.ndarray):
        return x * gain

    model = build(lambda x: define(scaled, body=scaled)(x, gain=B), A)
    options = {"save_as_external_data": True, "convert_attribute": True, "size_threshold": 0}
    onnx.save(model, path := tmp_path / "model.onnx", **options)
    for form in (ferry.lower(path), ferry.optimize(path)):
        assert_identical(run(form, A, route="portable"), [A * B])


def test_tensor_attributes_may_be_listed_absent_or_defaults():
    def mixed(x, *, gain=np.float32([2]), terms: list[np.ndarray] = (), cap: np.ndarray = None):  # noqa: B008
        y = weighted(x * gain, *terms)
        return y if cap is None else y - cap

    op = define(mixed, body=mixed, compile=False)
    model = build(lambda x: [op(x), op(x, terms=[B, C], cap=np.float32(1))], A)
    for route in ("portable", "direct"):
        assert_identical(run(model, A, route=route), [2 * A, 8 * A + 2 * B + C - 1])


def test_a_library_takes_them_all(tmp_path):
    shift, add = define(affine), define(weighted)
    find = define(lookup, lambda x, table: (table.dtype, x.shape))
    places, table = np.int64([[0, 1, 2], [2, 1, 0]]), np.float32([3, 5, 7])
    model = build(lambda a, i: add(a, shift(a, bias=a), find(i, table=table)), A, places)
    ferry.compile(model, tmp_path)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    feeds = {x.name: array for x, array in zip(model.graph.input, (A, places), strict=True)}
    assert_identical(session.run(None, feeds), [8 * A + table[places]])


def spare(*xs): ...


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: define(affine)(None, B), "needs the input x"),
        (lambda: define(weighted)(A, None, B), r"needs the input others\[0\]"),
        (lambda: define(weighted)(A, B, None), r"needs the input others\[1\]"),
        (lambda: define(spare)(), "needs at least one input"),
        (lambda: define(affine)(A, A.astype(np.complex64)), "scale must hold real numbers"),
        (lambda: define(lookup)(A, table=[None]), "table: .* must hold strings"),
        (lambda: define(weighted, compile=True)(A, B, C[0]), "arrays of several types or ranks"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ferry.FerryError, match=message):
        mistake()
