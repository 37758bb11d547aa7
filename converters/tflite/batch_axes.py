"""For each operator, the axis of its results that holds the batch, if it keeps the items apart."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

from onnx_ferry.converters.common.slicing import Masks
from onnx_ferry.converters.rules import by_name
from onnx_ferry.converters.source import SourceGraph, SourceNode, TensorKey

_ALONG: Final = "computes along the batch"
_NO_BATCH: Final = "pairs the batch with a tensor that has none"


class MixedError(Exception):
    """A node mixes the items of a batch, drops some, or takes only the file's number of them."""


class UnknownError(MixedError):
    def __init__(self) -> None:
        super().__init__("is not known to keep the items of a batch apart")


@dataclass
class Step:
    """A node, at the file's own sizes."""

    node: SourceNode
    graph: SourceGraph
    shapes: Mapping[TensorKey, tuple[int, ...]]
    axes: Mapping[TensorKey, int]
    batch: int
    was_free: bool
    """Whether the file declares the batch free, and takes another. Bounds and -1 then hold."""
    freed: tuple[SourceNode, int, Sequence[int]] | None = None
    """If the batch is written in the node: its successor, and an input's place and new numbers."""

    def follow(self) -> int:
        if any(key and self.graph.tensor(key).default is not None for key in self.node.inputs):
            raise MixedError("has a state of that batch")
        if self.node.op not in _RULES or not self.shapes.keys() >= set(self.node.outputs):
            raise UnknownError
        return _RULES[self.node.op](self)

    def may_fix_first_axis(self) -> bool:
        """For a node up to which the batch could not be followed."""
        if self.node.op == "STRIDED_SLICE":
            masks = Masks.of(self.node)
            return not (masks.end | masks.ellipsis | masks.new_axis) & ~masks.shrink_axis & 1
        try:
            sizes = _target(self) if self.node.op == "RESHAPE" else [-1]
            return (self.numbers(2) if self.node.op == "SLICE" else sizes)[:1] != [-1]
        except UnknownError:
            return False

    def axis(self, index: int = 0) -> int:
        """The batch's axis in an input, where no other input has a batch."""
        if [i for i, key in enumerate(self.node.inputs) if key in self.axes] != [index]:
            raise UnknownError
        return self.axes[self.node.inputs[index] or ""]

    def shape(self, index: int = 0) -> tuple[int, ...]:
        if (key := self.node.inputs[index] or "") not in self.shapes:
            raise UnknownError
        return self.shapes[key]

    @property
    def result(self) -> tuple[int, ...]:
        return self.shapes[self.node.outputs[0]]

    def numbers(self, index: int) -> list[int]:
        if (data := self.graph.tensor(self.node.inputs[index] or "").data) is None:
            raise UnknownError
        return list(map(int, data.flat))


def _beside(step: Step, axes: Iterable[int], index: int = 0) -> int:
    """For a node that computes along `axes`. They go if the result has fewer."""
    axis, rank = step.axis(index), len(step.shape(index))
    if axis in (along := {x % rank for x in axes}):
        raise MixedError(_ALONG)
    return axis - sum(x < axis for x in along) * (len(step.result) < rank)


def _layer(step: Step, index: int = 0) -> int:
    return _beside(step, range(1, len(step.shape(index))), index)


def _paired(step: Step) -> int:
    if {step.axes.get(key or "") for key in step.node.inputs} != {0}:
        raise MixedError(_NO_BATCH)
    return 0


def _broadcast(step: Step) -> int:
    """Each input has the whole of the batch's axis, or is the same for all of it."""
    operands = [(step.axes.get(key or ""), step.shape(i)) for i, key in enumerate(step.node.inputs)]
    place, *others = {axis - len(shape) for axis, shape in operands if axis is not None}
    for axis, shape in operands:
        size = shape[place] if len(shape) >= -place else 1
        if others or size != (1 if axis is None else step.result[place]):
            raise MixedError("broadcasts along the batch")
    return len(step.result) + place


def _product(step: Step) -> int:
    first, rank = step.node.inputs[0], len(step.shape())
    is_of_rows = step.axes.get(first or "") == rank - 2 and not step.node.attributes["transpose_a"]
    if is_of_rows and step.node.inputs[1] not in step.axes:
        return len(step.result) - 2
    if any(
        step.axes.get(key or "", -1) >= len(step.shape(i)) - 2
        for i, key in enumerate(step.node.inputs)
    ):
        raise UnknownError
    return _broadcast(step)


def _dense(step: Step) -> int:
    axis, depth = step.axis(), step.shape(1)[1]
    if step.node.attributes["keep_dims"]:
        return _beside(step, [-1])
    if math.prod(step.shape()[:axis]) != 1:
        raise UnknownError
    if math.prod(step.shape()) % (step.batch * depth or 1):
        raise MixedError(_ALONG)
    return 0


def _joined(step: Step) -> int:
    axis, *others = {step.axes.get(key or "") for key in step.node.inputs}
    if axis is None or others:
        raise MixedError(_NO_BATCH)
    along: int = step.node.attributes["axis"] % len(step.result)
    if step.node.op == "PACK":
        return axis + (along <= axis)
    if along == axis:
        raise MixedError(_ALONG)
    return axis


def _gathered(step: Step) -> int:
    x, indices = (step.axes.get(key or "") for key in step.node.inputs)
    along: int = step.node.attributes["axis"] % len(step.shape())
    if (paired := step.node.attributes["batch_dims"]) > 0 and x is not None and x < paired:
        if x != indices:
            raise MixedError(_NO_BATCH)
        return x
    if paired:
        raise UnknownError
    if x is None:
        return along + step.axis(1)
    if step.axis() == along:
        raise MixedError(_ALONG)
    return x + (len(step.shape(1)) - 1) * (x > along)


def _transposed(step: Step) -> int:
    return [x % len(step.result) for x in step.numbers(1)].index(step.axis())


def _expanded(step: Step) -> int:
    return step.axis() + (step.numbers(1)[0] % len(step.result) <= step.axis())


def _resizing(step: Step) -> int:
    """For a node that pads or repeats."""
    axis = step.axis()
    if step.shape()[axis] != step.result[axis]:
        raise MixedError(_ALONG)
    return axis


def _target(step: Step) -> list[int]:
    if len(step.node.inputs) > 1 and len(step.shape(1)) == 1:
        return step.numbers(1)
    return list(step.node.attributes["new_shape"])


def _reshaped(step: Step) -> int:
    """The batch goes to the first axis that has as many elements around it as before."""
    sizes, around = list(step.result), math.prod(step.shape()[: step.axis()])
    fitting = [
        axis
        for axis, size in enumerate(sizes)
        if math.prod(sizes[:axis]) == around and size % step.batch == 0
    ]
    target = _target(step) if step.node.op == "RESHAPE" else []
    if step.was_free and -1 in target:
        fitting = [axis for axis in fitting if target[axis] == -1]
    if not fitting or 0 in sizes:
        raise MixedError("leaves no axis for the batch")
    if target[(axis := fitting[0]) : axis + 1] != [-1]:
        sizes[axis] = -1
        step.freed = replace(step.node, op="RESHAPE", attributes={"new_shape": sizes}), 1, sizes
    return axis


def _squeezed(step: Step) -> int:
    axes = [x % len(step.shape()) for x in step.node.attributes["axes"]]
    if axes and step.axis() not in axes:
        return _beside(step, axes)
    if step.was_free:
        raise UnknownError
    return _reshaped(step)


def _sliced(step: Step) -> int:
    axis, sizes = step.axis(), step.numbers(2)
    if step.numbers(1)[axis] or sizes[axis] not in (-1, step.shape()[axis]):
        raise MixedError(_ALONG)
    if sizes[axis] != -1:
        if step.was_free:
            raise UnknownError
        step.freed = step.node, 2, [*sizes[:axis], -1, *sizes[axis + 1 :]]
    return axis


def _strided(step: Step) -> int:
    axis, masks, strides = step.axis(), Masks.of(step.node), step.numbers(3)
    if step.node.attributes["offset"]:
        raise UnknownError
    plain = [i for i in range(len(strides)) if not (masks.ellipsis | masks.new_axis) >> i & 1]
    before = after = 0  # How many axes of the input and of the result the indices so far stand for.
    for i, stride in enumerate(strides):
        span = len(step.shape()) - len(plain) if masks.ellipsis >> i & 1 else int(i in plain)
        if before <= axis < before + span:
            if i in plain:
                _free_index(step, i, stride, after)
            break
        before += span
        after += (
            span if masks.ellipsis >> i & 1 else not (i in plain and masks.shrink_axis >> i & 1)
        )
    return after + axis - before


def _free_index(step: Step, index: int, stride: int, place: int) -> None:
    masks, bit = Masks.of(step.node), 1 << index
    if masks.shrink_axis & bit or stride != 1 or step.result[place] != step.shape()[step.axis()]:
        raise MixedError(_ALONG)
    if not masks.end & bit or not (masks.begin & bit or step.numbers(1)[index] == 0):
        if step.was_free:
            raise UnknownError
        freed = step.node.with_attributes(begin_mask=masks.begin | bit, end_mask=masks.end | bit)
        step.freed = freed, 3, step.numbers(3)


def _fixed(step: Step) -> int:
    raise MixedError("has that batch written in")


_RULES: Final[dict[str, Callable[[Step], int]]] = by_name(
    {
        """
        ABS ADD ADD_N ATAN2 BITWISE_XOR CAST CEIL COMPLEX_ABS COS DEQUANTIZE DIV ELU EQUAL EXP
        FAKE_QUANT FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS
        LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL
        POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT ROUND RSQRT SELECT_V2
        SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH ZEROS_LIKE
        """: _broadcast,
        """
        AVERAGE_POOL_2D CONV_2D CONV_3D Convolution2DTransposeBias DEPTH_TO_SPACE DEPTHWISE_CONV_2D
        L2_POOL_2D Landmarks2TransformMatrix MAX_POOL_2D MaxPoolingWithArgmax2D RESIZE_BILINEAR
        RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH
        """: _layer,
        "MaxUnpooling2D TransformLandmarks TransformTensorBilinear": _paired,
        "SELECT": lambda step: _broadcast(step) if len(step.shape()) != 1 else _paired(step),
        "TRANSPOSE_CONV": lambda step: _layer(step, 2),
        "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION LOG_SOFTMAX SOFTMAX TOPK_V2": (
            lambda step: _beside(step, [-1])
        ),
        """
        ARG_MAX ARG_MIN CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD
        REVERSE_V2 SUM
        """: lambda step: _beside(step, step.numbers(1)),
        "SPLIT": lambda step: _beside(step, step.numbers(0), 1),
        "SPLIT_V": lambda step: _beside(step, step.numbers(2)),
        "UNPACK": lambda step: _beside(step, [step.node.attributes["axis"]]),
        "BATCH_MATMUL": _product,
        "FULLY_CONNECTED": _dense,
        "CONCATENATION PACK": _joined,
        "GATHER": _gathered,
        "EMBEDDING_LOOKUP": Step.axis,
        "TRANSPOSE": _transposed,
        "EXPAND_DIMS": _expanded,
        "MIRROR_PAD PAD PADV2 TILE": _resizing,
        "RESHAPE": _reshaped,
        "SQUEEZE": _squeezed,
        "SLICE": _sliced,
        "STRIDED_SLICE": _strided,
        "BROADCAST_TO TFLite_Detection_PostProcess": _fixed,
    }
)
