"""Models and outputs that tests/oracles/tfjs_layers.py recorded from TensorFlow.js and Keras 3."""

import contextlib
import copy
import gzip
import json
import os
import random
from pathlib import Path

import pytest

import onnx_ferry as ferry
from onnx_ferry.converters.tfjs.keras.config import snake_case
from onnx_ferry.converters.tfjs.keras.rules import LAYERS
from tests.support.tfjs_layers import check_case, classes_in, write_case

HERE = Path(__file__).parent
CASES = {
    f"{oracle}-{case['seed']}": case
    for oracle in ("tfjs", "keras")
    for case in json.loads(gzip.decompress((HERE / f"recorded_{oracle}.json.gz").read_bytes()))
}


@pytest.mark.parametrize("name", CASES)
def test_gives_what_the_oracle_gave(name, tmp_path):
    check_case(tmp_path, CASES[name])


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("keras")])
def test_gives_the_same_at_opset_13(name, tmp_path):
    check_case(tmp_path, CASES[name], opset=13)


def test_the_recordings_hold_every_class_that_computes():
    recorded = set().union(*map(classes_in, CASES.values()))
    vanishing = ("activity", "random", "spatial_dropout")
    assert {kind for kind in LAYERS if not snake_case(kind).startswith(vanishing)} <= recorded


def test_the_manual_lists_every_class():
    page = (HERE.parents[3] / "docs/tfjs-layers.md").read_text("utf-8")
    assert [kind for kind in LAYERS if f"`{kind}`" not in page] == []


def places(value):
    """Each container and key below `value`."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if not str(key).endswith(("_initializer", "_regularizer", "_constraint")):
            yield value, key
            if isinstance(item, (dict, list)):
                yield from places(item)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DAMAGED_MODELS", 60))))
def test_a_damaged_model_converts_or_is_refused(seed, tmp_path):
    draw = random.Random(seed)
    case = copy.deepcopy(draw.choice(list(CASES.values())))
    holder, key = draw.choice(list(places(case["document"]["modelTopology"])))
    odd = [
        None,
        True,
        -1,
        0,
        2,
        2**31 - 1,
        1e300,
        "",
        "same",
        [],
        {},
        [[1]],
        [0, 0],
        *sorted(LAYERS),
    ]
    holder[key] = draw.choice(odd if key == "class_name" else odd[:13])
    with contextlib.suppress(ferry.FerryError):
        assert ferry.convert(write_case(tmp_path, case)).graph.output
