"""Declaring an operator's fields as ONNX attributes. A default of None means absent."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from onnx.defs import OpSchema

Sizes = tuple[int, ...]


def integer(default: int | None, doc: str) -> Any:
    return attribute(default, kind=OpSchema.AttrType.INT, doc=doc)


def integers(doc: str) -> Any:
    """`Sizes` that may be absent."""
    return attribute(None, kind=OpSchema.AttrType.INTS, doc=doc)


def choice(default: int | str, choices: Sequence[int | str], doc: str) -> Any:
    """Anything but one of `choices` is refused."""
    kind = OpSchema.AttrType.STRING if isinstance(default, str) else OpSchema.AttrType.INT
    return attribute(default, kind=kind, doc=doc, choices=choices)


def flag(doc: str, default: int = 0) -> Any:
    return choice(default, (0, 1), doc)


def attribute(default: object, **metadata: object) -> Any:
    """`metadata` has its `kind` and `doc`, and perhaps `choices`."""
    return dataclasses.field(default=default, metadata=metadata)
