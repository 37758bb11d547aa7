import pytest

import onnx_ferry as ferry
from tests.support.ms_cases import Stored, case, floats, ints
from tests.support.ms_writer import QUANT_ALL, QUANT_WEIGHT, MsFile, channels

x, q = floats(1, 4, 4, 4), ints(4, 4, dtype="i1")
STEPS = {"stride": [1, 1], "dilation": [1, 1]}


def refusal(path):
    with pytest.raises(ferry.FerryError) as caught:
        ferry.convert(path)
    return str(caught.value).replace(str(path), "")


def test_every_obstacle_is_in_one_message(tmp_path):
    file = MsFile()
    external = file.tensor(
        "f4", [2], node_type=0, external=[("ExternalData", {"location": "w.bin"})]
    )
    y = file.node("Custom", [file.input("f4", [2]), external], [file.tensor("f4")], type="NPU")
    for op in ("Switch", "ActivationGrad", "SGD", "Mfcc"):
        y = file.node(op, y, [file.tensor("f4")])
    message = refusal(file.save(tmp_path / "m.ms", y, subgraph_count=2))
    for words in (
        "training graph",
        "control flow",
        "NPU",
        "external file",
        "Custom",
        "Switch",
        "ActivationGrad",
        "SGD",
        "Mfcc",
    ):
        assert words in message


def test_obfuscated_encrypted_and_older_files(tmp_path):
    file, path = MsFile(), tmp_path / "m.ms"
    y = file.node("Abs", [file.input("f4", [2])], [file.tensor("f4")])
    assert "obfuscated" in refusal(file.save(path, y, obfuscate=True))
    data = file.save(path, y).read_bytes()
    for changed, words in [
        (data.replace(b"MSL2", b"MSL1"), "older schema"),
        (data.replace(b"MSL2", bytes(4)), "MSL2"),
        ((0x7F3A5ED8).to_bytes(4, "little") + bytes(range(64)), "encrypted"),
        (data[:60], "cut short"),
    ]:
        path.write_bytes(changed)
        assert words in refusal(path)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "words"),
    [
        ("Activation", [x], {"activation_type": 21}, "unknown activation_type 21"),
        ("AddFusion", [x, x], {"activation_type": 10}, "only relu and relu6, not tanh"),
        ("AddFusion", [x, Stored(x, dims=[2**30] * 4)], {}, "cannot hold the shape"),
        ("AddFusion", [x, Stored(x, data=bytes(8))], {}, "64 elements take 256 bytes"),
        ("AddFusion", [x, Stored(x, data_type=12)], {}, "element type 12"),
        ("AddFusion", [x, Stored(q, huffman=True)], {}, "Huffman"),
        ("AddFusion", [x, Stored(q, packing=9)], {}, "unknown compression 9"),
        (
            "AddFusion",
            [x, Stored(q, quant=channels([1, 2]))],
            {"quant_type": QUANT_WEIGHT},
            "2 scales do not fit axis 0",
        ),
        ("AddFusion", [Stored(q, quant=channels(0)), x], {}, "positive and finite"),
        ("AddFusion", [Stored(q, quant=channels(1e-300)), x], {}, "positive and finite"),
        ("AddFusion", [Stored(q, quant=channels(1, 200)), x], {}, "zero point"),
        ("AvgPoolFusion", [x], {"global_": True, "pad_mode": 1}, "cannot be padded"),
        ("Cast", [Stored(q, quant=channels(2)), [43]], {}, "only QuantDTypeCast"),
        ("Conv2DFusion", [x, floats(2, 1, 1, 3)], STEPS, "do not fit the input"),
        ("Conv2dTransposeFusion", [x, floats(4, 1, 1, 3)], {"group": 2, **STEPS}, "one group"),
        ("Crop", [x, x], {"axis": -1, "offsets": [1]}, "misplaces the offsets"),
        ("Gather", [x, [0], [0, 1]], {}, "axis must be one number"),
        ("LayerNormFusion", [x, x, x], {"begin_norm_axis": 3, "begin_params_axis": 2}, "mixes up"),
        ("LSTM", [x[0], x[0], x[0], x], {}, "expected 128 weights"),
        ("LSTM", [x[0], x[0], x[0], x], {"proj_size": 2}, "(LSTM): sets proj_size"),
        ("Abs", [x], {"later": 1}, "(Abs): sets field 40 of a later schema"),
        ("AddFusion", [x, Stored(x, later=1)], {}, "tensor 't1': sets field 40"),
        ("MaxPoolFusion", [x > 0], {"global_": True}, "real numbers of rank 4"),
        ("PReLUFusion", [x, x[0]], {}, "one slope"),
        ("ReduceFusion", [ints(4)], {"mode": 5}, "no SumSquare reduction of integers"),
        ("Resize", [x], {"preserve_aspect_ratio": True}, "preserve_aspect_ratio"),
        ("Resize", [x], {}, "cannot resize"),
        ("Softmax", [x], {"axis": [1, 2]}, "needs one axis"),
    ],
)
def test_node_is_refused(op, operands, attributes, words, tmp_path):
    assert words in refusal(case(op, operands, x, **attributes).save(tmp_path / "m.ms"))


def test_weights_whose_readers_put_the_scales_on_different_axes(tmp_path):
    file = MsFile()
    y = [file.input("i1", [4, 4], quant=channels(1))]
    weights = file.constant(q, quant=channels([1, 2, 3, 4]))
    for transposed in (False, True):
        result = [file.tensor("i1", quant=channels(1))]
        y = file.node("MatMulFusion", [*y, weights], result, QUANT_ALL, transpose_b=transposed)
    assert "on another axis" in refusal(file.save(tmp_path / "m.ms", y))
