"""`python -m onnx_ferry`, the same as `onnx-ferry`."""

from onnx_ferry.cli import main

main(prog_name="onnx-ferry")
