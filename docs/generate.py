"""Rewrite the generated parts of the manual: `python docs/generate.py [PAGE ...]`.

A generated part is everything between two marker lines:

    <!-- generated: NAME -->
    <!-- end generated -->

NAME is `operators` for the operator reference, or a dialect (such as `tosa` or `tflite`) for the
operators that it converts. PAGE is a page's name, such as `tosa`; none means every page.
"""

import importlib
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
from onnx.defs import OpSchema

from onnx_ferry.converters.tosa.writer import LOWERED
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.ops import OPERATORS

DOCS = Path(__file__).parent
_PART = re.compile(r"^(<!-- generated: (\w+) -->\n).*?^(<!-- end generated -->)", re.M | re.S)


def regenerated(page: str) -> str:
    """The text of a page, with its generated parts up to date."""
    return _PART.sub(lambda part: f"{part[1]}{_generate(part[2])}\n{part[3]}", page)


def _generate(name: str) -> str:
    if name == "operators":
        return "\n\n".join(_reference(onnx.defs.get_schema(op, DOMAIN)) for op in OPERATORS)
    if name == "to_tosa":
        rules = [op for op in LOWERED if op and onnx.defs.has(op)]
    else:
        rules = importlib.import_module(f"onnx_ferry.converters.{name}.dialect").DIALECT.rules
    names = ", ".join(f"`{op}`" for op in sorted(rules, key=str.casefold))
    return textwrap.fill(f"{len(rules)} operators: {names}.", width=100)


def _reference(schema: OpSchema) -> str:
    ports = [
        (f"`{port.name}`", _port_role(role, port), port.type_str, port.description)
        for role, group in (("input", schema.inputs), ("output", schema.outputs))
        for port in group
    ]
    attributes = [
        (f"`{name}`", item.type.name.lower(), _default(item), item.description)
        for name, item in sorted(schema.attributes.items())
    ]
    types = [
        (
            item.type_param_str,
            ", ".join(name[len("tensor(") : -1] for name in item.allowed_type_strs),
        )
        for item in schema.type_constraints
    ]
    sections = [
        f"## {schema.name}",
        schema.doc,
        _table(("Port", "Role", "Type", "Meaning"), ports),
        _table(("Attribute", "Type", "Default", "Meaning"), attributes),
        _table(("Type", "Element types"), types),
    ]
    return "\n\n".join(sections)


def _port_role(role: str, port: OpSchema.FormalParameter) -> str:
    option = port.option.name.lower()
    return role if option == "single" else f"{option} {role}"


def _default(attribute: OpSchema.Attribute) -> str:
    if not attribute.default_value.type:
        return "absent"
    value = onnx.helper.get_attribute_value(attribute.default_value)
    return f'"{value.decode()}"' if isinstance(value, bytes) else str(value)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def main(names: Sequence[str]) -> None:
    for page in [DOCS / f"{Path(name).stem}.md" for name in names] or DOCS.glob("*.md"):
        page.write_text(regenerated(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
