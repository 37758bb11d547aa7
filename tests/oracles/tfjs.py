"""Record what TensorFlow.js gives for the models of tests/converters/tfjs/recorded_models.py.

    NODE_PATH=FOLDER/node_modules python -m tests.oracles.tfjs NODE

NODE is the Node.js interpreter, and FOLDER is where `npm install @tensorflow/tfjs` was run.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.converters.tfjs.recorded_models import MODELS, RECORDING, write


def to_json(x):
    return {"dtype": x.dtype.name, "shape": x.shape, "values": x.astype(float).ravel().tolist()}


def from_json(y):
    return np.array(list(map(float, y["values"]))).astype(y["dtype"]).reshape(y["shape"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("node")
    node = parser.parse_args().node
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, name) for name in MODELS]
        for folder in folders:
            folder.mkdir()
            _, inputs = write(folder.name, folder)
            (folder / "inputs.json").write_text(json.dumps(list(map(to_json, inputs))))
        script = Path(__file__).with_suffix(".js")
        answer = json.loads(subprocess.check_output([node, script, *folders]))
    outputs = {
        f"{name}.{index}": from_json(y)
        for name, results in zip(MODELS, answer["results"], strict=True)
        for index, y in enumerate(results)
    }
    np.savez_compressed(RECORDING, version=answer["version"], **outputs)
    print(f"recorded {len(outputs)} outputs from TensorFlow.js {answer['version']}")


if __name__ == "__main__":
    main()
