import pytest
import torch
from detectron2.layers import FrozenBatchNorm2d
from torch import nn

from domain_adapt.ops.frozen_convolutions import FrozenConvolutions, foldable_norms
from helpers import STOCK_BACKBONE, record, tiny_model


def with_random_statistics(network):
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d | FrozenBatchNorm2d):
            for values in norm.state_dict().values():
                values.uniform_(0.5, 1.0) if values.is_floating_point() else None
    return network.eval()


class Wired(nn.Module):
    def __init__(self, wiring, norm):
        super().__init__()
        self.wiring, self.norm = wiring, norm(64)
        self.conv, self.other = nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 64, 1, bias=False)

    def forward(self, x):
        return self.wiring(self, x)


def read_twice(net, x):
    y = net.conv(x)
    return net.norm(y) + y


@pytest.mark.parametrize("size", [8, 52])  # the larger goes by Winograd's method
@pytest.mark.parametrize(
    "norm", [nn.BatchNorm2d, FrozenBatchNorm2d, lambda n: nn.BatchNorm2d(n, affine=False)]
)
@pytest.mark.parametrize(
    ("wiring", "folded"),
    [
        (lambda net, x: net.norm(net.conv(x)).relu_(), 1),
        (lambda net, x: net.norm(net.other(x)), 1),
        (lambda net, x: net.conv(net.norm(x)), 0),
        (lambda net, x: net.norm(net.conv(x).relu_()), 0),
        (lambda net, x: net.norm(net.conv(x)) + net.norm(net.other(x)), 0),
        (lambda net, x: (net.norm(net.conv(x)), net.conv(x)), 0),
        (read_twice, 0),
    ],
)
@torch.no_grad()
def test_a_norm_is_folded_only_where_that_changes_nothing(wiring, folded, norm, size):
    network, maps = with_random_statistics(Wired(wiring, norm)), torch.randn(1, 64, size, size)
    norms, expected = foldable_norms(lambda: network(maps[..., :4, :4])), network(maps)
    with FrozenConvolutions(norms):
        torch.testing.assert_close(network(maps), expected, rtol=1e-4, atol=1e-4)
    assert len(norms) == folded


@pytest.mark.parametrize(
    "opts", [[], STOCK_BACKBONE, ["MODEL.TIMM.NAME", "mobilenetv3_small_050"]], ids=str
)
@torch.no_grad()
def test_a_frozen_detector_gives_the_same_maps_until_it_trains(opts):
    detector = with_random_statistics(tiny_model("Base-RetinaNet-R18.yaml", *opts).detector)
    records = [record()]

    def assert_close(own, expected):
        for name, maps in expected.features.items():
            assert (own.features[name] - maps).abs().max() <= 1e-4 * maps.abs().max()

    plain = detector(records)
    assert_close(detector.frozen()(records), plain)
    assert detector._frozen._norms

    detector.train()
    for parameter in detector.parameters():
        parameter *= 0.5
    changed = detector.eval()(records)
    assert_close(detector.frozen()(records), changed)
