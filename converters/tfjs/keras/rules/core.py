"""Dense and embedding layers, reshaping, masks, and the layers that act only in training."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import nhwc
from onnx_ferry.converters.common.creation import one_hot
from onnx_ferry.converters.common.operands import required, size_of, sizes_of
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.common.shaping import expand_dims, tile
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import cast
from onnx_ferry.converters.tfjs.keras.rules.activations import activated
from onnx_ferry.converters.tfjs.keras.rules.operands import check_rank, check_weight
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value

RULES = RuleTable()
TRAINING_ONLY = """
    ActivityRegularization AlphaDropout AugMix CutMix Dropout GaussianDropout GaussianNoise MixUp
    RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast
    RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight
    RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation
    RandomSharpness RandomShear RandomTranslation RandomWidth RandomZoom SpatialDropout1D
    SpatialDropout2D SpatialDropout3D
""".split()

RULES.add(*TRAINING_ONLY)(lambda x: x)
RULES.add("InputLayer.cast")(lambda x, *, dtype: cast(x, dtype))
RULES.add("Embedding.mask")(lambda x: x != 0)


@RULES.add("Layer.lora")
def low_rank_update(
    context: Context,
    weight: Value,
    a: Value,
    b: Value,
    *,
    lora_rank: int,
    lora_alpha: float | None = None,
) -> Value:
    check_rank(weight, 2, or_more=True)
    check_weight(a, "the first LoRA factor", *weight.shape[:-1], lora_rank)
    check_weight(b, "the second LoRA factor", lora_rank, weight.shape[-1])
    return weight + context.op.MatMul(a, b) * (1 if lora_alpha is None else lora_alpha / lora_rank)


@RULES.add("Dense")
@activated
def dense(x: Value, kernel: Value, bias: Value | None = None, *, units: int) -> Value:
    op = x.builder.op
    check_rank(x, 2, or_more=True)
    check_weight(kernel, "kernel", x.shape[-1], units)
    check_weight(bias, "bias", units)
    if bias is None:
        return op.MatMul(x, kernel)
    return op.Gemm(x, kernel, bias) if x.ndim == 2 else op.MatMul(x, kernel) + bias


@RULES.add("Embedding")
def embedding(
    context: Context, x: Value, table: Value, *, input_dim: int, output_dim: int, as_keras: bool
) -> Value:
    check_weight(table, "embeddings", input_dim, output_dim)
    if not as_keras:  # To TensorFlow.js, a negative index is out of range, and so is a NaN.
        x = context.op.Where(x > -1, x, 2**30)
    return context.op.Gather(table, x if x.dtype == np.int32 else x.astype(np.int64))


@RULES.add("Masking")
def masking(x: Value, *, mask_value: float = 0) -> Value:
    return x * expand_dims(masking_mask(x, mask_value=mask_value), -1).astype(x.dtype)


@RULES.add("Masking.mask")
def masking_mask(x: Value, *, mask_value: float = 0) -> Value:
    return reduce(x != mask_value, "Any", [-1])


@RULES.add("CategoryEncoding")
def category_encoding(
    context: Context, x: Value, *, num_tokens: int, output_mode: str = "multi_hot", as_keras: bool
) -> Value:
    if output_mode not in ("count", "multi_hot", "one_hot"):
        raise FerryError(f"unsupported output_mode {output_mode!r:.40}")
    if not as_keras:
        x = x.astype(np.int64)
        x = required(x, [(x >= 0) & (x < num_tokens)], "a token must lie below num_tokens")
    on, off = (context.builder.constant(np.float32(number)) for number in (1, 0))
    hot = one_hot(x, num_tokens, on, off)
    if output_mode == "one_hot" and x.shape[-1] != 1:
        return hot
    check_rank(x, 2)
    return reduce(hot, "Sum" if output_mode == "count" else "Max", [1])


@RULES.add("Rescaling")
def rescaling(x: Value, *, scale: Sequence[float], offset: Sequence[float] = (0,)) -> Value:
    with np.errstate(over="ignore"):
        factor, shift = (np.array(numbers, np.float32).squeeze() for numbers in (scale, offset))
    return x * factor + shift if shift.any() else x * factor


@RULES.add("Flatten")
def flatten(context: Context, x: Value, *, data_format: str = "channels_last") -> Value:
    check_rank(x, 1, or_more=True)
    turned = data_format == "channels_first" and x.ndim > 2
    y = context.op.Flatten(nhwc.channels_last(x) if turned else x)
    return context.builder.refine(y, (x.shape[0], None))


@RULES.add("Reshape")
def reshape(context: Context, x: Value, *, target_shape: Sequence[int]) -> Value:
    sizes, given = [max(size, -1) for size in target_shape], static(x.shape[1:])
    if 0 in sizes or sizes.count(-1) > 1:
        raise FerryError(f"target_shape may have one unknown size and no 0, got {sizes}")
    if given is None:
        return x.reshape([size_of(x, 0), *sizes])
    sizes = [size if size > 0 else math.prod(given) // -math.prod(sizes) for size in sizes]
    if math.prod(sizes) != math.prod(given):
        raise FerryError(f"can't reshape {x.type} to {list(target_shape)}")
    return context.builder.refine(x.reshape([-1, *sizes]), (x.shape[0], *sizes))


@RULES.add("Permute")
def permute(context: Context, x: Value, *, dims: Sequence[int]) -> Value:
    if sorted(dims) != list(range(1, x.ndim)):
        raise FerryError(f"dims {list(dims)} must name each axis of {x.type} but the first")
    return context.op.Transpose(x, perm=[0, *dims])


@RULES.add("RepeatVector")
def repeat_vector(x: Value, *, n: int) -> Value:
    check_rank(x, 2)
    return tile(expand_dims(x, 1), [1, n, 1])


@RULES.add("TimeDistributed.join")
def join_steps(context: Context, x: Value) -> Value:
    """The first two axes as one."""
    check_rank(x, 3, or_more=True)
    return context.builder.refine(x.reshape([-1, *sizes_of(x)[2:]]), (None, *x.shape[2:]))


@RULES.add("TimeDistributed")
def part_steps(context: Context, y: Value, before: Value | None = None) -> Value:
    """Undoes `join_steps(before)`, if the inner layer needed that."""
    if before is None:
        return y
    parted = y.reshape([size_of(before, 0), size_of(before, 1), *sizes_of(y)[1:]])
    return context.builder.refine(parted, (*before.shape[:2], *y.shape[1:]))
