"""Writes `.tosa` files, and runs them."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import flatbuffers
import numpy as np
import onnx

import onnx_ferry as ferry
from onnx_ferry.converters.tosa import schema
from tests.support.running import assert_identical, run

_ELEMENTS = {"bool": "BOOL", "int64": "INT48", "bfloat16": "BF16", "float16": "FP16"}
_SCALARS = {"bool": "Bool", "u8": "Uint8", "i32": "Int32", "u32": "Uint32", "u64": "Uint64"}
_TENSOR = schema.TENSOR.replace(" _ ", " data:u8[] ")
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
        code = schema.ELEMENTS.index(element or element_of(like))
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
        code, layout = schema.OPERATORS.index(op), schema.ATTRIBUTES.get(op, "")
        values = {
            name: schema.ENUMERATIONS[name].index(value) if name in schema.ENUMERATIONS else value
            for name, value in (_DEFAULTS | attributes).items()
        }
        ports = {"inputs": inputs, "outputs": outputs}
        self.operators.append(
            {"op": code, "attribute_type": code, "attribute": (layout, values), **ports}
        )
        return outputs if isinstance(out, list) else outputs[0]

    def returning(self, *names):
        self.outputs = list(names)
        return self

    def table(self):
        layouts = {
            "operators": schema.OPERATOR,
            "tensors": _TENSOR,
            "shapes": f"{schema.SHAPE} data:u8[]",
        }
        lists = {key: [(layout, x) for x in vars(self)[key]] for key, layout in layouts.items()}
        return schema.BLOCK, vars(self) | lists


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
        "version": (
            schema.VERSION,
            dict(zip(["major", "minor", "patch", "draft"], version, strict=True)),
        ),
        "regions": [(schema.REGION, {"name": b.name, "blocks": [b.table()]}) for b in blocks],
        "compatibility": ("_ features:u64", {"features": features}),
    }
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)
    builder.Finish(_table(builder, schema.GRAPH, graph), b"TOSA")
    return bytes(builder.Output())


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


def _table(builder, layout, values):
    fields = [entry.partition("=")[0].partition(":") for entry in layout.split()]
    written = [
        (slot, kind, _payload(builder, kind, values[name]))
        for slot, (name, _, kind) in enumerate(fields)
        if name in values
    ]
    builder.StartObject(len(fields))
    for slot, kind, payload in written:
        getattr(builder, f"Prepend{_SCALARS.get(kind, 'UOffsetTRelative')}Slot")(slot, payload, 0)
    return builder.EndObject()


def _payload(builder, kind, value):
    """A scalar itself, or else the offset at which the value is now written."""
    match kind:
        case "str":
            return builder.CreateString(value)
        case "table":
            return _table(builder, *value)
        case "u8[]":
            return builder.CreateByteVector(value)
        case "i32[]":
            return builder.CreateNumpyVector(np.array(value, np.int32))
        case "str[]" | "table[]":
            offsets = [_payload(builder, kind[:-2], item) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
    return value
