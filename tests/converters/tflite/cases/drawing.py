"""Seeded random tensors, and the register of cases: functions from a `Draw` to a `Graph`."""

import itertools
import zlib
from functools import partial

import numpy as np

from tests.support.tflite_files import Tensor, fed

CASES = {}
BYTES = ["int8", "uint8"]
SIGNED = ["int8", "int16"]
QUANTIZED = ["int8", "uint8", "int16"]


def cases(*choices):
    """Register the function once for each combination of its further arguments."""

    def register(function):
        for arguments in itertools.product(
            *(x.split() if isinstance(x, str) else x for x in choices)
        ):
            name = "-".join([function.__name__, *map(str, arguments)])
            CASES[name] = partial(lambda draw, given: function(draw, *given), given=arguments)
        return function

    return register


class Draw:
    """Seed 0 gives small tensors, whose results the tests hold. Others give `many` more."""

    def __init__(self, name, seed):
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        self.many = 40 if seed else 2

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def fused(self):
        return self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")

    def scaled(self, dtype, span=8.0):
        """A result whose range is about `span` wide. Round scales make ties, so some are round."""
        dtype = np.dtype(dtype)
        if dtype.kind != "f" and dtype.itemsize <= 2 and dtype.kind != "b":
            limits = np.iinfo(dtype)
            scale = span * 2 ** self.rng.uniform(-1.5, 1.5) / 256**dtype.itemsize
            scale = self.pick(scale, scale, 2 ** np.round(np.log2(scale)))
            zero = 0 if dtype == np.int16 else self.number(limits.min, limits.max)
            return Tensor(dtype, scale=np.float32(scale), zero=zero)
        return Tensor(dtype)

    def input(self, dtype, *shape, span=8.0, low=None, like=None):
        """Over the type's whole range if it is quantized, or from the real number `low` up."""
        tensor = like or self.scaled(dtype, span)
        if tensor.scale is not None:
            limits = np.iinfo(dtype)
            least = limits.min if low is None else tensor.zero + int(np.ceil(low / tensor.scale))
            array = self.rng.integers(min(least, limits.max), limits.max + 1, shape)
        elif dtype == "bool":
            array = self.rng.integers(0, 2, shape)
        else:
            array = self.rng.uniform(-span / 2 if low is None else low, span / 2, shape)
        return fed(np.asarray(array).astype(dtype), scale=tensor.scale, zero=tensor.zero)

    def weights(self, dtype, *shape, span=2.0, axis=None):
        """Symmetric, unless uint8. With `axis`, they may have a scale for each channel."""
        tensor = self.input(dtype, *shape, span=span).fixed()
        if dtype in SIGNED:
            tensor.zero, tensor.data = (
                0,
                np.maximum(tensor.data, 1 - 2 ** (8 * tensor.data.itemsize - 1)),
            )
            if axis is not None and self.flag():
                spread = self.rng.uniform(0.5, 1, shape[axis])
                tensor.scale, tensor.axis = np.float32(tensor.scale * spread), axis
        return tensor

    def bias(self, x, weights, count, dtype=None):
        if x.scale is None:
            return self.input("float32", count, span=2).fixed()
        dtype = dtype or ("int64" if x.dtype == np.int16 else "int32")
        scale = np.float32(x.scale * weights.scale)
        array = (self.rng.uniform(-1, 1, count) / scale).astype(dtype)
        return fed(array, scale=scale).fixed()
