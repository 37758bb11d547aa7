"""A small model that names large numbers gives a small file, or is refused before it grows."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.converters.tosa.writer import reductions
from onnx_ferry.graphs.decompositions import allowance
from tests.support.tosa_target import model_of, normal

CONSTANTS = {
    "many": [10**5],
    "few": [3],
    "endless": 10**18,
    "w": normal(1, 4, 1),
    "pair": normal(2),
    "wider": np.float32([1, 1, 1, 2e8]),
    "narrower": np.float32([1, 1, 1, 2e-8]),
}


def write(nodes, **shapes):
    inputs = {name: np.broadcast_to(np.float32(0), shape) for name, shape in shapes.items()}
    return ferry.to_tosa(model_of(nodes, inputs, CONSTANTS))


@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ("y, i = TopK(x, many)", {"x": [10**6]}),
        ("y = LSTM<hidden_size=1>(x, w, w)", {"x": [10**7, 1, 1]}),
        ('y = Resize(x, "", wider)', {"x": [1, 1, 1, 2]}),
        ('y = Resize<mode="linear",antialias=1>(x, "", narrower)', {"x": [1, 1, 1, 10**8]}),
        ("y = MaxPool<kernel_shape=[1000000],dilations=[2]>(x)", {"x": [1, 1, 10**7]}),
        ("y = LRN<size=10000001>(x)", {"x": [1, 4, 2, 2]}),
        ("y = Conv<group=1000000>(x, k)", {"x": [1, 2 * 10**6, 1, 1], "k": [10**6, 2, 1, 1]}),
        ("y = DFT(x)", {"x": [1, 10**6, 1]}),
    ],
)
def test_what_would_be_spelled_out_is_refused(nodes, shapes):
    with pytest.raises(ferry.FerryError, match=r"node 'y': .* may grow by at most 65536 nodes"):
        write(nodes, **shapes)


def test_a_sequence_of_very_many_parts_is_refused():
    with pytest.raises(ferry.FerryError, match="may grow by at most"):
        write("s = SplitToSequence(x) y = ConcatFromSequence<axis=0>(s)", x=[10**8])


def test_all_nodes_share_the_allowance(monkeypatch):
    monkeypatch.setattr(allowance, "MAX_NODES", 50)
    write("y, i = TopK(x, few)", x=[9])
    with pytest.raises(ferry.FerryError, match="node 'y': TopK: its 3 results"):
        write("a, i = TopK(x, few) y, j = TopK<largest=0>(a, few)", x=[9])


@pytest.mark.parametrize("nodes", ["y = Trilu(x)", "y = Hardmax(x)"])
def test_positions_are_counted_in_the_file(nodes):
    assert len(write(nodes, x=[20_000, 20_000])) < 10**5


@pytest.mark.parametrize(
    ("nodes", "shape"), [("y = Trilu(x)", [10**6] * 2), ("y = OneHot(x, endless, pair)", [1])]
)
def test_a_huge_tensor(nodes, shape):
    with pytest.raises(ferry.FerryError, match="node 'y': a TOSA tensor has less than 2 GB"):
        write(nodes, x=shape)


def test_a_fault_in_a_rule_is_a_refusal_too(monkeypatch):
    monkeypatch.setattr(reductions, "reduced_axes", lambda *_: 1 / 0)
    with pytest.raises(ferry.FerryError, match="a fault of ours: ZeroDivisionError"):
        write("y = ReduceMax(x)", x=[2])
