"""Primitives that pick, rearrange and create elements."""

import numpy as np

from tests.support.ms_cases import case, floats, ints
from tests.support.ms_codes import TYPE_CODES
from tests.support.ms_writer import NHWC

x, y, image = floats(3, 4, 5), floats(3, 4, 5, seed=1), floats(2, 4, 6, 8)
LAST = 2**31 - 1


def indexing():
    ids = np.int32([7, 3, 7, 9, 3, 7])
    yield case("Unique", [ids], [ids[[0, 1, 3]], np.array([0, 1, 0, 2, 1, 0])])
    rows = np.stack([x[:, 3], x[:, 0], 0 * x[:, 0], 0 * x[:, 0]], 1)
    yield case("Gather", [x, np.int32([-1, 0, 4, -5]), 1], rows, 2)
    yield case("Gather", [x, 2, [2]], x[..., 2])
    yield case("Transpose", [x, [1, 2, 0]], x.transpose(1, 2, 0))
    yield case("Transpose", [x, []], x.T)
    yield case("Transpose", [x, [0, 3, 1, 2]], x.transpose(0, 2, 1))
    yield case("Transpose", [x[0], [0, 2, 3, 1]], x[0])
    yield case("Unstack", [x], list(x.swapaxes(0, 1)), axis=-2)
    yield case("GatherNd", [x, [[2, 1], [0, 3]]], x[[2, 0], [1, 3]])
    yield case("Select", [x > 0, x, y], np.where(x > 0, x, y), 3)
    yield case("Select", [np.array([False]), x, y], y, 3)
    yield case("Select", [np.array([True]), x, y, -x, -y], [x, y], 3)
    yield case("Where", [x > 0, x, y], np.where(x > 0, x, y), 3)
    yield case("Where", [x > 0, x, 1.0], np.where(x > 0, x, 1), 2)
    yield case("Where", [x > 0], np.argwhere(x > 0))
    classes = np.int32([[0, 3, -1], [4, 2, 1]])
    hot = classes[..., None] == np.arange(4)
    yield case("OneHot", [classes, 4, 5.0, -1.0], np.where(hot, 5.0, -1), axis=-1)
    hot |= classes[..., None] + 4 == np.arange(4)
    yield case("OneHot", [classes, 4, [-1.0, 5.0]], np.where(hot, 5.0, -1).swapaxes(1, 2), axis=1)


def slicing():
    yield case("Split", [x], np.split(x, 2, 1), output_num=2, axis=1)
    yield case("Split", [x], np.split(x, [2, 4], 2), output_num=3, axis=-1)
    yield case("Split", [x], np.split(x, [1], 1), output_num=2, size_splits=[1, -1], axis=1)
    yield case("Split", [x, [3, 1]], np.split(x, [3], 1), output_num=2, axis=1)
    yield case("SliceFusion", [x, [1, 0, 2], [2, -1, 1]], x[1:, :, 2:3], axes=[0, 1, 2])
    yield case("SliceFusion", [x, [1, 0, 2], [1, 3, -1]], x[1:2, :3, 2:])
    like = floats(2, 4, 3, 5)
    yield case("Crop", [image, like], image[:, :, 1:4, 3:], 2, axis=2, offsets=[1, 3])
    yield case("Crop", [image, like], image[:, :, 2:5, :5], axis=2, offsets=[2])
    for bounds, masks, want in [
        (([0, 1, -4], [2, 4, -1], [1, 2, 1]), {}, x[:2, 1::2, -4:-1]),
        (([1, 1, 3], [2, 2, 0], [1, 1, -1]), {"begin_mask": 1, "end_mask": 6}, x[:2, 1:, 3::-1]),
        (([2, 3, 4], [0, 0, 1], [-1, -2, -1]), {}, x[2:0:-1, 3:0:-2, 4:1:-1]),
        (([0, -1], [3, 0], [1, 1]), {"shrink_axis_mask": 2}, x[:, -1]),
        (([1, 0, 1], [3, 0, 2], [1, 1, 1]), {"new_axis_mask": 2}, x[1:, None, 1:2]),
        (([1, 0, 2], [2, 0, 4], [1, 1, 1]), {"ellipsis_mask": 2}, x[1:2, ..., 2:4]),
        (([0, 1], [0, 3], [1, 1]), {"ellipsis_mask": 1}, x[:, 1:3]),
        (([1, -2], [LAST, -1], [-1, 0], [2, 1]), {}, x[-2:-1, :, 1::2]),
        (([1, -1], [LAST, -LAST], [-1, 0], [2, -1]), {}, x[::-1, :, 1::2]),
    ]:
        yield case("StridedSlice", [x, *bounds], want, **masks)


def shaping():
    thin = x[:, None, :, None]
    yield case("Reshape", [x, [0, -1, 2]], x.reshape(3, 10, 2))
    yield case("Reshape", [x[:1, :1, :1], []], x[0, 0, 0])
    yield case("Reshape", [x, np.int32([0, 20])], x.reshape(3, 20), 2)
    yield case("Flatten", [x], x.reshape(3, 20))
    yield case("Flatten", [x], x.reshape(12, 5), axis=2)
    yield case("Squeeze", [thin], x, axis=[1, -2])
    yield case("Squeeze", [thin], x[:, None], axis=[3, 1])
    yield case("Squeeze", [thin, [1]], x[:, :, None])
    yield case("Squeeze", [x[0, 0, :1]], x[0, 0, 0])
    yield case("Unsqueeze", [x], thin, axis=[1, -2])
    yield case("ExpandDims", [x, -1], x[..., None])
    yield case("Concat", [x, y, x[:, :1]], np.concatenate([x, y, x[:, :1]], 1), 2, axis=-2)
    yield case("Stack", [x, y], np.stack([x, y], -1), 2, axis=-1)
    yield case("TileFusion", [x, [2, 1, 3]], np.tile(x, (2, 1, 3)))
    yield case("TileFusion", [x, [3]], np.tile(x, (1, 3, 1)), dims=[1])
    yield case("BroadcastTo", [x[:, :1], [-1, 2, 5]], x[:, [0, 0]])
    yield case("BroadcastTo", [x[0]], x[[0, 0]], shape=[2, 4, 5])
    pads = [[0, 1], [2, 0], [1, 3]]
    yield case("PadFusion", [x, pads], np.pad(x, pads, constant_values=2), constant_value=2)
    yield case("PadFusion", [x, pads, 3.0], np.pad(x, pads, constant_values=3), constant_value=2)
    yield case("PadFusion", [x, pads], np.pad(x, pads, "reflect"), padding_mode=1)
    yield case("PadFusion", [x, pads], np.pad(x, pads, "symmetric"), padding_mode=2)
    spread = image.reshape(2, 4, 6, 2, 2, 2).transpose(0, 1, 3, 2, 4, 5).reshape(2, 8, 12, 2)
    yield case("DepthToSpace", [image], spread, block_size=2)
    yield case("SpaceToDepth", [spread], image, block_size=2, format=NHWC)
    spread = image.reshape(2, 4, 6, 2, 2, 2).transpose(0, 1, 4, 2, 5, 3).reshape(2, 8, 12, 2)
    yield case("DepthToSpace", [image], spread, block_size=2, mode="CRD")


def creation():
    yield case("Shape", [x], np.array(x.shape))
    yield case("Fill", [np.float32([2.5]), [2, 3]], np.full((2, 3), 2.5))
    yield case("ConstantOfShape", [np.int32([2, 3])], np.full((2, 3), 7), data_type=34, value=[7])
    yield case("Range", [np.int32([9]), 2, -3], np.arange(9, 2, -3))
    yield case("Range", [np.float32([0.5]), 2.0, 0.25], np.arange(0.5, 2, 0.25))
    yield case("Range", [ints(1)], np.arange(1, 8, 2), d_type=34, start=1, limit=8, delta=2)
    for source, target in [
        (x, "int32"),
        (np.trunc(x), "bool"),
        (ints(5), "float32"),
        (x > 0, "int32"),
        (ints(5, dtype=np.uint8), "float32"),
        (x, "float16"),
    ]:
        yield case("Cast", [source, [TYPE_CODES[target]]], source.astype(target))


CASES = [*indexing(), *slicing(), *shaping(), *creation()]
