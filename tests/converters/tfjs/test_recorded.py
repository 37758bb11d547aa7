import numpy as np
import pytest

from tests.converters.tfjs.recorded_models import MODELS, RECORDING, write
from tests.support.tfjs_files import assert_close, run_file


@pytest.mark.parametrize("name", MODELS)
def test_gives_what_tensorflow_js_gave(name, tmp_path):
    path, inputs = write(name, tmp_path)
    with np.load(RECORDING) as recording:
        recorded = [recording[key] for key in recording if key.startswith(f"{name}.")]
    for got, want in zip(run_file(path, *inputs), recorded, strict=True):
        assert_close(got, want)
