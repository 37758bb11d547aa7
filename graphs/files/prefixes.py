"""Mending a model that `onnx.compose.add_prefix` has renamed.

It renames portable bodies, and so the types of our nodes. Inside If and Loop, it forgets both the
calls of functions and the initializers of the graphs around.
"""

import itertools
import os
import re
from collections.abc import Container, Iterable
from typing import Final

import onnx

from onnx_ferry.graphs.files.protos import all_nodes, subgraphs
from onnx_ferry.graphs.operator import DOMAIN, KNOWN, body_note, known_operator, numbered_type

MENDED_KEY: Final = "onnx_ferry.mended"
"""Set in the `meta` of a model whose file a runtime can't load as it is."""


def mend_subgraphs(model: onnx.ModelProto) -> bool:
    """Whether a subgraph referred to something by the name that it had before."""
    functions = {f"{x.domain}:{x.name}" for x in model.functions}
    shared = os.path.commonprefix([x.name for x in model.graph.initializer])  # noqa: RUF071
    return _mend(model.graph, functions, set(), shared)


def _mend(graph: onnx.GraphProto, functions: set[str], outer: set[str], shared: str) -> bool:
    """Every name that a subgraph computes has the prefix, as do the initializers of one model."""
    bodies = [body for node in graph.node if node.attribute for body in subgraphs(node)]
    if not outer and not bodies:
        return False
    computed = [name for node in graph.node for name in node.output if name]
    names = {"", *outer, *computed, *(x.name for x in graph.input)}
    names |= {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    starts = [*itertools.accumulate(os.path.commonprefix(computed))]  # noqa: RUF071
    likely, changed = [start for start in starts if shared.startswith(start)], False
    for node in graph.node if outer else ():
        inputs = [_renamed(_renamed(name, likely, names), starts, names) for name in node.input]
        op_type = _renamed(node.op_type, starts, functions, f"{node.domain}:")
        if (inputs, op_type) != ([*node.input], node.op_type):
            node.input[:], node.op_type, changed = inputs, op_type, True
    return any([changed, *(_mend(body, functions, names, shared) for body in bodies)])


def _renamed(name: str, starts: Iterable[str], known: Container[str], scope: str = "") -> str:
    """An unknown name behind the one of `starts` that makes it known."""
    if scope + name in known:
        return name
    found = [x + name for x in starts if scope + x + name in known]
    return found[0] if len(found) == 1 else name


def restore_operators(model: onnx.ModelProto) -> None:
    """Give each renamed body, and the nodes that call it, a name that tells its operator."""
    renamed = {(x.domain, x.name): name for x in model.functions if (name := _operator(x))}
    if not renamed:
        return
    roots = (model.graph.node, *(function.node for function in model.functions))
    nodes = [node for root in roots for node in all_nodes(root)]
    taken = {(x.domain, x.op_type) for x in nodes} | {(x.domain, x.name) for x in model.functions}
    for (domain, old), operator in renamed.items():
        names = (numbered_type(operator, domain, number) for number in itertools.count())
        renamed[domain, old] = new = next(x for x in names if (domain, x) not in taken)
        taken.add((domain, new))
    for function in model.functions:
        function.name = renamed.get((function.domain, function.name), function.name)
    for node in nodes:
        node.op_type = renamed.get((node.domain, node.op_type), node.op_type)


def _operator(function: onnx.FunctionProto) -> str | None:
    """That of a renamed body. Earlier files have no note, and there the name's end must do."""
    if known_operator(function.domain, function.name):
        return None
    names = [name for domain, name in KNOWN if domain == function.domain and name in function.name]
    end = function.domain == DOMAIN and re.search(r"([A-Z][A-Za-z0-9]*)(_\d+)?$", function.name)
    fitting = (x for x in names if function.doc_string == body_note(x) or (end and end[1] == x))
    return next(fitting, None)
