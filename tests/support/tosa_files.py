"""Writes `.tosa` files, and runs them."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

import onnx_ferry as ferry
from tests.support.flatbuffer_writer import serialized
from tests.support.running import assert_identical, run
from tests.support.tosa_codes import CHOICES, ELEMENTS, OPERATORS, TABLES

_ELEMENTS = {"bool": "BOOL", "int64": "INT48", "bfloat16": "BF16", "float16": "FP16"}
_DEFAULTS = {"nan_mode": "PROPAGATE", "rounding_mode": "SINGLE_ROUND"}


def element_of(array):
    name = array.dtype.name
    return _ELEMENTS.get(name, name.upper().replace("FLOAT", "FP"))


@dataclass
class Const:
    """An operand that the file holds; a bare array stands for an input."""

    array: np.ndarray
    element: str | None = None


def shape(*numbers):
    return Const(np.array(numbers, np.int64), "SHAPE")


def one(number, dtype):
    """A constant of one element, such as a zero point."""
    return Const(np.array([number]).astype(dtype))


@dataclass
class Block:
    """Each method returns the name of the tensor that it adds."""

    name: str = "main"
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    operators: list = field(default_factory=list)
    tensors: list = field(default_factory=list)
    shapes: list = field(default_factory=list)

    def tensor(self, like, element=None, **fields):
        code = ELEMENTS[element or element_of(like)]
        name = f"{self.name}{len(self.tensors)}"
        self.tensors.append({"name": name, "shape": like.shape, "type": code, **fields})
        return self.tensors[-1]["name"]

    def input(self, like, **fields):
        self.inputs.append(self.tensor(like, **fields))
        return self.inputs[-1]

    def operand(self, item):
        if isinstance(item, str):
            return item
        if not isinstance(item, Const):
            return self.input(item)
        data = packed(item.array, item.element or element_of(item.array))
        if item.element != "SHAPE":
            return self.add("CONST", out=self.tensor(item.array, item.element, data=data))
        name = f"{self.name}_shape{len(self.shapes)}"
        self.shapes.append({"name": name, "rank": item.array.size, "data": data})
        return self.add("CONST_SHAPE", out=name)

    def add(self, op, *operands, out, **attributes):
        """`out` is a tensor's name, an array like the result, or a list of those."""
        inputs = [self.operand(item) for item in operands]
        results = out if isinstance(out, list) else [out]
        outputs = [y if isinstance(y, str) else self.tensor(y) for y in results]
        values = {
            name: CHOICES[name][value] if name in CHOICES else value
            for name, value in (_DEFAULTS | attributes).items()
            if name in TABLES.get(op, ())
        }
        # An operator's attribute table has the operator's own code in the union.
        codes = {"op": OPERATORS[op], "attribute_type": OPERATORS[op]}
        self.operators.append(
            {**codes, "attribute": (op, values), "inputs": inputs, "outputs": outputs}
        )
        return outputs if isinstance(out, list) else outputs[0]

    def returning(self, *names):
        self.outputs = list(names)
        return self

    def table(self):
        tables = {"operators": "TosaOperator", "tensors": "TosaTensor", "shapes": "TosaShape"}
        lists = {key: [(table, x) for x in vars(self)[key]] for key, table in tables.items()}
        return "TosaBasicBlock", vars(self) | lists


def packed(array, element):
    if element == "INT4":
        nibbles = [number & 15 for number in array.ravel().tolist()] + [0]
        return bytes(
            low | high << 4 for low, high in zip(nibbles[::2], nibbles[1::2], strict=False)
        )
    if element == "INT48":
        return b"".join(n.to_bytes(6, "little", signed=True) for n in array.ravel().tolist())
    return array.tobytes()


def serialize(*blocks, version=(1, 0, 1, False), features=0):
    graph = {
        "version": ("Version", dict(zip(TABLES["Version"], version, strict=True))),
        "regions": [("TosaRegion", {"name": b.name, "blocks": [b.table()]}) for b in blocks],
        "compatibility": ("SerializationCompatibility", {"features": features}),
    }
    return serialized(TABLES, ("TosaGraph", graph), b"TOSA")


def convert_bytes(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tosa")
        path.write_bytes(data)
        return ferry.convert(path)


def convert(*blocks, **options):
    model = convert_bytes(serialize(*blocks, **options))
    onnx.checker.check_model(model, full_check=True)
    return model


def single(op, *operands, out, **attributes):
    """A block of one operator."""
    block = Block()
    return block.returning(*block.add(op, *operands, out=_listed(out), **attributes))


def evaluate(op, *operands, out, **attributes):
    """The results of one operator, which are declared to be like `out`."""
    arrays = [item for item in operands if not isinstance(item, Const)]
    return run(convert(single(op, *operands, out=out, **attributes)), *arrays, route="portable")


def check(op, *operands, out, tolerance=0, **attributes):
    """The operator gives `out`: bit for bit, or within a relative tolerance. NaNs are alike."""
    results = evaluate(op, *operands, out=out, **attributes)
    for got, want in zip(results, _listed(out), strict=True):
        assert_same(got, want, tolerance)


def assert_same(got, want, tolerance=0):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biu":
        assert_identical(got, want)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=tolerance)
    if not tolerance:
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def integers(dtype, *sizes, seed=0):
    """Over the type's whole range, starting with its limits."""
    limits = np.iinfo(dtype)
    x = np.random.default_rng(seed).integers(limits.min, limits.max, sizes, dtype, endpoint=True)
    x.flat[:2] = limits.min, limits.max
    return x


def floats(dtype, *sizes, seed=0):
    """Small multiples of 1/4, whose sums and products are exact in float32."""
    return (np.random.default_rng(seed).integers(-12, 13, sizes) / 4).astype(dtype)


def _listed(out):
    return out if isinstance(out, list) else [out]
