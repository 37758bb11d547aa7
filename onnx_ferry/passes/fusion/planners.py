"""The planners, in the order in which they choose nodes."""

from typing import Final

from onnx_ferry.passes.fusion.layers.planner import plan_layers
from onnx_ferry.passes.fusion.loops import fuse_loops
from onnx_ferry.passes.fusion.plan import Planner
from onnx_ferry.passes.fusion.regions import fuse_regions
from onnx_ferry.passes.fusion.sequences import join_sequences

PLANNERS: Final[tuple[Planner, ...]] = (plan_layers, fuse_regions, fuse_loops, join_sequences)
