from importlib.resources import files

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry import FerryError
from onnx_ferry.converters.tosa.dialect import DIALECT
from tests.support.running import assert_identical, run
from tests.support.tosa_codes import LAST_OF_1_0, OPERATORS
from tests.support.tosa_files import Block, Const, convert, convert_bytes, serialize, single

X = np.float32([1, -2, 3])
LOOKUP = files("onnx_ferry.models") / "lookup.tosa"


def test_a_file_from_arms_serializer():
    model = ferry.convert(LOOKUP)
    assert [node.op_type for node in model.graph.node] == ["BatchGather", "Permute"]
    assert [model.graph.input[0].name, model.graph.output[0].name] == ["indices", "columns"]
    want = np.int32([[[50, 10, 30, 10], [51, 11, 31, 11], [52, 12, 32, 12]]])
    assert_identical(run(model, np.int32([[4, 0, 2, 0]])), [want])


def test_every_operator_of_1_0_but_custom_has_a_rule():
    operators = {name for name, code in OPERATORS.items() if code <= LAST_OF_1_0}
    assert operators - set(DIALECT.rules) == {"CUSTOM"}


@pytest.mark.parametrize("version", [(1, 0, 0, True), (1, 0, 7, False), (1, 1, 0, True)])
def test_known_versions(version):
    assert_identical(run(convert(single("ABS", X, out=X), version=version), X), [abs(X)])


@pytest.mark.parametrize(
    ("version", "name"),
    [((0, 80, 1, False), "0.80.1"), ((1, 1, 0, False), "1.1.0"), ((2, 0, 0, True), "2.0.0-draft")],
)
def test_other_versions_are_refused_by_name(version, name):
    with pytest.raises(FerryError, match=f"this is TOSA {name};"):
        convert(single("ABS", X, out=X), version=version)


def test_unknown_features_are_refused():
    with pytest.raises(FerryError, match="later serializer"):
        convert(single("ABS", X, out=X), features=1 << 9)


def test_fields_of_a_later_schema_are_refused():
    block = single("ABS", X, out=X)
    block.operators[0]["attribute"][1]["later"] = 1
    with pytest.raises(FerryError, match=r"\(ABS\): sets field 40 of a later schema"):
        convert(block)
    with pytest.raises(FerryError, match="sets field 40"):
        convert(constant_block(data=X.tobytes(), later=1))


def test_one_refusal_names_all_that_is_unsupported():
    block = Block()
    x = block.input(X, element="FP8E4M3")
    block.add("ARGMIN", x, out=X)
    block.returning(block.add("CUSTOM", x, out=X, operator_name="Softmax"))
    with pytest.raises(FerryError, match=r"ARGMIN.*CUSTOM 'Softmax'.*FP8E4M3, a float8"):
        convert(block)


@pytest.mark.parametrize(
    "constant",
    [
        Const(np.int8([[-8, 7, -1], [0, 3, -5], [1, 2, 4]]), "INT4"),
        Const(np.int64([-(2**47), 2**47 - 1, -1, 2**32]), "INT48"),
        Const(np.int64([-(2**63), 5]), "INT64"),
        Const(np.int64([4, 1]), "SHAPE"),
        Const(np.array([True, False, True])),
    ],
)
def test_packed_constants(constant):
    block = Block()
    assert_identical(run(convert(block.returning(block.operand(constant)))), [constant.array])


def constant_block(**fields):
    block = Block()
    return block.returning(block.add("CONST", out=block.tensor(X, **fields)))


def test_contents_may_be_padded_or_follow_the_flatbuffer():
    padded = serialize(constant_block(data=X.tobytes() + bytes(4)))
    outside = serialize(constant_block(offset=1024, size=X.nbytes)).ljust(1024, b"\0") + X.tobytes()
    for data in (padded, outside):
        assert_identical(run(convert_bytes(data)), [X])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": bytes(8)}, "take 12 bytes, but the file holds 8"),
        ({"data": bytes(8), "shape": [2**20, 2**20]}, "but the file holds 8"),
        ({"data": bytes(8), "shape": [2**30, 2**30, 2**30, 0]}, "too large"),
        ({"offset": 2**63, "size": 12}, "points outside"),
        ({"shape": [-2]}, "must be -1 or more"),
        ({}, "no contents"),
    ],
)
def test_missing_contents(fields, message):
    with pytest.raises(FerryError, match=message):
        convert(constant_block(**fields))


def test_an_input_may_be_returned_twice():
    block = Block()
    x = block.input(X)
    assert_identical(run(convert(block.returning(x, x)), X), [X, X])


def test_a_negative_size_is_dynamic():
    block = Block()
    x = block.input(X, shape=[-1])
    block.returning(block.add("ABS", x, out=block.tensor(X, shape=[-1])))
    assert_identical(run(convert(block), X[:2]), [abs(X[:2])])
