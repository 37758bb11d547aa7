"""What a program may rely on in every later release. Names may be added here, never removed."""

import subprocess
import sys

import pytest

PUBLIC = {
    "ferry": "FerryError Graph Value bind cdist compile convert converters cummax cummin cumprod "
    "gather histogram index_reduce kthvalue lower median mode operator optimize permute register "
    "searchsorted segment_reduce session special to_tosa unique unique_consecutive unstack",
    "ferry.converters": "acl nnacl tfjs tosa",
    "ferry.converters.acl": "gather permute unstack",
    "ferry.converters.nnacl": "gather transpose unique unstack",
    "ferry.converters.tfjs": "gather transpose unique unstack",
    "ferry.converters.tosa": "gather gather_axis transpose",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_one_import_reaches_every_public_name(module):
    names = f"(name for name in {module}.__all__ if getattr({module}, name))"
    code = f"import onnx_ferry as ferry; print(*{names})"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip() == PUBLIC[module]
    )
