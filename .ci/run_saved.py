"""Run saved models in an environment of their own, for portability.py.

Usage: python run_saved.py TOOL FILE FOLDER ...

Each folder holds FILE and inputs.npz, and gets TOOL.npz with the outputs or the error.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime


def run(tool, file):
    model, state = file.read_bytes(), set()
    if tool == "onnxslim":
        import onnx
        import onnxslim

        proto = onnx.load_from_string(model)
        state = {f"{port.name}_next" for port in proto.graph.input}  # It freezes such inputs.
        model = onnxslim.slim(proto).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    arrays = np.load(file.with_name("inputs.npz")).values()
    feeds = {
        port.name: x.astype(object) if x.dtype.kind == "U" else x
        for port, x in zip(session.get_inputs(), arrays, strict=True)
    }
    state |= {f"{port.name}_next" for port in session.get_overridable_initializers()}
    names = [port.name for port in session.get_outputs() if port.name not in state]
    return [y.astype(str) if y.dtype == object else y for y in session.run(names, feeds)]


def main(tool, name, *folders):
    onnxruntime.set_default_logger_severity(4)
    for folder in map(Path, folders):
        try:
            np.savez(folder / tool, *run(tool, folder / name))
        except Exception as error:
            np.savez(folder / tool, error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
