"""Compiled pairs, in processes that have only onnxruntime.

OLD_ONNXRUNTIME_PYTHON names an interpreter with the oldest release that loads them, and
ONNXRUNTIME_CPP the prefix of onnxruntime's header and library.
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.compiler.processor import Processor
from tests.support.processors import IS_X86
from tests.support.running import assert_identical, build, run, run_session

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="links a Linux library"
)

IDS = np.int32([7, 3, 7, 5, 3])
SERVE = """
import sys, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 2, 4
for folder in sys.argv[1:]:
    options.register_custom_ops_library(folder + "/kernels.so")
for folder in sys.argv[1:]:
    session = onnxruntime.InferenceSession(folder + "/model.onnx", options)
    feeds = dict(np.load(folder + "/inputs.npz"))
    try:
        session.run(None, {**feeds, "x1": feeds["x1"] + 10**6})
    except Exception as error:
        print(error)
    np.savez(folder + "/outputs.npz", *session.run(None, feeds))
"""


def load(folder, library=None):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(Path(library or folder, "kernels.so")))
    return onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)


def lookup(x, indices):
    return ferry.gather(x, indices, axis=0, batch_dims=0)


def distinct_lookup(x, indices):
    values, inverse = ferry.unique(x)
    return lookup(values, indices), inverse


@pytest.mark.parametrize("release", ["current", "old"])
def test_two_libraries_in_a_process_of_plain_onnxruntime(release, tmp_path):
    python = sys.executable if release == "current" else os.getenv("OLD_ONNXRUNTIME_PYTHON")
    if not python:
        pytest.skip("OLD_ONNXRUNTIME_PYTHON is not set")
    arrays = np.random.default_rng(0).integers(0, 50_000, (300, 1000), np.int32), IDS
    models = {tmp_path / f.__name__: build(f, *arrays) for f in (lookup, distinct_lookup)}
    for folder, model in models.items():
        ferry.compile(model, folder)
        np.savez(folder / "inputs.npz", x0=arrays[0], x1=arrays[1])
    printed = subprocess.check_output([python, "-I", "-c", SERVE, *models], text=True)
    assert printed.count("index 1000007 is out of range") == 2
    for folder, model in models.items():
        got = list(np.load(folder / "outputs.npz").values())
        assert_identical(got, run(model, *arrays, route="portable"))


@pytest.mark.skipif("ONNXRUNTIME_CPP" not in os.environ, reason="ONNXRUNTIME_CPP is not set")
def test_the_c_program_in_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "compiling.md").read_text("utf-8")
    python, c, commands = (
        re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)[-1]
        for language in ("python", "c", "sh")
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT", os.environ["ONNXRUNTIME_CPP"])
    exec(python, {})
    Path("dedup.c").write_text(c)
    assert subprocess.check_output(["sh", "-ec", commands], text=True).split() == ["7", "3", "5"]


def test_a_library_exports_one_function_and_serves_only_its_model(tmp_path):
    ferry.compile(build(lookup, IDS, IDS), tmp_path / "a")
    ferry.compile(build(lookup, np.int8(IDS), IDS), tmp_path / "b")
    listing = subprocess.check_output(["nm", "-D", tmp_path / "a" / "kernels.so"], text=True)
    assert re.findall(r" T (\w+)", listing) == ["RegisterCustomOps"]
    assert "Py" not in listing
    with pytest.raises(Exception, match="not a registered function/op"):
        load(tmp_path / "a", library=tmp_path / "b")


def test_fused_kernels_ship_too_for_any_processor(tmp_path):
    def function(x):
        op = x.builder.op
        return op.Transpose(op.ReduceMax(op.Round(op.Floor(x) * 0.5), [1]) + 1.0)

    x = np.linspace(-900, 900, 30_000, dtype=np.float32).reshape(100, 300)
    model = build(function, x)
    ferry.compile(model, tmp_path, cpu="generic")
    assert [x.op_type for x in onnx.load(tmp_path / "model.onnx").graph.node] == [
        "OnnxFerrySequence"
    ]
    assert_identical(run_session(load(tmp_path), [x]), run(model, x, route="portable"))


def test_models_that_differ_only_in_their_weights_share_options(tmp_path):
    options, tables = onnxruntime.SessionOptions(), {"a": np.arange(9.0), "b": -np.arange(9.0)}
    for name, table in tables.items():
        ferry.compile(build(lambda i, table=table: lookup(table, i), IDS), tmp_path / name)
        options.register_custom_ops_library(str(tmp_path / name / "kernels.so"))
    for name, table in tables.items():
        session = onnxruntime.InferenceSession(tmp_path / name / "model.onnx", options)
        assert_identical(run_session(session, [IDS]), [table[IDS]])


@pytest.mark.skipif(not IS_X86, reason="names x86 processors")
def test_a_processor_that_lacks_a_feature_is_told_so(tmp_path):
    model = build(lookup, IDS, IDS)
    ferry.compile(model, tmp_path / "least", cpu="x86-64")
    assert run_session(load(tmp_path / "least"), [IDS, IDS % 2])[0].tolist() == [3] * 5
    # No processor has both AVX-512 and XOP.
    cpu = "bdver2" if Processor.named("host").isa.vector_registers == 32 else "x86-64-v4"
    ferry.compile(model, tmp_path / "other", cpu=cpu)
    with pytest.raises(Exception, match=f"compiled for {cpu}, and this processor lacks"):
        load(tmp_path / "other")


def test_an_onnxruntime_that_is_too_old_is_told_so(tmp_path):
    ferry.compile(build(lookup, IDS, IDS), tmp_path)
    messages, release = [], ctypes.create_string_buffer(b"1.17.3")

    def table(*functions):
        addresses = [ctypes.cast(function, ctypes.c_void_p) for function in functions]
        return (ctypes.c_void_p * len(functions))(*addresses)

    word = ctypes.CFUNCTYPE(ctypes.c_void_p)
    status = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)
    create_status = status(lambda _, message: messages.append(message) or 1)
    api = table(create_status)
    getters = word(lambda: ctypes.addressof(api)), word(lambda: ctypes.addressof(release))
    assert ctypes.CDLL(tmp_path / "kernels.so").RegisterCustomOps(None, table(*getters)) == 1
    assert messages == [b"these kernels need onnxruntime 1.18 or later"]


def test_a_source_and_a_model_with_no_kernels(tmp_path):
    source = resources.files("onnx_ferry.models") / "dedup.ms"
    ferry.compile(source, tmp_path / "source")
    (port,) = ferry.convert(source).graph.input
    assert load(tmp_path / "source").get_inputs()[0].name == port.name
    ferry.compile(build(lambda x: x + x, IDS), tmp_path / "plain")
    assert_identical(run_session(load(tmp_path / "plain"), [IDS]), [2 * IDS])


def test_external_data_comes_along_and_no_name_reaches_the_library(tmp_path):
    table = np.arange(2000.0)
    model = build(lambda i: lookup(table, i), IDS)
    model.graph.node[0].name = 'secret"; $(name)'
    (tmp_path / "in").mkdir()
    onnx.save(model, tmp_path / "in" / "m.onnx", save_as_external_data=True, location="weights")
    ferry.compile(tmp_path / "in" / "m.onnx", tmp_path / "out")
    shutil.rmtree(tmp_path / "in")
    assert_identical(run_session(load(tmp_path / "out"), [IDS]), [table[IDS]])
    assert b"secret" not in (tmp_path / "out" / "kernels.so").read_bytes()


def test_the_bare_linker_is_enough_and_its_absence_is_explained(tmp_path, monkeypatch):
    model, linker = build(lookup, IDS, IDS), shutil.which("ld")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ferry.FerryError, match="install gcc"):
        ferry.compile(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (tmp_path / "ld").symlink_to(linker)
    ferry.compile(model, tmp_path / "out")
    assert run_session(load(tmp_path / "out"), [IDS, IDS % 2])[0].tolist() == [3] * 5


def test_refusals(tmp_path):
    onnx.save(model := build(lookup, IDS, IDS), tmp_path / "model.onnx")
    with pytest.raises(ferry.FerryError, match="also an input"):
        ferry.compile(tmp_path / "model.onnx", tmp_path)
    with pytest.raises(ferry.FerryError, match="no processor is named 'fast'"):
        ferry.compile(model, tmp_path / "out", cpu="fast")
    ferry.compile(model, tmp_path / "out")
    for bound in (ferry.bind(model), tmp_path / "out" / "model.onnx"):
        with pytest.raises(ferry.FerryError, match="compile the original"):
            ferry.compile(bound, tmp_path / "again")
