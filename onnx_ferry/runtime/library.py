"""Loading onnxruntime-extensions, with our operators in it, into session options."""

import weakref

import onnx
import onnxruntime
from onnxruntime_extensions import default_opset_domain, get_library_path

from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.runtime import direct, pyop, pyop_ports
from onnx_ferry.runtime.trials import rejection

_SERVED_WITHOUT = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", DOMAIN)

_installed = False
_prepared: weakref.WeakSet[onnxruntime.SessionOptions] = weakref.WeakSet()


def load(options: onnxruntime.SessionOptions) -> None:
    """Load the library into options that lack it. A second time would spoil them for good."""
    global _installed
    with LOCK:
        if not _installed:
            if direct.available():
                direct.install()
            pyop.install()
            _installed = True
    options.register_custom_ops_library(get_library_path())


def options_for(model: onnx.ModelProto) -> onnxruntime.SessionOptions:
    """New options, with the library only if `model` may need it: loading it compiles the bridge."""
    options = onnxruntime.SessionOptions()
    imports = (entry for function in model.functions for entry in function.opset_import)
    if any(entry.domain not in _SERVED_WITHOUT for entry in (*model.opset_import, *imports)):
        load(options)
    return options


def ensure_loaded(options: onnxruntime.SessionOptions) -> bool:
    """Whether `options` now have our operators, which can't join a library loaded before them."""
    with LOCK:
        if options not in _prepared:
            if not _knows(options, default_opset_domain(), "StringUpper"):
                load(options)
            elif not _knows(options, pyop_ports.DOMAIN, pyop.ANY_NODE_TYPE):
                return False
            _prepared.add(options)
    return True


def _knows(options: onnxruntime.SessionOptions, domain: str, op_type: str) -> bool:
    """By why they reject a node that has no inputs."""
    reason = rejection(options, onnx.helper.make_node(op_type, [], ["y"], domain=domain))
    return reason is None or "input size 0" in reason
