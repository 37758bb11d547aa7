"""The files that commands are given: models of any format, and where results may go."""

import os
from collections.abc import Iterable
from pathlib import Path

import click

from onnx_ferry.errors import FerryError

PATH = click.Path(path_type=Path)


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Links and other spellings of an input's path count too."""
    existing = [path for path in inputs if path.exists()]
    for output in filter(Path.exists, outputs):
        if any(output.samefile(path) for path in existing):
            raise FerryError(f"{output} is also an input; choose another place for the result")


def is_standard_output(path: Path) -> bool:
    """As /dev/stdout is, or a file to which the shell redirects it."""
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FerryError(f"cannot make the folder {folder}: {error.strerror}") from None
