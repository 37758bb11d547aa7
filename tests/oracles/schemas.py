"""Hold the test writers' codes and field orders against the formats' own schemas.

    python -m tests.oracles.schemas TOSA_PYTHON MINDSPORE_SCHEMAS

TOSA_PYTHON is an interpreter that has tosa-tools. MINDSPORE_SCHEMAS is the folder
mindspore-lite/schema in a checkout of mindspore-ai/mindspore-lite.
"""

import argparse
import re
import subprocess
from pathlib import Path

from tests.support import ms_codes, tosa_codes

KINDS = {
    "bool": "?",
    "byte": "i1",
    "ubyte": "u1",
    "int": "i4",
    "int32": "i4",
    "uint": "u4",
    "uint32": "u4",
    "long": "i8",
    "ulong": "u8",
    "uint64": "u8",
    "float": "f4",
    "double": "f8",
    "string": "str",
}
TOSA_ENUMERATIONS = {
    "acc_type": "DType",
    "mode": "ResizeMode",
    "nan_mode": "NanPropagationMode",
    "rounding_mode": "RoundingMode",
}


class Schema:
    def __init__(self, files):
        text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", "\n".join(x.read_text() for x in files))
        found = re.findall(r"\b(enum|union|table) (\w+)\s*(?::\s*(\w+))?\s*\{([^}]*)\}", text)
        self._definitions = {name: (sort, base, body) for sort, name, base, body in found}

    def codes(self, name):
        """Of a union, or of an enumeration that counts up from 0."""
        sort, _, body = self._definitions[name]
        members = re.findall(r"[A-Za-z]\w*", body)
        return {member: code for code, member in enumerate(members, start=sort == "union")}

    def slots(self, table):
        """Each slot's name and kind. A union takes two."""
        slots = []
        for name, vector, kind in re.findall(
            r"(\w+)\s*:\s*(\[?)(\w+)[^;]*;", self._definitions[table][2]
        ):
            sort, base, _ = self._definitions.get(kind, (None, kind, None))
            slots += [(f"{name}_type", "u1")] * (sort == "union")
            slots.append((name, KINDS.get(base, "table") + "[]" * bool(vector)))
        return slots


def tosa_facts(schema):
    """Triples of a subject, what we state of it, and what the schema does."""
    enumerations = [(TOSA_ENUMERATIONS[key], codes) for key, codes in tosa_codes.CHOICES.items()]
    for enumeration, codes in [("Op", tosa_codes.OPERATORS), *enumerations]:
        for name, code in codes.items():
            yield f"{enumeration}.{name}", code, schema.codes(enumeration).get(name)
    tables = {code: name for name, code in schema.codes("Attribute").items()}
    for table, fields in tosa_codes.TABLES.items():
        slots = schema.slots(tables.get(tosa_codes.OPERATORS.get(table), table))
        for name, (slot, kind) in fields.items():
            yield f"{table}.{name}", (name, kind), (slots[slot][0].lstrip("_"), slots[slot][1])


def mindspore_facts(schema):
    """Our field names are not always the schema's, so only slots and kinds are compared."""
    for name, code in ms_codes.PRIMITIVES.items():
        yield name, code, schema.codes("PrimitiveType").get(name)
    for table, fields in ms_codes.TABLES.items():
        slots = schema.slots(table)
        for name, (slot, kind) in fields.items():
            namesake = next((i for i, (other, _) in enumerate(slots) if other == name), slot)
            yield f"{table}.{name}", (slot, kind), (namesake, slots[slot][1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tosa_python")
    parser.add_argument("mindspore_schemas", type=Path)
    arguments = parser.parse_args()
    locate = "import tosa_tools; print(*tosa_tools.__path__)"
    package = subprocess.check_output([arguments.tosa_python, "-c", locate], text=True).strip()
    facts = [
        *tosa_facts(Schema([Path(package, "bin", "tosa.fbs")])),
        *mindspore_facts(Schema(arguments.mindspore_schemas.glob("*.fbs"))),
    ]
    wrong = [(subject, ours, theirs) for subject, ours, theirs in facts if ours != theirs]
    for subject, ours, theirs in wrong:
        print(f"{subject}: we state {ours}, the schema {theirs}")
    print(f"{len(facts) - len(wrong)} agree, {len(wrong)} differ")
    return bool(wrong)


if __name__ == "__main__":
    raise SystemExit(main())
