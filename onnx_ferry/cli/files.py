"""The files that commands are given: their paths, and standard output."""

import os
from pathlib import Path

import click

PATH = click.Path(path_type=Path)


def is_standard_output(path: Path) -> bool:
    """As /dev/stdout is, or a file to which the shell redirects it."""
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False
