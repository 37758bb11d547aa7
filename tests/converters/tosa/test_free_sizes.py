import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical, run
from tests.support.tosa_files import Block, Const, floats, serialize, shape

X = floats(np.float32, 3, 2, 4)


def with_free_batch(folder, op, *operands, out, **attributes):
    block = Block()
    x = block.add("ABS", X[:1], out=X[:1])
    y = block.add(op, x, *operands, out=np.zeros(out, np.float32), **attributes)
    (folder / "model.tosa").write_bytes(serialize(block.returning(y)))
    return ferry.convert(folder / "model.tosa", input_shapes={block.inputs[0]: ["N", 2, 4]})


def test_a_reshape_of_each_item_keeps_the_batch(tmp_path):
    model = with_free_batch(tmp_path, "RESHAPE", shape(1, 1, 8), out=(1, 1, 8))
    assert_identical(run(model, X, route="portable"), [abs(X).reshape(3, 1, 8)])


def test_a_slice_of_the_whole_batch_keeps_it(tmp_path):
    model = with_free_batch(tmp_path, "SLICE", shape(0, 1, 0), shape(1, 1, 4), out=(1, 1, 4))
    assert_identical(run(model, X, route="portable"), [abs(X)[:, 1:]])


@pytest.mark.parametrize(
    ("op", "operand", "out", "attributes"),
    [("RESHAPE", shape(2, 4), (2, 4), {}), ("CONCAT", Const(X[:1]), (1, 4, 4), {"axis": 1})],
)
def test_a_node_that_fixes_the_batch_is_refused(tmp_path, op, operand, out, attributes):
    with pytest.raises(ferry.FerryError, match=rf"\({op}\).*fixes the size 'N'"):
        with_free_batch(tmp_path, op, operand, out=out, **attributes)
