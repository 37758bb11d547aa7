"""Exporting a function of tensors, and holding the model to PyTorch's results."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.running import open_session, run_session

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from onnx_ferry.converters.pytorch.exporting import from_torch  # noqa: E402


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(function, *inputs, symbolic=False, **options):
    """The checked model. If `symbolic`, every size is free that PyTorch lets be, but 0 and 1."""
    tensors = tuple(map(torch.as_tensor, inputs))
    if symbolic:
        free = [{i: torch.export.Dim.AUTO for i, n in enumerate(x.shape) if n > 1} for x in tensors]
        options["dynamic_shapes"] = (tuple(free),)
    model = from_torch(Function(function).eval(), tensors, **options)
    onnx.checker.check_model(model, full_check=True)
    return model


def as_array(tensor):
    """As a model holds it: a complex tensor has a last axis of two floats."""
    tensor = torch.as_tensor(tensor).detach().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return np.array((torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy())


def assert_exports(function, *inputs, symbolic=False, also=(), rtol=1e-5, atol=1e-6, **options):
    """Plain onnxruntime and a session give what `function` does. Returns the model.

    Inputs are tensors or arrays. `also` lists further tuples of inputs for the same model, which
    may have other sizes if it is `symbolic`. Exports are slow: give many results from one.
    """
    model = export(function, *inputs, symbolic=symbolic, **options)
    for route in ("portable", "direct"):
        session = open_session(model, route)
        for case in (inputs, *also):
            results = function(*(torch.as_tensor(x).clone() for x in case))
            wanted = map(as_array, torch.utils._pytree.tree_leaves(results))
            found = run_session(session, [*map(as_array, case)])
            for index, (got, want) in enumerate(zip(found, wanted, strict=True)):
                where = f"output {index}, {route}"
                if want.dtype.kind == "f":
                    np.testing.assert_allclose(got, want, rtol, atol, err_msg=where, strict=True)
                else:
                    np.testing.assert_array_equal(got, want, err_msg=where, strict=True)
    return model
