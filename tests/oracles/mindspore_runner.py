"""Runs on MindSpore Lite's Python 3.7: answers each NAME.ms in a folder with a NAME.out.npz.

NAME.npz holds the inputs. Each file gets a process, since a kernel may abort.
"""

import os
import sys
from pathlib import Path

import mindspore_lite
import numpy as np


def run(file):
    context, model = mindspore_lite.Context(), mindspore_lite.Model()
    context.target, context.cpu.thread_num = ["cpu"], 1
    model.build_from_file(str(file), mindspore_lite.ModelType.MINDIR_LITE, context)
    inputs, arrays = model.get_inputs(), list(np.load(file.with_suffix(".npz")).values())
    for index, tensor in enumerate(inputs):
        tensor.set_data_from_numpy(arrays[index])
    np.savez(file.with_suffix(".out.npz"), *[y.get_data_to_numpy() for y in model.predict(inputs)])


for file in Path(sys.argv[1]).glob("*.ms"):
    if os.fork() == 0:
        try:
            run(file)
        finally:
            os._exit(0)
    os.wait()
