"""TensorFlow's operators with inputs and attributes, above all where TensorFlow.js differs."""

import numpy as np

f32, i32, i64 = np.float32, np.int32, np.int64
_random = np.random.default_rng(0)


def normal(*shape):
    return _random.normal(size=shape).astype(f32)


ODD = f32([-7.5, -1, 0, 0.5, 1, 7.5, np.inf, np.nan])
A, B = i64([7, -7, 7, -7, 2**40]), i64([2, 2, -2, -2, 3])
IMAGE, VOLUME, MATRIX = normal(2, 5, 6, 2), normal(1, 6, 6, 6, 2), normal(4, 5)
STATISTICS = [normal(5), normal(5), normal(5), normal(5) ** 2]
WINDOW = {"strides": [1, 2, 2, 1], "padding": "SAME"}
SPARSE_WINDOW = {"strides": [1, 3, 3, 3, 1], "padding": "SAME"}
BOXES = f32([[0, 0, 1, 1], [0.1, 0.3, 0.9, 1.2], [1, 0.7, 0.2, 0]])
POINTS = i32([[0], [2]])

CASES = [
    *((op, [ODD], {}) for op in "Erf Sign Softplus Softsign Selu Atan Log1p IsNan Rint".split()),
    *((op, [np.float64([1e300, -2, 0.1])], {}) for op in "IsInf IsFinite Exp Sign".split()),
    *((op, [A, B], {}) for op in "Div FloorDiv FloorMod Mod AddV2 BitwiseXor Maximum".split()),
    *((op, [ODD[:6], f32([2, 0, 0, 3, -4, -2])], {}) for op in "DivNoNan Xdivy Xlogy".split()),
    *((op, [ODD[:6], f32(-2)], {}) for op in "FloorDiv FloorMod Mod RealDiv".split()),
    ("Pow", [f32([1, -1, 2]), f32([np.nan, np.inf, 3])], {}),
    ("Pow", [i64([3, -2]), i64([39, 5])], {}),
    ("Mul", [np.int8([100, -3]), np.int8([2, 5])], {}),
    ("ClipByValue", [MATRIX, -abs(MATRIX[::-1]), abs(MATRIX[::-1])], {}),
    ("Select", [np.array([True, False, False, True]), normal(4, 4), normal(4, 4)], {}),
    ("Cast", [f32([1.9, -2.9])], {"DstT": "int16"}),
    ("Fill", [i32([2, 1]), np.float64(0.1)], {}),
    ("Range", [i64(2**40), i64(2**40 + 5), i64(2)], {}),
    ("Size", [IMAGE], {"out_type": "int64"}),
    ("OneHot", [i32([0, 2, -1]), i32(3), f32(1), f32(0)], {"axis": 0}),
    ("Roll", [MATRIX, i32([-1, 7]), i32([0, -1])], {}),
    ("MatrixBandPart", [MATRIX, i64(-1), i64(0)], {}),
    ("MatrixBandPart", [MATRIX, i64(1), i64(2)], {}),
    ("Einsum", [MATRIX, normal(5, 3)], {"equation": "aA,Ab->ba"}),
    ("Cumprod", [MATRIX, i32(1)], {"exclusive": True, "reverse": True}),
    ("Max", [np.float64([[1, 3], [-1, -2]]), i32([1])], {"keep_dims": True}),
    ("Transpose", [normal(1, 2, 1, 2, 3, 1, 2), i32([6, 4, 5, 3, 0, 1, 2])], {}),
    (
        "StridedSlice",
        [IMAGE, i32([0, 0, 1]), i32([0, 0, 2]), i32([1, 1, 1])],
        {"ellipsis_mask": 1, "new_axis_mask": 2, "shrink_axis_mask": 4},
    ),
    *((f"TensorScatter{x}", [MATRIX, POINTS, normal(2, 5)], {}) for x in ("Update", "Sub", "Max")),
    ("DenseBincount", [i32([1, 1, 3]), i32(4), f32([])], {"binary_output": True}),
    ("BiasAdd", [IMAGE, normal(5)], {"data_format": "NCHW"}),
    ("Conv2D", [IMAGE, normal(3, 3, 2, 3)], WINDOW),
    ("Conv3D", [VOLUME, normal(1, 1, 1, 2, 1)], SPARSE_WINDOW),
    *(
        (x, [VOLUME], {"ksize": [1, 2, 1, 2, 1], **SPARSE_WINDOW})
        for x in ("MaxPool3D", "AvgPool3D")
    ),
    ("MaxPoolWithArgmax", [IMAGE], {"ksize": [1, 2, 2, 1], **WINDOW}),
    ("ExtractImagePatches", [IMAGE], {"ksizes": [1, 3, 2, 1], "rates": [1, 1, 2, 1], **WINDOW}),
    ("Dilation2D", [IMAGE, normal(2, 2, 2)], {"rates": [1, 1, 1, 1], **WINDOW}),
    ("CropAndResize", [IMAGE, BOXES, i32([0, 1, 1]), i32([4, 7])], {"extrapolation_value": 9.0}),
    (
        "ImageProjectiveTransformV3",
        [IMAGE, f32([[1, 0, -0.5, 0, 1, 0.5, 0, 0]]), i32([5, 6]), f32(3)],
        {"interpolation": "NEAREST"},
    ),
    ("FusedBatchNormV3", [IMAGE, *STATISTICS], {"data_format": "NCHW"}),
    ("FusedBatchNormV3", [normal(1, 2, 2, 5), *STATISTICS], {"is_training": False}),
]
