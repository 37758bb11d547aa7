from pathlib import Path

import numpy as np
import onnx

import onnx_ferry as ferry
from tests.support.tosa_target import model_of, normal, run_file


def save(nodes, x, name="m.onnx", **options):
    model = model_of(nodes, {"x": x}, {"w": normal(3, 400)})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, name, **options)


def test_the_suffix_chooses_tosa_and_a_refusal_gives_the_cure(command):
    x = normal(2, 3)
    save("y = MatMul(x, w)", x, save_as_external_data=True, location="weights")
    assert "`--shape x=1,3`" in command("convert", "m.onnx", "-o", "m.TOSA", status=1).stderr
    assert not Path("m.TOSA").exists()
    result = command("convert", "m.onnx", "-o", "m.TOSA", "--shape", "x=2,3")
    assert (result.stdout, result.stderr) == ("m.onnx -> m.TOSA\n", "")
    np.testing.assert_allclose(
        run_file(Path("m.TOSA").read_bytes(), x)[0], x @ normal(3, 400), atol=1e-5
    )
    arguments = "m.onnx", "--to", "tosa", "-o", "weights", "--shape", "x=2,3"
    assert "is also an input" in command("convert", *arguments, status=1).stderr


def test_a_folder_of_results_goes_on_after_a_refusal(command):
    result = command("convert", "dedup.ms", "lookup.tosa", "--to", "tosa", "-o", "out", status=1)
    assert "Unique gives a size that depends on the data" in result.stderr
    assert [path.name for path in Path("out").iterdir()] == ["lookup.tosa"]
    assert Path("out/lookup.tosa").read_bytes() == ferry.to_tosa("lookup.tosa")


def test_warnings_go_to_standard_error(command):
    save("y = ArgMax(x)", normal(2, 3))
    result = command("convert", "m.onnx", "-o", "m.tosa", "--shape", "x=2,3")
    assert result.stderr.startswith("Warning: m.onnx: output 'y' is int64[1, 3]")


def test_flags_for_onnx_are_refused(command):
    result = command("convert", "lookup.tosa", "-o", "m.tosa", "--opset", 13, status=1)
    assert "for writing ONNX" in result.stderr


def test_a_range_lets_an_int64_narrow(command):
    x = np.array([[1, 0, 1]])
    save("y = ReduceSum(x)", x)
    arguments = "convert", "m.onnx", "--shape", "x=1,3", "-o"
    assert "`--range x=LOW,HIGH`" in command(*arguments, "m.tosa", status=1).stderr
    command(*arguments, "m.tosa", "--range", "x=-1,1")
    assert run_file(Path("m.tosa").read_bytes(), x)[0].item() == 2
    assert "NAME=LOW,HIGH" in command(*arguments, "m.tosa", "--range", "x=1", status=2).stderr
    assert "writing TOSA" in command(*arguments, "n.onnx", "--range", "x=0,1", status=1).stderr


def test_integer_ports_are_reported(command):
    x = np.float32([[1, 2, 3]])
    save("s = Constant<value_float=0.25>() q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", x)
    arguments = "convert", "m.onnx", "--shape", "x=1,3", "--integer-ports", "-o"
    assert "'y' is uint8, with scale 0.25 and zero point 0" in command(*arguments, "m.tosa").stderr
    assert "not for writing ONNX" in command(*arguments, "n.onnx", status=1).stderr
