"""Special functions, element by element."""

from typing import Final

FILES: Final = ["special_function"]
