"""Leaving no scratch folder behind when a command is told to end. The library sets no handler."""

import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# These end a process with no unwinding. Windows lacks the second.
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_folders: set[Path] = set()


@contextmanager
def removed_if_ended(folder: Path) -> Iterator[None]:
    """Only meanwhile are the signals ours, since a handler must wait for native code to return.

    Those that are ignored, as under `nohup`, stay so.
    """
    may_handle = threading.current_thread() is threading.main_thread()
    taken = [n for n in _ENDING_SIGNALS if may_handle and signal.getsignal(n) is signal.SIG_DFL]
    _folders.add(folder)
    try:
        for number in taken:
            signal.signal(number, _clean_up_and_end)
        yield
    finally:
        _folders.remove(folder)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _clean_up_and_end(number: int, frame: object) -> None:
    for folder in list(_folders):
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # A container's first process outlives the signal.
