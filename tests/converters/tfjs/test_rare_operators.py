"""What `recorded_models.py` can't hold, because TensorFlow.js fails on it or needs strings."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import run
from tests.support.tfjs_files import (
    GraphModel,
    assert_close,
    check,
    random,
    run_file,
    run_operator,
    tensor,
)


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("size", [1, 7, 16, 400])
def test_spectra(size, opset, tmp_path):
    g, x = GraphModel(), random(3, size)
    given = g.placeholder(np.float32, [-1, size])
    half, back = g.node("RFFT", given, [size]), g.node("IFFT", g.node("Complex", given, given))
    path = g.write(tmp_path, *(g.node(op, z) for z in (half, back) for op in ("Real", "Imag")))
    want = [f(z) for z in (np.fft.rfft(x), np.fft.ifft(x + 1j * x)) for f in (np.real, np.imag)]
    for got, expected in zip(run(ferry.convert(path, opset=opset), x), want, strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize("equation", ["...ij,jk->...ik", "b...j,jk->kb...", "aij , jk -> a"])
def test_einsum(equation):
    a, b = random(2, 3, 4), random(4, 5)
    check("Einsum", a, b, equation=equation, want=np.einsum(equation, a, b))


def test_random_equations():
    rng = np.random.default_rng(0)
    sizes = dict(zip("abcde", (2, 3, 1, 4, 2), strict=True))
    for _ in range(12):
        terms = [
            "".join(rng.permutation([*sizes])[: rng.integers(5)]) for _ in range(rng.integers(1, 4))
        ]
        letters = rng.permutation(sorted({*"".join(terms)}))
        equation = f"{','.join(terms)}->{''.join(letters[: rng.integers(4)])}"
        operands = [np.asarray(random(*(sizes[x] for x in term), 1)[..., 0]) for term in terms]
        check("Einsum", *operands, equation=equation, want=np.einsum(equation, *operands))


def test_segment_sums():
    x, ids = random(4, 2), tensor([0, 0, 2, 2])
    want = np.stack([x[0] + x[1], [0, 0], x[2] + x[3]])
    check("SegmentSum", x, ids, want=want)
    check("UnsortedSegmentSum", x, tensor([2, -1, 0, 3]), 4, want=[x[2], [0, 0], x[0], x[3]])


def test_of_many_updates_to_one_place_the_last_stays():
    at = np.random.default_rng(0).integers(0, 5, (50_000, 1), np.int32)
    want, updates = np.zeros((5, 4), np.float32), random(50_000, 4)
    want[at[:, 0]] = updates
    check("TensorScatterUpdate", np.zeros_like(want), at, updates, want=want)


def test_small_ones():
    x = tensor([[6, 5], [-1, 12]])
    check("BitwiseAnd", x, 12, want=x & 12)
    check("EnsureShape", x, want=x)
    check("Cumprod", np.zeros((0, 2), np.float32), 0, exclusive=True, want=np.zeros((0, 2)))


def test_splitting_into_a_list(tmp_path):
    g = GraphModel()
    parts = g.node("TensorListSplit", g.placeholder(np.float32, [6]), -1, [3, 3])
    path = g.write(tmp_path, g.node("TensorListStack", parts, -1))
    assert_close(run_file(path, random(6))[0], random(6).reshape(2, 3))


@pytest.mark.parametrize("by_resource", [False, True])
def test_a_table_that_the_initializer_fills(by_resource, tmp_path):
    g = GraphModel()
    table = g.node("HashTableV2", name="table")
    g.node("LookupTableImportV2", table, ["a", "b", "a"], [1, 2, 3])
    initializer, g.nodes = g.nodes, [] if by_resource else g.nodes[:1]
    words = g.placeholder(object, [-1])
    if by_resource:
        table = g.node("Placeholder", dtype={"type": "DT_RESOURCE"})
        g.inputs["captured"] = {"name": f"{table}:0", "resourceId": 7}
    made = {"outputs": {"table:0": {"name": "table:0", "resourceId": 7}}}
    path = g.write(
        tmp_path,
        g.node("LookupTableFindV2", table, words, -1),
        g.node("LookupTableSizeV2", table),
        edit=lambda d: d.update(modelInitializer={"node": initializer}, initializerSignature=made),
    )
    found, size = run_file(path, tensor(["b", "z", "a"]))
    assert (found.tolist(), size) == ([2, -1, 3], 2)


X = random(2, 2)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Einsum", [X, X], {"equation": "ij,jk"}, "no explicit equation"),
        ("Einsum", [X], {"equation": "aA->a"}, "each axis"),
        ("Einsum", [X], {"equation": "ij->ik"}, "must name the operands' axes"),
        ("Einsum", [X, random(3)], {"equation": "ij,j->i"}, "the axes 'j'"),
        ("MatrixBandPart", [X, -1, 0], {}, "must be equal"),
        ("RFFT", [X, [2]], {}, "needs a tensor, got a complex tensor"),
        ("Real", [X.astype(np.complex64)], {}, "an input can't be complex"),
        ("HashTableV2", [], {}, "filled exactly once"),
        ("ScatterNd", [[[-1]], tensor([1.0]), [2]], {}, "must not be negative"),
        ("TensorListSplit", [X, -1, [2, 0]], {}, "one shape"),
    ],
)
def test_refusals(op, operands, attributes, message):
    with pytest.raises(ferry.FerryError, match=message):
        run_operator(op, *operands, **attributes)
