"""The one walk that applies rewrites to a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.inspection import bodies_of, layer_name, op_type_of
from onnx_ferry.graphs.rewriting.patterns import Match, NodePattern, Pattern
from onnx_ferry.graphs.value import Value

Replacement: TypeAlias = "Value | Sequence[Value | None] | None"
"""A value for each of the node's outputs, None for one that nothing reads; or None to decline."""
_RewriteT = TypeVar("_RewriteT", bound=Callable[..., Replacement])


@dataclass(frozen=True)
class _Rewrite:
    pattern: NodePattern
    function: Callable[..., Replacement]
    shared: bool


class Rewrites(ir.passes.InPlacePass):
    """A pass made of functions `(node, **captured)`, each for a pattern or for some operators.

    - Nodes are visited in order, bodies too. The first rewrite that doesn't decline applies.
    - A rewrite builds with `node.op` and the values' own arithmetic. What it builds is typed and
      folded as it goes, and must have the old types. It keeps the old names.
    - New nodes are visited in turn, but not by the rewrites that made them, so the pass ends.
    - Whatever is no longer read is removed at once.

    `opset` is that of the new nodes, by default the model's. With `only`, the model's other nodes
    are left alone.
    """

    def __init__(
        self, *parts: Rewrites, opset: int | None = None, only: Container[ir.Node] | None = None
    ) -> None:
        self._opset, self._only = opset, only
        self._rewrites: dict[str | None, list[_Rewrite]] = defaultdict(list)
        for part in parts:
            for op_type, rewrites in part._rewrites.items():
                self._rewrites[op_type] += rewrites

    def add(
        self, *patterns: Pattern | str, shared: bool = False
    ) -> Callable[[_RewriteT], _RewriteT]:
        """Decorate a rewrite. Only if `shared` may others read the pattern's inner nodes too."""

        def register(function: _RewriteT) -> _RewriteT:
            for pattern in patterns:
                for root in [NodePattern(pattern)] if isinstance(pattern, str) else pattern.roots():
                    self._rewrites[root.op_type].append(_Rewrite(root, function, shared))
            return function

        return register

    @property
    def operators(self) -> set[str | None]:
        """Those that it has a rewrite for."""
        return set(self._rewrites)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor = Editor(model, self._opset)
        return ir.passes.PassResult(model, self._visit(editor, model.graph, [model.graph], ()))

    def _visit(
        self,
        editor: Editor,
        nodes: Iterable[ir.Node],
        scopes: list[ir.Graph],
        used: tuple[object, ...],
    ) -> bool:
        modified = False
        for node in list(nodes):
            if node.graph is None:
                continue
            for body in bodies_of(node):
                modified |= self._visit(editor, body, [*scopes, body], used)
            if not used and self._only is not None and node not in self._only:
                continue
            for rewrite in self._rewrites.get(op_type_of(node), ()):
                if rewrite.function in used:
                    continue
                if (added := _apply(rewrite, editor.node(node), scopes)) is not None:
                    self._visit(editor, added, scopes, (*used, rewrite.function))
                    modified = True
                    break
        return modified


def run_passes(model: ir.Model, passes: Sequence[ir.passes.PassBase]) -> bool:
    """Run in-place passes in turn, and say if any changed the model. Refusals come out as such."""
    try:
        return ir.passes.Sequential(*passes)(model).modified
    except ir.passes.PassError as error:
        cause = error.__cause__
        while isinstance(cause, ir.passes.PassError):
            cause = cause.__cause__
        if isinstance(cause, FerryError):
            raise cause from None
        raise


def _apply(rewrite: _Rewrite, node: Node, scopes: Sequence[ir.Graph]) -> list[ir.Node] | None:
    """The new nodes, unless the pattern doesn't match or the rewrite declines."""
    editor = node.builder
    for match in rewrite.pattern.node_matches(node, Match({})):
        if not (rewrite.shared or _is_private(match)):
            continue
        with located(node), editor.before(node.ir, scopes) as added:
            results = rewrite.function(node, **match.captured)
            if results is None:
                editor.remove_unread(added)
                continue
            results = [results] if isinstance(results, Value) else results
            for old, new in zip(node.outputs, results, strict=True):
                if new is not None:
                    editor.replace(old, new)
        _inherit(node.ir, [x.ir.producer() for x in results if x is not None], added)
        editor.remove_unread([node.ir, *added])
        return added
    return None


def _is_private(match: Match) -> bool:
    """Whether the nodes below the root are read by the match alone, and so would disappear."""
    nodes = {node.ir for node in match.nodes}
    return all(
        not value.is_graph_output() and nodes.issuperset(value.consumers())
        for node in match.nodes[1:]
        for value in node.ir.outputs
    )


def _inherit(old: ir.Node, producers: Sequence[ir.Node | None], added: Sequence[ir.Node]) -> None:
    """The first result's node takes over the annotations, and a name that someone chose."""
    heir = next((node for node in producers if node is not None and node in added), None)
    if heir is not None:
        heir.doc_string = old.doc_string
        heir.metadata_props.update({**old.metadata_props, **heir.metadata_props})
        if old.name and layer_name(old) == old.name:
            heir.name = old.name
