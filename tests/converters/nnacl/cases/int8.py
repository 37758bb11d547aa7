"""Random int8 nodes. Their answers come from the runtime, through `tests.oracles.mindspore`."""

import functools
import zlib
from pathlib import Path

import numpy as np

from tests.support.ms_cases import RELU, RELU6, SAME, VALID, Stored, case
from tests.support.ms_writer import QUANT_ALL, channels

RECORDING = Path(__file__).parents[1] / "recorded" / "int8_nodes.npz"
CASES = {}


class Draw:
    def __init__(self, name, seed):
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        self.round_scales = seed % 3 == 2  # These make ties common.

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, low, high):
        return self.rng.integers(low, high + 1, count).tolist()

    def scale(self, near):
        if self.round_scales:
            return 2.0 ** round(np.log2(near)) * self.pick(0.5, 0.75, 1, 1.25, 1.5)
        return near * 2 ** self.rng.uniform(-1, 1)

    def quant(self, near=0.05, zero=None, **fields):
        zero = self.pick(0, -128, *self.sizes(3, -100, 100)) if zero is None else zero
        return channels(self.scale(near), zero, inited=True, **fields)

    def tensor(self, *shape, quant=None, low=-128):
        return Stored(self.rng.integers(low, 128, shape, np.int8), quant=quant or self.quant())

    def every(self, quant=None, low=-128):
        return Stored(np.arange(low, 128, dtype=np.int8), quant=quant or self.quant())

    def result(self, near=0.05, quant=None):
        return Stored(np.int8(0), quant=quant or self.quant(near))

    def activation(self):
        return {"activation_type": self.pick(0, 0, RELU, RELU6)}

    def layer(self, shape, outputs, one_scale=False):
        """The weights and the bias."""
        count = 1 if one_scale else self.pick(1, outputs, outputs)
        scales = [self.scale(0.01) for _ in range(count)]
        zero = self.pick(0, 7, self.sizes(count, -20, 20))
        weights = self.tensor(*shape, quant=channels(scales, zero, inited=True), low=-127)
        return [weights, np.int32(self.sizes(outputs, -9000, 9000))][: self.pick(1, 2, 2)]


def drawn(name, seed=0):
    return CASES[name](Draw(name, seed))


def cases(**variants):
    """Register a function once under each name, with that name's arguments."""

    def register(function):
        for name, arguments in (variants or {function.__name__: ()}).items():
            CASES[name] = functools.partial(lambda given, d: function(d, *given), arguments)
        return function

    return register


def node(op, operands, results, fed=1, **attributes):
    return case(op, operands, results, fed, quant_type=QUANT_ALL, **attributes)


def window(d, kernel, strides, dilations, inputs, outputs, group):
    mode = d.pick(0, SAME, VALID)
    pads = [d.pick(0, (size - 1) // 2) if mode == 0 else 0 for size in np.repeat(kernel, 2)]
    geometry = {"kernel_size": kernel, "stride": strides, "dilation": dilations, "pad_list": pads}
    counts = {"in_channel": inputs, "out_channel": outputs, "group": group}
    return {**geometry, **counts, "pad_mode": mode, **d.activation()}


@cases(conv=("any",), conv_1x1=(1,), conv_3x3=(3,), depthwise=("depthwise",), grouped=("grouped",))
def convolution(d, kind):
    (depth, outputs), group = d.sizes(2, 2, 18), 1
    kernel, strides, dilations = d.sizes(2, 1, 4), d.sizes(2, 1, 2), d.sizes(2, 1, 2)
    if kind in (1, 3):
        kernel, strides, dilations = [kind] * 2, [1, 1], [1, 1]
    elif kind == "depthwise":
        depth, group = 1, outputs
    elif kind == "grouped":
        group, outputs = 2, outputs // 2 * 2
    x = d.tensor(d.pick(1, 2), *d.sizes(2, 7, 9), depth * group)
    operands = [x, *d.layer((outputs, *kernel, depth), outputs, kind == "grouped")]
    attributes = window(d, kernel, strides, dilations, depth * group, outputs, group)
    return node("Conv2DFusion", operands, d.result(0.1 * (depth * kernel[0]) ** 0.5), **attributes)


@cases(transposed=(False, 1), transposed_dilated=(False, 2), transposed_depthwise=(True, 1))
def transposed_convolution(d, depthwise, dilation):
    """Only what the runtime's kernels get right: see docs/nnacl.md."""
    depth, outputs = [d.pick(4, 8)] * 2 if depthwise else (d.pick(3, 20), d.pick(2, 3, 4))
    kernel, strides = d.sizes(2, 2, 4), [d.pick(1, 2)] * 2 if depthwise else d.sizes(2, 1, 3)
    x = d.tensor(1, *d.sizes(2, 3, 5), depth)
    operands = [x, *d.layer((depth, *kernel, 1 if depthwise else outputs), outputs, one_scale=True)]
    group = depth if depthwise else 1
    attributes = window(d, kernel, strides, [dilation] * 2, depth, outputs, group)
    if depthwise and strides != [1, 1]:
        attributes |= {"pad_mode": VALID, "pad_list": [0] * 4}
    return node("Conv2dTransposeFusion", operands, d.result(0.3), **attributes)


@cases()
def full_connection(d):
    rows, depth, outputs = d.sizes(3, 2, 30)
    operands = [d.tensor(2, rows, depth), *d.layer((outputs, depth), outputs)]
    attributes = {"has_bias": len(operands) == 3, "use_axis": d.pick(False, True), "axis": 2}
    return node("FullConnection", operands, d.result(0.3), **attributes, **d.activation())


@cases(matmul=(1,), matmul_of_inputs=(2,))
def matmul(d, fed):
    rows, depth, outputs = d.sizes(3, 2, 24)
    first, second, batch = d.pick(False, True), d.pick(False, True), d.pick([], [2])
    a = d.tensor(*batch, *[rows, depth][:: -1 if first else 1])
    shape = [depth, outputs][:: -1 if second else 1]
    others = (
        d.layer(shape, outputs) if fed == 1 else [d.tensor(*batch, *shape, quant=d.quant(0.01))]
    )
    attributes = {"transpose_a": first, "transpose_b": second, **d.activation()}
    return node("MatMulFusion", [a, *others], d.result(0.3), fed, **attributes)


@cases(
    average_pool=("AvgPoolFusion", False),
    max_pool=("MaxPoolFusion", False),
    global_average_pool=("AvgPoolFusion", True),
    global_max_pool=("MaxPoolFusion", True),
)
def pool(d, op, whole):
    x = d.tensor(2, *d.sizes(2, 4, 8), d.pick(3, 8, 27))
    mode = 0 if whole else d.pick(0, SAME, VALID)
    attributes = {"kernel_size": d.sizes(2, 2, 4), "strides": d.sizes(2, 1, 2), "pad_mode": mode}
    if mode == 0 and not whole:
        attributes |= {"pad": [d.pick(0, 1), 0] * 2, "round_mode": d.pick(0, 1)}
    result = d.result(quant=d.pick(None, x.fields["quant"]))
    return node(op, [x], result, global_=whole, **attributes, **d.activation())


@cases(add=("AddFusion",), bias_add=("BiasAdd",), subtract=("SubFusion",), multiply=("MulFusion",))
def arithmetic(d, op):
    shape = [1, *d.sizes(3, 3, 11)]
    other = (
        shape[3:] if op == "BiasAdd" else d.pick(shape, shape, [1], shape[3:], [1, 1, 1, shape[3]])
    )
    operands = [d.tensor(*shape), d.tensor(*other, quant=d.quant(d.pick(0.05, 0.01)))]
    attributes = {} if op == "BiasAdd" else d.activation()
    return node(op, operands, d.result(0.1), d.pick(1, 2), **attributes)


@cases(scale=(0,), scale_and_offset=(None,))
def scale(d, zero):
    shape, axis = d.sizes(4, 2, 7), d.pick(1, 3, -1)
    operands = [d.tensor(*sizes, quant=d.quant(zero=zero)) for sizes in (shape, [shape[axis]])]
    offset = [d.tensor(shape[axis])] if zero is None else []
    return node("ScaleFusion", operands + offset, d.result(0.2), axis=axis)


@cases(relu=(1,), sigmoid=(2,), relu6=(3,), leaky_relu=(5,), tanh=(10,), hard_swish=(12,))
def activation(d, code):
    result = d.result(0.008 if code in (2, 10) else 0.05)
    return node("Activation", [d.every()], result, activation_type=code, alpha=d.pick(0.1, 0.25))


@cases(**{op.lower(): (op,) for op in "Abs Ceil Cos Floor Round Sin Square".split()})
def function(d, op):
    return node(op, [d.every()], d.result(0.01 if op in ("Cos", "Sin") else 0.1))


@cases(**{op.lower(): (op,) for op in "Log Reciprocal Rsqrt Sqrt".split()})
def function_of_positive(d, op):
    return node(op, [d.every(d.quant(zero=-120), low=-119)], d.result(0.02))


@cases(mean=(0,), maximum=(1,), minimum=(2,), total=(4,), mean_of_image=(0, [1, 2]))
def reduce(d, mode, axes=None):
    x = d.tensor(d.pick(1, 2), *d.sizes(2, 2, 7), 12 if axes else d.pick(5, 12))
    axes = axes or d.pick([1], [-1], [3], [2, 3], [3, 1], [1, 2, 3], [-3, -2])
    result = d.result(0.3 if mode == 4 else 0.05)
    return node("ReduceFusion", [x, axes], result, mode=mode, keep_dims=d.pick(False, True))


@cases()
def softmax(d):
    x = d.tensor(*d.sizes(3, 2, 12), quant=d.quant(d.pick(0.01, 0.05, 0.2)))
    result = d.result(quant=d.pick(None, channels(1 / 256, -128, inited=True)))
    return node("Softmax", [x], result, axis=[d.pick(-1, 2, 1, 0)])


@cases(
    bilinear=(0, None), bilinear_symmetric=(0, 0), bilinear_doubled=(0, -7, 2), nearest=(1, None)
)
def resize(d, method, zero, factor=0):
    x = d.tensor(d.pick(1, 2), *d.sizes(2, 2, 6), d.pick(3, 9), quant=d.quant(zero=zero))
    size = [n * factor for n in x.array.shape[1:3]] if factor else d.sizes(2, 1, 13)
    attributes = {"method": method, "coordinate_transform_mode": d.pick(0, 1, 2)}
    result = d.result(quant=x.fields["quant"] if method else None)
    return node("Resize", [x, size], result, **attributes)


@cases()
def concat(d):
    parts = [d.tensor(3, size, 20) for size in d.sizes(3, 1, 5)]
    return node("Concat", parts, d.result(quant=parts[1].fields["quant"]), 3, axis=1)


@cases(pad=(0,), pad_reflect=(1,), pad_symmetric=(2,))
def pad(d, mode):
    x, pads = d.tensor(2, 4, 5, 3), np.int32([0, 0, *d.sizes(6, 0, 2)]).reshape(4, 2)
    attributes = {"padding_mode": mode, "constant_value": d.pick(0, 0.7)}
    return node("PadFusion", [x, pads], d.result(quant=x.fields["quant"]), **attributes)


@cases(
    crop=("Crop", [np.zeros((1, 5, 4, 12), "i1")], {"axis": 1, "offsets": [1, 2, 0]}),
    depth_to_space=("DepthToSpace", [], {"block_size": 2, "format": 1, "mode": "DCR"}),
    expand_dims=("ExpandDims", [[1]], {}),
    gather=("Gather", [[5, 0, 3, 3], [1]], {}),
    reshape=("Reshape", [[12, -1]], {}),
    slice=("SliceFusion", [[0, 1, 0, 2], [1, 5, -1, 9]], {"axes": [0, 1, 2, 3]}),
    split=("Split", [], {"output_num": 2, "size_splits": [5, 7], "axis": 3}),
    squeeze=("Squeeze", [], {"axis": [0]}),
    strided_slice=("StridedSlice", [[0, 1, 0, 0], [1, 6, 6, 12], [1, 1, 2, 1]], {}),
    transpose=("Transpose", [[0, 3, 1, 2]], {}),
    unsqueeze=("Unsqueeze", [], {"axis": [1]}),
)
def move(d, op, others, attributes):
    results = [d.result() for _ in range(attributes.get("output_num", 1))]
    return node(op, [d.tensor(1, 6, 6, 12), *others], results, **attributes)


@cases(quantize=("i1", 32), quantize_once_unsigned=("i1", 37), quantize_unsigned=("u1", 37))
def quantize(d, dtype, original):
    """The inputs lie at and beside the ties."""
    quant = d.quant(zero=d.pick(0, 100, 37) if dtype == "u1" else None, dst_dtype=original)
    ties = np.float32((np.arange(-260, 260) + 0.5) * quant[0][1]["scale"])
    x = (ties.view(np.int32) + np.int32([[-2], [-1], [0], [1], [2]])).view(np.float32)
    result = Stored(np.zeros((), dtype), quant=quant)
    return node("QuantDTypeCast", [x], result, src_t=43, dst_t=37 if dtype == "u1" else 32)


@cases(dequantize=(43,), requantize=(32,))
def cast_from_int8(d, to):
    result = d.result() if to == 32 else np.float32(0)
    return node("QuantDTypeCast", [d.every()], result, src_t=32, dst_t=to)
