"""A small model with state that fusion has made one kernel, which a stream can call by itself.

onnxruntime's cost for a run and its many ports is as much as such a kernel's own.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.state import model_state
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.arrays import Entry, prepare
from onnx_ferry.targets.native.kernels import kernel_of

_MOST_WORK: Final = 1 << 19
"""With more, a run's fixed cost matters less than onnxruntime's threads."""


@dataclass
class SoleKernel:
    """Empty until `find` meets such a model."""

    lent_weights: object
    launch: Launch | None = None
    operands: Sequence[str | Array] = ()
    """Names of the model's inputs, and constants."""
    results: Sequence[str] = ()
    types: Mapping[str, TensorType] | None = None
    """Of those ports, as fusion proved them. The kernel writes its outputs unchecked."""

    def find(self, scope: Scope) -> bool:
        """A last pass, which changes nothing."""
        if scope.holders or not model_state(scope.editor.model):
            return False
        nodes = [x for x in scope.nodes() if x.op_type != "Constant"]
        if (
            len(nodes) != 1
            or not (kernel := kernel_of(node := nodes[0]))
            or kernel.work > _MOST_WORK
        ):
            return False
        fed = [x for x in node.operands if x.constant is None]
        if {*node.ir.outputs} == {*scope.graph.outputs} and all(x.ir.is_graph_input() for x in fed):
            self.launch, self.results = kernel.launch, [y.ir.name or "" for y in node.outputs]
            self.types = {x.ir.name or "": x.type for x in (*fed, *node.outputs)}
            self.operands = [
                x.ir.name or "" if x.constant is None else np.array(x.constant)
                for x in node.operands
            ]
        return False

    def bound_to(self, arrays: Mapping[str, Array]) -> Callable[[], bool] | None:
        """A call on these arrays, if they are its ports. It says whether it succeeded."""
        types = {name: TensorType(x.dtype, x.shape) for name, x in arrays.items()}
        if (
            not self.launch
            or not self.types
            or any(types.get(x) != y for x, y in self.types.items())
        ):
            return None
        inputs = [arrays[x] if isinstance(x, str) else x for x in self.operands]
        call = prepare(self.launch, inputs, [arrays[y] for y in self.results])
        call.owner = self
        entry, address = Entry(address_of(self.launch.kernel)), ctypes.addressof(call)

        def run() -> bool:
            call.failed = 0
            entry(address)
            return not call.failed

        return run
