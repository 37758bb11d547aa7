"""Opening a model leaves the caller's options as they were, and finds data where it is."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.files.saving import save_model
from onnx_ferry.runtime import opening
from onnx_ferry.runtime.opening import DATA_FOLDER_KEY
from tests.support.running import build

FIRST = np.int32([0])


def saved(folder, weight):
    table = np.full(2000, weight, np.float32)
    model = build(lambda i: ferry.gather(table, i, axis=0, batch_dims=0), FIRST)
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def weight_of(session):
    return session.run(None, {"x0": FIRST})[0].item()


@pytest.mark.parametrize("mapped", [False, True])
def test_two_models_share_one_options_object(tmp_path, monkeypatch, mapped):
    if mapped:
        monkeypatch.setattr(opening, "_MAX_EMBEDDED_BYTES", 0)
    paths, options = [saved(tmp_path / str(n), n) for n in (0, 1)], onnxruntime.SessionOptions()
    with ThreadPoolExecutor(4) as pool:
        opened = list(pool.map(lambda path: ferry.session(path, options), paths * 4))
    for session in opened:
        session.set_providers(["CPUExecutionProvider"])
    assert list(map(weight_of, opened)) == [0, 1] * 4
    if mapped:
        assert options.get_session_config_entry(DATA_FOLDER_KEY) == ""
    else:
        with pytest.raises(RuntimeError, match="does not have configuration"):
            options.get_session_config_entry(DATA_FOLDER_KEY)


@pytest.mark.parametrize("as_file", [False, True])
def test_weights_in_the_options_take_the_place_of_external_ones(tmp_path, as_file):
    path, options = saved(tmp_path / "model", 1), onnxruntime.SessionOptions()
    table = np.full(2000, 7, np.float32)
    file, tensor = table.tobytes(), onnxruntime.OrtValue.ortvalue_from_numpy(table)
    if as_file:
        options.add_external_initializers_from_files_in_memory(["weights"], [file], [len(file)])
    else:
        options.add_external_initializers([onnx.load(path).graph.initializer[0].name], [tensor])
    assert weight_of(ferry.session(path, options)) == 7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("folder", [".", "model"])
def test_opening_external_data_is_silent(tmp_path, monkeypatch, capfd, folder):
    path, options = saved(tmp_path / "model", 1), onnxruntime.SessionOptions()
    monkeypatch.chdir(tmp_path / folder)
    options.add_provider_for_devices(onnxruntime.get_ep_devices()[:1], {})
    assert (weight_of(ferry.session(path, options)), capfd.readouterr().err) == (1, "")


@pytest.mark.filterwarnings("error")
def test_checking_the_options_leaves_no_profile_and_no_warning(tmp_path, capfd):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.add_provider_for_devices(onnxruntime.get_ep_devices()[:1], {})
    ferry.register(options)
    assert (options.enable_profiling, [*tmp_path.iterdir()], capfd.readouterr().err) == (
        True,
        [],
        "",
    )


@pytest.mark.parametrize("bridge", ["direct", "pyop"])
def test_saving_a_bound_model_is_warned_of(tmp_path, caplog, bridge):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "bound.onnx")
    ferry.session(build(lambda x: -x, FIRST), options, bridge=bridge)
    assert not caplog.text
    ferry.session(build(ferry.unique, FIRST, symbolic=True), options, bridge=bridge)
    assert "bound.onnx will hold the names of this process's kernels" in caplog.text


def test_a_cache_of_links_into_a_folder_of_blobs(tmp_path):
    path = saved(tmp_path / "snapshots" / "main", 7)
    (tmp_path / "blobs").mkdir()
    for file, blob in ((path, "a1"), (path.with_name("weights"), "b2")):
        file.rename(tmp_path / "blobs" / blob)
        file.symlink_to(f"../../blobs/{blob}")
    assert weight_of(onnxruntime.InferenceSession(path)) == 7
    assert weight_of(ferry.session(path)) == 7
    assert weight_of(ferry.session(path, onnxruntime.SessionOptions())) == 7
    assert weight_of(ferry.session(ferry.lower(path))) == 7
    save_model(load_model(path), tmp_path / "copy.onnx")
    assert weight_of(ferry.session(tmp_path / "copy.onnx")) == 7


def test_data_outside_the_folder_is_refused_as_onnxruntime_does(tmp_path):
    path = saved(tmp_path / "model", 7)
    path.with_name("weights").rename(tmp_path / "elsewhere")
    path.with_name("weights").symlink_to("../elsewhere")
    with pytest.raises(Exception, match="escapes"):
        onnxruntime.InferenceSession(path)
    for load in (ferry.session, load_model):
        with pytest.raises(ferry.FerryError, match="'weights' is not a file in the model's folder"):
            load(path)
