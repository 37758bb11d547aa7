"""Run saved models in an environment of their own, for portability.py.

Usage: python run_saved.py TOOL FILE FOLDER ...

Each folder holds FILE and inputs.npz, and gets FILE.TOOL.npz with the outputs or the error.
"""

import sys
from pathlib import Path

import numpy as np


def on_onnxruntime(tool, file, arrays):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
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
    feeds = {
        port.name: x.astype(object) if x.dtype.kind == "U" else x
        for port, x in zip(session.get_inputs(), arrays, strict=True)
    }
    state |= {f"{port.name}_next" for port in session.get_overridable_initializers()}
    names = [port.name for port in session.get_outputs() if port.name not in state]
    return [y.astype(str) if y.dtype == object else y for y in session.run(names, feeds)]


def on_openvino(tool, file, arrays):
    import openvino

    # On some processors it would choose bfloat16.
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    results = openvino.Core().compile_model(file, "CPU", settings)(arrays)
    return [y for port, y in results.items() if not port.any_name.endswith("_next")]


def main(tool, name, *folders):
    run = on_openvino if tool == "openvino" else on_onnxruntime
    for folder in map(Path, folders):
        try:
            arrays = list(np.load(folder / "inputs.npz").values())
            np.savez(folder / f"{name}.{tool}.npz", *run(tool, folder / name, arrays))
        except Exception as error:
            np.savez(folder / f"{name}.{tool}.npz", error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
