"""What a program may rely on in every later release. Names may be added here, never removed."""

import subprocess
import sys

import pytest

PUBLIC = {
    "ferry": "FerryError Graph Stream Value bind cdist compile convert converters cummax cummin "
    "cumprod fft from_torch gather histogram index_reduce kthvalue linalg lower "
    "median mode operator optimize permute register searchsorted segment_reduce "
    "session special to_tflite to_tosa unique unique_consecutive unstack",
    "ferry.fft": "istft stft",
    "ferry.linalg": "LinAlgError cholesky det eigh eigvalsh inv lstsq matrix_rank pinv qr slogdet "
    "solve solve_triangular svd svdvals",
    "ferry.special": "copysign digamma erfinv fmax fmin hypot i0 lgamma",
    "ferry.converters": "acl nnacl tfjs tosa",
    "ferry.converters.acl": "gather permute unstack",
    "ferry.converters.nnacl": "gather transpose unique unstack",
    "ferry.converters.tfjs": "gather transpose unique unstack",
    "ferry.converters.tosa": "gather gather_axis transpose",
}
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import onnx_ferry as ferry; "


@pytest.mark.parametrize("module", PUBLIC)
def test_one_import_reaches_every_public_name(module):
    names = f"(name for name in {module}.__all__ if getattr({module}, name))"
    code = f"{WITHOUT_TORCH}print(*{names})"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip() == PUBLIC[module]
    )


def test_from_torch_names_the_extra_that_it_lacks():
    code = f"{WITHOUT_TORCH}ferry.from_torch(None, ())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "FerryError: from_torch needs onnx-ferry[torch]" in printed
