"""A small file can't make the converter large or slow, nor give a model that won't load."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry import FerryError
from onnx_ferry.converters import limits
from tests.support import tosa_files
from tests.support.ms_cases import case
from tests.support.ms_packing import pack_indexed
from tests.support.ms_writer import MsFile, channels
from tests.support.tfjs_files import GraphModel
from tests.support.tosa_files import Block, Const, one, shape, single

ONE, PIXEL = np.float32([1]), np.ones((1, 1, 1, 1), np.float32)
HUGE = 2**29


@pytest.fixture
def tfjs(tmp_path):
    """Converts the outputs that a function adds to a graph."""

    def convert(function):
        g = GraphModel()
        outputs = function(g)
        return ferry.convert(g.write(tmp_path, *np.atleast_1d(outputs).tolist()))

    return convert


@pytest.fixture
def nnacl(tmp_path):
    def convert(op, *operands, fed=0, **attributes):
        return ferry.convert(case(op, operands, ONE, fed, **attributes).save(tmp_path / "m.ms"))

    return convert


@pytest.fixture
def few_spare_tensors(monkeypatch):
    monkeypatch.setattr(limits, "SPARE_TENSORS", 0)
    monkeypatch.setattr(limits, "TENSORS_PER_NODE", 32)


def chain(y, count, step):
    for _ in range(count):
        y = step(y)
    return y


def assert_small(model):
    assert model.graph.node
    assert model.ByteSize() < 20_000


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("BroadcastTo", [ONE, [HUGE]]),
        ("Fill", [[HUGE], 1.0]),
        ("OneHot", [[0], HUGE, 1, 0]),
        ("Pad", [ONE, [[0, HUGE]]]),
        ("Range", [0, HUGE, 1]),
        ("ResizeBilinear", [PIXEL, [2**14, 2**15]]),
        ("ResizeNearestNeighbor", [PIXEL, [1, HUGE]]),
        ("Tile", [ONE, [HUGE]]),
    ],
)
def test_a_huge_tfjs_constant_is_not_computed(op, operands, tfjs):
    assert_small(tfjs(lambda g: g.node(op, *operands)))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("BroadcastTo", [ONE], {"shape": [HUGE]}),
        ("ConstantOfShape", [[HUGE]], {"data_type": 43, "value": [1]}),
        ("Fill", [1.0, [HUGE]], {}),
        ("OneHot", [[0], HUGE, 1.0, 0.0], {"axis": -1}),
        ("PadFusion", [ONE, [0, HUGE]], {}),
        ("Range", [0, HUGE, 1], {}),
        ("Range", [-(2**31), 2**31 - 1, 8], {}),
        ("Resize", [PIXEL], {"method": 2, "new_height": 1, "new_width": HUGE}),
        ("TileFusion", [ONE, [HUGE]], {}),
    ],
)
def test_a_huge_nnacl_constant_is_not_computed(op, operands, attributes, nnacl):
    assert_small(nnacl(op, *operands, **attributes))


@pytest.mark.parametrize(
    ("op", "operands"), [("PAD", [shape(0, HUGE - 1), one(0, ONE.dtype)]), ("TILE", [shape(HUGE)])]
)
def test_a_huge_tosa_constant_is_not_computed(op, operands):
    result = np.broadcast_to(ONE, HUGE)
    assert_small(tosa_files.convert(single(op, Const(ONE), *operands, out=result)))


def test_a_huge_window_is_not_folded(tfjs):
    window = {"ksize": [1, HUGE, HUGE, 1], "strides": [1] * 4, "padding": "SAME"}
    model = tfjs(lambda g: g.node("AvgPool", PIXEL, **window))
    assert "AveragePool" in [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("weight", [np.ones(2**19, np.int32) > 0, np.array(["a" * 2**19], object)])
def test_many_uses_of_a_weight_are_not_as_many_copies(weight, tfjs):
    def function(g):
        name = g.const(weight)
        return [g.node("ExpandDims", name, 0) for _ in range(150)]

    assert tfjs(function).ByteSize() < 60 * 2**19


def test_a_shared_weight_is_recoded_once(tmp_path):
    weights, zero = np.ones((1, 512, 512), np.int8), one(0, np.int8)
    block, row = Block(), weights[:, :1]
    operands = [block.input(row), block.operand(Const(weights)), zero, zero]
    products = [block.add("MATMUL", *operands, out=row.astype(np.int32)) for _ in range(20)]
    assert tosa_files.convert(block.returning(*products)).ByteSize() < 2 * weights.nbytes

    file = MsFile()
    operands = [
        file.input("f4", [512]),
        file.constant(weights[0], quant=channels(1, np.arange(512) % 2)),
    ]
    sums = [file.node("AddFusion", operands, [file.tensor("f4")])[0] for _ in range(20)]
    assert ferry.convert(file.save(tmp_path / "m.ms", sums)).ByteSize() < 8 * weights.nbytes


@pytest.mark.parametrize(
    ("function", "limit"),
    [
        (lambda g: g.placeholder(np.float32, [1] * 33), "32 axes"),
        (lambda g: g.node("Reshape", ONE, [1] * 100), "32 axes"),
        (lambda g: g.node("Fill", g.placeholder(np.int32, [HUGE]), 1.0), "32 axes"),
        (lambda g: chain(ONE, 33, lambda y: g.node("ExpandDims", y, 0)), "32 axes"),
        (
            lambda g: chain(g.placeholder(np.int32, [1, 1]), 30, lambda y: g.node("Gather", y, y)),
            "32 axes",
        ),
        (lambda g: g.placeholder(np.float32, [2**40 + 1]), "1099511627776 elements"),
        (lambda g: g.node("Fill", [HUGE, 0, HUGE], 1.0), "elements"),
        (lambda g: chain(ONE, 70, lambda y: g.node("ConcatV2", y, y, 0)), "elements"),
        (lambda g: g.node("Unpack", g.placeholder(np.float32, [4097])), "4096 outputs"),
        (lambda g: g.node("Split", 0, ONE, num_split=HUGE), "4096 outputs"),
        (lambda g: [g.node("Unpack", ONE) + ":4095" for _ in range(9)], r"\d+ tensors"),
        (lambda g: g.placeholder(np.float32, [-1], name="x" * 1025), "1024 characters"),
    ],
)
def test_past_a_limit(function, limit, tfjs):
    with pytest.raises(FerryError, match=f"at most .*{limit}"):
        tfjs(function)


def test_at_the_limits(tfjs):
    sizes = [2**40, *[1] * 31]
    model = tfjs(lambda g: g.node("Neg", g.placeholder(np.float32, sizes, name="x" * 1024)))
    assert [dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == sizes


def test_the_limits_hold_for_the_flatbuffer_formats(nnacl):
    with pytest.raises(FerryError, match="too large"):
        tosa_files.convert(single("ABS", ONE, out=np.broadcast_to(ONE, (HUGE, HUGE))))
    with pytest.raises(FerryError, match="too large"):
        nnacl("Abs", np.broadcast_to(ONE, (HUGE, HUGE)), fed=1)
    with pytest.raises(FerryError, match="32 axes"):
        nnacl("Reshape", ONE, [1] * 33)
    with pytest.raises(FerryError, match="at most 64 entries"):
        nnacl("Reshape", ONE, np.ones(4000, np.int32), fed=2)
    with pytest.raises(FerryError, match="the format allows 8"):
        nnacl("Abs", ONE.reshape([1] * 9))


def test_a_long_name_is_not_repeated_in_full(tfjs):
    model = tfjs(lambda g: g.node("Sign", g.placeholder(np.float32, [2]), name="a" * 100_000))
    assert model.ByteSize() < 100_000


@pytest.mark.usefixtures("few_spare_tensors")
def test_unread_outputs_count(tfjs):
    with pytest.raises(FerryError, match="may grow to at most"):
        tfjs(lambda g: g.node("Unpack", g.placeholder(np.float32, [500])))


@pytest.mark.usefixtures("few_spare_tensors")
def test_loops_in_conditions_cannot_double_at_each_level():
    flag, blocks = np.array([True]), [Block(f"b{n}_") for n in range(limits.MAX_NESTING + 1)]
    *outer, leaf = blocks
    leaf.returning(leaf.input(flag))
    for block, inner in zip(outer, blocks[1:], strict=True):
        bodies = {"cond_graph": inner.name, "body_graph": leaf.name}
        block.returning(block.add("WHILE_LOOP", flag, out=flag, **bodies))
    with pytest.raises(FerryError, match="may grow to at most"):
        tosa_files.convert(*blocks)


def test_tosa_constants_cannot_share_the_bytes_behind_the_flatbuffer():
    block, like = Block(), np.zeros(2**17, bool)
    for _ in range(100):
        block.returning(block.add("CONST", out=block.tensor(like, offset=2**17, size=2**17)))
    with pytest.raises(FerryError, match="over and over"):
        tosa_files.convert_bytes(tosa_files.serialize(block).ljust(2**18, b"\0"))


def test_compressed_weights_are_limited_together(tmp_path):
    def convert(count):
        file, zero = MsFile(), np.int8([0])
        packed = {"data": pack_indexed(zero, 8), "packing": 1, "quant": channels(1, bits=8)}
        outputs = [file.constant(zero, dims=[2**19], **packed) for _ in range(count)]
        return ferry.convert(file.save(tmp_path / "m.ms", outputs))

    assert len(convert(2).graph.output) == 2
    with pytest.raises(FerryError, match="cannot hold the shape"):
        convert(3)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Resize", [PIXEL.repeat(3, 1), np.int64([2**62])], {}, "64 bits"),
        (
            "MaxPoolFusion",
            [PIXEL],
            {"kernel_size": [1, 1], "strides": [2, 2], "pad": [2**63 - 1] * 4, "round_mode": 1},
            "32-bit numbers",
        ),
        ("AvgPoolFusion", [PIXEL[..., :0]], {"kernel_size": [1, 1], "strides": [1, 1]}, "empty"),
        ("DivFusion", [np.int32([1, 1]), [1, 0]], {}, "divided by zero"),
    ],
)
def test_what_onnxruntime_could_not_load(op, operands, attributes, cause, nnacl):
    with pytest.raises(FerryError, match=cause):
        nnacl(op, *operands, fed=1, **attributes)
