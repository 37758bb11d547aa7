"""A step of each `.tflite` model with state, inputs and outputs included, beside XNNPACK's."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import onnx_ferry as ferry
from benchmarks.models import on_cores, peer, steady
from benchmarks.timing import median_seconds, options, print_table
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.runtime.compiling import open_compiled


def measure(source: Path, litert: Path, folder: Path) -> list[str]:
    model, quiet = ferry.convert(source), options(1)
    quiet.log_severity_level = 3
    ferry.compile(model, folder)
    session = ferry.session(model, options(1))
    state = dict.fromkeys(x.name for x in session.get_overridable_initializers())
    ports = {x.name: TensorType.from_proto(x.type) for x in model.graph.input}
    feeds = {
        name: np.ones([size if isinstance(size, int) else 1 for size in x.shape or ()], x.dtype)
        for name, x in ports.items()
        if name not in state
    }
    names, carried = list(state), {}

    def by_hand() -> None:
        carried.update(zip(names, session.run(None, feeds | carried)[-len(names) :], strict=True))

    streams = map(ferry.Stream, (session, open_compiled(folder, quiet)))
    calls = [*(partial(stream.run, feeds) for stream in streams), by_hand]
    with peer(litert, "xnnpack_step", 1, source, [*feeds.values()]) as xnnpack:
        timers = [xnnpack, *(partial(steady, call) for call in calls)]
        theirs, *ours = median_seconds(dict(enumerate(timers)), rounds=7, patience=1).values()
    name = source.parent.name if source.stem == "model" else source.stem
    return [name, f"{theirs * 1e6:.1f}", *(f"{time / theirs:.2f}" for time in ours)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("litert", type=Path, help="a Python with ai-edge-litert")
    parser.add_argument("models", type=Path, nargs="+", help="such as those of pymicro-wakeword")
    settings = parser.parse_args()
    print("Our times are multiples of XNNPACK's, on one core.\n")
    with on_cores(1), tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Model", "XNNPACK, µs", "`Stream`", "`Stream`, compiled", "A loop of `session.run`"],
            (
                measure(source, settings.litert, Path(scratch, str(index)))
                for index, source in enumerate(settings.models)
            ),
        )


if __name__ == "__main__":
    main()
