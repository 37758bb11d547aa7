"""Seeded models as exporters and editors leave them, built without the product's builder."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BATCH = "batch"
_UNARY = ("Abs", "HardSigmoid", "LeakyRelu", "Neg", "Relu", "Relu", "Sigmoid", "Tanh")
_BINARY = ("Add", "Add", "Add", "Max", "Min", "Mul", "Sub")


class Tensor(NamedTuple):
    name: str
    shape: tuple
    """The true one. Only its first size may be `BATCH`."""


class Drawing:
    """One graph. Every node is continuous, so rounding in another order moves a result little."""

    def __init__(self, random, opset, values, numbers=None, depth=0):
        self.random, self.opset, self.values, self.depth = random, opset, list(values), depth
        self.numbers = numbers or itertools.count()
        self.nodes, self.weights, self.results = [], [], []

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share):
        return self.random.random() < share

    def constant(self, array, name=None):
        name = name or f"t{next(self.numbers)}"
        tensor = numpy_helper.from_array(np.asarray(array), name)
        self.weights.append(tensor)
        return Tensor(name, np.shape(array))

    def weight(self, shape, terms=1, name=None):
        return self.constant(np.float32(self.random.normal(size=shape) / math.sqrt(terms)), name)

    def add(self, op_type, inputs, shape, **attributes):
        y = Tensor(f"t{next(self.numbers)}", tuple(shape))
        names = [x.name if x else "" for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [y.name], **attributes))
        self.results.append(y)
        return y

    def grow(self, count):
        steps = [self.unary] * 3 + [self.binary] * 3 + [self.rejoin] * 3 + [self.layer] * 2
        steps += [self.reshape, self.reduce, self.softmax, self.resample, self.transpose]
        steps += [self.branch, self.loop] * (self.depth < 2)
        for _ in range(count):
            x = self.values[-1] if self.chance(0.7) else self.pick(self.values)
            self.values.append(self.pick(steps)(x))

    def unary(self, x):
        return self.add(self.pick(_UNARY), [x], x.shape)

    def binary(self, x):
        earlier = [y for y in self.values if _broadcasts(y.shape, x.shape)]
        if self.chance(0.7):
            other = self.pick(earlier)
        else:
            other = self.weight([self.pick((size, 1)) for size in x.shape[1:]])
        return self.add(self.pick(_BINARY), self.pick(([x, other], [other, x])), x.shape)

    def layer(self, x):
        """It keeps the shape."""
        if len(x.shape) != 4:
            return self.add("MatMul", [x, self.weight([x.shape[-1]] * 2, x.shape[-1])], x.shape)
        channels, size = x.shape[1], self.pick((1, 3))
        group = self.pick((1, 1, channels))
        weights = self.weight([channels, channels // group, size, size], channels * size * size)
        bias = [self.weight([channels])] if self.chance(0.5) else []
        return self.add("Conv", [x, weights, *bias], x.shape, group=group, pads=[size // 2] * 4)

    def rejoin(self, x):
        sides = [x, self.pick([y for y in self.values if y.shape == x.shape])]
        for _ in range(self.pick((2, 3, 4))):
            index = self.pick((0, 1))
            sides[index] = self.pick((self.layer, self.layer, self.unary))(sides[index])
        return self.add(self.pick(_BINARY), sides, x.shape)

    def reshape(self, x):
        first, kept = x.shape[0], x.shape[0] == BATCH or self.chance(0.5)
        size = math.prod(x.shape[kept:])
        last = self.pick([n for n in range(1, 65) if size % n == 0])
        shape = (first,) * kept + (size // last, last)
        target = [-1 if shape[0] == BATCH or self.chance(0.3) else shape[0], *shape[1:]]
        return self.add("Reshape", [x, self.constant(np.int64(target))], shape)

    def transpose(self, x):
        perm = [0, *self.random.permutation(range(1, len(x.shape))).tolist()]
        return self.add("Transpose", [x], [x.shape[axis] for axis in perm], perm=perm)

    def reduce(self, x):
        """Subtracted from its input, so that the graph goes on at full size."""
        axes = sorted({self.pick(range(1, len(x.shape))) for _ in range(2)})
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        op_type = self.pick(("ReduceMax", "ReduceMean"))
        if self.opset >= 18:
            y = self.add(op_type, [x, self.constant(np.int64(axes))], shape)
        else:
            y = self.add(op_type, [x], shape, axes=axes)
        return self.add("Sub", [x, y], x.shape)

    def softmax(self, x):
        return self.add("Softmax", [x], x.shape, axis=self.pick((-1, -1, 1)))

    def resample(self, x):
        if len(x.shape) != 4 or not all(4 <= size <= 30 for size in x.shape[2:]):
            return self.unary(x)
        if self.chance(0.5):
            shape = (*x.shape[:2], *((size + 1) // 2 for size in x.shape[2:]))
            window = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
            return self.add(self.pick(("AveragePool", "MaxPool")), [x], shape, **window)
        scale = np.float32(self.pick((0.7, 0.9, 1.3, 2)))
        shape = (*x.shape[:2], *(int(np.float32(size) * scale) for size in x.shape[2:]))
        scales = self.constant(np.float32([1, 1, scale, scale]))
        return self.add("Resize", [x, self.constant(np.float32([])), scales], shape, mode="linear")

    def branch(self, x):
        """The two branches number their tensors alike."""
        start, bodies = next(self.numbers), {}
        for key in ("then_branch", "else_branch"):
            inner, y = self.body(x, itertools.count(start * 1000 + 1000))
            bodies[key] = inner.graph([], [y])
        return self.add("If", [Tensor("flag", ())], x.shape, **bodies)

    def loop(self, x):
        """Its state may hide a tensor outside."""
        state = Tensor(self.pick((self.pick(self.values).name, f"t{next(self.numbers)}")), x.shape)
        inner, y = self.body(state, self.numbers)
        body = inner.graph([state], [inner.add("Tanh", [y], y.shape)])
        body.input.insert(0, helper.make_tensor_value_info("turn", TensorProto.INT64, []))
        body.input.insert(1, helper.make_tensor_value_info("go", TensorProto.BOOL, []))
        body.output.insert(0, body.input[1])
        turns = self.constant(np.int64(self.pick((1, 3, 5))))
        return self.add("Loop", [turns, None, x], x.shape, body=body)

    def body(self, x, numbers):
        """A subgraph from `x` to a tensor of its shape. Its first weight hides one from outside."""
        hidden = self.pick([item.name for item in self.weights if item.name != x.name] or [None])
        visible = [y for y in self.values if y.name not in (hidden, x.name)]
        inner = Drawing(self.random, self.opset, [*visible, x], numbers, self.depth + 1)
        inner.values.append(inner.add("Mul", [x, inner.weight(x.shape[-1:], 1, hidden)], x.shape))
        inner.grow(self.pick((0, 1, 3)))
        return inner, inner.unary([y for y in inner.values if y.shape == x.shape][-1])

    def graph(self, inputs, outputs):
        """With true value_info on all its tensors."""
        inner = [x for x in self.results if x not in outputs]
        infos = [[_value_info(x) for x in group] for group in (inputs, outputs, inner)]
        return helper.make_graph(self.nodes, "g", *infos[:2], self.weights, value_info=infos[2])


def draw(seed):
    """A model with true value_info, and feeds for it."""
    random = np.random.default_rng(seed)
    batch = (1, BATCH, 2)[seed % 3]
    sizes = ((8, 10, 10), (8, 30, 16), (40, 32), (64,))[seed % 4]
    inputs = [Tensor(name, (batch, *sizes)) for name in ("x", "z")]
    drawing = Drawing(random, int(random.choice([11, 13, 18, 21])), inputs)
    drawing.grow(10)
    last, others = drawing.results[-1], drawing.results[:-1]
    graph = drawing.graph(inputs, [*(x for x in others if drawing.chance(0.15)), last])
    graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    imports = [helper.make_opsetid("", drawing.opset)]
    feeds = [
        {x.name: np.float32(random.normal(size=(count, *sizes))) for x in inputs}
        | {"flag": np.array(flag)}
        for flag, count in zip(
            (True, False), (3, 1) if batch == BATCH else (batch, batch), strict=True
        )
    ]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def _forget_all(graph, random):
    del graph.value_info[:]
    for port in graph.output:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.ClearField("shape")


def _forget_ranks(graph, random):
    _forget_all(graph, random)
    for port in graph.input:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.ClearField("shape")


def _forget_some(graph, random):
    for index in reversed(range(len(graph.value_info))):
        if random.random() < 0.3:
            del graph.value_info[index]


def _rename_sizes(graph, random):
    for dim in _some_dims(graph, random):
        dim.dim_param = (BATCH, BATCH, "?", "n")[random.integers(4)]


def _change_sizes(graph, random):
    for dim in _some_dims(graph, random):
        dim.dim_value = (1, 3, 2 * dim.dim_value, -1)[random.integers(4)]


ANNOTATIONS = {
    "true": lambda graph, random: None,
    "missing": _forget_all,
    "missing for inputs too": _forget_ranks,
    "partly missing": _forget_some,
    "symbolic": _rename_sizes,
    "untrue": _change_sizes,
}


def reannotated(model, kind, seed):
    copy, random = (
        onnx.ModelProto.FromString(model.SerializeToString()),
        np.random.default_rng(seed),
    )
    pending = [copy.graph]
    while pending:
        ANNOTATIONS[kind](graph := pending.pop(), random)
        pending += [item.g for node in graph.node for item in node.attribute if item.HasField("g")]
    return copy


def _some_dims(graph, random):
    dims = (dim for x in graph.value_info for dim in x.type.tensor_type.shape.dim)
    return [dim for dim in dims if random.random() < 0.2]


def _value_info(x):
    return helper.make_tensor_value_info(x.name, TensorProto.FLOAT, x.shape)


def _broadcasts(shape, target):
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)
