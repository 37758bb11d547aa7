"""Compare random Layers models with TensorFlow.js's cpu backend, or with Keras 3.

    NODE_PATH=FOLDER/node_modules python -m tests.oracles.tfjs_layers NODE --count 500
    python -m tests.oracles.tfjs_layers PYTHON --keras

NODE is the Node.js interpreter, and FOLDER is where `npm install @tensorflow/tfjs` was run. PYTHON
is an interpreter with Keras 3 and JAX.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.tfjs_layers import check_case, classes_in, write_case

RECORDINGS = Path(__file__).parents[1] / "converters/tfjs/keras"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("interpreter")
    parser.add_argument("--keras", action="store_true", help="take Keras 3's fixed list of models")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--opset", type=int)
    parser.add_argument("--kernels", action="store_true", help="run through ferry.session")
    parser.add_argument("--keep", type=Path, help="save the models that differ in this folder")
    parser.add_argument("--record", action="store_true", help="rewrite the tests' recording")
    return parser.parse_args()


def covering(cases):
    """The smallest cases that show each class, alone, with a mask and with state."""
    kept, seen = [], set()
    for case in sorted(cases, key=lambda case: len(json.dumps(case))):
        classes, text = classes_in(case), json.dumps(case["document"])
        shown = {(kind, None) for kind in classes}
        for sign in ('"stateful": true', '"mask_zero": true', '"return_state": true'):
            recurrent = classes & {"Bidirectional", "ConvLSTM2D", "GRU", "LSTM", "RNN", "SimpleRNN"}
            shown |= {(kind, sign) for kind in recurrent if sign in text}
        if shown - seen:
            kept.append(case)
            seen |= shown
    return kept


def main():
    arguments = parse_arguments()
    here = Path(__file__)
    script = here.with_name("keras_runner.py") if arguments.keras else here.with_suffix(".js")
    command = [arguments.interpreter, script, str(arguments.seed), str(arguments.count)]
    cases = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    route, failures = "direct" if arguments.kernels else "portable", 0
    for case in cases:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                check_case(Path(scratch), case, route, opset=arguments.opset)
        except Exception as error:
            failures += 1
            print(case["seed"], *sorted(classes_in(case)), " ".join(str(error).split())[:300])
            if arguments.keep:
                (folder := arguments.keep / str(case["seed"])).mkdir(parents=True, exist_ok=True)
                write_case(folder, case)
    counts = Counter(kind for case in cases for kind in classes_in(case))
    print(", ".join(f"{kind} {count}" for kind, count in sorted(counts.items())))
    print(f"{failures} of {len(cases)} models differ")
    if arguments.record:
        name, kept = ("keras", cases) if arguments.keras else ("tfjs", covering(cases))
        data = gzip.compress(json.dumps(kept).encode(), mtime=0)
        (RECORDINGS / f"recorded_{name}.json.gz").write_bytes(data)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
