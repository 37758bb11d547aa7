"""One-node `.ms` models, each with the answer that NumPy gives."""

from dataclasses import dataclass

import numpy as np
import onnx

import onnx_ferry as ferry
from tests.support.ms_writer import MsFile
from tests.support.running import run

RELU, RELU6 = 1, 3
SAME, VALID = 1, 2


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 2, shape).astype(np.float32)


def ints(*shape, low=-9, high=10, seed=0, dtype=np.int32):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


class Stored:
    """An array, and the fields of its tensor in the file."""

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields


@dataclass
class Case:
    op: str
    operands: list
    results: list
    attributes: dict
    fed: list
    """The positions of the operands that are the model's inputs; the others are constants."""
    version: str

    @property
    def feeds(self):
        return [self.operands[position].array for position in self.fed]

    def save(self, path, dynamic=False):
        """With `dynamic`, an input's sizes before its last are left open."""
        file = MsFile(self.version)

        def add(position, x):
            if position not in self.fed:
                return file.constant(x.array, **x.fields)
            dims = [-1 if dynamic else size for size in x.array.shape[:-1]]
            return file.input(x.array.dtype, [*dims, *x.array.shape[-1:]], **x.fields)

        inputs = [add(*item) for item in enumerate(self.operands)]
        outputs = [file.tensor(y.array.dtype, y.array.shape, **y.fields) for y in self.results]
        return file.save(path, file.node(self.op, inputs, outputs, **self.attributes))

    def check(self, folder, dynamic=False, qdq=False):
        model = ferry.convert(self.save(folder / "model.ms", dynamic), qdq=qdq)
        onnx.checker.check_model(model, full_check=True)
        for got, want in zip(run(model, *self.feeds, route="portable"), self.results, strict=True):
            self.compare(got, want)

    @staticmethod
    def compare(got, want, tolerance=1e-5):
        assert (got.dtype, got.shape) == (want.array.dtype, want.array.shape)
        bound = 1 if "quant" in want.fields else 0
        if got.dtype.kind == "f":
            sizes = np.abs(want.array.astype(float))
            bound = tolerance * sizes.max(initial=0, where=sizes < 1e30)
        np.testing.assert_allclose(got.astype(float), want.array.astype(float), rtol=0, atol=bound)


def case(op, operands, want, fed=1, version="", **attributes):
    """`want` is an array or a list of them; float64 stands for float32, and int64 for int32.

    `fed` lists the model's inputs among the operands, or says how many of the first they are.
    """

    def narrowed(y):
        return y.astype({"float64": "f4", "int64": "i4"}.get(y.dtype.name, y.dtype))

    results = [
        y if isinstance(y, Stored) else Stored(narrowed(np.asarray(y)))
        for y in (want if isinstance(want, list) else [want])
    ]
    operands = [x if isinstance(x, Stored) else Stored(x) for x in operands]
    fed = fed if isinstance(fed, list) else [*range(fed)]
    return Case(op, operands, results, attributes, fed, version)
