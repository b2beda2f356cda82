"""Each loss against a slow, literal float64 version of its equation."""

import math
from itertools import product
from statistics import mean

import pytest
import torch

from domain_adapt.modeling.baselines import adversarial
from domain_adapt.modeling.i3net import copm, dcbr, rjca

seeds = pytest.mark.parametrize("seed", range(3))


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def softmax(row):
    return [math.exp(x) / sum(map(math.exp, row)) for x in row]


def column_means(rows):
    return [mean(column) for column in zip(*rows, strict=True)]


def argmax(row):
    return row.index(max(row))


def as_means(by_class, classes, width):
    values = torch.tensor(
        [by_class.get(k, [0.0] * width) for k in range(classes)], dtype=torch.float64
    )
    return rjca.ClassMeans(values, torch.tensor([k in by_class for k in range(classes)]))


def as_dict(means):
    return {
        k: pytest.approx(row) for k, row in enumerate(means.values.tolist()) if means.present[k]
    }


def test_pixel_adversarial_loss():
    source, target = randn(2, 1, 3, 4), randn(3, 1, 3, 4)
    expected = mean((1 - sigmoid(x)) ** 2 for x in source.flatten().tolist())
    expected += mean(sigmoid(x) ** 2 for x in target.flatten().tolist())
    assert adversarial.least_squares_loss(source, target).item() == pytest.approx(expected)


@pytest.mark.parametrize("gamma", [0, 5])
@pytest.mark.parametrize("is_source", [True, False])
def test_domain_errors(gamma, is_source):
    logits = 3 * randn(6)
    right = [sigmoid(x) if is_source else 1 - sigmoid(x) for x in logits.tolist()]
    errors = adversarial.domain_errors(logits, is_source=is_source, gamma=gamma)
    assert errors.tolist() == pytest.approx([-((1 - p) ** gamma) * math.log(p) for p in right])


def test_eq_1_multi_label_loss():
    logits, classes = randn(3, 4), [[0, 2, 2], [], [3]]
    expected = mean(
        -math.log(sigmoid(logits[n, k]) if k in classes[n] else 1 - sigmoid(logits[n, k]))
        for n, k in product(range(3), range(4))
    )
    loss = dcbr.multi_label_loss(logits, [torch.tensor(c, dtype=torch.int64) for c in classes])
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("theta", [0, 0.3, 1])
def test_eqs_2_to_4_image_weights(theta):
    scores, counts = torch.cat([randn(5, 3).sigmoid(), randn(1, 3) * 0 + 0.1]), [7.0, 0.0, 2.0]
    expected = []
    for row in scores.tolist():
        confident = [score for score in row if score > 0.5]
        dynamic = 1 + (mean(confident) if confident else 0)
        balanced = math.exp(1 - counts[argmax(row)] / sum(counts))
        expected.append(theta * dynamic + (1 - theta) * balanced)
    weights = dcbr.image_weights(scores, torch.tensor(counts), 0.5, theta)
    assert weights.tolist() == pytest.approx(expected)


def test_class_counts_are_those_of_the_previous_pass():
    counts = dcbr.ClassCounts(3)
    batches = [([0, 0], 0), ([0, 1], 0), ([2, 2], 1), ([2, 1], 1), ([0, 0], 2)]
    seen = [counts(torch.tensor(classes), epoch).tolist() for classes, epoch in batches]
    assert seen == [[2, 0, 0], [3, 1, 0], [3, 1, 0], [3, 1, 0], [0, 1, 3]]


def test_eq_7_on_the_tensor_product():
    features, scores = randn(2, 5, 4), randn(2, 5, 3)
    attention = copm.ExactFusion()(features, scores)
    for n, m in product(range(2), range(5)):
        expected = sum((a * p) ** 2 for a, p in product(features[n, m], scores[n, m]))
        assert attention[n, m].item() == pytest.approx(expected.item())


def test_eqs_6_and_7_as_printed():
    features, scores = randn(1, 3, 4), randn(1, 3, 2)
    fusion = copm.ProjectedFusion(4, 2, dimensions=6).double()
    for m in range(3):
        fused = [
            torch.dot(fusion.for_features[:, c], features[0, m])
            * torch.dot(fusion.for_scores[:, c], scores[0, m])
            for c in range(6)
        ]
        assert fusion(features, scores)[0, m].item() == pytest.approx(
            sum(x**2 for x in fused).item()
        )


def test_the_projection_estimates_the_exact_energy():
    features, scores = randn(1, 3, 8), randn(1, 3, 4)
    estimate = copm.ProjectedFusion(8, 4, dimensions=50_000).double()(features, scores) / 50_000
    torch.testing.assert_close(estimate, copm.ExactFusion()(features, scores), rtol=0.05, atol=0)


def test_eq_8_as_released():
    source, target = randn(3, 9), randn(2, 9)
    pairs = zip(column_means(source.tolist()), column_means(target.tolist()), strict=True)
    expected = 3 * mean((s - t) ** 2 for s, t in pairs)
    assert copm.mse_distance(source, target).item() == pytest.approx(expected)


def test_eq_8_as_printed():
    source, target = randn(3, 9), randn(2, 9)
    expected = 3 * math.dist(column_means(source.tolist()), column_means(target.tolist()))
    assert copm.euclidean_distance(source, target).item() == pytest.approx(expected)


def test_mmd():
    source, target = randn(3, 5).tolist(), randn(2, 5).tolist()
    every = source + target
    typical = mean(math.dist(a, b) ** 2 for a, b in product(every, every) if a is not b)

    def kernel(first, second):
        return mean(
            math.exp(-(math.dist(a, b) ** 2) / (typical * 2**octave))
            for a, b, octave in product(first, second, range(-2, 3))
        )

    expected = kernel(source, source) + kernel(target, target) - 2 * kernel(source, target)
    distance = copm.mmd_distance(*(torch.tensor(x, dtype=torch.float64) for x in (source, target)))
    assert distance.item() == pytest.approx(expected)


@seeds
def test_eqs_9_and_10_batch_prototypes(seed):
    torch.manual_seed(seed)
    features, logits = randn(2, 5, 2, 3), randn(2, 6, 2, 4)
    logits[..., 1] = -9  # an absent class
    pixels = {}
    for n, y, x in product(range(2), range(2), range(3)):
        label = argmax(logits[n, 3 * y + x].flatten().tolist()) % 4
        pixels.setdefault(label, []).append(features[n, :, y, x].tolist())
    expected = {k: column_means(rows) for k, rows in pixels.items() if k != 3}
    assert as_dict(rjca.batch_prototypes(features, logits)) == expected


@seeds
def test_eq_11_alignment(seed):
    torch.manual_seed(seed)
    source = {k: (0.6 * randn(4)).tolist() for k in (0, 1, 3)}
    target = {k: (0.6 * randn(4)).tolist() for k in (0, 2, 3)}

    def d(a, b):
        return math.dist(a, b) / math.sqrt(4)

    every = [*source.items(), *target.items()]
    expected = mean(d(source[k], target[k]) ** 2 for k in (0, 3))
    expected += mean(max(0, 1 - d(a, b)) ** 4 for (m, a), (n, b) in product(every, every) if m != n)
    loss = rjca.alignment_loss(as_means(source, 5, 4), as_means(target, 5, 4))
    assert loss.item() == pytest.approx(expected)


def test_eq_12_moving_average():
    bank = rjca.PrototypeBank(3, 1, rho=0.7).double()
    assert as_dict(bank(as_means({0: [1.0], 1: [5.0]}, 3, 1))) == {0: [1], 1: [5]}
    batch = as_means({0: [2.0], 2: [9.0]}, 3, 1)
    batch.values.requires_grad_()
    updated = bank(batch)
    assert as_dict(updated) == {0: [0.7 * 1 + 0.3 * 2], 1: [5], 2: [9]}
    updated.values.sum().backward()
    assert batch.values.grad.flatten().tolist() == pytest.approx([0.3, 0, 1])


def test_a_bad_batch_leaves_the_prototypes_alone():
    bank = rjca.PrototypeBank(2, 1, rho=0.7).double()
    bank(as_means({0: [1.0]}, 2, 1))
    bank(as_means({0: [math.nan], 1: [math.inf]}, 2, 1))
    assert as_dict(bank(as_means({}, 2, 1))) == {0: [1]}


@seeds
@pytest.mark.parametrize("form", ["mean", "best"])
def test_eq_13_prediction_consistency(seed, form):
    torch.manual_seed(seed)
    levels = [3 * randn(2, 8, 2, 4), 3 * randn(2, 2, 3, 4)]

    def predictions(logits):
        pixels = {}
        for anchors in logits.flatten(0, 1).tolist():
            rows = anchors if form == "mean" else [min(anchors, key=lambda row: softmax(row)[-1])]
            scores = column_means([softmax([x / 2 for x in row]) for row in rows])
            pixels.setdefault(argmax(scores), []).append(scores)
        return {k: column_means(rows) for k, rows in pixels.items() if k != 3}

    def kl(p, q):
        return mean(a * math.log(a / b) for a, b in zip(p, q, strict=True))

    first, second = map(predictions, levels)
    expected = mean(
        (kl(first[k], second[k]) + kl(second[k], first[k])) / 2 for k in first.keys() & second
    )
    loss = rjca.prediction_consistency_loss(*(rjca.mean_predictions(x, 2, form) for x in levels))
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 40])  # cdist changes its method past 25 rows
@pytest.mark.parametrize("present", [True, False])
def test_coinciding_and_absent_prototypes_are_finite(classes, present):
    values = torch.ones(classes, 8, requires_grad=True)
    means = rjca.ClassMeans(values * present, torch.full((classes,), present))
    loss = rjca.alignment_loss(means, means) + rjca.prediction_consistency_loss(means, means)
    loss.backward()
    assert loss.item() == pytest.approx(float(present))
    assert values.grad.isfinite().all()


@pytest.mark.parametrize("distance", copm.DISTANCES.values())
def test_coinciding_patterns_are_finite(distance):
    maps = torch.ones(2, 9, requires_grad=True)
    loss = distance(maps, maps.detach())
    loss.backward()
    assert loss.item() == 0
    assert maps.grad.isfinite().all()
