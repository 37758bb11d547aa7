"""A Loop whose body has become one kernel, as a launch of `ops.kernels.repeat`."""

import math
from typing import Final

from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.fused_layouts import CARRIED, REPEAT, TURN
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.settings import as_count

_KERNEL: Final = Staged("onnx_ferry.ops.kernels.repeat")
_MOST_BYTES: Final = 1 << 14
"""Of a turn's results. Larger turns outweigh onnxruntime's cost for one, and may want threads."""
_ALIGNMENT: Final = 64
_MOST_WORK: Final = 1 << 28
"""In elements read and written. A kernel can't see `RunOptions.terminate`, so it must end soon."""
_NODE_WORK: Final = 64


def fuse_loops(plan: Plan) -> None:
    for node in plan.nodes():
        is_loop = node.op_type == "Loop" and len(node.bodies) == 1 and len(node.inputs) >= 2
        if is_loop and (kernel := _repeat(plan, node, node.bodies[0])):
            plan.replace([node], [kernel])


def _repeat(plan: Plan, loop: Node, body: Plan) -> Node | None:
    turns, states = as_count(plan.constant(loop.inputs[0])), len(loop.inputs) - 2
    kernels = [node for node in body.nodes() if node.op_type != "Identity"]
    if not turns or not plan.trusts_sizes or len(kernels) != 1 or not kernels[0].launch:
        return None
    if _KERNEL in kernels[0].launch.codes or turns * _work(body, kernels[0]) > _MOST_WORK:
        return None
    if (len(body.inputs), len(body.outputs)) != (2 + states, 1 + len(loop.outputs)):
        return None
    (kernel,), (condition, *given) = kernels, (_origin(body, name) for name in body.outputs)
    if (
        not (_is_true(plan, loop.inputs[1]) or not loop.inputs[1])
        or body.inputs[1] in kernel.inputs
    ):
        return None
    if not (_is_true(body, condition) or condition == body.inputs[1]):
        return None
    if body.inputs[0] in kernel.inputs and body.shape(body.inputs[0]) != ():
        return None
    shapes = {x: shape for x in kernel.outputs if (shape := static(body.shape(x))) is not None}
    if len(shapes) < len(kernel.outputs) or not shapes.keys() >= {*given} or "" in loop.outputs:
        return None
    if any(
        plan.types.get(x) != body.types[y] for x, y in zip(loop.inputs[2:], given, strict=False)
    ):
        return None

    places: dict[str, tuple[int, int]] = {}
    total = 0
    for name, shape in shapes.items():
        places[name] = total, (size := math.prod(shape) * body.types[name].dtype.itemsize)
        total += size + -size % _ALIGNMENT
    results = [(name, shapes[name]) for name in kernel.outputs]
    results += [(x, (turns,) * (i >= states) + shapes[x]) for i, x in enumerate(given)]
    stated = [plan.types.get(name) for name in loop.outputs]
    if total > _MOST_BYTES or [x and x.dtype for x in stated] != [
        body.types[x].dtype for x in given
    ]:
        return None

    inputs, words = loop.inputs[2:], []
    for name in kernel.inputs:
        if name in body.inputs:
            words.append(TURN if name == body.inputs[0] else body.inputs.index(name) - 2)
            continue
        if name not in plan.types:  # A constant of the body's own.
            if (array := body.constant(name)) is None:
                return None
            name = plan.add_constant(array)
        words.append(len(inputs))
        inputs.append(name)
    start = len(words) + (REPEAT.itemsize + len(results) * CARRIED.itemsize) // 8
    sizes: list[int] = []
    for name, shape in results:
        words += *places[name], start + len(sizes)
        sizes += len(shape), *shape
    assert kernel.launch
    header = turns, states, total, len(kernel.inputs), len(kernel.outputs), start + len(sizes)
    launch = Launch(
        _KERNEL, (*header, *words, *sizes, *kernel.launch.parameters), kernel.launch.codes
    )
    return Node("Sequence", inputs, loop.outputs, launch=launch, parts=[loop, kernel])


def _work(body: Plan, node: Node) -> int:
    tensors = (body.types[name] for name in (*node.inputs, *node.outputs) if name in body.types)
    own = _NODE_WORK + sum(_MOST_WORK if x.size is None else x.size for x in tensors)
    return own + sum(_work(body, part) for part in node.parts if part.launch or part.operator)


def _origin(body: Plan, name: str) -> str:
    while (node := body.producer(name)) and node.op_type == "Identity":
        name = node.inputs[0]
    return name


def _is_true(plan: Plan, name: str) -> bool:
    return (flag := plan.constant(name)) is not None and flag.size == 1 and bool(flag.item())
