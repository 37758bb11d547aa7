"""The geometry of a window that slides over the image of a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, Dim
from onnx_ferry.graphs.value import Value

Padding: TypeAlias = Literal["same", "valid"] | Sequence[tuple[int, int]]
"""TensorFlow's SAME (any odd element goes behind), none, or (before, after) for each image axis."""


@dataclass(frozen=True)
class Window:
    """Each field has one entry an image axis."""

    kernel: Array
    strides: Array
    dilations: Array

    @classmethod
    def of(
        cls,
        x: Value,
        kernel: Sequence[int],
        strides: Sequence[int] | None,
        dilations: Sequence[int] | None,
    ) -> Self:
        ones = [1] * len(kernel)
        fields = {"kernel": kernel, "strides": strides or ones, "dilations": dilations or ones}
        for name, sizes in fields.items():
            if x.ndim < 3 or len(sizes) != x.ndim - 2 or not all(0 < n < 2**31 for n in sizes):
                raise FerryError(
                    f"{name} must hold a positive size for each image axis of {x.type}, "
                    f"got {list(sizes)}"
                )
        if 0 in x.shape[1:]:
            raise FerryError(f"the image {x.type} is empty")
        return cls(*(np.array(sizes, np.int64) for sizes in fields.values()))

    @property
    def span(self) -> Array:
        return np.asarray((self.kernel - 1) * self.dilations + 1)

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            "kernel_shape": self.kernel.tolist(),
            "strides": self.strides.tolist(),
            "dilations": self.dilations.tolist() if max(self.dilations) > 1 else None,
        }

    def over(self, x: Value, padding: Padding) -> dict[str, Any]:
        """The attributes of a node that slides over the channels-last `x`."""
        amounts = self._fixed_padding(x.shape[1:-1], padding)
        if amounts is None:
            return {**self.attributes, "auto_pad": "SAME_UPPER"}
        return {**self.attributes, "pads": amounts.ravel().tolist()}

    def transposed_padding(
        self, x: Value, padding: Padding, size: Sequence[int | Value] | None
    ) -> tuple[Value, Value]:
        """What to cut off the start and the end of a transposed convolution of `x`."""
        builder = x.builder
        if size is None:
            total = builder.constant(self.span - self.strides)
        elif len(size) == len(self.kernel):
            full = (builder.op.Shape(x, start=2) - 1) * self.strides + self.span
            total = full - builder.vector(*size)
        else:
            raise FerryError(f"needs {len(self.kernel)} output sizes, got {len(size)}")
        if padding == "same":
            before = builder.op.Max(total, 0) / 2
            return before, total - before
        before, after = map(builder.constant, self._explicit(padding))
        return before, after if size is None else total - before

    def _explicit(self, padding: Padding) -> Array:
        rank = len(self.kernel)
        if padding == "valid":
            return np.zeros((2, rank), np.int64)
        if np.shape(padding) != (rank, 2) or np.abs(np.array(padding, float)).max() >= 2**31:
            raise FerryError(f"padding must be {rank} pairs of 32-bit numbers, got {padding!r}")
        return np.array(padding, np.int64).T

    def _fixed_padding(self, image: Sequence[Dim], padding: Padding) -> Array | None:
        """The rows (before, after), unless they depend on sizes known only at run time."""
        known = np.array([isinstance(size, int) for size in image])
        sizes = np.array([size if isinstance(size, int) else 1 for size in image], np.int64)
        if padding == "same":
            if not all(known | (self.strides == 1) | (self.span == 1)):
                return None
            total = np.maximum(self.span - (sizes - 1) % self.strides - 1, 0)
            return np.stack([total // 2, total - total // 2])
        before, after = amounts = self._explicit(padding)
        room = sizes + before + after - self.span
        if amounts.min() < 0:
            raise FerryError(f"padding must not be negative, got {padding!r}")
        if any(known & (room < 0)):
            raise FerryError(
                f"a window of {self.span.tolist()} does not fit an image of {list(image)} "
                f"with padding {padding!r}"
            )
        unreached = np.where(known & (after >= self.kernel), room % self.strides, 0)
        return np.stack([before, np.maximum(after - unreached, 0)])
