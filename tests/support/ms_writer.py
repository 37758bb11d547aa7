"""Writes `.ms` files that the real MindSpore Lite runtime loads too."""

from dataclasses import dataclass, field

import numpy as np

from tests.support.flatbuffer_writer import serialized
from tests.support.ms_codes import PRIMITIVES, TABLES, TYPE_CODES

NCHW, NHWC = 0, 1
QUANT_WEIGHT, QUANT_ALL = 4, 5


def channels(scale, zero_point=0, **others):
    """A tensor's `quant`, from numbers or from lists with one entry a channel."""
    columns = {"scale": np.atleast_1d(scale), "zero_point": zero_point, **others}
    rows = np.broadcast(*columns.values())
    return [("QuantParam", dict(zip(columns, row, strict=True))) for row in rows]


@dataclass
class MsFile:
    """Each method returns the numbers of the tensors that it adds."""

    version: str = ""
    tensors: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    inputs: list = field(default_factory=list)

    def tensor(self, dtype, dims=(), /, **fields):
        described = {"node_type": 2, "data_type": TYPE_CODES[np.dtype(dtype).name], "dims": dims}
        self.tensors.append(
            {**described, "format": NHWC, "name": f"t{len(self.tensors)}", **fields}
        )
        return len(self.tensors) - 1

    def input(self, dtype, dims, **fields):
        self.inputs.append(self.tensor(dtype, dims, **fields))
        return self.inputs[-1]

    def constant(self, array, **fields):
        """Python numbers become int32 or float32."""
        if not isinstance(array, (np.ndarray, np.generic)):
            array = np.asarray(
                array,
                np.float32 if np.size(array) and np.asarray(array).dtype.kind == "f" else np.int32,
            )
        data = {"data": array.tobytes()} if array.size else {}
        return self.tensor(array.dtype, array.shape, node_type=0, **data | fields)

    def node(self, op, inputs, outputs, quant_type=0, **attributes):
        primitive = ("Primitive", {"code": PRIMITIVES[op], "value": (op, attributes)})
        node = {"primitive": primitive, "inputs": inputs, "outputs": outputs}
        self.nodes.append({"name": f"{op}-{len(self.nodes)}", "quant_type": quant_type, **node})
        return outputs

    def save(self, path, outputs, subgraph_count=1, **fields):
        ports = {"name": "main", "inputs": self.inputs, "outputs": outputs}
        contents = {"nodes": range(len(self.nodes)), "tensors": range(len(self.tensors))}
        graph = {
            "version": self.version,
            "nodes": [("CNode", node) for node in self.nodes],
            "tensors": [("Tensor", tensor) for tensor in self.tensors],
            "subgraphs": [("SubGraph", ports | contents)] * subgraph_count,
        }
        path.write_bytes(serialized(TABLES, ("MetaGraph", ports | graph | fields), b"MSL2"))
        return path
