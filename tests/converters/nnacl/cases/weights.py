"""Weights that are stored small, and nodes that compute on quantized integers."""

import numpy as np

from tests.converters.nnacl.cases.layers import window
from tests.support import layers, ms_packing
from tests.support.ms_cases import RELU, SAME, Stored, case, floats, ints
from tests.support.ms_writer import QUANT_ALL, QUANT_WEIGHT, channels

RELEASE = "MindSpore Lite 2.0.0"
x = floats(1, 5, 5, 4)


def decoded(table, want):
    """A Gather of all its rows."""
    rows = np.arange(len(want), dtype=np.int32)
    return case("Gather", [table, rows, [0]], want, fed=[1], quant_type=QUANT_WEIGHT)


def packed_weights():
    for bits, dtype in [(1, "i1"), (3, "i1"), (7, "i1"), (8, "i1"), (12, "i2"), (16, "i2")]:
        q = ints(6, 11, low=-(2 ** (bits - 1)), high=2 ** (bits - 1), dtype=dtype)
        data = q.tobytes() if bits % 8 == 0 else ms_packing.pack_bits(q, bits)
        yield decoded(Stored(q, data=data, quant=channels(0.5, -1, bits=bits)), (q + 1.0) * 0.5)
    q = ints(6, 50, low=-20, high=20, dtype="i1") * (ints(6, 50, seed=1) > 3)
    quant = channels([0.5] * 6)
    for fields in [
        {"packing": 1, "data": ms_packing.pack_indexed(q, 8)},
        {"packing": 2, "data": ms_packing.pack_sparse(q, 8)},
        {"packing": 5, "data": ms_packing.pack_fse(q.astype("i4"))},
    ]:
        yield decoded(Stored(q, quant=quant, **fields), q * 0.5)
    real = q * np.float32(0.37)
    yield decoded(Stored(real, packing=3, data=ms_packing.pack_fse(real)), real)
    yield decoded(Stored(q, clusters=np.arange(256) ** 2), (q + 128.0) ** 2)
    yield case("MulFusion", [x, x.astype("f2")], x * x.astype("f2"))


def channel_axes():
    q, a = ints(4, 4, dtype="i1"), floats(3, 4)
    scale, zero, factor, mean = np.array(
        [[0.5, 1, 2, 3], [0, 1, -2, 3], [1, 2, 11, 0.5], [0, 1, 2, 3]]
    )
    quant = channels(scale, zero, var_corr=factor, mean_corr=mean)

    def real(q):
        """With the channels last. The runtime ignores a variance correction above 10."""
        return (q - zero) * scale * [1, 2, 1, 0.5] + mean

    weights = Stored(q, quant=quant)
    for version in ("MindSpore Lite 1.5.0", RELEASE):
        options = {"quant_type": QUANT_WEIGHT, "version": version}
        yield case("MatMulFusion", [a, weights], a @ real(q), **options)
        yield case("MatMulFusion", [a, weights], a @ real(q.T), transpose_b=True, **options)
        yield case("FullConnection", [a, weights], a @ real(q.T), **options)
        kernel = ints(4, 2, 2, 4, dtype="i1")
        spread = real(kernel) if version == RELEASE else real(kernel.T).T
        want = layers.transposed_convolution(x, spread, (1, 1), (1, 1), [(0, 0)] * 2)
        yield case(
            "Conv2dTransposeFusion",
            [x, Stored(kernel, quant=quant)],
            want,
            **window(kernel, 4),
            **options,
        )
        columns = real(q) if version == RELEASE else real(q.T).T
        yield case("Gather", [weights, np.int32([3, 0]), [1]], columns[:, [3, 0]], [1], **options)
    yield case(
        "Gather", [weights, np.int32([3]), [1]], real(q)[:, 3:], [1], quant_type=QUANT_WEIGHT
    )
    yield decoded(Stored(q, quant=quant[3:]), (q - 3) * 3.0)  # One scale has no corrections.


def quantized(real, scale, zero_point=0, dtype=np.int8):
    limits = np.iinfo(dtype)
    q = np.clip(np.round(real / scale) + zero_point, limits.min, limits.max).astype(dtype)
    return Stored(q, quant=channels(scale, zero_point))


def integer_nodes():
    q = quantized(x, 0.05, -7)
    real, options = (q.array + 7.0) * 0.05, {"quant_type": QUANT_ALL}
    yield case("QuantDTypeCast", [x], q, src_t=43, dst_t=32)
    yield case("QuantDTypeCast", [q], real, src_t=32, dst_t=43)
    yield case("QuantDTypeCast", [q], quantized(real, 0.1, 5), src_t=32, dst_t=32)
    unsigned = quantized(x, 0.05, 121, np.uint8)
    yield case("QuantDTypeCast", [q], unsigned, src_t=32, dst_t=37)
    yield case("QuantDTypeCast", [unsigned], q, src_t=37, dst_t=32)
    yield case("QuantDTypeCast", [unsigned], real, src_t=37, dst_t=43)
    kernel, bias = ints(3, 3, 3, 4, low=-127, high=128, dtype="i1"), ints(3) * 100
    scales = np.array([0.01, 0.02, 0.005])
    for zero_points in ([0, 0, 0], [1, -2, 3]):
        weights = ((kernel.T - zero_points) * scales).T
        want = layers.convolution(real, weights, (1, 1), (1, 1), "same") + bias * scales * 0.05
        operands = [q, Stored(kernel, quant=channels(scales, zero_points)), bias]
        attributes = window(kernel, 3, pad_mode=SAME, activation_type=RELU)
        yield case(
            "Conv2DFusion",
            operands,
            quantized(np.maximum(want, 0), 0.3, -20),
            **attributes,
            **options,
        )
    matrix = Stored(kernel[:, 0, 0], quant=channels(scales))
    want = real.reshape(-1, 4) @ (matrix.array.T * scales) + bias * scales * 0.05
    yield case("FullConnection", [q, matrix, bias], quantized(want, 0.2), has_bias=True, **options)
    rows = Stored(q.array.reshape(-1, 4), **q.fields)
    yield case(
        "MatMulFusion", [rows, matrix, bias], quantized(want, 0.2), transpose_b=True, **options
    )
    yield case(
        "AddFusion",
        [q, quantized(real[0, 0, 0], 0.05)],
        quantized(real + real[0, 0, 0], 0.1, 3),
        **options,
    )
    yield case(
        "Activation",
        [q],
        quantized(1 / (1 + np.exp(-real)), 1 / 256, -128),
        activation_type=2,
        **options,
    )
    yield case(
        "Transpose", [q, [0, 3, 1, 2]], Stored(q.array.transpose(0, 3, 1, 2), **q.fields), **options
    )
    spread = Stored(kernel.T.copy(), quant=channels(0.01))
    want = layers.transposed_convolution(real, kernel.T * 0.01, (2, 2), (1, 1), [(0, 0)] * 2)
    attributes = window(spread.array, 3, (2, 2))
    yield case("Conv2dTransposeFusion", [q, spread], quantized(want, 0.2), **attributes, **options)
    pooling = {"kernel_size": (2, 2), "strides": (2, 2), "pad_mode": SAME}
    doubled, pads = {"new_height": 10, "new_width": 10}, [[0, 0], [1, 0], [0, 2], [0, 0]]
    for op, operands, want, attributes in [
        ("AvgPoolFusion", [q], layers.pool(np.nanmean, real, (2, 2), (2, 2), "same"), pooling),
        ("MaxPoolFusion", [q], layers.pool(np.nanmax, real, (2, 2), (2, 2), "same"), pooling),
        ("Resize", [q], layers.resize_linear(real, (10, 10), "asymmetric"), doubled),
        ("Resize", [q], real.repeat(2, 1).repeat(2, 2), {"method": 1, **doubled}),
        ("PadFusion", [q, pads], np.pad(real, pads), {}),
        ("Reshape", [q, [5, 20]], real.reshape(5, 20), {}),
        ("Gather", [q, [4, 0], [1]], real[:, [4, 0]], {}),
        ("ReduceFusion", [q, [1, 2]], real.mean((1, 2)), {}),
    ]:
        yield case(op, operands, quantized(want, 0.05, -7), **attributes, **options)
    yield case("ArgMaxFusion", [q], q.array.argmax(3), axis=3, top_k=1, **options)


def integer_channel_axes():
    """Only the qdq form asks where the scales lie. The kernels give each output channel one."""
    q, scales = quantized(x, 0.05, -7), np.array([1, 2, 4, 8]) / 1000
    real, kernel = (q.array + 7.0) * 0.05, ints(4, 2, 2, 4, low=-127, high=128, dtype="i1")
    for version, spread in [
        ("MindSpore Lite 1.7.0", (kernel.T * scales).T),
        (RELEASE, kernel * scales),
    ]:
        want = layers.transposed_convolution(real, spread, (1, 1), (1, 1), [(0, 0)] * 2)
        operands = [q, Stored(kernel, quant=channels(scales))]
        attributes = window(kernel, 4, version=version, quant_type=QUANT_ALL)
        yield case("Conv2dTransposeFusion", operands, quantized(want, 0.2), **attributes)
    matrix = Stored(kernel[0, 0].repeat(2, 0), quant=channels(scales))
    for fed in (1, 2):
        want = quantized(real @ (matrix.array * scales), 0.2)
        yield case("MatMulFusion", [q, matrix], want, fed, quant_type=QUANT_ALL)


CASES = [*packed_weights(), *channel_axes(), *integer_nodes()]
