"""Loading onnxruntime-extensions, with our operators in it, into session options."""

import weakref
from collections.abc import Iterable

import onnxruntime
from onnxruntime_extensions import default_opset_domain, get_library_path

from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.runtime import direct, pyop, pyop_ports, registrar
from onnx_ferry.runtime.probes import has_operator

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
    _add_own_library(options)


def _add_own_library(options: onnxruntime.SessionOptions) -> None:
    if registrar.IS_OURS and direct.available():
        options.register_custom_ops_library(registrar.registrar().path)


def options_for(domains: Iterable[str]) -> onnxruntime.SessionOptions:
    """New options, with the library only if such nodes may need it: it compiles the bridge."""
    options = onnxruntime.SessionOptions()
    if any(domain not in _SERVED_WITHOUT for domain in domains):
        load(options)
    return options


def ensure_loaded(options: onnxruntime.SessionOptions) -> bool:
    """Whether `options` now have our operators, which can't join a library loaded before them."""
    with LOCK:
        if options not in _prepared:
            if not has_operator(options, default_opset_domain(), "StringUpper"):
                load(options)
            elif not has_operator(options, pyop_ports.DOMAIN, "Pack_bool"):
                return False
            elif not has_operator(options, registrar.DOMAIN, direct.NODE_PREFIX + direct.USER_TYPE):
                _add_own_library(options)
            _prepared.add(options)
    return True
