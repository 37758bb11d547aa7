"""Vela's cycles for the TOSA that we write, and for the `.tflite` file that it came from.

`python -m benchmarks.npu VELA FOLDER...` takes each `.tflite` under the folders of which Vela puts
anything on an NPU. The counts are estimates, and the same on any machine.
"""

import argparse
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import onnx_ferry as ferry
from benchmarks.timing import THREADS, print_table
from tests.oracles.vela import NPUS, Estimate, NotCompiledError, estimate
from tests.support.tosa_target import operators


def attempt(vela: str, model: Path | bytes, npu: str) -> Estimate | None:
    try:
        return estimate(vela, model, npu)
    except NotCompiledError:
        return None


def figure(found: Estimate | None) -> str:
    if found is None:
        return "fails"
    return f"{found.cycles:,}" + (f" + {found.cpu_operators} on CPU" if found.cpu_operators else "")


def row(vela: str, path: Path) -> list[str] | None:
    sources = {npu: attempt(vela, path, npu) for npu in NPUS}
    if not any(source and source.cycles for source in sources.values()):
        return None
    cells = [f"`{path.parent.name if path.stem == 'model' else path.stem}`"]
    try:
        data = ferry.to_tosa(path, integer_ports=True)
    except ferry.FerryError:
        return cells + [text for x in sources.values() for text in (figure(x), "refused", "")]
    loops = "WHILE_LOOP" in operators(data)
    for npu, source in sources.items():
        ours = attempt(vela, data, npu)
        ratio = f"**{ours.cycles / source.cycles:.2f}**" if ours and source else ""
        cells += [figure(source), figure(ours), "a loop" if ours and loops else ratio]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vela", help="the command")
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    found = (path for folder in arguments.folders for path in sorted(folder.rglob("*.tflite")))
    paths = [path for path in found if not path.parent.name.startswith("refused")]
    header = ["Model", *(text for npu in NPUS for text in (f"{npu}: source", "ours", "ratio"))]
    with ThreadPoolExecutor(THREADS) as pool:
        print_table(header, filter(None, pool.map(partial(row, arguments.vela), paths)))


if __name__ == "__main__":
    main()
