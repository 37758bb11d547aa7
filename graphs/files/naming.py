"""Short names in a saved file. A source's can have hundreds of letters, and ours repeat them."""

import re
from collections import Counter
from typing import Final

import onnx_ir as ir

from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.rewriting.inspection import all_values

_LONGEST: Final = 48
_CONSTANT: Final = re.compile(r"/constant(_\d+)?$")


def shorten_names(model: ir.Model) -> None:
    """Ports keep theirs, and so does every tensor that the source named."""
    values, nodes = all_values(model), list(model.graph.all_nodes())
    names = Counter(x.name or "" for x in values)
    for x in values:
        node, name = x.producer(), x.name or ""
        is_made_up = name == f"{node.name}:{x.index()}" if node else _CONSTANT.search(name)
        if is_made_up and not (x.is_graph_input() or x.is_graph_output()):
            x.name = unique_name("v", names)
    names = Counter(x.name or "" for x in nodes)
    for node in nodes:
        if len(name := node.name or "") > _LONGEST:
            # TensorFlow joins the names of all that it has fused. The innermost scopes say most.
            scopes = name.rpartition("/")[0].partition(";")[0].split("/")
            node.name = unique_name("/".join([*scopes[-2:], node.op_type]), names)
