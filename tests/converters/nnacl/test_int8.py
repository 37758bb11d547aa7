"""int8 nodes against the outputs that MindSpore Lite 2.0.0 gave for them."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.converters.nnacl.cases.int8 import CASES, RECORDING, Draw, drawn, node, window
from tests.support.ms_cases import Stored
from tests.support.ms_writer import channels
from tests.support.running import assert_identical, run
from tests.support.standard_models import op_types

NEED_FIXED_SIZES = {"mean", "mean_of_image"}


@pytest.fixture
def convert(tmp_path):
    def function(case, dynamic=False, **options):
        return ferry.convert(case.save(tmp_path / "model.ms", dynamic), **options)

    return function


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [(name, False) for name in CASES] + [(x, True) for x in CASES if x not in NEED_FIXED_SIZES],
)
def test_every_bit_is_the_recorded_one(name, dynamic, convert):
    case = drawn(name)
    with np.load(RECORDING) as arrays:
        want = [arrays[f"{name}.{index}"] for index in range(len(case.results))]
    assert_identical(run(convert(case, dynamic), *case.feeds, route="portable"), want)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("outputs", "group"), [(9, 1), (6, 6)])
def test_transposed_convolutions_that_the_runtime_corrupts(outputs, group, seed, convert):
    d = Draw("corrupt", seed)
    operands = [d.tensor(2, 4, 5, 6), *d.layer((6, 3, 4, outputs // group), outputs)]
    attributes = window(d, [3, 4], [2, 3], [1 + seed % 2] * 2, 6, outputs, group)
    case = node("Conv2dTransposeFusion", operands, d.result(0.3), **attributes)
    (got,), (close,) = (
        run(convert(case, qdq=qdq), *case.feeds, route="portable") for qdq in (False, True)
    )
    assert np.abs(got.astype(int) - close).max() <= 1 < len(np.unique(got))


def test_a_multiplier_that_the_runtime_corrupts_converts_only_as_qdq(convert):
    case = drawn("conv")
    want = run(convert(case, qdq=True), *case.feeds, route="portable")
    case.operands[0].fields["quant"][0][1]["multiplier"] = 0
    with pytest.raises(ferry.FerryError, match=r"single-precision multiplier.*--qdq"):
        convert(case)
    assert_identical(run(convert(case, qdq=True), *case.feeds, route="portable"), want)


def test_a_large_average_does_not_overflow(convert):
    x = Stored(np.full((1, 40, 40, 16), 120, np.int8), quant=channels(0.1, 3))
    case = node("AvgPoolFusion", [x], x, global_=True)
    assert_identical(run(convert(case), x.array, route="portable"), [x.array[:, :1, :1]])


def test_a_mean_over_open_sizes_stays_close(convert):
    case = drawn("mean_of_image")
    model = convert(case, dynamic=True)
    assert "QuantizeLinear" in op_types(model.graph)
    (close,), (exact,) = (run(x, *case.feeds, route="portable") for x in (model, convert(case)))
    assert np.abs(close.astype(int) - exact).max() <= 1


def test_qdq_has_the_sigmoid_entry_that_the_runtime_lacks(convert):
    x = Stored(np.int8([126, 127]), quant=channels(0.1))
    case = node(
        "Activation", [x], Stored(x.array, quant=channels(1 / 256, -128)), activation_type=2
    )
    results = [run(convert(case, qdq=qdq), x.array, route="portable")[0] for qdq in (False, True)]
    assert np.array(results).tolist() == [[127, 0], [127, 127]]
