"""Strings as inputs, outputs and attributes, on arrays and on both bridges."""

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import build, open_session, run, run_session

DOMAIN = "test.strings"
BRIDGES = pytest.mark.parametrize("bridge", ["direct", "pyop"])
HARD = ["", "a\0", "\0", "\0\0b\0c", "žluťoučký 犬 \U0001f600\U0010ffff", "a\n b", "x" * 5000]


def define(function, shape=lambda x, *_, **__: (object, x.shape), **options):
    return ferry.operator(domain=DOMAIN, shape=shape, compile=False, **options)(function)


def tokenize(text, *, vocabulary: np.ndarray, separator: str = " "):
    words = text.item().split(separator)
    known = vocabulary.tolist()
    return words, [known.index(word) if word in known else -1 for word in words]


def mirrored(x):
    return np.array([item[::-1] for item in x.flat], object).reshape(x.shape)


@BRIDGES
def test_a_tokenizer_is_a_node(bridge):
    op = define(tokenize, lambda text, **_: [(str, [None]), (np.int64, [None])])
    settings = {"vocabulary": ["a", "a\0", "犬", ""], "separator": "\0é"}
    words, want = ["a\0", "", "犬", "b", "a"], [1, 3, 2, -1, 0]
    text = "\0é".join(words)
    assert [x.tolist() for x in op(text, **settings)] == [words, want]
    text = np.array(text, object)
    model = build(lambda x: op(x, **settings), text)
    onnx.checker.check_model(model, full_check=True)
    assert [x.tolist() for x in run(model, text, route=bridge)] == [words, want]


@BRIDGES
def test_any_string_and_shape_passes_at_an_old_opset(bridge):
    define(mirrored)
    model = onnx.parser.parse_model(f"""
        <ir_version: 6, opset_import: ["": 11, "{DOMAIN}": 1]>
        g (string[n, m] x) => (string[1, n, m] y) {{
            t = {DOMAIN}.mirrored(x)
            y = Unsqueeze<axes = [0]>(t)
        }}""")
    session, random = open_session(model, bridge), np.random.default_rng(0)
    cases = [np.array([HARD], object), np.full((2, 2), "", object)]
    cases += [random.choice(cases[0][0], shape) for shape in [(0, 2), (2, 0), (1, 1), (5, 3)]]
    for x in cases:
        (y,) = run_session(session, [x])
        assert y.shape == (1, *x.shape)
        assert y.ravel().tolist() == [item[::-1] for item in x.flat]


@BRIDGES
def test_what_is_no_text_is_an_error(bridge, caplog):
    def spoiled(x):
        return np.array([{"number": 1, "half": "\ud800"}.get(x[0], x[0])], object)

    session = open_session(build(define(spoiled), np.array(["a"], object)), bridge)
    invalid = [np.array([x]) for x in (b"\xff", b"\xed\xa0\x80", b"\xc0\x80", b"\xf4\x90\x80\x80")]
    cases = [(x, "not valid in UTF-8") for x in (*invalid, np.array(["half"]))]
    for x, message in [*cases, (np.array(["number"]), "must hold strings, got 1")]:
        caplog.clear()
        with pytest.raises(Exception, match="spoiled") as error:
            run_session(session, [x])
        assert message in f"{error.value} {caplog.text}"
    assert run_session(session, [np.array(["é"], object)])[0].tolist() == ["é"]


def test_an_attribute_of_bytes_need_not_be_text():
    def blob(x, *, data: bytes):
        return np.frombuffer(data, np.uint8)

    def text(x, *, data: str): ...

    op = define(blob, lambda x, data: (np.uint8, [len(data)]))
    x = np.float32([1])
    assert run(build(lambda x: op(x, data=b"\xff\0"), x), x)[0].tolist() == [255, 0]
    with pytest.raises(ferry.FerryError, match=r"data: .* is not valid in UTF-8"):
        define(text)(x, data=b"\xff")


def test_a_library_needs_a_body_for_strings(tmp_path):
    def doubled(x):
        return x + x

    words = np.array(["a", "bc"], object)
    bare = ferry.operator(domain=DOMAIN, shape=lambda x: (x.dtype, x.shape))(doubled)
    with pytest.raises(ferry.FerryError, match=r"doubled.*needs Python.*strings"):
        ferry.compile(build(bare, words), tmp_path)
    op = define(doubled, body=lambda x: x.builder.op.StringConcat(x, x))
    ferry.compile(build(op, words), tmp_path)
    assert run(onnx.load(tmp_path / "model.onnx"), words, route="portable")[0].tolist() == [
        "aa",
        "bcbc",
    ]
