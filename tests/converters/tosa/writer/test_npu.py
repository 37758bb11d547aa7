"""Integer models keep their bits in the forms that an NPU runs fast, and a small one at all."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.ops.table_lookup import TableLookup
from tests.converters.tflite.test_recorded import matching
from tests.converters.tosa.writer.test_sources import written_as_recorded
from tests.support.running import assert_identical, build, run
from tests.support.tflite_files import Tensor, constant, fed, single
from tests.support.tosa_files import convert_bytes, integers
from tests.support.tosa_target import assert_computes_alike, operators, run_file, written

ON_A_U55 = set(
    """
    ADD ARITHMETIC_RIGHT_SHIFT CLAMP CLZ CONV2D DEPTHWISE_CONV2D IDENTITY LOGICAL_LEFT_SHIFT MAXIMUM
    MINIMUM MUL REDUCE_MAX REDUCE_SUM RESCALE RESHAPE SLICE SUB TABLE
    """.split()
)


@pytest.mark.parametrize(
    "name",
    matching(
        r"(arithmetic-(SUB|MUL)|reduction-MEAN|\w+-(LEAKY_|P)RELU)-u?int8|softmax-u?int8-False"
    ),
)
def test_tflite_operators_need_only_what_a_small_npu_has(name, tmp_path):
    assert operators(written_as_recorded(name, tmp_path)).keys() <= ON_A_U55


def test_a_long_softmax_shifts_by_no_more_than_tosa_allows(tmp_path):
    """Of 600 equal shares, each is under half a step."""
    rows = np.zeros((2, 600), np.int8)
    rows[1] = np.where(np.arange(600) < 2, 127, -128)
    y = Tensor("int8", scale=2**-8, zero=-128)
    graph = single("SOFTMAX", fed(rows, scale=0.1), out=y, beta=1.0)
    data, _ = written(graph.save(tmp_path / "model.tflite"))
    assert run_file(data, rows)[0].tolist() == [[-128] * 600, [0, 0] + [-128] * 598]
    assert operators(data).keys() <= ON_A_U55


def twice_rounded(x, factor):
    """LiteRT's product with a real number below 1."""
    fraction, exponent = np.frexp(factor)
    high = x * round(fraction * 2**31) + 2**30 >> 31
    return np.sign(high) * (abs(high) + (1 << -exponent >> 1) >> -exponent)


@pytest.mark.parametrize(
    ("op", "scales", "steps"),
    [
        ("ADD", (0.05, 0.021, 0.06), 3),
        ("SUB", (0.015, 0.064, 0.074), 3),  # Not with the nearest multiplier.
        ("SUB", (0.082, 0.059, 0.052), 4),  # With none nearby.
        ("ADD", (0.5, 1e-9, 0.5), 4),
    ],
)
def test_a_sum_rescales_each_side_once_where_all_pairs_agree(op, scales, steps, tmp_path):
    first, second, last = map(float, np.float32(scales))
    a, b = np.int8(np.meshgrid(*[np.arange(-128, 128)] * 2))
    y = Tensor("int8", scale=last, zero=7)
    graph = single(op, fed(a, scale=first, zero=-3), fed(b, scale=second, zero=20), out=y)
    data, _ = written(graph.save(tmp_path / "model.tflite"))
    common = 2 * max(first, second)
    left = twice_rounded(np.int64(a) + 3 << 20, first / common)
    right = twice_rounded(np.int64(b) - 20 << 20, second / common)
    want = twice_rounded(left + right if op == "ADD" else left - right, common / 2**20 / last) + 7
    np.testing.assert_array_equal(run_file(data, a, b)[0], want.clip(-128, 127))
    assert operators(data) == {op: 1, "RESCALE": steps}


@pytest.mark.parametrize(("op", "scale"), [("MUL", 0.01), ("ADD", 0.0137), ("ADD", 0.0931)])
def test_a_constant_operand_stays_bytes(op, scale, tmp_path):
    x, numbers = integers(np.int8, 40, 9), constant(integers(np.int8, 9), scale=scale, zero=5)
    y = Tensor("int8", scale=0.1234, zero=7)
    path = single(op, fed(x, scale=0.0517, zero=-3), numbers, out=y).save(tmp_path / "model.tflite")
    data, _ = written(path)
    assert_identical(run_file(data, x), run(ferry.convert(path), x, route="portable"))
    assert (operators(data)[op], operators(data)["RESCALE"]) == (1, 3)


@pytest.mark.parametrize(
    ("shape", "axes", "layers"),
    [
        ((2, 3, 5, 4), [1, 2], 1),
        ((1, 3, 5, 4), [2], 1),
        ((3, 5, 4), [0], 1),
        ((1, 2, 3, 4, 2), [1, 2, 3], 1),
        ((1, 130, 3, 2), [1, 2], 3),  # Higher than a kernel may be.
        ((1, 3, 1500, 2), [1, 2], 2),  # Of more taps.
        ((1, 5000, 2), [1], 0),
        ((2, 3, 5, 4), [0, 2], 0),
        ((2, 3, 5, 4), [2, 3], 0),
    ],
)
def test_a_sum_over_pixels_is_a_depthwise_convolution(shape, axes, layers):
    x = integers(np.int8, *shape)
    model = build(lambda x: x.builder.op.ReduceSum(x.astype(np.int32) - 9, axes, keepdims=0), x)
    found = operators(data := assert_computes_alike(model, x))
    assert (found["DEPTHWISE_CONV2D"], "REDUCE_SUM" in found) == (layers, not layers)
    assert "IntegerConv" not in {node.op_type for node in convert_bytes(data).graph.node}


@pytest.mark.parametrize(
    ("entries", "tables"),
    [
        (np.int32([-(2**31), 2**31 - 1, *integers(np.int32, 254)]), 4),
        (np.int16([-(2**15), 2**15 - 1, *integers(np.int16, 254)]), 2),
        (np.arange(256, dtype=np.int32) - 255, 1),
        (np.arange(256, dtype=np.int32) + 1, 4),  # No zero point of a byte reaches that far.
    ],
)
def test_a_table_of_wide_entries_is_one_for_each_byte(entries, tables):
    x = np.arange(256).astype(np.int8)
    found = operators(assert_computes_alike(build(lambda x: TableLookup()(entries, x), x), x))
    assert found["TABLE"] == tables
    assert found.keys() <= ON_A_U55


def test_a_chain_from_bytes_to_bytes_is_a_table_unless_it_has_two_sources():
    def chain(a, b):
        return rescale(a.builder.op.Max(a.astype(np.int32) * b.astype(np.int32), 9), 3, 9, np.int8)

    a, b = np.arange(256).astype(np.int8), integers(np.int8, 256)
    assert operators(assert_computes_alike(build(lambda a: chain(a, a), a), a)) == {"TABLE": 1}
    assert "TABLE" not in operators(assert_computes_alike(build(chain, a, b), a, b))


@pytest.mark.parametrize(("columns", "name"), [([0, 0, 1, 1], "RESIZE"), ([0, 1, 1, 1], "GATHER")])
def test_evenly_repeated_pixels_are_a_resize(columns, name):
    def repeat(x):
        return x.builder.op.Gather(
            x.builder.op.Gather(x, [0, 0, 0, 1, 1, 1], axis=1), columns, axis=2
        )

    x = integers(np.int8, 2, 2, 2, 3)
    assert name in operators(assert_computes_alike(build(repeat, x), x))


@pytest.mark.parametrize(("size", "names"), [(3, {"RESIZE", "RESCALE"}), (1, {"TILE"})])
def test_a_bilinear_resize_of_uint8_gathers_nothing(size, names, tmp_path):
    x = integers(np.uint8, 1, size, size, 2)
    graph = single("RESIZE_BILINEAR", fed(x, scale=0.1), [5, 5], align_corners=True)
    data, _ = written(graph.save(tmp_path / "model.tflite"))
    near, far = np.linspace(0, size - 1, 5) // 1, -(-np.linspace(0, size - 1, 5) // 1)
    rows = np.int64(x)[:, np.int64(near)] + x[:, np.int64(far)]
    want = (rows[:, :, np.int64(near)] + rows[:, :, np.int64(far)] + 2) // 4
    np.testing.assert_array_equal(run_file(data, x)[0].view(np.uint8), want)
    assert operators(data).keys() == names
