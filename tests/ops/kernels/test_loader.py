import logging

import pytest

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.kernels import loader
from onnx_ferry.ops.kernels.abi import Kernel

KERNEL = Kernel("onnx_ferry.ops.kernels.gather", (4,))


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The kernels that the loader asks to have compiled, with an empty cache."""
    asked = []
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(loader, "_compile", lambda kernel: asked.append(kernel) or b"code")
    return asked


def test_a_kernel_is_compiled_once_and_says_so(compilations, caplog):
    with caplog.at_level(logging.INFO, "onnx_ferry"):
        assert [loader._object_code(KERNEL) for _ in range(2)] == [b"code"] * 2
    assert compilations == [KERNEL]
    assert [message.split(" for ")[0] for message in caplog.messages] == ["compiling gather_4"]


def test_a_damaged_cache_entry_is_replaced(compilations, tmp_path):
    loader._object_code(KERNEL)
    (entry,) = tmp_path.rglob("*.o")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [loader._object_code(KERNEL) for _ in range(2)] == [b"code"] * 2
    assert len(compilations) == 2


def test_an_unwritable_cache_only_costs_time(compilations, tmp_path):
    (tmp_path / "onnx-ferry").write_text("a file where the folder would be")
    assert [loader._object_code(KERNEL) for _ in range(2)] == [b"code"] * 2
    assert len(compilations) == 2


def test_a_failed_compilation_is_a_refusal():
    with pytest.raises(FerryError, match="cannot compile gather_3"):
        loader.address_of(Kernel(KERNEL.module, (3,)))
