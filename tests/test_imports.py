"""Imports point one way, those inside functions included."""

import ast
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Each may import those before it. "" is the public names, in onnx_ferry/__init__.py.
LAYERS = [
    "errors",
    "graphs",
    "ops",
    "passes",
    "targets",
    "converters",
    "runtime",
    "",
    "models",
    "cli",
    "__main__",
]
# Every package of the converters but the shared ones, and ACL, which has no format to read.
PACKAGES = {path.parent.name for path in ROOT.glob("converters/*/__init__.py")}
DIALECTS = PACKAGES - {"common", "onnx", "tensorflow"} | {"acl"}


def source_files():
    """Each module's file, by the parts of its name below `onnx_ferry`."""
    for folder in ("converters", "graphs", "models", "onnx_ferry", "ops"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = path.relative_to(ROOT).with_suffix("").parts
            yield parts[folder == "onnx_ferry" :], path


def imported_names(path, package):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


IMPORTS = [
    (module, tuple(name.split(".")[1:]))
    for module, path in source_files()
    for name in imported_names(path, ".".join(["onnx_ferry", *module[:-1]]))
    if name.split(".")[0] == "onnx_ferry"
]


def layer(parts):
    return LAYERS.index(parts[0] if parts and parts[0] in LAYERS else "")


def dialect(parts):
    return parts[1] if parts[:1] == ("converters",) and DIALECTS & {*parts[1:2]} else None


def test_no_layer_imports_a_later_one():
    assert {layer(module) for module, _ in IMPORTS} == set(range(1, len(LAYERS)))
    assert [(module, name) for module, name in IMPORTS if layer(name) > layer(module)] == []


def test_no_converter_imports_another_dialect():
    inside = [(module, name) for module, name in IMPORTS if module[0] == "converters"]
    inside = [(module, name) for module, name in inside if module[1:] != ("__init__",)]
    assert {dialect(module) for module, _ in inside} == {None, *DIALECTS}
    assert [pair for pair in inside if dialect(pair[1]) not in (None, dialect(pair[0]))] == []


def test_only_its_converter_its_host_and_the_examples_import_pytorch():
    users = {
        module[:2]
        for module, path in source_files()
        for name in imported_names(path, ".".join(["onnx_ferry", *module[:-1]]))
        if name.split(".")[0] in ("torch", "onnxscript") and module[0] != "models"
    }
    assert users == {("converters", "pytorch"), ("runtime", "pytorch")}
