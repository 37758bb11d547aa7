"""From the small forms in which a file of ours holds weights, back to constants."""

from contextlib import suppress

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.building.inference import attribute_values
from onnx_ferry.graphs.files.packing import UNPACKING
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.evaluator import evaluate
from onnx_ferry.graphs.rewriting.inspection import constant_tensor
from onnx_ferry.graphs.rewriting.propagation import infer_node
from onnx_ferry.graphs.types.tensor_type import TensorType

_STEPS = "Add Cast Concat CumSum Expand Gather Mul Reshape ScatterElements Sub Transpose".split()


def unpack(model: ir.Model) -> None:
    """A node's name only says that folding it is worth the memory."""
    graph, editor = model.graph, Editor(model)
    for node in [x for x in graph if UNPACKING in (x.name or "") and x.op_type in _STEPS]:
        tensors = [*map(constant_tensor, node.inputs)]
        arrays = [x.numpy() for x in tensors if x is not None]
        if node.domain or len(arrays) < len(tensors) or node.outputs[0].is_graph_output():
            continue
        with suppress(FerryError):  # An invalid node is for the runtime to refuse.
            (old,), sources = node.outputs, [x for x in node.inputs if x is not None]
            (result,) = infer_node(node, [*map(editor.lookup, sources)], editor)
            attributes = attribute_values(node, OPSET)
            for array in evaluate(node.op_type, arrays, attributes, [result.type]) or ():
                new = ir.Value(name=old.name, const_value=ir.Tensor(array))
                set_type(new, TensorType(array.dtype, array.shape))
                old.replace_all_uses_with(new)
                graph.remove(node, safe=True)
                graph.register_initializer(new)
                editor.forget()  # It would keep every step's result.
                for x in sources:
                    if not x.uses() and not x.is_graph_output():
                        graph.initializers.pop(x.name or "", None)
