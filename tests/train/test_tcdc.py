import dataclasses

import pytest
import torch
from torch.nn import functional as F

from train.models.tcdc import TCDConv
from train.recipes import presets_of


def literal(x, weight, theta, averaged):
    """Eq. 1 as written: a plain convolution, less theta times x times the adjacent slices' weights."""
    adjacent = weight[:, :, 0].sum((2, 3)) + weight[:, :, 2].sum((2, 3))
    centre = F.avg_pool3d(x, (3, 1, 1), 1, (1, 0, 0)) if averaged else x
    return F.conv3d(x, weight, padding=1) - theta * torch.einsum("oi,bithw->bothw", adjacent, centre)


@pytest.mark.parametrize("averaged", [False, True])
@pytest.mark.parametrize("theta", [0, 0.2, 0.7])
def test_the_folded_operator_equals_equation_one_with_gradients(theta, averaged):
    torch.manual_seed(0)
    layer, x = TCDConv(3, 4, theta, averaged=averaged), torch.randn(2, 3, 5, 6, 7, requires_grad=True)
    ours, theirs, upstream = layer(x), literal(x, layer.weight, theta, averaged), torch.randn(2, 4, 5, 6, 7)
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(y, [x, layer.weight], upstream) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("frames", [16, 12])
def test_the_papers_network_has_the_papers_shape(frames):
    with torch.device("meta"):
        model = dataclasses.replace(presets_of("tcdc")["paper"], frames=frames).model({"class": [""] * 101}, [])
        scores = model({"flow": torch.empty(2, frames, 2, 112, 112), "rank+flow": torch.empty(2, frames, 5, 112, 112)})
    assert scores["class"].shape == (2, 101)
    for name, hidden in ("flow", 4096), ("rank+flow", 2048):
        layers = list(model.backbones[name])
        assert [m.out_channels for m in layers if isinstance(m, TCDConv)] == [64, 128, 256, 256, 512, 512, 512, 512]
        assert [m.weight.shape for m in layers if isinstance(m, torch.nn.Linear)] == [
            (hidden, 8192),
            (hidden, hidden),
            (101, hidden),
        ]


def test_the_rate_falls_tenfold_after_ten_epochs_without_progress():
    recipe = presets_of("tcdc")["paper"]
    rates = [recipe.rate(0, [3, 2] + [2.5] * stalled) for stalled in (9, 10, 19, 20)]
    assert rates == pytest.approx([0.01, 0.001, 0.001, 0.0001])
