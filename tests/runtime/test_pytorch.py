"""A user's operator on PyTorch's tensors, in autograd and under `from_torch`."""

import subprocess
import sys

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.pytorch import as_array, export, torch
from tests.support.running import assert_identical, open_session, run_session


def define(function, shape=lambda x, *_, **__: (x.dtype, x.shape), **options):
    return ferry.operator(domain="test.torch", shape=shape, compile=False, **options)(function)


def affine(x, scale=None, bias=None, *, gain: float = 1):
    y = x * gain if scale is None else x * gain * scale
    return (y if bias is None else y + bias).astype(x.dtype)


def affine_gradient(x, scale, bias, y, dy, *, gain):
    return (dy * gain, None, dy) if scale is None else (dy * gain * scale, dy * gain * x, dy)


def joined(*parts):
    return np.concatenate(parts)


def positive(x):
    return x[x > 0], (x > 0).sum()


def first(x, *, count: int):
    return x[:count]


def lookup(places, *, table: np.ndarray):
    return table[places]


def rows(places, *, table):
    return table.dtype, (*places.shape, *table.shape[1:])


AFFINE = define(affine, gradient=affine_gradient)
JOINED = define(joined, lambda *x: (x[0].dtype, (sum(y.shape[0] for y in x), x[0].shape[1])))
POSITIVE = define(positive, lambda x: [(x.dtype, [None]), (np.int64, [])])
FIRST = define(first, lambda x, count: (x.dtype, (min(x.shape[0], count), *x.shape[1:])))
LOOKUP = define(lookup, rows)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.bool])
def test_tensors_give_tensors_of_their_own(dtype):
    x = torch.arange(6).reshape(2, 3).to(dtype).T
    assert_identical([as_array(JOINED(x, x[:1]))], [as_array(torch.cat([x, x[:1]]))])
    values, count = POSITIVE(x)
    assert (values.dtype, count.tolist()) == (dtype, 5)
    FIRST(x, count=9).zero_()
    assert x.any()


def test_an_older_definition_keeps_its_meaning():
    def same(x):
        return x

    old, x = define(same), torch.ones(1)

    def same(x):
        return -x

    assert (old(x).item(), define(same)(x).item(), old(x).item()) == (1, -1, 1)


def test_autograd_uses_the_gradient():
    x, scale, bias = (torch.full((2,), n, requires_grad=True) for n in (2.0, 3.0, 5.0))
    (AFFINE(x, scale, gain=0.5) + AFFINE(x, bias=bias) * 7).sum().backward()
    assert [t.grad.tolist() for t in (x, scale, bias)] == [[8.5] * 2, [1] * 2, [7] * 2]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_gradients_pass_integers_and_tensor_attributes_by(dtype):
    def masked(x, mask, *, gains: list[np.ndarray]):
        return x * mask.astype(x.dtype) * gains[1], mask.sum()

    def gradient(x, mask, y, count, dy, _, *, gains):
        return dy * mask.astype(x.dtype) * gains[1], None

    op = define(masked, lambda x, *_, **__: [(x.dtype, x.shape), (np.int64, [])], gradient=gradient)
    x, gain = torch.ones(2, dtype=dtype, requires_grad=True), torch.ones(2, dtype=dtype)
    for total in (3, 12):  # The attribute changes in place.
        op(x, torch.tensor([True, False]), gains=[0, gain.mul_(3)])[0].sum().backward()
        assert x.grad.tolist() == [total, 0]


def test_a_missing_gradient_is_an_error():
    x = torch.ones(2, 1, requires_grad=True)
    with pytest.raises(ferry.FerryError, match="joined has no gradient"):
        JOINED(x, x).sum().backward()
    (slope,) = torch.autograd.grad(AFFINE(x, x).sum(), x, create_graph=True)
    with pytest.raises(ferry.FerryError, match="no second derivative"):
        slope.sum().backward()
    find = define(lookup, rows, gradient=lambda *_, table: None)
    with pytest.raises(ferry.FerryError, match="attribute gets no gradient"):
        find(torch.tensor([0]), table=x).sum().backward()
    dual = torch.autograd.forward_ad
    with dual.dual_level(), pytest.raises(ferry.FerryError, match="forward mode"):
        AFFINE(torch._make_dual(x, x, level=0))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, -2.0, 3.0]))
        self.register_buffer("table", torch.arange(6.0).reshape(2, 3))

    def forward(self, x):
        y = AFFINE(x, bias=x * AFFINE(self.weight, 2.0), gain=0.25)
        both = JOINED(y, FIRST(x, count=3), LOOKUP((x[:, 0] > 0).long(), table=self.table))
        values, count = POSITIVE(both)
        fixed = LOOKUP(count % 2, table=np.float32([4, 5]))
        twice = JOINED(x, x)
        fixed = torch.cond(count > 4, lambda x: AFFINE(x, gain=3), torch.neg, (fixed,))
        return (
            twice.reshape(2, x.shape[0], 3),
            values / values.shape[0],
            fixed,
            AFFINE(x, x.shape[0]),
        )


def test_calls_become_nodes_for_any_size():
    torch.manual_seed(0)
    net = Net().eval()
    model = ferry.from_torch(net, torch.randn(4, 3), dynamic_shapes={"x": {0: "n"}})
    ours = [node for node in model.graph.node if node.domain == "test.torch"]
    assert sorted(node.op_type for node in ours) == sorted(
        ["affine"] * 3 + ["joined", "lookup"] * 2 + ["first", "positive"]
    )
    for route in ("direct", "pyop"):
        session = open_session(model, route)
        for x in (torch.randn(size, 3) for size in (1, 2, 7)):
            for got, want in zip(run_session(session, [x.numpy()]), net(x), strict=True):
                np.testing.assert_allclose(got, as_array(want), rtol=1e-6, strict=True)


def test_what_can_be_no_node_is_refused():
    with pytest.raises(ferry.FerryError, match=r"test_pytorch.py.*attribute is not a constant"):
        export(lambda x: LOOKUP(x, table=x), torch.zeros(2, dtype=torch.int64))
    with pytest.raises(ferry.FerryError, match="joined: PyTorch has no tensors of strings"):
        define(joined, lambda *x: (str, []))(torch.ones(1))


def test_pytorch_is_not_imported_for_arrays():
    code = """
import sys, onnx_ferry as ferry
@ferry.operator(domain="acme", shape=lambda x: (x.dtype, x.shape), compile=False)
def same(x): return x
assert same([1]) == 1 and "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
