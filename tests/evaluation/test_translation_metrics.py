import math
from itertools import permutations, product
from statistics import mean

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy.stats import entropy

from domain_adapt.data.colors import match_colors
from domain_adapt.evaluation import translation


def test_is_and_cis():
    scores = torch.randn(3, 4, 5).double().softmax(dim=2)
    rows = scores.numpy()
    overall = math.exp(mean(entropy(p, rows.mean((0, 1))) for outputs in rows for p in outputs))
    conditional = math.exp(mean(entropy(p, outputs.mean(0)) for outputs in rows for p in outputs))
    assert translation.inception_score(scores) == pytest.approx(overall)
    assert translation.conditional_inception_score(scores) == pytest.approx(conditional)
    assert 1 < conditional < overall


def test_cis_is_1_for_a_deterministic_translator():
    scores = torch.randn(3, 1, 5).double().softmax(dim=2).expand(-1, 4, -1)
    assert translation.conditional_inception_score(scores) == pytest.approx(1)


def test_kid():
    first, second = torch.randn(2, 5, 4).double()

    def kernel(pairs):
        return mean((a @ b / 4 + 1).item() ** 3 for a, b in pairs)

    within = kernel(permutations(first, 2)) + kernel(permutations(second, 2))
    expected = within - 2 * kernel(product(first, second))
    assert translation.kernel_inception_distance(first, second) == pytest.approx(expected)


@pytest.mark.slow
def test_lpips_has_imagenets_weights_and_orders_changes():
    diversity = translation.Diversity("cpu")
    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True)
    assert diversity.network.net.slice5[5].weight.equal(vgg.features[28].weight)
    pixels = np.random.default_rng(0).integers(200, size=(2, 48, 48, 3), dtype=np.uint8)
    image, brighter, other = map(Image.fromarray, [pixels[0], pixels[0] + 20, pixels[1]])
    assert 0 == diversity([image, image]) < diversity([image, brighter]) < diversity([image, other])


def test_colour_matching_gives_the_references_mean_and_spread():
    rng = np.random.default_rng(0)
    own, wanted = (
        rng.uniform([0, 50, 100], 200, (30, 20, 3)),
        rng.uniform([90, 10, 60], [140, 99, 80], (9, 9, 3)),
    )
    matched = np.asarray(
        match_colors(*(Image.fromarray(x.astype(np.uint8)) for x in (own, wanted)))
    )
    assert matched.mean(axis=(0, 1)) == pytest.approx(wanted.mean(axis=(0, 1)), abs=1)
    assert matched.std(axis=(0, 1)) == pytest.approx(wanted.std(axis=(0, 1)), abs=0.5)
