"""The cost of converting, as models grow: `python -m benchmarks.conversion`.

Each model is a TOSA file of linear layers. Memory is the growth of the process's peak during
`ferry.convert`, so it counts the file's bytes and the returned model.
"""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import numpy.typing as npt

import onnx_ferry as ferry
from tests.support.tosa_files import Block, Const, one, serialize

POINTWISE = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
ACCUMULATORS = {"int8": ("INT32", np.int32), "int16": ("INT48", np.int64)}


def network(dtype: npt.DTypeLike, channels: int, nodes: int) -> bytes:
    """Layers of CONV2D, RESCALE if they are integer, and CLAMP, until there are so many nodes."""
    rng, block, x = np.random.default_rng(0), Block(), np.zeros((1, 2, 2, channels), dtype)
    acc_type, sums = ACCUMULATORS.get(x.dtype.name, ("FP32", x.dtype))
    integer, name = x.dtype.kind == "i", block.input(x)
    zero, low, high = one(0, dtype), x.dtype.type(0).tobytes(), x.dtype.type(99).tobytes()
    while len(block.operators) < nodes:
        weights = rng.integers(-99, 99, (channels, 1, 1, channels), np.int8)
        weights = weights if integer else weights.astype(dtype)
        operands = [Const(weights), one(1, sums), zero, one(0, weights.dtype)]
        name = block.add(
            "CONV2D", name, *operands, out=x.astype(sums), acc_type=acc_type, **POINTWISE
        )
        if integer:
            scale = [one(2**14, np.int16), one(22, np.int8), one(0, sums), zero]
            name = block.add("RESCALE", name, *scale, out=x)
        name = block.add("CLAMP", name, out=x, min_val=low, max_val=high)
    return serialize(block.returning(name))


def peak_memory() -> int:
    """Unlike getrusage's, Linux's figure here doesn't inherit the parent's peak."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def convert(warm_up: Path, path: Path) -> tuple[float, int]:
    ferry.convert(warm_up)
    before, start = peak_memory(), time.perf_counter()
    ferry.convert(path)
    return time.perf_counter() - start, peak_memory() - before


def measure(dtype: npt.DTypeLike, channels: int, nodes: int) -> tuple[int, float, int]:
    """The file's size, and the seconds and bytes that a fresh process takes to convert it."""
    with tempfile.TemporaryDirectory() as folder:
        warm_up, path = Path(folder, "small.tosa"), Path(folder, "model.tosa")
        warm_up.write_bytes(network(dtype, 4, 1))
        size = path.write_bytes(network(dtype, channels, nodes))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return size, *pool.submit(convert, warm_up, path).result()


def main() -> None:
    print("| Nodes | Seconds | Microseconds a node |\n| --- | --- | --- |")
    for nodes in (2_000, 20_000):
        _, seconds, _ = measure(np.int8, 8, nodes)
        print(f"| {nodes:,} | {seconds:.1f} | {seconds / nodes * 1e6:.0f} |")
    print("\n| Activations | File, MB | Memory over file size |\n| --- | --- | --- |")
    for dtype, nodes in [(np.int8, 1000), (np.int16, 1000), (np.float16, 300), (np.float32, 150)]:
        size, _, memory = measure(dtype, 1024, nodes)
        print(f"| {np.dtype(dtype)} | {size / 1e6:.0f} | {memory / size:.1f} |")


if __name__ == "__main__":
    main()
