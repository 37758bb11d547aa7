"""Building, rewriting and saving ONNX graphs. Nothing here knows a particular operator of ours."""

from onnx_ferry.graphs.deferring import import_deferring

# SymPy, for its arithmetic on symbolic sizes, would take longer than all the rest of a session.
import_deferring("onnx_ir", "sympy")
