"""What commands show: errors, notices, progress and tables. Text from a model is only ever text."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from onnx_ferry.cli.signals import removed_if_ended
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.saving import scratch_guard

STATE_ADVICE = (
    "has state, which session.run forgets between runs. Carry it with onnx_ferry.Stream(session), "
    "or give run and verify a leading axis of steps."
)
_INTERRUPTED = 130


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name can't steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: object, aside: bool = False) -> None:
    """`aside` is for when standard output carries a file."""
    click.echo(printable(text), err=aside)


def is_standard_output(path: Path) -> bool:
    """As /dev/stdout is, or a file to which the shell redirects it."""
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def complain(error: object) -> None:
    lines = "\n".join(map(printable, str(error).strip().split("\n")))
    click.echo(f"Error: {lines}", err=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # A pipe wants each row on one line.
    console.print(table)


@contextmanager
def working(task: str) -> Iterator[None]:
    """Show a spinner on a terminal, and nothing in a pipe."""
    with Console(stderr=True).status(Text(printable(task))):
        yield


class _Notices(logging.Handler):
    """Shows each message once: a model may compile one kernel in dozens of variants."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            Console(stderr=True).print(Text(printable(message)), soft_wrap=True)


class FerryGroup(click.Group):
    """Ends a command that is refused or interrupted with one message and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has few letters.
            sys.stdout.reconfigure(errors="backslashreplace")
        log, notices = logging.getLogger("onnx_ferry"), _Notices()
        level = log.level
        log.setLevel(logging.INFO)
        log.addHandler(notices)
        guard = scratch_guard.set(removed_if_ended)
        try:
            return super().invoke(ctx)
        except FerryError as error:
            complain(error)
            ctx.exit(1)
        except OSError as error:
            if error.filename is None:  # Such as a closed pipe, which click ends quietly.
                raise
            complain(f"{error.filename}: {error.strerror}")
            ctx.exit(1)
        except MemoryError:
            complain("out of memory")
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            # After an interrupt inside an `exec`, as in defining a dataclass, `python -m` would end
            # by the signal whatever our status. The next `exec` makes it forget.
            exec("")
            ctx.exit(_INTERRUPTED)
        finally:
            scratch_guard.reset(guard)
            log.removeHandler(notices)
            log.setLevel(level)
