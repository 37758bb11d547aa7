"""From float operators between DequantizeLinear and QuantizeLinear, to quantized ones.

Each QuantizeLinear is followed back to the DequantizeLinears before it. A tensor on the way, which
the model gives no scale, gets one on which it is exact, or else 16 bits if those are enough.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.common.quantization import standard_node
from onnx_ferry.converters.rules import by_name
from onnx_ferry.converters.source import reachable
from onnx_ferry.converters.tflite.writer import grids
from onnx_ferry.converters.tflite.writer.grids import grid_of, labelled, requantized
from onnx_ferry.converters.tflite.writer.instructions import Instruction, builtin, builtins
from onnx_ferry.converters.tflite.writer.layers import BIAS_POSITIONS
from onnx_ferry.converters.tflite.writer.movement import reshaped
from onnx_ferry.converters.tflite.writer.resize import drifts
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.qdq import is_weight, stated_quantization, weight_numbers
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.sampling import spans
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array, Shape, TensorType, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.floats import REASON_KEY

_MOVES: Final = by_name(
    {
        """BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MAX_POOL_2D MIRROR_PAD PAD
        REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_DEPTH SPLIT_V SQUEEZE
        STRIDED_SLICE TILE TRANSPOSE""": slice(1),
        "CONCATENATION MAXIMUM MINIMUM": slice(None),
        "PADV2": slice(0, 3, 2),
        "SPLIT": slice(1, 2),
        "SELECT_V2": slice(1, 3),
    }
)
"""They choose among these inputs, so rounding before them is rounding after them."""
_MOVES_OF_BYTES: Final = ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
_AVERAGES: Final = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
"""Their result has the scale of their input."""
_SLOPES: Final = by_name(
    {
        "ABS ADD MEAN RELU RELU6 RELU_N1_TO_1 SUB TANH": 1.0,
        "LOGISTIC": 0.25,
        "SOFTMAX": 0.5,
        "BATCH_MATMUL EXP LEAKY_RELU MUL RSQRT SUM": math.inf,
    }
)
"""By how much they may magnify the error of an operand. They have kernels for int8 and int16."""
_ONLY_INT8: Final = ("ELU", "GELU", "HARD_SWISH", "LOG_SOFTMAX", "PRELU")
_FIXED: Final = {
    "LOGISTIC": grid_of(np.int8, 2**-8, -128),
    "LOG_SOFTMAX": grid_of(np.int8, 2**-4, 127),
    "SOFTMAX": grid_of(np.int8, 2**-8, -128),
    "TANH": grid_of(np.int8, 2**-7),
}
"""The one scale that their kernel gives."""
_BY_TABLE: Final = ("ELU", "EXP", "GELU", "RSQRT", *_FIXED)
_FINEST_LOGITS: Final = 2**-25
_FIXED_INT16: Final = grid_of(np.int16, 2**-15)
_FINE_SOFTMAX: Final = grid_of(np.int16, 2**-16, -(2**15))
_LEAST_POWER: Final = math.exp(-10)
"""In the softmax of int16, every element adds at least this to the sum."""
_LARGEST_EXPONENT: Final = 32
"""Up to it, the 512 straight pieces of int16's exponential are within a thousandth."""
_NEARLY: Final = 0.01
_MOST_STEPS: Final = 64
_LARGEST_RATIO: Final = 2**14
"""Of an operand's scale to the result's. The kernel of a sum aborts the process far above it."""
_LONGEST_ROW: Final = 2**12
"""XNNPACK's sum of neighbouring int8 wraps around in 16 bits: with AVX2, beyond twice as many."""


def compute_in_integers(model: ir.Model, insists: bool) -> None:
    """A QuantizeLinear that stays keeps the reason.

    Steps in 16 bits are slower than floats on a CPU. So they are taken only for a layer, where they
    leave no floats between integers, or if the caller `insists`.
    """
    rules, made = Rewrites(), dict[tuple[Value, Quantization], Value]()
    put_off, failed = set[Node](), set[Node]()

    @rules.add("QuantizeLinear")
    def quantize(node: Node) -> Value | None:
        grid, tracer = stated_quantization(node), _Tracer(node.builder, made)
        try:
            y = tracer.on(node.operands[0], grids.signed(grid), grid.step / 2)
        except FerryError as error:
            node.ir.meta[REASON_KEY] = str(error)
            failed.add(node)
            return None
        if tracer.infers_scales and not (insists or tracer.has_layer):
            node.ir.meta[REASON_KEY] = "the model gives it no scale"
            put_off.add(node)
            return None
        y = requantized(y, grid)
        return labelled(y, grid) if y.constant is not None else y

    rules(model)
    earlier = reachable([node.ir for node in failed], ir.Node.predecessors)
    if put_off and all(node.op_type != "DequantizeLinear" for node in earlier):
        insists = True
        rules(model)
    _move_integers(model)


def _move_integers(model: ir.Model) -> None:
    """The moves that are left, such as before an output, go before their DequantizeLinear."""
    editor = Editor(model)
    for step in [x for x in model.graph if x.op_type in _MOVES and len(x.outputs) == 1]:
        tracer, y = _Tracer(editor, {}), editor.lookup(step.outputs[0])
        if step.graph is not None and y.dtype == np.float32 and (grid := tracer.exact_grid(y)):
            with editor.before(step, [model.graph]):
                editor.replace(y, standard_node("DequantizeLinear", tracer.on(y, grid, 0), grid))
            editor.remove_unread([step])


class _Tracer:
    def __init__(self, editor: Editor, made: dict[tuple[Value, Quantization], Value]) -> None:
        self._editor, self._made, self._depth = editor, made, 0
        self._exact: dict[Value, Quantization | None] = {}
        self.has_layer = self.infers_scales = False

    def on(self, x: Value, grid: Quantization, slack: float) -> Value:
        """The floats `x` as integers of `grid`. Tensors on the way may add an error of `slack`."""
        earlier = self._made.get((x, grid))
        if earlier is not None and earlier.ir.graph in self._editor.open_graphs:
            return earlier
        if self._depth > _MOST_STEPS:
            raise FerryError(f"more than {_MOST_STEPS} steps have no scale")
        self._depth += 1
        self._made[x, grid] = y = self._computed(x, grid, slack)
        self._depth -= 1
        return y

    def _computed(self, x: Value, grid: Quantization, slack: float) -> Value:
        if is_weight(x):
            return grids.constant_on(self._editor, weight_numbers(x), grid)
        if (q := self._dequantized(x)) is not None:
            return requantized(q, grid)
        if (step := Instruction.giving(x)) is None:
            raise FerryError("it also reads floats")
        if step.name in _MOVES:
            own, source = self.exact_grid(x), step.inputs[_MOVES[step.name]][0]
            if own and own != grid and (x.type.size or 0) < (source.type.size or 0):
                return requantized(self.on(x, own, 0), grid)  # Where there are fewer.
            if step.name in _MOVES_OF_BYTES and grid.dtype == np.int16:
                if own is None:
                    raise FerryError(f"TensorFlow Lite has no {step.name} for 16 bits")
                return requantized(self.on(x, own, 0), grid)
            return self._moved(x, step, grid, slack)
        self.has_layer |= step.name in (*_AVERAGES, *BIAS_POSITIONS, "BATCH_MATMUL")
        if step.name == "RESIZE_BILINEAR" and _drifts(step):
            raise FerryError("the quantized kernel can't hold the ratio of its sizes")
        if step.name in _AVERAGES:
            own = self._grid_for(step.inputs[0], slack)
            own = own if own.step <= grid.step * (1 + _NEARLY) else grids.widened(own)
            if step.name == "AVERAGE_POOL_2D":
                _require_room(step.options["geometry"]["kernel"], own)
            inputs = [self.on(step.inputs[0], own, slack), *step.inputs[1:]]
            return requantized(_again(step, inputs, own)[0], grid)
        if step.name in BIAS_POSITIONS.keys() - {"CONV_3D"}:
            return self._layer(step, grid)
        if step.name in _SLOPES or step.name in _ONLY_INT8:
            return self._arithmetic(step, grid, slack)
        raise FerryError(f"TensorFlow Lite's {step.name} is for floats")

    def _dequantized(self, x: Value) -> Value | None:
        node = x.ir.producer()
        if node is None or (source := self._editor.node(node)).op_type != "DequantizeLinear":
            return None
        q, grid = source.operands[0], stated_quantization(source)
        earlier = grids.before_requantizing(q)
        if earlier is not None and _is_near(earlier.quantization, grids.signed(grid)):
            return earlier  # Such as a sigmoid's 1/256 for 1/255: a second rounding is worse.
        return labelled(q, grid)

    def exact_grid(self, x: Value) -> Quantization | None:
        """One that has every number that `x` can hold."""
        if x not in self._exact and self._depth <= _MOST_STEPS:
            self._depth += 1
            self._exact[x] = self._found_grid(x)
            self._depth -= 1
        return self._exact.get(x)

    def _found_grid(self, x: Value) -> Quantization | None:
        if is_weight(x):
            own = None if x.constant is not None else self._stated(x)
            return (
                grids.signed(own) if own and own.channels == 1 and own.dtype.itemsize <= 2 else None
            )
        if (q := self._dequantized(x)) is not None:
            return q.quantization and grids.signed(q.quantization)
        if (step := Instruction.giving(x)) is None:
            return None
        if step.name == "RELU":
            return self.exact_grid(step.inputs[0])
        if scaling := _scaling(step):
            own = self.exact_grid(scaling[0])
            return own and grids.scaled(own, scaling[1])
        if step.name not in _MOVES or step.activation not in ("none", "relu"):
            return None
        chosen = step.inputs[_MOVES[step.name]]
        # An infinite fill is beaten by every number, as the least integer is.
        found = {self.exact_grid(y) for y in chosen if not np.all(y.constant == -math.inf)}
        own = found.pop() if len(found) == 1 else None
        return None if own and own.dtype == np.int16 and step.name in _MOVES_OF_BYTES else own

    def _stated(self, x: Value) -> Quantization:
        source = x.ir.producer()
        assert source is not None
        return stated_quantization(self._editor.node(source))

    def _grid_for(self, x: Value, slack: float) -> Quantization:
        if grid := self.exact_grid(x):
            return grid
        if is_weight(x) and (grid := grids.fitted(weight_numbers(x), slack * _NEARLY)):
            return grid
        self.infers_scales = True
        return grids.within(self._magnitude(x), slack)

    def _magnitude(self, x: Value) -> float:
        if grid := self.exact_grid(x):
            return min(grids.reach(grid), range_of(x).magnitude)
        if (layer := Instruction.giving(x, *BIAS_POSITIONS)) and is_weight(layer.inputs[1]):
            source, bias = _source_and_bias(layer)
            sizes = np.moveaxis(abs(weight_numbers(layer.inputs[1])), _channel_axis(layer), 0)
            gain = sizes.reshape(len(sizes), -1).sum(1).max()
            largest = self._magnitude(source) * gain + (
                0 if bias is None else self._magnitude(bias)
            )
            return float(min(largest, range_of(x).magnitude))
        if step := Instruction.giving(x, "MEAN", *_AVERAGES, *_MOVES):
            chosen = step.inputs[_MOVES.get(step.name, slice(1))]
            return float(min(max(map(self._magnitude, chosen)), range_of(x).magnitude))
        if is_weight(x):
            return float(abs(weight_numbers(x)).max(initial=0))
        return float(range_of(x).magnitude)

    def _moved(self, x: Value, step: Instruction, grid: Quantization, slack: float) -> Value:
        inputs, chosen = list(step.inputs), _MOVES[step.name]
        inputs[chosen] = [self.on(y, grid, slack) for y in inputs[chosen]]
        if step.name == "RESHAPE":
            return reshaped(inputs[0], TensorType(grid.dtype, x.shape), inputs[1])
        is_bound = step.name in ("MAXIMUM", "MINIMUM") and inputs[1].shape == x.shape
        if is_bound and np.all(inputs[0].constant == grid.limits[step.name == "MINIMUM"]):
            return inputs[1]
        results = _again(step, inputs, grid)
        self._made |= {(old, grid): new for old, new in zip(step.outputs, results, strict=True)}
        return self._made[x, grid]

    def _arithmetic(self, step: Instruction, grid: Quantization, slack: float) -> Value:
        operands = [x for x in step.inputs if x.dtype == np.float32]
        scaling = _scaling(step)
        if scaling and not self.exact_grid(scaling[0]):  # The same integers, on another scale.
            x, factor = scaling
            q = self.on(x, grids.scaled(grid, 1 / factor), slack / factor)
            one = grids.constant_on(
                self._editor, np.array(factor), grid_of(grid.dtype.type, factor)
            )
            return _again(step, [q, one], grid)[0]
        share = slack / max(sum(self.exact_grid(x) is None for x in operands), 1)
        slopes = [_SLOPES.get(step.name, math.inf)] * len(operands)
        if step.name in ("MUL", "PRELU"):
            slopes = [self._magnitude(x) or 1 for x in operands[::-1]]
        slacks = [share / slope for slope in slopes]
        if (
            step.name == "PRELU"
        ):  # With no kernel for 16 bits, its slopes may be as rough as others.
            slacks[1] /= _NEARLY
        sources = [*map(self._grid_for, operands, slacks)]
        target = _FIXED.get(step.name, grid)
        is_coarse = target.step > 2 * grid.step and step.name not in _ONLY_INT8
        is_wide = any(item.dtype == np.int16 for item in (grid, *sources))
        if step.name == "RELU_N1_TO_1" and is_wide:  # Its kernel has only 8 bits.
            return _within_one(self.on(operands[0], grid, slack), grid)
        if step.name == "SOFTMAX" and is_wide:
            count = operands[0].shape[-1]
            if not isinstance(count, int) or count * _LEAST_POWER * grids.reach(grid) > slack:
                raise FerryError("its rows are too long for the kernel of 16 bits")
        if step.name == "SOFTMAX" and is_coarse and not is_wide:
            target = _FINE_SOFTMAX
        elif is_coarse or is_wide:
            if step.name in _ONLY_INT8:
                raise FerryError(f"TensorFlow Lite has no {step.name} for 16 bits")
            sources = [
                grids.within(self._magnitude(x), math.inf) if is_weight(x) else grids.widened(own)
                for x, own in zip(operands, sources, strict=True)
            ]
            target = _FIXED_INT16 if step.name in _FIXED else grids.widened(grid)
        if step.name == "LOG_SOFTMAX" and (target.step > grid.step or grids.reach(grid) > 16):
            raise FerryError("the result of a quantized LOG_SOFTMAX has other steps or limits")
        if max(own.step for own in sources) > _LARGEST_RATIO * target.step and len(sources) > 1:
            raise FerryError("its scales are too far apart")
        if step.name not in _BY_TABLE:
            combine = math.prod if step.name in ("BATCH_MATMUL", "MUL") else max
            grids.require_reach(combine([own.step for own in sources]), target)
        if step.name == "SOFTMAX" and sources[0].step < _FINEST_LOGITS:
            raise FerryError("the scale of its input is too small")
        if step.name == "EXP" and is_wide and grids.reach(sources[0]) > _LARGEST_EXPONENT:
            raise FerryError("its input's range is too wide for the table of 16 bits")
        inputs = [*map(self.on, operands, sources, slacks), *step.inputs[len(operands) :]]
        if step.name in ("MEAN", "SUM"):
            return requantized(_summed(step, inputs, sources[0], target), grid)
        return requantized(_again(step, inputs, target)[0], grid)

    def _layer(self, step: Instruction, grid: Quantization) -> Value:
        (x, bias), w = _source_and_bias(step), step.inputs[1]
        if w.constant is not None or not is_weight(w) or not (bias is None or is_weight(bias)):
            raise FerryError("its weights are not quantized constants")
        source, scales, target = self._grid_for(x, 0), grids.signed(self._stated(w)), grid
        axis = _channel_axis(step)
        if scales.dtype != np.int8 or (scales.channels > 1 and scales.axis % w.ndim != axis):
            raise FerryError("its weights must have 8 bits, and one scale or one for each output")
        if np.int16 in (source.dtype, grid.dtype):
            source, target = grids.widened(source), grids.widened(grid)
        if scales.zero_points.any():  # Only the older kernels for uint8 subtract it.
            if scales.channels > 1 or source.dtype == np.int16:
                raise FerryError("weights by channel, or beside 16 bits, must have no zero point")
            source, scales, target = map(grids.unsigned, (source, scales, target))
        # A channel of zeros may come with the scale 0.
        steps = np.where(scales.scales > 0, scales.scales, max(scales.scales.max(), 2**-20))
        grids.require_reach(source.step * steps.max(), target)
        inputs = list(step.inputs)
        inputs[1] = grids.constant_on(
            self._editor, weight_numbers(w), replace(scales, scales=steps)
        )
        inputs[2 if step.name == "TRANSPOSE_CONV" else 0] = requantized(
            self.on(x, grids.signed(source), 0), source
        )
        if bias is not None:
            inputs[-1] = self._bias(bias, source, steps)
        return requantized(_again(step, inputs, target)[0], grid)

    def _bias(self, bias: Value, source: Quantization, steps: Array) -> Value:
        dtype, scales = np.int64 if source.dtype == np.int16 else np.int32, steps * source.step
        sums = np.rint(weight_numbers(bias) / scales)
        if not (abs(sums) < (2**39 if dtype is np.int64 else 2**31)).all():
            raise FerryError("its bias is too large for the scales of its input and weights")
        grid = Quantization(np.dtype(dtype), scales.astype(np.float32), np.zeros(1, np.int64))
        return labelled(self._editor.constant(sums.astype(dtype), bias.ir.name), grid)


def _again(step: Instruction, inputs: Sequence[Value], grid: Quantization) -> Sequence[Value]:
    types = [TensorType(grid.dtype, y.shape) for y in step.outputs]
    # By default, scales of int16 that are near powers of two pick a kernel that takes few of them.
    options = {**step.options, "powers_of_two": False} if grid.dtype == np.int16 else step.options
    results = builtins(inputs[0].builder, step.name, inputs, types, options)
    for old, new in zip(step.outputs, results, strict=True):
        new.quantization, new.ir.name = grid, new.builder.fresh_name(f"{old.ir.name}/{grid.dtype}")
    return results


def _within_one(q: Value, grid: Quantization) -> Value:
    for name, end in (("MAXIMUM", -1.0), ("MINIMUM", 1.0)):
        q = labelled(builtin(name, q, grids.constant_on(q.builder, np.array(end), grid)), grid)
    return q


def _summed(
    step: Instruction, inputs: Sequence[Value], source: Quantization, grid: Quantization
) -> Value:
    """With a further axis behind it, a long row takes XNNPACK's kernel for columns."""
    (x, given), shape = inputs, step.outputs[0].shape
    axes = known(given, "axes") % x.ndim
    _require_room(tuple(x.shape[axis] for axis in axes), source)
    row = static(x.shape[max({-1, *range(x.ndim)} - {*axes}) + 1 :])
    if x.dtype != np.int8 or (row is not None and math.prod(row) <= _LONGEST_ROW):
        return _again(step, inputs, grid)[0]
    x = builtin("EXPAND_DIMS", x, np.int32(x.ndim), result=TensorType(x.dtype, (*x.shape, 1)))
    result = TensorType(grid.dtype, (*shape, 1))
    y = builtin(step.name, labelled(x, source), axes, result=result, **step.options)
    result = TensorType(grid.dtype, shape)
    return labelled(builtin("SQUEEZE", labelled(y, grid), result=result, axes=[len(shape)]), grid)


def _require_room(sizes: Shape, grid: Quantization) -> None:
    """Kernels add in int32. For 8 bits that holds so many that a symbolic size is taken to fit."""
    count = math.prod(size for size in sizes if isinstance(size, int))
    is_unknown = static(sizes) is None and grid.dtype == np.int16
    if is_unknown or count * grids.reach(grid) / grid.step > 2**31:
        raise FerryError("the sum of so many elements could overflow the kernel's 32 bits")


def _scaling(step: Instruction) -> tuple[Value, float] | None:
    """The operand and the factor of a product by one positive number."""
    for x, factor in (step.inputs, step.inputs[::-1]) if step.name == "MUL" else ():
        is_number = is_weight(factor) and factor.type.size == 1 and factor.ndim <= x.ndim
        if is_number and step.activation == "none" and 0 < weight_numbers(factor).item() < math.inf:
            return x, float(weight_numbers(factor).item())
    return None


def _drifts(resize: Instruction) -> bool:
    sizes, counts = (static(x.shape[1:3]) for x in (resize.inputs[0], resize.outputs[0]))
    if sizes is None or counts is None:
        return True
    steps = (
        Fraction(*spans(*pair, resize.options["align_corners"]))
        for pair in zip(sizes, counts, strict=True)
    )
    return any(map(drifts, steps, counts))


def _is_near(fixed: Quantization | None, grid: Quantization) -> bool:
    if fixed is None or fixed not in _FIXED.values() or fixed.zero != grid.zero:
        return False
    return fixed.dtype == grid.dtype and math.isclose(fixed.step, grid.step, rel_tol=_NEARLY)


def _source_and_bias(layer: Instruction) -> tuple[Value, Value | None]:
    bias = layer.inputs[BIAS_POSITIONS[layer.name] :]
    return layer.inputs[2 if layer.name == "TRANSPOSE_CONV" else 0], bias[0] if bias else None


def _channel_axis(layer: Instruction) -> int:
    return {"CONV_3D": 4, "DEPTHWISE_CONV_2D": 3}.get(layer.name, 0)
