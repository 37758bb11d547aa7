import pytest

from tests.support.pytorch import assert_exports, torch

F = torch.nn.functional


def test_attention_of_any_rank_gives_zeros_where_a_query_sees_nothing():
    def function(q, k, mask):
        attend = F.scaled_dot_product_attention
        grouped = attend(q, k[:, :2], k[:, :2], is_causal=True, enable_gqa=True)
        return attend(q, k, k, mask), attend(q[0], k[0], k[0], mask.float().log()), grouped

    torch.manual_seed(0)
    q, k, mask = torch.randn(2, 4, 3, 8), torch.randn(2, 4, 5, 8), torch.rand(3, 5) < 0.6
    mask[1] = False
    assert_exports(function, q, k, mask, symbolic=True)


def test_arguments_that_the_exporter_overlooks():
    def function(x, w, labels):
        return [
            F.batch_norm(x, w[:, 0, 0].clone(), w[:, 1, 0].abs(), training=True),
            F.conv_transpose1d(x, w, w[0, :, 0], stride=2, output_padding=2, dilation=3),
            F.cross_entropy(x, labels, label_smoothing=0.2),
            F.group_norm(x, 2),
            torch.baddbmm(x[..., :4] / 0, x, x.mT, beta=0),
            F.pad(x, (-4, 2), "replicate"),
        ]

    torch.manual_seed(0)
    inputs = torch.randn(3, 4, 5), torch.randn(4, 2, 3), torch.randint(4, (3, 5))
    assert_exports(function, *inputs, atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.float64, 1e-12)])
def test_layers_keep_their_type(dtype, tolerance):
    def function(x, w):
        return F.max_pool2d(F.conv2d(x, w).relu(), 2)

    torch.manual_seed(0)
    x, w = torch.randn(1, 2, 6, 6, dtype=dtype), torch.randn(3, 2, 3, 3, dtype=dtype)
    model = assert_exports(function, x, w, rtol=tolerance, atol=tolerance)
    assert dtype == torch.float64 or model.graph.node[0].op_type == "Conv"
