"""Writes models as TensorFlow Lite and runs the files.

They run read back, and on LiteRT too if LITERT_PYTHON names an interpreter that has it.
"""

import os
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import onnx_ferry as ferry
from onnx_ferry.converters.flatbuffer import Table
from onnx_ferry.converters.tflite import schema
from tests.oracles import litert_runner
from tests.support.running import run
from tests.support.tosa_target import unoptimized


def written(source, input_shapes=None, **options):
    """The file, and the texts of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = ferry.to_tflite(source, input_shapes, **options)
    return data, [str(item.message) for item in caught]


def read_back(data):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tflite")).write_bytes(data)
        return ferry.convert(path)


def results(data, *arrays):
    """The outputs on each runtime that is at hand."""
    yield run(read_back(data), *arrays, route="portable")
    if python := os.environ.get("LITERT_PYTHON"):
        for kernels in (litert_runner.REFERENCE, litert_runner.DEFAULT):
            yield litert_runner.run(python, data, [arrays], kernels)


def assert_gives(data, arrays, expected, steps=0):
    """Integers may be off by so many `steps`."""
    for outputs in results(data, *arrays):
        for got, want in zip(outputs, expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                tolerance = 10 * np.finfo(want.dtype).resolution
                np.testing.assert_allclose(got, want, rtol=10 * tolerance, atol=tolerance)
            elif steps:
                np.testing.assert_allclose(got.astype(int), want, rtol=0, atol=steps)
            else:
                np.testing.assert_array_equal(got, want)


def assert_computes_alike(model, *arrays, steps=0, **options):
    """The file gives what onnxruntime gives for the model. Returns the file."""
    data, _ = written(model, **options)
    assert_gives(data, arrays, unoptimized(model, *arrays), steps)
    return data


def _codes(data):
    codes = Table.root(data).record(schema.MODEL)["codes"]
    return [table.record(schema.OPERATOR_CODE) for table in codes]


def _subgraphs(data):
    subgraphs = Table.root(data).record(schema.MODEL)["subgraphs"]
    return [table.record(schema.SUBGRAPH) for table in subgraphs]


def versions(data):
    return {(schema.OPERATORS[code["code"]], code["version"]) for code in _codes(data)}


def custom_operators(data):
    return [code["custom"] for code in _codes(data) if code["custom"]]


def operators(data):
    names = [schema.OPERATORS[max(code["code"], code["short_code"])] for code in _codes(data)]
    tables = (table for graph in _subgraphs(data) for table in graph["operators"])
    return Counter(names[table.record(schema.OPERATOR)["code"]] for table in tables)


def tensors(data):
    return [table.record(schema.TENSOR) for graph in _subgraphs(data) for table in graph["tensors"]]


def elements(data):
    return {schema.ELEMENTS[tensor["type"]] for tensor in tensors(data)}
