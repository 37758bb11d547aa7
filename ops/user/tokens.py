"""A call of a user's operator as text, which a PyTorch graph can hold.

Attributes that are PyTorch's tensors go beside the token, which has only their names. Each item of
a list has the list's name.
"""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import known_operator
from onnx_ferry.ops.user.definition import UserOperator


def definitions() -> dict[int, type[UserOperator]]:
    """Those that are alive, replaced ones too, by address."""
    return {id(kind): kind for kind in UserOperator.__subclasses__()}


def token_of(operator: UserOperator, stated: Iterable[str], beside: Sequence[str]) -> str:
    """Attributes that are neither `stated` nor `beside` have their defaults."""
    items, settings = operator.definition.attributes, operator.settings
    node = onnx.NodeProto(
        domain=operator.domain,
        op_type=operator.op_type,
        name=str(id(type(operator))),
        input=map(str, operator.omitted),
        output=[""] * operator.output_count,
        attribute=[items[x].proto(settings[x]) for x in stated if settings[x] is not None],
        doc_string=" ".join(beside),
    )
    return base64.b64encode(node.SerializeToString()).decode()


def operator_for(token: str, tensors: Iterable[Any]) -> UserOperator:
    """By the very definition that was called; in another process, by the one of that name."""
    node = onnx.NodeProto.FromString(base64.b64decode(token))
    title = node.domain, node.op_type
    kind: Any = definitions().get(int(node.name))
    if kind is None or (kind.domain, kind.op_type) != title:
        kind = known_operator(*title)
    if kind is None or not issubclass(kind, UserOperator):
        raise FerryError(f"this process has not defined {'::'.join(title)}")
    given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    given |= gathered(kind, node.doc_string.split(), tensors)
    operator: UserOperator = kind.with_settings(given, len(node.output))
    return operator.omitting(tuple(map(int, node.input)))


def gathered(
    kind: type[UserOperator], names: Sequence[str], tensors: Iterable[Any]
) -> dict[str, Any]:
    items, pairs = kind.definition.attributes, list(zip(names, tensors, strict=True))
    return {
        name: [y for other, y in pairs if other == name] if items[name].is_list else x
        for name, x in pairs
    }
