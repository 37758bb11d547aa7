"""Another batch than the file's gives each item its own result, or is refused."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical, run
from tests.support.tflite_files import Graph, Tensor, fed, single

X = np.random.default_rng(0).integers(-9, 9, (3, 2, 3, 4)).astype(np.float32)
W = np.arange(8, dtype=np.float32).reshape(2, 4)
# Each is a chain of operators, with their further inputs and their options, and its meaning.
FREED = [
    ([("RESHAPE", [[1, 6, 4]], {})], X.reshape(3, 6, 4)),
    ([("RESHAPE", [[1, -1, 2]], {})], X.reshape(3, 12, 2)),
    ([("RESHAPE", [], {"new_shape": [1, 1, 24]})], X.reshape(3, 1, 24)),
    ([("FULLY_CONNECTED", [W], {}), ("RESHAPE", [[1, 12]], {})], (X @ W.T).reshape(3, 12)),
    (
        [
            ("TRANSPOSE", [[1, 0, 2, 3]], {}),
            ("RESHAPE", [[2, 12]], {}),
            ("RESHAPE", [[2, 1, 12]], {}),
        ],
        X.reshape(3, 2, 12).swapaxes(0, 1),
    ),
    ([("SQUEEZE", [], {"dims": [0]}), ("RESHAPE", [[1, 24]], {})], X.reshape(3, 24)),
    ([("SLICE", [[0, 1, 0, 0], [1, 1, 3, 2]], {})], X[:, 1:, :, :2]),
    ([("STRIDED_SLICE", [[0, 1], [1, 2], [1, 1]], {"shrink": 2})], X[:, 1]),
    (
        [("SUM", [[1]], {}), ("MUL", [W[0]], {}), ("RESHAPE", [[1, 12]], {})],
        (X.sum(1) * W[0]).reshape(3, 12),
    ),
]


def saved(folder, *chains, **declared):
    graph, x, outputs = Graph(), fed(X[:1], name="x", **declared), []
    for chain in chains:
        y = x
        for op, operands, options in chain:
            y = graph.add(op, y, *operands, out=Tensor("float32"), **options)
        outputs.append(y)
    return graph.returning(*outputs).save(folder / "m.tflite")


@pytest.mark.parametrize("batch", ["n", 3])
def test_reshapes_and_slices_keep_the_items_apart(tmp_path, batch):
    chains, wanted = zip(*FREED, strict=True)
    path, shapes = saved(tmp_path, *chains), {"x": [batch, 2, 3, 4]}
    model = ferry.convert(path, shapes)
    first = model.graph.output[0].type.tensor_type.shape.dim[0]
    assert (first.dim_param or first.dim_value) == batch
    assert_identical(run(model, X, route="portable"), list(wanted))
    path.write_bytes(ferry.to_tflite(path, shapes))
    assert_identical(run(ferry.convert(path), X, route="portable"), list(wanted))


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        ([("RESHAPE", [[6, 4]], {})], "merges the batch"),
        ([("MEAN", [[0, 1]], {})], r"\(MEAN\) computes along"),
        ([("RESHAPE", [[24]], {}), ("SOFTMAX", [], {"beta": 1})], r"\(SOFTMAX\) computes along"),
        ([("STRIDED_SLICE", [[0], [1], [1]], {"shrink": 1})], "computes along"),
        ([("CONCATENATION", [X[:1]], {"axis": 1})], "a tensor that has none"),
        ([("ADD", [X], {})], "broadcasts along"),
        ([("PAD", [[[1, 0], *[[0, 0]] * 3]], {})], "computes along"),
        ([("GATHER_ND", [[[0]]], {})], r"\(GATHER_ND\) is not known"),
        (
            [("SPACE_TO_BATCH_ND", [[2, 1], [[0, 0]] * 2], {}), ("RESHAPE", [[1, -1]], {})],
            "not known",
        ),
    ],
)
def test_what_would_mix_the_items_is_refused(tmp_path, chain, cause):
    with pytest.raises(ferry.FerryError, match=f"made for a batch of 1.*{cause}"):
        ferry.convert(saved(tmp_path, chain), {"x": ["n", 2, 3, 4]})


def test_the_batch_does_not_absorb_another_changed_size(tmp_path):
    with pytest.raises(ferry.FerryError, match="other sizes change too"):
        ferry.convert(saved(tmp_path, FREED[0][0]), {"x": ["n", 4, 3, 4]})


def test_an_axis_that_the_file_leaves_free_means_what_it_does_to_litert(tmp_path):
    chains = [("SUM", [[0]], {})], [("RESHAPE", [[1, -1]], {})]
    path = saved(tmp_path, *chains, fields={"signature": [-1, 2, 3, 4]})
    model = ferry.convert(path, {"x": ["n", 2, 3, 4]})
    assert_identical(run(model, X, route="portable"), [X.sum(0), X.reshape(1, -1)])


def test_a_written_transposed_convolution_states_the_new_batch(tmp_path):
    x, weights = fed(X[:1], name="x"), W.reshape(2, 1, 1, 4)
    graph = single("TRANSPOSE_CONV", [1, 2, 3, 2], weights, x, out=x.like(), stride_w=1, stride_h=1)
    data = ferry.to_tflite(graph.save(tmp_path / "m.tflite"), {"x": [3, 2, 3, 4]})
    assert np.int32([1, 2, 3, 2]).tobytes() not in data
    (tmp_path / "m.tflite").write_bytes(data)
    assert_identical(run(ferry.convert(tmp_path / "m.tflite"), X, route="portable"), [X @ W.T])


def test_a_batch_that_only_the_signature_leaves_free_counts_as_fixed(tmp_path):
    head = [("RESHAPE", [[1, 2, -1]], {}), ("STRIDED_SLICE", [[0, 0], [1, 1], [1, 1]], {})]
    declared, shapes = {"fields": {"signature": [-1, 2, 3, 4]}}, {"x": ["n", 2, 3, 4]}
    path = saved(tmp_path, [*head, ("RESHAPE", [[1, 3, 4]], {})], **declared)
    assert_identical(run(ferry.convert(path, shapes), X, route="portable"), [X[:, 0]])
    path = saved(tmp_path, [*head, ("RESHAPE", [[3, 4]], {})], **declared)
    with pytest.raises(ferry.FerryError, match="merges the batch"):
        ferry.convert(path, shapes)


def test_a_longer_first_axis_is_refused_if_it_is_fixed_behind_a_node_that_mixes_it(tmp_path):
    graph = single("CUMSUM", fed(X, name="x"), 0)
    graph.add("RESHAPE", *graph.outputs, [3, 24])
    with pytest.raises(ferry.FerryError, match=r"batch of 3.*\(CUMSUM\) computes along"):
        ferry.convert(graph.save(tmp_path / "m.tflite"), {"x": ["n", 2, 3, 4]})
