"""Another batch for a file that was made for one, and has that size written in its nodes.

We follow the batch from node to node, at the file's own sizes, and free it in each reshape and
slice. That is right only if every node keeps the items apart, so it is done only where all do.
The batch is the outermost part of its axis: a reshape may merge what lies inside it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np

from onnx_ferry.converters.driver import in_order
from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor, TensorKey
from onnx_ferry.converters.tflite.batch_axes import MixedError, Step
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import TensorType, static

Infer: TypeAlias = Callable[[SourceGraph], Mapping[TensorKey, TensorType]]


def with_given_batch(graph: SourceGraph, infer: Infer) -> SourceGraph:
    """`graph` for the batch that the caller gave its inputs. `infer` gives a graph's types."""
    inputs = {key: graph.tensor(key) for _, key in graph.inputs}
    batched = {
        key: x
        for key, x in inputs.items()
        if x.replaced_shape and x.shape and x.stored_shape[:1] not in ((), (0,), x.shape[:1])
    }
    if not batched:
        return graph
    stored = {
        key: replace(x, shape=x.stored_shape, replaced_shape=None)
        for key, x in inputs.items()
        if x.stored_shape
    }
    try:
        types = infer(replace(graph, tensors={**graph.tensors, **stored}))
    except FerryError:  # The stored sizes are placeholders, or converting will say what is wrong.
        return graph
    shapes = {key: shape for key, x in types.items() if (shape := static(x.shape)) is not None}
    resized = any((inputs[k].shape or ())[1:] != x.stored_shape[1:] for k, x in stored.items())
    # An axis of time may take only some lengths, so one failure doesn't show that it is fixed.
    takes_another = cache(lambda: any(_takes_sizes(graph, batched, k, infer) for k in (2, 3)))
    return _Walk(graph, shapes, batched, resized, takes_another).result()


def _takes_sizes(
    graph: SourceGraph, batched: Mapping[TensorKey, SourceTensor], factor: int, infer: Infer
) -> bool:
    """Whether the nodes fit as they are, if a symbolic batch is `factor` times the file's."""
    tensors = dict(graph.tensors)
    for key, x in batched.items():
        trial = dict(enumerate(x.stored_shape)) | {0: factor * x.stored_shape[0]}
        shape = tuple(
            n if isinstance(n, int) else trial.get(i) for i, n in enumerate(x.shape or ())
        )
        tensors[key] = replace(x, shape=shape, replaced_shape=None)
    try:
        infer(replace(graph, tensors=tensors))
    except FerryError:
        return False
    return True


class _Walk:
    def __init__(
        self,
        graph: SourceGraph,
        shapes: Mapping[TensorKey, tuple[int, ...]],
        batched: Mapping[TensorKey, SourceTensor],
        resized: bool,
        takes_another: Callable[[], bool],
    ) -> None:
        """`resized` tells that other sizes than the batch differ from those in `shapes` too.

        `takes_another` tells whether the nodes fit another batch as they are.
        """
        self._graph, self._shapes, self._resized = graph, shapes, resized
        self._batch = math.gcd(*(x.stored_shape[0] for x in batched.values()))
        self._takes_another = takes_another
        self._is_symbolic = any(static((x.shape or ())[:1]) is None for x in batched.values())
        is_declared_free = any(
            static((x.replaced_shape or ())[:1]) is None for x in batched.values()
        )
        self._was_free = is_declared_free and takes_another()
        # Any other first axis may be one of time, along which a model rightly computes.
        self._is_surely_batch = not self._was_free and all(
            x.stored_shape[0] == 1 and len(x.stored_shape) > 1 for x in batched.values()
        )
        self._axes = dict.fromkeys(batched, 0)
        self._lost: set[TensorKey | None] = set()  # These have the batch, but we don't know where.
        self._sizes: set[TensorKey | None] = set()  # These follow from its size alone.
        self._tensors = dict(graph.tensors)
        self._doubts: list[str] = []
        self._needs_proof = False

    def result(self) -> SourceGraph:
        nodes = [self._followed(node) for node in in_order(self._graph)]
        # With a number that doesn't fit, converting fails. With a name, only a run would.
        fails_late = self._is_symbolic and self._doubts and not self._takes_another()
        if not (self._needs_proof or fails_late):
            return self._graph  # It means what it would to LiteRT.
        self._doubts += [
            f"output {name!r} merges the batch with another axis"
            for name, key in self._graph.outputs
            if key in self._axes and self._shapes[key][self._axes[key]] != self._batch
        ]
        if self._doubts:
            raise FerryError(
                f"the file is made for a batch of {self._batch}, and can't take another: "
                f"{self._doubts[0]}; keep that batch, or export the model anew"
            )
        return replace(self._graph, nodes=nodes, tensors=self._tensors)

    def _followed(self, node: SourceNode) -> SourceNode:
        step = Step(node, self._graph, self._shapes, self._axes, self._batch, self._was_free)
        has_batch = any(key in self._axes for key in node.inputs)
        is_lost, has_sizes = (not x.isdisjoint(node.inputs) for x in (self._lost, self._sizes))
        if node.op == "SHAPE" and (has_batch or is_lost):
            self._doubts.append(f"{node} computes with the batch's size")
            self._sizes.update(node.outputs)
        elif is_lost or (has_batch and has_sizes):
            self._needs_proof |= self._is_surely_batch and step.may_fix_first_axis()
            self._lost.update(node.outputs)
        elif has_sizes:
            self._sizes.update(node.outputs)
        elif has_batch:
            try:
                self._axes |= dict.fromkeys(node.outputs, step.follow())
            except MixedError as error:
                # A dilated convolution's blocks may join the batch until it is done with them.
                self._needs_proof |= self._is_surely_batch and node.op != "SPACE_TO_BATCH_ND"
                self._doubts.append(f"{node} {error}")
                self._lost.update(node.outputs)
            else:
                return self._freed(*step.freed) if step.freed else node
        return node

    def _freed(self, node: SourceNode, index: int, numbers: Sequence[int]) -> SourceNode:
        self._needs_proof = True
        if self._resized:
            self._doubts.append(f"{node} has that batch written in, and other sizes change too")
        key, data = f"{node.outputs[0]} freed", np.array(numbers, np.int32)
        self._tensors[key] = SourceTensor(f"{node.name}/sizes", data.dtype, data.shape, data)
        return replace(node, inputs=[*node.inputs[:index], key, *node.inputs[index + 1 :]])
