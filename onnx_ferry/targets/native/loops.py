"""A Loop whose body has become one kernel, as a launch of `ops.kernels.repeat`."""

from typing import Final

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import bodies_of, original
from onnx_ferry.graphs.rewriting.propagation import fixed_turns
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.fused_layouts import CARRIED, REPEAT, TURN
from onnx_ferry.targets.native import costs
from onnx_ferry.targets.native.kernels import Input, add_kernel, kernel_of, replace

_KERNEL: Final = Staged("onnx_ferry.ops.kernels.repeat")
_ALIGNMENT: Final = 64


def fuse_loops(scope: Scope) -> bool:
    return sum(_fuse(scope, node) for node in scope.nodes() if node.op_type == "Loop") > 0


def _fuse(scope: Scope, loop: Node) -> bool:
    (body,), editor, turns = bodies_of(loop.ir), scope.editor, fixed_turns(loop.ir)
    steps = [editor.node(x) for x in body if x.op_type not in ("Constant", "Identity") or x.domain]
    if not turns or len(steps) != 1 or not (kernel := kernel_of(step := steps[0])):
        return False
    count, flag, *state = map(editor.lookup, body.inputs)
    reads = [editor.lookup(original(x.ir)) for x in step.operands]
    given = [editor.lookup(original(x)) for x in body.outputs[1:]]
    sizes = {y: y.type.size for y in step.outputs}
    if _KERNEL in kernel.launch.codes or flag in set(reads) or not sizes.keys() >= {*given}:
        return False
    if None in sizes.values() or (count in set(reads) and count.type.shape != ()):
        return False
    inputs: list[Input] = [*(x for x in loop.inputs[2:] if x is not None)]
    types = [[x.value_type for x in side[: len(state)]] for side in (state, given, loop.inputs[2:])]  # type: ignore[union-attr]
    if not types[0] == types[1] == types[2] or not all(y.ir.name for y in loop.outputs):
        return False

    places, total = {}, 0
    for y, size in sizes.items():
        places[y] = total, (length := (size or 0) * y.dtype.itemsize)
        total += length + -length % _ALIGNMENT
    if not costs.loop_pays(loop, kernel, turns, total):
        return False

    parameters = {count: TURN} | {x: index for index, x in enumerate(state)}
    words = []
    for x in reads:
        words.append(parameters.get(x, len(inputs)))
        if x not in parameters:
            inputs.append(x.constant if x.ir.graph is body and x.constant is not None else x)
    results = [(y, y.static_shape) for y in step.outputs]
    results += [(y, (turns,) * (i >= len(state)) + y.static_shape) for i, y in enumerate(given)]
    start = len(words) + (REPEAT.itemsize + len(results) * CARRIED.itemsize) // 8
    shapes: list[int] = []
    for y, shape in results:
        words += *places[y], start + len(shapes)
        shapes += len(shape), *shape
    header = turns, len(state), total, len(reads), len(sizes), start + len(shapes)
    launch = Launch(
        _KERNEL, (*header, *words, *shapes, *kernel.launch.parameters), kernel.launch.codes
    )
    with scope.before(loop):
        old = loop.outputs
        replace(
            editor, old, add_kernel("Sequence", launch, inputs, [y.type for y in old], [loop, step])
        )
    return True
