"""What a model's metadata says of its inputs and outputs, where their ONNX types can't."""

from typing import Final

UNSIGNED: Final = "unsigned"
"""A signed type holds the bits of unsigned numbers."""


def metadata_key(note: str, port: str) -> str:
    return f"onnx_ferry.{note}:{port}"
