"""A serialized NodeDef's attributes, in the JSON form that `fields` reads."""

from functools import cache
from typing import Final

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError, Message

from onnx_ferry.converters.tensorflow.fields import Json
from onnx_ferry.errors import FerryError

_MESSAGES: Final = {  # The fields that rules read, as number:name:type.
    "Node": "5:attr:Entry[]",
    "Entry": "1:key:string 2:value:Value",
    "Value": "1:list:List 2:s:bytes 3:i:int64 4:f:float 5:b:bool 6:type:int32 7:shape:Shape",
    "List": "2:s:bytes[] 3:i:int64[]",
    "Shape": "2:dim:Dim[] 3:unknownRank:bool",
    "Dim": "1:size:int64",
}


def attributes_of(node_def: bytes) -> Json:
    try:
        node = json_format.MessageToDict(_node_class().FromString(node_def))
    except (DecodeError, json_format.Error, ValueError):
        raise FerryError("its TensorFlow node is damaged") from None
    return {str(entry.get("key")): entry.get("value", {}) for entry in node.get("attr", ())}


@cache
def _node_class() -> type[Message]:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="n"), descriptor_pb2.FieldDescriptorProto
    for name, members in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, member, stated in (x.split(":") for x in members.split()):
            kind = stated.removesuffix("[]")
            label = kinds.LABEL_OPTIONAL if kind == stated else kinds.LABEL_REPEATED
            field = message.field.add(name=member, number=int(number), label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Node"))
