"""Resize gives onnxruntime's size, and samples where it does."""

import numpy as np
import pytest

from tests.support.tosa_target import assert_computes_alike, model_of, normal

COORDINATES = "half_pixel asymmetric align_corners pytorch_half_pixel half_pixel_symmetric".split()
MODES = [
    *(f'nearest_mode="{name}"' for name in ("round_prefer_floor", "round_prefer_ceil", "floor")),
    'mode="linear"',
    'mode="linear",antialias=1',
    'mode="cubic"',
]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", MODES)
def test_scales_whose_product_float32_rounds_up(coordinates, mode):
    x = normal(1, 1, 10, 30)
    nodes = f'y = Resize<{mode},coordinate_transformation_mode="{coordinates}">(x, "", scales)'
    assert_computes_alike(model_of(nodes, {"x": x}, {"scales": np.float32([1, 1, 0.7, 0.9])}), x)


@pytest.mark.parametrize("antialias", [0, 1])
@pytest.mark.parametrize("scales", [(1.02, 1.02), (1.02, 0.5)])
def test_a_scale_that_keeps_the_size(antialias, scales):
    x = normal(1, 1, 21, 26)
    nodes = f'y = Resize<mode="linear",antialias={antialias}>(x, "", scales)'
    assert_computes_alike(model_of(nodes, {"x": x}, {"scales": np.float32([1, 1, *scales])}), x)
