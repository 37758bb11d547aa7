"""`--import`, the one way in which a command runs code of the user's."""

import importlib
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path

import click

from onnx_ferry.errors import FerryError, located

_FLAG = click.Option(
    ["--import", "imports"],
    multiple=True,
    metavar="FILE_OR_MODULE",
    help="First run this Python file or module, which defines operators. May be repeated.",
)


def add_import_flag(command: click.Command) -> None:
    function = command.callback
    assert function is not None

    def importing_first(imports: Sequence[str], **arguments: object) -> None:
        for name in imports:
            with located(f"--import {name}"):
                try:
                    _import(name)
                except (Exception, SystemExit) as error:
                    raise FerryError(_explained(error)) from None
        function(**arguments)

    command.params.append(_FLAG)
    command.callback = importing_first


def _import(name: str) -> None:
    """As Python does, this looks first beside a file, or for a module in the working folder."""
    if not name.casefold().endswith(".py") and all(map(str.isidentifier, name.split("."))):
        _search(Path.cwd())
        importlib.import_module(name)
    elif (file := Path(name, "__init__.py") if Path(name).is_dir() else Path(name)).is_file():
        _import_file(file.resolve())
    else:
        raise FerryError(f"there is no file {file}")


def _import_file(file: Path) -> None:
    """Just once, and under its own name if that is free, so that others can import it too."""
    place = file.parent if file.name == "__init__.py" else file.with_suffix("")
    _search(place.parent)
    found = sys.modules.get(place.name) or (place.name.isidentifier() and find_spec(place.name))
    origin = getattr(found, "__file__", None) or getattr(found, "origin", None)
    if origin and Path(origin).resolve() == file:
        importlib.import_module(place.name)
    elif (name := str(place)) not in sys.modules:
        loader = SourceFileLoader(name, str(file))
        spec = spec_from_loader(name, loader)
        assert spec is not None
        sys.modules[name] = module_from_spec(spec)
        loader.exec_module(sys.modules[name])


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _explained(error: BaseException) -> str:
    """The error, behind the last line of the user's own that led to it."""
    text = str(error) if isinstance(error, FerryError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    if frame := next((x for x in frames[::-1] if x.name == "<module>"), None):
        return f"{frame.filename}, line {frame.lineno}: {text}"
    return text
