"""Sessions among threads, processes and other people's operators."""

import multiprocessing
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical, build, open_session

IDS = np.int32([3, 1, 3])


def script(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stderr
    return result


def round_trip(x):
    values, inverse = ferry.unique(x)
    return ferry.unstack(ferry.permute(ferry.gather(values, inverse, axis=0, batch_dims=0)))


@pytest.fixture
def model_path(tmp_path):
    onnx.save(build(ferry.unique, IDS), tmp_path / "unique.onnx")
    return tmp_path / "unique.onnx"


@pytest.mark.parametrize("bridge", ["direct", "pyop"])
def test_eight_threads_share_a_session(bridge):
    session = open_session(build(round_trip, np.zeros((40_000, 3), np.int32)), bridge, threads=2)

    def work(seed):
        x = np.random.default_rng(seed).integers(0, 10 ** (seed % 6), (40_000, 3), np.int32)
        assert_identical(session.run(None, {"x0": x}), list(x.T))

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(64)))) == 64


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_workers(method, model_path, tmp_path):
    (tmp_path / "main.py").write_text(
        textwrap.dedent("""
        import multiprocessing, sys, numpy as np, onnx_ferry as ferry
        def distinct(bridge):
            session = ferry.session(sys.argv[2], bridge=bridge)
            return session.run(None, {"x0": np.int32([3, 1, 3])})[0].tolist()
        if __name__ == "__main__":
            first = distinct("direct")
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print([first, *pool.map(distinct, ["direct", "pyop"])])
        """)
    )
    command = [sys.executable, tmp_path / "main.py", method, model_path]
    assert subprocess.check_output(command, text=True, timeout=600) == f"{[[3, 1]] * 3}\n"


@pytest.mark.parametrize("loader", ["ferry", "user, later", "user, first"])
def test_beside_a_users_own_operator(loader):
    result = script(
        """
        import sys, numpy as np, onnx.parser, onnxruntime, onnx_ferry as ferry
        from onnxruntime_extensions import PyOp, get_library_path, onnx_op
        onnx_op(op_type="Halve", inputs=[PyOp.dt_int32], outputs=[PyOp.dt_int32])(lambda x: x // 2)
        model = onnx.parser.parse_model('''
            <ir_version: 10, opset_import: ["": 21, "onnx_ferry": 1, "ai.onnx.contrib": 1]>
            g (int32[n] x) => (int32[k] y) <int32[n] halves> {
                halves = ai.onnx.contrib.Halve(x)
                y, inverse = onnx_ferry.Distinct(halves)
            }''')
        options = onnxruntime.SessionOptions()
        if sys.argv[1] == "user, later":
            ferry.session(model)
        if sys.argv[1] != "ferry":
            options.register_custom_ops_library(get_library_path())
        print(ferry.session(model, options).run(None, {"x": np.int32([4, 5, 2])})[0])
        """,
        loader,
    )
    assert result.stdout == "[2 1]\n"
    assert ("running portable bodies" in result.stderr) == (loader == "user, first")


def test_a_warm_start_imports_neither_the_compiler_nor_sympy(model_path):
    ferry.session(model_path)
    code = """
        import sys, onnx_ferry
        session = onnx_ferry.session(sys.argv[1])
        slow = {"numba", "onnx_ferry.ops.compiler.codegen", "sympy"}
        slow.add("onnxruntime_extensions.cvt")
        print(sorted(slow & sys.modules.keys()))
    """
    assert script(code, model_path).stdout == "[]\n"


def test_a_model_without_our_nodes_compiles_nothing(tmp_path, monkeypatch):
    onnx.save(build(lambda x: x + x, IDS), tmp_path / "m.onnx")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    script("import sys, onnx_ferry; onnx_ferry.session(sys.argv[1])", tmp_path / "m.onnx")
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_direct_bridge_leaks_nothing(tmp_path):
    def function(x, indices):
        values, _ = ferry.unique(x, sorted=True)
        return ferry.gather(values, indices, axis=0, batch_dims=0)

    onnx.save(build(function, IDS, IDS), tmp_path / "m.onnx")
    code = """
        import sys, mmap, numpy as np, onnxruntime, onnx_ferry
        onnxruntime.disable_telemetry_events()  # Its queue of errors would pass for a leak.
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnx_ferry.session(sys.argv[1], options, bridge="direct")
        def resident_after(runs):
            failures = 0
            for run in range(runs):
                try:
                    indices = np.int32([0, 1, run % 2 * 2])
                    session.run(None, {"x0": np.int32([3, 1, 3]), "x1": indices})
                except Exception:
                    failures += 1
            assert failures == runs // 2
            return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
        before = resident_after(2000)
        print(resident_after(100_000) - before)
    """
    # The smallest allocation, lost in every other run, would come to 1.6 MB.
    assert int(script(code, tmp_path / "m.onnx").stdout) < 1_000_000
