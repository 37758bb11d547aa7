"""Hash tables that are filled once, which a model's initializer does when it is loaded."""

from collections import Counter
from dataclasses import replace
from typing import Final

from onnx_ferry.converters.common import scattering
from onnx_ferry.converters.compounds import Compound
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import INT32, as_declared
from onnx_ferry.converters.tensorflow.fields import Json, expect, field, items
from onnx_ferry.converters.tfjs.node_defs import NodeDef, Nodes, Output, read_nodes
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import flatten
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_FILLERS: Final = "InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2".split()


def with_tables(nodes: Nodes, model: Json, signature: Json) -> dict[str, NodeDef]:
    """`nodes` and the initializer's, in which a table's node takes its keys and values.

    The two graphs know a table by one name, or by one `resourceId` in their signatures.
    """
    initializer = read_nodes(items(field(model, "modelInitializer", dict), "node", dict))

    def moved(tensor: Output) -> Output:  # The weights of both graphs have one set of names.
        is_weight = tensor.node in initializer and initializer[tensor.node].op == "Const"
        return tensor if is_weight else tensor._replace(node=f"initializer:{tensor.node}")

    merged = dict(nodes)
    for node in initializer.values():
        name = moved(Output(node.name)).node
        merged[name] = NodeDef(name, node.op, node.attributes, tuple(map(moved, node.inputs)))

    def table_of(name: str) -> str:
        for _ in range(4):  # An exporter puts an Identity or two behind it.
            if name in merged and merged[name].op == "Identity" and merged[name].inputs:
                name = merged[name].inputs[0].node
        return name.removeprefix("initializer:")

    fillers = [node for node in merged.values() if node.op in _FILLERS and len(node.inputs) == 3]
    counts = Counter(table_of(node.inputs[0].node) for node in fillers)
    contents = {table_of(node.inputs[0].node): node.inputs[1:] for node in fillers}
    tables = {name: name for name, node in nodes.items() if node.op.startswith("HashTable")}
    made = _resources(field(model, "initializerSignature", dict), "outputs")
    for resource, name in _resources(signature, "inputs").items():
        if resource in made and name in nodes:
            tables[name] = table_of(moved(Output(made[resource])).node)
    for name, table in tables.items():
        filling = contents[table] if counts[table] == 1 else ()
        merged[name] = replace(nodes[name], op="HashTableV2", attributes={}, inputs=filling)
    return merged


def _resources(signature: Json, side: str) -> dict[str, str]:
    ports = {key: expect(x, dict, f"the {side}") for key, x in field(signature, side, dict).items()}
    return {
        str(port["resourceId"]): Output.parse(field(port, "name", str) or key).node
        for key, port in ports.items()
        if port.get("resourceId") is not None
    }


class Table(Compound):
    """Its parts are the keys and the values."""

    description = "a hash table"


@RULES.add("HashTable", "HashTableV2")
def table(context: Context, keys: Value | None = None, values: Value | None = None) -> Value:
    if keys is None or values is None:
        raise FerryError("a table must be filled exactly once")
    if keys.ndim != 1 or keys.shape != values.shape or keys.shape == (0,):
        raise FerryError(f"needs one value for each key, got {keys.type} and {values.type}")
    return Table(context.builder, keys[::-1], values[::-1])  # Of equal keys, the last counts.


@RULES.add("LookupTableFind", "LookupTableFindV2")
def find(source: Value, wanted: Value, default: Value) -> Value:
    """TensorFlow.js gives a vector, whatever the shape of the keys."""
    keys, values = Table.expected(source).parts
    wanted, default = as_declared(flatten(wanted), keys.dtype), as_declared(default, values.dtype)
    return scattering.look_up(keys, values, wanted, default)


@RULES.add("LookupTableSize", "LookupTableSizeV2")
def size(context: Context, source: Value) -> Value:
    return context.op.Size(context.op.Unique(Table.expected(source).parts[0])).astype(INT32)
