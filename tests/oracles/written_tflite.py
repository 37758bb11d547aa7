"""Writes models as TensorFlow Lite, and runs the files on both of LiteRT's sets of kernels.

Each recorded case must give its recorded outputs, or be refused by name. A `.tflite` must also give
the bits that it gave before, and each quantizer of a QDQ model must be within a step when it is fed
onnxruntime's integers. Without folders, it takes onnx's node tests.
"""

import argparse
import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.backend.test.case import node

import onnx_ferry as ferry
from tests.oracles import litert_runner, node_cases
from tests.oracles.litert_runner import DEFAULT, REFERENCE, LiteRtError
from tests.oracles.vela import estimate
from tests.oracles.written_tosa import compare
from tests.support.tflite_target import custom_operators
from tests.support.tosa_target import unoptimized


def recorded(case, kind, spec):
    """A list of arrays for each run."""
    count = len(list(case.glob(f"{kind}_*.npy")))
    arrays = [np.load(case / f"{kind}_{i}.npy") for i in range(count)]
    return list(zip(*arrays, strict=True)) if "steps" in spec else [arrays]


def check_layers(python, model, arrays):
    names = [x.output[0] for x in model.graph.node if x.op_type == "QuantizeLinear"]
    given, ports = {x.name for x in model.graph.output}, len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in names if x not in given)
    expected = unoptimized(model, *arrays)
    inner = {y.name: x for y, x in zip(model.graph.output[ports:], expected[ports:], strict=True)}
    for reader in model.graph.node:
        reader.input[:] = [f"{x}/fed" if x in inner else x for x in reader.input]
    for name, x in inner.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(f"{name}/fed", code, x.shape))
    outputs = litert_runner.run(python, ferry.to_tflite(model), [[*arrays, *inner.values()]])
    for port, got, want in zip(model.graph.output, outputs, expected, strict=True):
        if port.name in names:
            assert abs(got.astype(int) - want).max() <= 1, f"{port.name} is more than a step off"


def check_case(python, case, is_sensitive):
    spec = json.loads((case / "case.json").read_text())
    path, runs = case / spec["model"], recorded(case, "input", spec)
    data, expected = ferry.to_tflite(path), recorded(case, "output", spec)
    assert "refuse" not in spec, "it was not refused"
    assert not custom_operators(data)
    if "QuantizeLinear" in spec.get("operators", ()) and path.suffix == ".onnx":
        check_layers(python, onnx.load(path), runs[0])
    is_tflite = path.suffix == ".tflite"
    is_kept = is_tflite and not custom_operators(path.read_bytes())
    # The default kernels round a .tflite in their own way, so they only have to run it.
    for kernels in (REFERENCE, DEFAULT):
        outputs, count = litert_runner.run(python, data, runs, kernels), len(expected[0])
        is_compared = not is_sensitive and (kernels == REFERENCE or not is_tflite)
        for turn, wanted in enumerate(expected if is_compared else ()):
            compare(outputs[turn * count : (turn + 1) * count], wanted, spec)
        if is_kept and kernels == REFERENCE:
            before = litert_runner.run(python, path.read_bytes(), runs)
            assert [x.tobytes() for x in outputs] == [x.tobytes() for x in before], "other bits"


def check_npu(python, case, vela):
    data = ferry.to_tflite(case / "model.onnx", integer_ports=True)
    assert not estimate(vela, data, "U55").cpu_operators, "Vela leaves operators on the CPU"


def check_node(python, case, constants):
    """With `constants`, every input but the first is a weight."""
    model, feeds, want = node_cases.prepared(case, constants)
    data = ferry.to_tflite(model)
    for kernels in (REFERENCE, DEFAULT):
        got = litert_runner.run(python, data, [list(feeds.values())], kernels)
        for y, expected in zip(got, want, strict=True):
            assert (y.dtype, y.shape) == (expected.dtype, expected.shape), f"{y.dtype}{y.shape}"
            rtol = max(case.rtol, 4e-3 * (y.dtype == np.float16))
            np.testing.assert_allclose(
                y, expected, rtol, max(case.atol, 1e-5 * (y.dtype.kind == "f"))
            )


def trials(arguments):
    for spec in sorted(x for folder in arguments.folders for x in folder.rglob("case.json")):
        yield spec.parent.name, check_case, spec.parent, spec.parent.name in arguments.sensitive
    for case in arguments.on_npu:
        yield f"{case.name} on a U55", check_npu, case, arguments.vela
    for case in [] if arguments.folders else node.collect_testcases():
        if arguments.filter in case.name and node_cases.is_passed_by_onnxruntime(case):
            yield case.name, check_node, case, False
            if len(case.model.graph.input) > 1:
                yield f"{case.name} with weights", check_node, case, True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("litert", help="an interpreter that has ai-edge-litert")
    parser.add_argument("folders", nargs="*", type=Path, help="cases, or folders of them")
    parser.add_argument(
        "--sensitive",
        nargs="*",
        default=[],
        help="QDQ cases that amplify one step beyond their tolerance, and are held only by layer",
    )
    parser.add_argument("--filter", default="", help="a part of the node tests' names")
    parser.add_argument("--vela", help="the command, for --on-npu")
    parser.add_argument(
        "--on-npu", nargs="*", default=[], type=Path, help="a U55 takes these whole"
    )
    parser.add_argument("--refusals", action="store_true", help="print those too")
    arguments, outcomes = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for name, check, *operands in trials(arguments):
        outcome, reason = "right", ""
        try:
            check(arguments.litert, *operands)
        except ferry.FerryError as error:
            outcome, reason = "wrong" if "fault of ours" in str(error) else "refused", error
        except (AssertionError, LiteRtError) as error:
            outcome, reason = "wrong", error
        outcomes[outcome] += 1
        if outcome == "wrong" or (reason and arguments.refusals):
            print(f"{name}: {outcome}: {' '.join(str(reason).split())[:400]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return int(not outcomes["right"] or outcomes["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
