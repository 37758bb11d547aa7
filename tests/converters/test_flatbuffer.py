import flatbuffers
import pytest

from onnx_ferry import FerryError
from onnx_ferry.converters.flatbuffer import Table


def repeated_string(length, count):
    builder = flatbuffers.Builder()
    text = builder.CreateString("a" * length)
    builder.StartVector(4, count, 4)
    for _ in range(count):
        builder.PrependUOffsetTRelative(text)
    vector = builder.EndVector()
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, vector, 0)
    builder.Finish(builder.EndObject())
    return Table.root(bytes(builder.Output()))


def test_a_name_may_be_shared():
    assert repeated_string(100, 1000).strings(0) == ["a" * 100] * 1000


def test_sharing_cannot_blow_a_small_file_up():
    with pytest.raises(FerryError, match="over and over"):
        repeated_string(10_000, 1000).strings(0)
