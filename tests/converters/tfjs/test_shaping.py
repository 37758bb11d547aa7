import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.tfjs_files import GraphModel, check, random, run_operator, tensor

X = random(2, 3, 4)
either = pytest.mark.parametrize("operand", [tensor, list], ids=["input", "constant"])


@either
def test_new_shapes(operand):
    check("Reshape", X, operand([4, -1]), want=X.reshape(4, 6))
    check("Reshape", X[:0], operand([5, 0]), want=X[:0].reshape(5, 0))
    check("BroadcastTo", X[:, :1], operand([2, 2, 3, 4]), want=np.tile(X[:, :1], (2, 1, 3, 1)))
    check("Tile", X, operand([2, 1, 3]), want=np.tile(X, (2, 1, 3)))


def test_axes_of_size_one():
    x = X[:1, :, :1]
    check("ExpandDims", X, -1, want=X[..., None])
    check("Squeeze", x, squeeze_dims=[-1], want=x[..., 0])
    check("Squeeze", x, axis=[0], want=x[0])
    check("Squeeze", x, squeeze_dims=[], want=x[0, :, 0], sizes=["fixed"])


def test_joining():
    check("ConcatV2", X, X[:, :1], X[:, :0], -2, want=np.concatenate([X, X[:, :1]], 1))
    check("ConcatV2", np.int64([1]), [2], 0, want=np.int64([1, 2]))
    check("Pack", X, -X, axis=-1, want=np.stack([X, -X], -1))
    check("Pack", tensor(1), [2], want=[1, 2])


@either
def test_padding(operand):
    amounts = [[0, 0], [2, 1], [0, 3]]
    paddings = operand(amounts)
    check("Pad", X, paddings, want=np.pad(X, amounts))
    check("Pad", X > 0, paddings, want=np.pad(X > 0, amounts))
    check("PadV2", X, paddings, -1.5, want=np.pad(X, amounts, constant_values=-1.5))
    for mode in ("reflect", "symmetric"):
        check("MirrorPad", X, paddings, mode=mode.upper(), want=np.pad(X, amounts, mode))


def test_depth_to_space():
    x = random(2, 2, 3, 8)
    want = np.empty((2, 4, 6, 2), np.float32)
    for row, column in np.ndindex(2, 2):
        want[:, row::2, column::2] = x[..., 4 * row + 2 * column :][..., :2]
    check("DepthToSpace", x, block_size=2, data_format="NHWC", want=want)
    x, want = np.moveaxis(x, -1, 1), np.moveaxis(want, -1, 1)
    check("DepthToSpace", x, block_size=2, data_format="NCHW", want=want)


@either
@pytest.mark.parametrize(("block", "amounts"), [([2, 3], [[1, 0], [0, 2]]), ([4], [[2, 1]])])
def test_space_to_batch_and_back(operand, block, amounts):
    x = random(2, 5, 4, 3)
    padded = np.pad(x, [(0, 0), *amounts, *[(0, 0)] * (3 - len(block))])
    batches = np.concatenate(
        [
            padded[:, *(slice(start, None, step) for start, step in zip(at, block, strict=True))]
            for at in np.ndindex(*block)
        ]
    )
    check("SpaceToBatchND", x, block, operand(amounts), want=batches)
    check("BatchToSpaceND", batches, block, operand(amounts), want=x)


def test_a_constant_that_doubles_again_and_again_is_not_computed(tmp_path):
    g = GraphModel()
    x, axis = g.const([1.0]), g.const(0)
    for _ in range(40):
        x = g.node("ConcatV2", x, x, axis)
    assert ferry.convert(g.write(tmp_path, x)).ByteSize() < 10**7


def test_sizes_stay_symbolic_through_the_arithmetic_of_shapes(tmp_path):
    g = GraphModel()
    x = g.placeholder(np.float32, [-1, -1, 6], name="x")
    sizes = g.node("Unpack", g.node("Shape", x), num=3)
    length = g.node("StridedSlice", g.node("Shape", x), [1], [2], [1], shrink_axis_mask=1)
    y = g.node("Reshape", x, g.node("Pack", sizes, length, 2, -1))
    (output,) = ferry.convert(g.write(tmp_path, y)).graph.output
    dims = [dim.dim_param or dim.dim_value for dim in output.type.tensor_type.shape.dim]
    assert dims == ["x_dim0", "x_dim1", 2, 3]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Squeeze", [X], {"dynamic": True}, "rank would depend"),
        ("Reshape", [X, [5, 5]], {}, "differ in size"),
        ("Pad", [X, [[0, 0], [0, 0], [-1, 0]]], {}, "must not be negative"),
        ("Pad", [tensor(["a"]), [[1, 1]]], {}, "strings"),
        ("MirrorPad", [X, [[2, 0], [0, 0], [0, 0]]], {"mode": "REFLECT"}, "shorter than its axis"),
        ("SpaceToBatchND", [X, [2], [[0, 0]]], {}, "multiple of 2"),
    ],
)
def test_refusals(op, operands, attributes, message):
    with pytest.raises(ferry.FerryError, match=message):
        run_operator(op, *operands, **attributes)
