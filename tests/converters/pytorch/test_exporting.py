import inspect

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.pytorch import assert_exports, export, torch
from tests.support.running import run

nn = torch.nn


class Speech(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(3, 8, 3, padding=1), nn.BatchNorm1d(8), nn.GELU())
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.memory = nn.LSTM(8, 4, batch_first=True)

    def forward(self, signal, *, padding):
        x = self.encoder(self.front(signal).mT, src_key_padding_mask=padding)
        return self.memory(x)[0]


def _speech(batch, length):
    return torch.randn(batch, 3, length), torch.arange(length).expand(batch, -1) > length - 2


def test_a_module_with_keywords_names_and_free_sizes(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    module, (signal, padding) = Speech().eval(), _speech(2, 7)
    model = ferry.from_torch(
        module,
        signal,
        kwargs={"padding": padding},
        dynamic_shapes={"signal": {0: "batch"}, "padding": {0: "batch"}},
        input_names=["sound", "relu"],
        output_names=["linear"],  # As an inner value is called.
        opset_version=18,
        dynamo=True,
    )
    assert (*capfd.readouterr(), *tmp_path.iterdir()) == ("", "")
    assert [x.name for x in (*model.graph.input, *model.graph.output)] == [
        "sound",
        "relu",
        "linear",
    ]
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert {x.domain: x.version for x in model.opset_import}[""] == 18
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    signal, padding = _speech(5, 7)
    want = module(signal, padding=padding).detach().numpy()
    for route in ("portable", "direct"):
        np.testing.assert_allclose(run(model, signal, padding, route=route)[0], want, atol=1e-5)


def test_rules_apply_inside_branches_and_the_model_is_saved(tmp_path):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.hypot(x + 1), lambda x: x.log1p(), (x,))

    x, path = torch.tensor([0.5, 0.25]), tmp_path / "model.onnx"
    model = assert_exports(function, x, also=[(-x,)], f=path, opset_version=23, optimize=False)
    assert len(onnx.load(path).graph.node) == len(model.graph.node)


@torch.library.custom_op("ferry_test::smooth", mutates_args=())
def smooth(x: torch.Tensor, keep: float) -> torch.Tensor:
    return x * keep


smooth.register_fake(lambda x, keep: torch.empty_like(x))


def _helper(x):
    y = smooth(x, 0.5)
    return torch.hash_tensor(y)


def test_a_refusal_names_every_missing_operator_and_its_line():
    with pytest.raises(ferry.FerryError, match=r"ferry\.operator") as refusal:
        export(_helper, torch.ones(2))
    line = inspect.getsourcelines(_helper)[1]
    assert f"ferry_test.smooth.default at {__file__}:{line + 1} " in str(refusal.value)
    assert f"aten.hash_tensor.default at {__file__}:{line + 2} " in str(refusal.value)


def test_a_users_translations_go_before_ours():
    from onnxscript import opset18

    @ferry.operator(
        domain="com.example.torch",
        shape=lambda x, *, keep: (x.dtype, x.shape),
        body=lambda x, *, keep: x * keep,
    )
    def damp(x, *, keep: float):
        return x * np.float32(keep)

    table = {
        torch.ops.ferry_test.smooth.default: damp,
        torch.ops.aten.log1p.default: lambda x: opset18.Log(opset18.Add(x, 1.0)),
    }
    x = torch.tensor([1.0, 3.0])
    model = assert_exports(lambda x: smooth(x, 0.25).log1p(), x, custom_translation_table=table)
    assert [node.op_type for node in model.graph.node] == ["damp", "Add", "Log"]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (torch.sin, {"dynamo": False}, "only dynamo=True"),
        (torch.sin, {"opset": 18}, "no option 'opset'"),
        (lambda x: x if x.sum() > 0 else -x, {}, r"can't capture the module at .*test_exporting"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(ferry.FerryError, match=message):
        export(function, torch.ones(2), **options)


def test_a_negative_size_is_divided_as_python_does():
    assert_exports(lambda x: x + (x.shape[0] - 5) // 2, torch.ones(4), symbolic=True)
