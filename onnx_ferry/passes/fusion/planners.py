"""The planners, in the order in which they choose nodes."""

from typing import Final

from onnx_ferry.passes.fusion.layers.planner import plan_layers
from onnx_ferry.passes.fusion.plan import Planner

PLANNERS: Final[tuple[Planner, ...]] = (plan_layers,)
