"""Zip archives of models, such as MediaPipe's `.task`. They are read in memory, never extracted."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Final

from onnx_ferry.converters import limits
from onnx_ferry.converters.sniffing import BUNDLE, member_format
from onnx_ferry.errors import FerryError, located

_HEAD_BYTES: Final = 512
_LISTED_MODELS: Final = 20


@dataclass(frozen=True)
class Member:
    name: str
    """Behind the names of the bundles that it is nested in, each with a `/`."""
    size: int
    format: str | None
    """A dialect's package, `BUNDLE`, or None for any other file."""
    read: Callable[[], bytes]


def members_of(data: bytes) -> list[Member]:
    """Every file in a zip archive, which may lie behind other data, and in those inside it."""
    return list(_Unpacker(len(data)).members(data, "", 0))


def models_among(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if member.format not in (None, BUNDLE)]


def chosen_model(members: Sequence[Member], name: str | None) -> Member:
    """`name` may leave out the folders and bundles around a model, or be one of them."""
    if not (models := models_among(members)):
        raise FerryError("this zip archive holds no .tflite, .tosa or .ms model; unpack it first")
    found = [x for x in models if x.name == name] or [
        x for x in models if name is None or f"/{name}/" in f"/{x.name}/"
    ]
    if len(found) == 1:
        return found[0]
    if not found:
        cause = f"no model in the bundle is called {name!r}"
    elif name is None:
        cause = f"the bundle holds {len(found)} models"
    else:
        cause = f"{len(found)} models in the bundle go by {name!r}"
    names = [repr(x.name[: limits.MAX_NAME_LENGTH]) for x in found or models]
    if len(names) > _LISTED_MODELS:
        names[_LISTED_MODELS:] = [f"and {len(names) - _LISTED_MODELS} more"]
    raise FerryError(f"{cause}; pick one with --member (member=): {', '.join(names)}")


class _Unpacker:
    """Has one allowance for all levels, since members may overlap and archives hold themselves."""

    def __init__(self, file_size: int) -> None:
        self._limit = limits.UNPACKED_PER_BYTE * file_size + limits.SPARE_UNPACKED
        self._unpacked = 0

    def members(self, data: bytes, prefix: str, depth: int) -> Iterator[Member]:
        if depth > limits.MAX_NESTING:
            raise FerryError(f"bundles are nested more than {limits.MAX_NESTING} levels deep")
        with _refusing_damage(f"member {prefix[:-1]!r}" if prefix else "the zip archive"):
            archive = zipfile.ZipFile(io.BytesIO(data))
        for entry in archive.infolist():
            # Some archivers on Windows part folders with backslashes.
            if (name := prefix + entry.filename.replace("\\", "/")).endswith("/"):
                continue
            read = partial(self._read, archive, entry, name)
            kind = member_format(read(min(entry.file_size, _HEAD_BYTES)))
            yield (member := Member(name, entry.file_size, kind, partial(read, entry.file_size)))
            if kind == BUNDLE:
                yield from self.members(member.read(), f"{name}/", depth + 1)

    def _read(
        self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str, size: int
    ) -> bytes:
        subject = f"member {name[: limits.MAX_NAME_LENGTH]!r}"
        self._unpacked += max(size, _HEAD_BYTES) + len(name)
        with located(subject):
            if self._unpacked > self._limit:
                raise FerryError(
                    f"it is too large: with its {size} bytes, the file unpacks to more than "
                    f"its limit of {self._limit}"
                )
            if entry.flag_bits & 1:
                raise FerryError("it is encrypted; unpack it first")
            # For the other methods, zipfile inflates all that it meets, whatever size is asked.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FerryError("it is neither stored nor deflated; unpack it first")
        with _refusing_damage(subject), archive.open(entry) as file:
            return file.read(size)


@contextmanager
def _refusing_damage(subject: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError):
        raise FerryError(f"{subject} is cut short or damaged") from None
