"""Rules for complex numbers, which onnxruntime lacks, and for Fourier transforms."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common import fourier, shaping
from onnx_ferry.converters.common.creation import full_like
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.compounds import Compound
from onnx_ferry.converters.rules import Context, Rule, RuleTable, by_name
from onnx_ferry.converters.tensorflow.element_types import COMPLEX64, FLOAT32
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axes_size
from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_PART_BY_PART: Final = by_name(
    {
        "Add AddN AddV2 Pack Sub": slice(None),
        "ConcatV2": slice(-1),
        "ExpandDims GatherV2 Neg Pad Reshape ReverseV2 Slice Squeeze": slice(1),
        "StridedSlice Tile Transpose Unpack ZerosLike": slice(1),
    }
)
"""Which inputs hold the numbers, for the operators that treat both parts alike."""


class Complex(Compound):
    description = "a complex tensor"


def _parts(x: Value) -> fourier.Parts:
    if isinstance(x, Complex):
        return x.parts[0], x.parts[1]
    return x.astype(FLOAT32), full_like(x.astype(FLOAT32), 0)


RULES.add("Complex")(lambda a, b: Complex(a.builder, _parts(a)[0], _parts(b)[0]))
RULES.add("ComplexAbs")(lambda z: fourier.magnitude(*_parts(z)))
RULES.add("Imag")(lambda z: _parts(z)[1])
RULES.add("Real")(lambda z: _parts(z)[0])


@RULES.add("FFT", "IFFT")
def transform(context: Context, z: Value) -> Value:
    return Complex(context.builder, *_transform(_parts(z), context.node.op == "IFFT"))


@RULES.add("RFFT")
def real_transform(context: Context, x: Value, length: Value | None = None) -> Value:
    """TensorFlow.js takes the length from the signal."""
    x = _signal(x.astype(FLOAT32))
    return Complex(context.builder, *fourier.unpaired(fourier.half_spectrum(x), x))


@RULES.add("IRFFT")
def inverse_real_transform(z: Value, length: Value | None = None) -> Value:
    """TensorFlow.js gives a matrix, unless there are three axes."""
    real, imaginary = _parts(z)
    whole = (
        shaping.concat([real, real[..., -2:0:-1]], -1),
        shaping.concat([imaginary, -imaginary[..., -2:0:-1]], -1),
    )
    y = _transform(whole, inverse=True)[0]
    return y if y.ndim in (2, 3) else y.reshape([axes_size(y, 0, -1), size_of(y, -1)])


def _transform(z: fourier.Parts, inverse: bool) -> fourier.Parts:
    pairs = shaping.stack([_signal(part).astype(np.float64) for part in z], -1)
    y = pairs.builder.op.DFT(pairs, None, pairs.ndim - 2, inverse=int(inverse))
    return fourier.unpaired(y, z[0])


def _signal(x: Value) -> Value:
    if not x.ndim or x.shape[-1] == 0:
        raise FerryError(f"needs a signal along the last axis, got {x.type}")
    return x


def admitting_complex(rule: Rule, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    """Apply `rule`, also to take or make complex tensors if its operator can."""
    builder, op = context.builder, context.node.op
    if op == "Const" and inputs[0].dtype == COMPLEX64:
        data = known(inputs[0], "a weight")
        return [Complex(builder, builder.constant(data.real), builder.constant(data.imag))]
    if op == "Cast" and inputs and context.node.attributes.get("result_type") == COMPLEX64:
        return [Complex(builder, *_parts(inputs[0]))]
    if not any(isinstance(x, Complex) for x in inputs):
        return rule(context, inputs)
    if op == "Abs":
        return [fourier.magnitude(*_parts(inputs[0]))]
    if op == "Mul" and len(inputs) == 2:
        return [Complex(builder, *fourier.product(*map(_parts, inputs)))]
    if op in ("Cast", "Shape", "Size"):  # The real part has the answer.
        return rule(context, [_parts(x)[0] for x in inputs])
    if op not in _PART_BY_PART:
        return rule(context, inputs)
    numbers = [_parts(x) for x in inputs[_PART_BY_PART[op]]]
    others = inputs[len(numbers) :]
    results = (rule(context, [*(z[part] for z in numbers), *others]) for part in (0, 1))
    return [Complex(builder, *parts) for parts in zip(*results, strict=True)]
