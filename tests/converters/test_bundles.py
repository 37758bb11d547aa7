"""Zip archives of models: picking a member, and what a hostile archive can't do."""

import io
import json
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

import onnx_ferry as ferry
from onnx_ferry.cli import main
from tests.support.running import assert_identical, run
from tests.support.tflite_files import fed, serialize, single

X = np.float32([[1, -2, 3]])
NEG, ABS, SQUARE = (serialize(single(op, fed(X))) for op in ("NEG", "ABS", "SQUARE"))


def zipped(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


INNER = b"\0\0" + zipped({"a.tflite": ABS, "b.tflite": SQUARE}, zipfile.ZIP_DEFLATED)
NESTED = b"\0\0" + zipped({"a.tflite": NEG, "inner.task": INNER, "notes.txt": "{}"})


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (tmp_path / "b.task").write_bytes(data)
        return tmp_path / "b.task"

    return saved


@pytest.mark.parametrize(
    ("data", "member", "want"),
    [
        (NESTED, "a.tflite", -X),
        (NESTED, "inner.task/a.tflite", abs(X)),
        (NESTED, "b.tflite", X * X),
        (zipped({"x/": "", "x/labels.txt": "a", "../../model": NEG}), None, -X),
        (zipped({"model": ABS + zipped({"decoy.tflite": NEG})}), None, abs(X)),
        (ABS + zipped({"decoy.tflite": NEG}), None, abs(X)),
        (zipped({"x\\a.tflite": NEG, "x\\b.tflite": ABS}), "a.tflite", -X),
    ],
    ids=["outer", "nested", "short name", "only one", "with archive", "no bundle", "backslash"],
)
def test_the_member_is_converted(saved, tmp_path, data, member, want):
    model = ferry.convert(path := saved(data), member=member)
    assert_identical(run(model, X, route="portable"), [want])
    assert list(tmp_path.iterdir()) == [path]


def test_every_function_takes_a_member(saved, tmp_path):
    (plain := tmp_path / "plain.tflite").write_bytes(SQUARE)
    path = saved(NESTED)
    for write in (ferry.to_tflite, ferry.to_tosa):
        assert write(path, member="b.tflite") == write(plain)
    with pytest.raises(ferry.FerryError, match="no model in the bundle is called 'c'"):
        ferry.compile(path, tmp_path / "served", member="c")
    g = ferry.Graph()
    g.output("y", g.call(path, g.input("x", np.float32, [1, 3]), member="b.tflite"))
    assert_identical(run(g.model(), X, route="portable"), [X * X])


def test_inspect_lists_the_members(saved):
    def inspect(*flags):
        return CliRunner().invoke(main, ["inspect", str(saved(NESTED)), *flags]).stdout

    assert "inner.task/b.tflite" in inspect()
    assert [tuple(x.values()) for x in json.loads(inspect("--json"))["members"]] == [
        ("a.tflite", len(NEG), "tflite"),
        ("inner.task", len(INNER), "bundle"),
        ("inner.task/a.tflite", len(ABS), "tflite"),
        ("inner.task/b.tflite", len(SQUARE), "tflite"),
        ("notes.txt", 2, None),
    ]
    assert json.loads(inspect("--json", "--member", "b.tflite"))["operators"] == {"SQUARE": 1}


def deep(levels):
    return zipped({"x": deep(levels - 1)}) if levels else NEG


def claiming(size):
    data = bytearray(zipped({"m": NEG + bytes(999)}, zipfile.ZIP_DEFLATED))
    place = data.rindex(b"PK\x01\x02") + 24
    data[place : place + 4] = size.to_bytes(4, "little")
    return bytes(data)


REFUSALS = {
    "3 models.*--member.*'a.tflite', 'inner.task/a.tflite', 'inner.task/b.tflite'": (NESTED, None),
    "2 models in the bundle go by 'inner.task'": (NESTED, "inner.task"),
    "no model in the bundle is called 'notes.txt'.*'a.tflite'": (NESTED, "notes.txt"),
    "applies to a bundle": (NEG + zipped({"a": ABS}), "a"),
    "holds no .tflite": (zipped({}), None),
    "archive is cut short": (NESTED[:100], None),
    "member 'm': .*cut short": (zipped({"m": NEG[:40]}), None),
    "member 'm' is cut short or damaged": (claiming(600), None),
    "member 'm': it is too large": (claiming(2**31), None),
    "nested more than 16": (deep(18), None),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(saved, message):
    data, member = REFUSALS[message]
    with pytest.raises(ferry.FerryError, match=message):
        ferry.convert(saved(data), member=member)


def test_a_changed_byte_is_refused_or_harmless(saved):
    whole, rng = zipped({"m": NEG}, zipfile.ZIP_DEFLATED), np.random.default_rng(0)
    want, refusals = ferry.convert(saved(whole)), 0
    for place in [*range(40), *range(len(whole) - 70, len(whole))]:
        data = bytearray(whole)
        data[place] ^= rng.integers(1, 256)
        try:
            assert ferry.convert(saved(data)) == want
        except ferry.FerryError:
            refusals += 1
    assert refusals
