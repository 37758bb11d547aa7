"""The weights manifest, and the shard files that it names."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from onnx_ferry.converters.sniffing import check_download
from onnx_ferry.converters.source import Obstacle
from onnx_ferry.converters.tensorflow.fields import Json, field, items, real_number, sizes
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.origins import computed
from onnx_ferry.graphs.types.tensor_type import STRING, Array

Weights: TypeAlias = Mapping[str, Array] | None
"""By name; None if the shards can't be read."""

_STORED = {"float32": "<f4", "int32": "<i4", "bool": "u1", "complex64": "<c8"}
_QUANTIZED = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}


def read_weights(model: Json, path: Path) -> tuple[Weights, list[Path], list[Obstacle]]:
    """The weights, the files read, and what went wrong. The graph can be inspected even then."""
    try:
        return *_read_groups(items(model, "weightsManifest", dict), path), []
    except FerryError as error:
        return None, [], [Obstacle(str(error))]


def _read_groups(manifest: Sequence[Json], model_path: Path) -> tuple[Weights, list[Path]]:
    """A group's weights straddle its shards."""
    weights: dict[str, Array] = {}
    seen: set[Path] = set()
    for group in manifest:
        names = items(group, "paths", str)
        shards = _Shards({name: _read_shard(name, model_path, seen) for name in names})
        for entry in items(group, "weights", dict):
            name = field(entry, "name", str)
            with located(f"weight {name!r}"):
                if name in weights:
                    raise FerryError("the manifest lists it twice")
                weights[name] = _decode(entry, shards)
                weights[name].flags.writeable = False
            if entry.get("group") == "optimizer":
                del weights[name]
        if shards.unread and group is not manifest[-1]:  # TensorFlow.js reads on into these bytes.
            raise FerryError(f"the shards {names} hold {shards.unread} bytes too many")
    return weights, sorted(seen)


def _read_shard(name: str, model_path: Path, seen: set[Path]) -> bytes:
    try:
        path = (model_path.parent / name).resolve()
        # A download cache links model.json and its shards alike into one other folder.
        homes = (model_path.parent.resolve(), model_path.resolve().parent)
        if (
            Path(name).anchor
            or ".." in Path(name).parts
            or not any(map(path.is_relative_to, homes))
        ):
            raise FerryError(f"the shard {name!r} lies outside the model's folder")
        if path in seen:
            raise FerryError(f"the manifest lists the shard {name!r} twice")
        if not path.is_file():
            raise FerryError(f"the shard {name!r} is missing from the model's folder")
        seen.add(path)
        data = path.read_bytes()
    except (OSError, RuntimeError, ValueError) as error:
        raise FerryError(f"cannot read the shard {name!r}: {error}") from None
    with located(f"the shard {name!r}"):
        check_download(data)
    return data


class _Shards:
    """The bytes of one group, read from the front."""

    def __init__(self, contents: dict[str, bytes]) -> None:
        self._lengths = {name: len(data) for name, data in contents.items()}
        self._rest = memoryview(b"".join(contents.values()))

    @property
    def unread(self) -> int:
        return len(self._rest)

    def take(self, count: int) -> memoryview:
        if count > self.unread:
            raise FerryError(f"needs {count} bytes, but {self.unread} are left: {self._blame()}")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def _blame(self) -> str:
        """The manifest gives no sizes, but all shards before the last are written equally long."""
        if not self._lengths:
            return "its group has no shards"
        *others, last = self._lengths
        longest = max(self._lengths.values())
        short = [name for name in others if self._lengths[name] < longest]
        # With no third shard to compare it to, the first may be the one that was cut.
        suspects = short or ([*others, last] if len(others) == 1 else [last])
        listed = " or ".join(f"{name!r} ({self._lengths[name]} bytes)" for name in suspects)
        return f"the shard {listed} is too short"


def _decode(entry: Json, shards: _Shards) -> Array:
    dtype, shape = field(entry, "dtype", str), sizes(field(entry, "shape", list))
    if min(shape, default=0) < 0:
        raise FerryError(f"sizes must not be negative, got {list(shape)}")
    count = math.prod(shape)
    if quantization := field(entry, "quantization", dict):
        values = _dequantize(quantization, dtype, shards, shape)
    elif dtype == "string":
        values = np.array([_string(shards) for _ in range(count)], STRING)
    elif dtype in _STORED:
        values = _numbers(shards, _STORED[dtype], count).astype(dtype, copy=False)
    else:
        raise FerryError(f"unknown element type {dtype!r}")
    return values.reshape(shape)


def _numbers(shards: _Shards, stored: str, count: int) -> Array:
    return np.frombuffer(shards.take(count * np.dtype(stored).itemsize), stored)


def _string(shards: _Shards) -> str:
    length = int.from_bytes(shards.take(4), "little")
    try:
        return str(shards.take(length), "utf-8")
    except UnicodeDecodeError:
        raise FerryError("ONNX strings must be UTF-8") from None


def _dequantize(quantization: Json, dtype: str, shards: _Shards, shape: Sequence[int]) -> Array:
    stored = field(quantization, "dtype", str)
    allowed = ("float32",) if stored == "float16" else ("float32", "int32")
    if stored not in _QUANTIZED or dtype not in allowed:
        raise FerryError(f"{dtype!r} can't be quantized as {stored!r}")
    codes = _numbers(shards, _QUANTIZED[stored], math.prod(shape)).reshape(shape)
    if stored == "float16":
        return codes.astype(np.float32)
    with located("the quantization's scale and min"):
        scale, lowest = (real_number(quantization.get(name)) for name in ("scale", "min"))
    if dtype == "float32":  # In double precision, as JavaScript computes.
        return computed(codes, [("Mul", np.array(scale, float)), ("Add", np.array(lowest, float))])
    with np.errstate(all="ignore"):
        return np.floor(codes * scale + lowest + 0.5).astype(np.int64).astype(dtype)
