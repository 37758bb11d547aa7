"""onnx's node tests must pass through `ferry.session` wherever they pass on onnxruntime.

    python -m tests.oracles.node_cases [--fused] [WORD...]

Words choose cases by name. The cases are too small to be worth a kernel. With `--fused`, each gets
work beside it that is, and all its inputs but the first become weights; that compiles hundreds.
"""

import argparse
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case import node
from onnx.backend.test.runner import Runner

from tests.oracles.plain import our_session, plain_session, quiet_options, results, with_ballast

NEWEST_OPSET, NEWEST_IR_VERSION = 28, 13  # That onnxruntime loads.


def prepared(case, weights):
    """The model, its feeds and its expected outputs. With `weights`, only one input is fed."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = min(model.ir_version, NEWEST_IR_VERSION)
    for entry in model.opset_import:
        entry.version = min(entry.version, NEWEST_OPSET)
    inputs, outputs = ([*map(_array, group)] for group in case.data_sets[0])
    feeds = {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}
    if weights:
        for port in list(model.graph.input)[1:]:
            if port.type.HasField("tensor_type") and model.ir_version > 3:
                model.graph.initializer.append(
                    numpy_helper.from_array(feeds.pop(port.name), port.name)
                )
                model.graph.input.remove(port)
    return model, feeds, outputs


def failure(opening, case, model, feeds, want):
    try:
        got = results(opening(model, quiet_options()), feeds)
        Runner.assert_similar_outputs(want, got[: len(want)], case.rtol, case.atol)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def is_passed_by_onnxruntime(case):
    return failure(plain_session, case, *prepared(case, False)) is None


def _array(x):
    if isinstance(x, onnx.TensorProto):
        return numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fused", action="store_true")
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    with warnings.catch_warnings(action="ignore"):
        cases = [x for x in node.collect_testcases() if any(w in x.name for w in arguments.words)]
    tried = failed = 0
    for case in cases:
        trial = case, *prepared(case, arguments.fused)
        if arguments.fused:
            with_ballast(trial[1])
        if failure(plain_session, *trial) is None:
            tried += 1
            if reason := failure(our_session, *trial):
                failed += 1
                print(case.name, " ".join(reason.split())[:300], flush=True)
    print(
        f"of {len(cases)} cases, onnxruntime passes {tried}, and a session fails {failed} of those"
    )
    sys.exit(bool(failed) or not tried)


if __name__ == "__main__":
    main()
