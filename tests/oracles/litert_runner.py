"""Runs on LiteRT's interpreter: answers each NAME.tflite in a folder with a NAME.out.npz or .error.

NAME.npz holds the inputs as `RUN.INDEX`. Each file gets a process, since a kernel may abort.
"""

import os
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

# Only XNNPACK has MediaPipe's layers, and the reference kernel cuts the response's window short.
ON_DEFAULT_KERNELS = ("mediapipe", "local_response")


def run(file):
    data, reference = file.read_bytes(), not file.name.startswith(ON_DEFAULT_KERNELS)
    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    arrays, inputs, outputs = np.load(file.with_suffix(".npz")), interpreter.get_input_details(), []
    for turn in range(len(arrays) // len(inputs)):
        for index, port in enumerate(inputs):
            interpreter.set_tensor(port["index"], arrays[f"{turn}.{index}"])
        interpreter.invoke()
        outputs += [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]
    np.savez(file.with_suffix(".out.npz"), *outputs)


for file in Path(sys.argv[1]).glob("*.tflite"):
    if os.fork() == 0:
        try:
            run(file)
        except Exception as error:
            file.with_suffix(".error").write_text(" ".join(str(error).split()))
        os._exit(0)
    os.wait()
