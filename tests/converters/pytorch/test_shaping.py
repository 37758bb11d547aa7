from tests.support.pytorch import assert_exports, torch


def test_windows_and_ranges_of_any_length():
    def function(x):
        kinds = (
            torch.bartlett_window,
            torch.blackman_window,
            torch.hamming_window,
            torch.hann_window,
        )
        windows = [kind(*given) for kind in kinds for given in ((8,), (5, False), (1,))]
        return [*windows, torch.arange(0.1, 1.1), torch.arange(0, x.shape[0], 0.25), torch.eye(2)]

    assert_exports(
        function, torch.ones(8), symbolic=True, also=[(torch.ones(1),), (torch.ones(5),)]
    )
