import numpy as np

from tests.support.pytorch import assert_exports, torch

F = torch.nn.functional


def _image(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_pools_of_any_size():
    def function(x):
        values, places = F.max_pool2d(x, 2, return_indices=True)
        return [
            F.adaptive_avg_pool2d(x, (3, 11)),
            *F.adaptive_max_pool2d(x, (4, 3), return_indices=True),
            *F.max_pool2d(x, 3, 2, 1, 2, ceil_mode=True, return_indices=True),
            F.max_pool2d(x, 3, 3, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 3, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.max_unpool2d(values, places, 2, output_size=x.shape[2:]),
        ]

    x, other = _image(2, 3, 9, 10), _image(3, 3, 14, 8)
    x[0, 0, 2, 2:4], other[1, 1] = np.nan, other[1, 1].round()  # Rounding makes ties.
    assert_exports(function, x, symbolic=True, also=[(other,)])


def test_resizing_picks_the_pixels_that_pytorch_does():
    def function(x):
        return [
            F.interpolate(x, size=(82, 46)),
            F.interpolate(x, scale_factor=(0.7, 3)),
            F.interpolate(x, size=(5, 21), mode="nearest-exact"),
            F.interpolate(x, scale_factor=(0.7, 1.3), mode="bilinear"),
            F.interpolate(x, size=(6, 9), mode="bicubic", align_corners=True),
            F.interpolate(x, size=(4, 7), mode="area"),
        ]

    others = [(_image(1, 2, 10, 30),), (_image(1, 2, 2, 14),)]
    assert_exports(function, _image(1, 2, 14, 26), symbolic=True, also=others, atol=2e-5)


def test_a_reflected_tie_rounds_as_in_pytorch():
    def function(x, grid):
        return F.grid_sample(x, grid, "nearest", "reflection", align_corners=False)

    assert_exports(function, _image(1, 2, 4, 4), torch.arange(-24, 24).reshape(1, 4, 6, 2) / 4)


def test_volumes_are_sampled():
    def function(x, grid):
        modes = ("bilinear", "zeros"), ("bilinear", "reflection"), ("nearest", "border")
        return [F.grid_sample(x, grid, *mode, align_corners=False) for mode in modes]

    assert_exports(function, _image(2, 2, 3, 4, 5), _image(2, 3, 2, 4, 3), atol=1e-5)
