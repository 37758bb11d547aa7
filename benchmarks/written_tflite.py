"""The `.tflite` files that we write, beside onnx2tf's: operators, and time on LiteRT."""

import argparse
import json
import subprocess
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import onnx_ferry as ferry
from benchmarks.models import peer
from benchmarks.timing import geometric_mean, median_seconds, print_table
from onnx_ferry.converters.flatbuffer import Table
from onnx_ferry.converters.tflite import schema
from onnx_ferry.graphs.types.tensor_type import Array
from tests.support.tflite_target import operators


def by_onnx2tf(command: Path, case: Path, folder: Path) -> Path:
    """It overwrites the file that it is given."""
    if not (result := folder / "out" / "model_float32.tflite").exists():
        folder.mkdir(exist_ok=True)
        (folder / "model.onnx").write_bytes((case / "model.onnx").read_bytes())
        arguments = [str(command), "-i", "model.onnx", "-o", "out"]
        subprocess.run(arguments, cwd=folder, check=True, capture_output=True)
    return result


def inputs_for(file: Path, case: Path) -> list[Array]:
    """In the layout and the types that the file has: onnx2tf changes most."""
    graph = (
        Table.root(file.read_bytes()).record(schema.MODEL)["subgraphs"][0].record(schema.SUBGRAPH)
    )
    arrays = []
    for index, number in enumerate(graph["inputs"]):
        port, x = (
            graph["tensors"][number].record(schema.TENSOR),
            np.load(case / f"input_{index}.npy"),
        )
        sizes = port["signature"] or port["shape"]
        if any(size not in (-1, given) for size, given in zip(sizes, x.shape, strict=True)):
            x = np.moveaxis(x, 1, -1)
        arrays.append(x.astype(schema.ELEMENTS[port["type"]], order="C"))
    return arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("litert", type=Path, help="an interpreter that has ai-edge-litert")
    parser.add_argument("onnx2tf", type=Path, help="the command")
    parser.add_argument("cases", type=Path, help="a folder of recorded ONNX models")
    parser.add_argument("--keep", type=Path, help="a folder that keeps onnx2tf's files")
    settings, rows = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for spec in sorted(settings.cases.glob("*/case.json")):
        if json.loads(spec.read_text())["onnx2tf"]["result"] != "right":
            continue
        with ExitStack() as stack:
            case, scratch = spec.parent, Path(stack.enter_context(tempfile.TemporaryDirectory()))
            theirs = by_onnx2tf(settings.onnx2tf, case, (settings.keep or scratch) / case.name)
            files = {"ours": scratch / "ours.tflite", "theirs": theirs}
            files["ours"].write_bytes(ferry.to_tflite(case / "model.onnx"))
            timers = {
                name: stack.enter_context(
                    peer(settings.litert, "xnnpack", 1, file, inputs_for(file, case))
                )
                for name, file in files.items()
            }
            times = median_seconds(timers, rounds=7, patience=1)
            counts = [operators(files[name].read_bytes()).total() for name in ("ours", "theirs")]
            rows[case.name] = [*counts, times["ours"] * 1e3, times["theirs"] / times["ours"]]
    columns = list(zip(*rows.values(), strict=True))
    lines = [
        [f"`{name}`", str(a), str(b), f"{ms:.3f}", f"{x:.2f}"]
        for name, (a, b, ms, x) in rows.items()
    ]
    last = [
        "**All**",
        str(sum(columns[0])),
        str(sum(columns[1])),
        "",
        f"**{geometric_mean(columns[3]):.2f}**",
    ]
    print_table(
        ["Model", "Our operators", "onnx2tf's", "Ours, ms", "Its time over ours"], [*lines, last]
    )


if __name__ == "__main__":
    main()
