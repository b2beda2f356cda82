"""A class that a source lacks is not background there."""

import json

import pytest
import torch

from domain_adapt.cli import main
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.image_set import concatenate
from domain_adapt.data.loading import TrainingBatches
from domain_adapt.ops.focal_loss import focal_loss
from domain_adapt.ops.partial_labels import merge_into_background
from helpers import TINY, record, tiny_model, write


@pytest.fixture
def sources(pair, tmp_path):
    """Two halves of the source, each labelled for two of its three classes."""
    content = json.loads((pair / "source/annotations.json").read_text())
    ids = {entry["name"]: entry["id"] for entry in content["categories"]}
    files = []
    for half, names in enumerate([("disc", "square"), ("SQUARE", "triangle")]):
        images = content["images"][half::2]
        kept = {entry["id"] for entry in images}, {ids[name.lower()] for name in names}
        part = {
            "images": [e | {"file_name": str(pair / "source" / e["file_name"])} for e in images],
            "categories": [{"id": ids[name.lower()], "name": name} for name in names],
            "annotations": [
                entry
                for entry in content["annotations"]
                if entry["image_id"] in kept[0] and entry["category_id"] in kept[1]
            ],
        }
        files.append(write(tmp_path / f"{half}.json", part))
    return files


def test_every_source_is_trained_on(sources, pair, tmp_path):
    sets = ["--source", sources[0], "--source", sources[1], "--target", pair / "target"]
    main(["adapt", *map(str, sets), "--output", str(tmp_path / "out"), "--steps", "3", *TINY])
    saved = torch.load(tmp_path / "out/model_final.pth")
    assert saved["class_names"] == ["disc", "square", "triangle"]
    assert "Source: 12 images" in (tmp_path / "out/log.txt").read_text()


def test_a_mosaic_joins_images_that_were_labelled_alike(sources):
    images = concatenate([load_labelled(file) for file in sources])
    assert images.labelled_for.tolist() == [[True, True, False]] * 6 + [[False, True, True]] * 6
    opts = ["INPUT.TRAIN_SIZE", (64, 64), "INPUT.MIN_SIZE_TEST", 64, "INPUT.MOSAIC", 1]
    cfg = load_config("Base-RetinaNet-R18.yaml", [*opts, "INPUT.PASTE", 0])
    batches = TrainingBatches(cfg, {"source": images})
    for each in (each for step in range(6) for each in batches[step]["source"]):
        assert each["labelled_classes"][each["instances"].gt_classes].all()


def test_the_focal_loss_leaves_out_what_was_not_labelled():
    logits, labels = torch.randn(2, 9, 3), torch.randint(-1, 4, (2, 9))
    labelled = torch.tensor([[True, False, True], [False, True, True]])
    expected = 0.0
    for n, r, k in torch.ones_like(logits).nonzero().tolist():
        p = logits[n, r, k].sigmoid()
        if labels[n, r] == k:
            expected += -0.25 * (1 - p) ** 2 * p.log()
        elif labels[n, r] >= 0 and labelled[n, k]:
            expected += -0.75 * p**2 * (1 - p).log()
    found = focal_loss(logits, labels, torch.ones(2, 9), 0.25, 2.0, labelled)
    torch.testing.assert_close(found, expected)


def test_a_softmax_background_includes_what_was_not_labelled():
    logits, labels = torch.randn(2, 4), torch.tensor([3, 0])
    merged = merge_into_background(logits, labels, torch.tensor([[True, False, True]] * 2))
    p = logits.softmax(dim=1)
    torch.testing.assert_close(merged.softmax(dim=1)[0, 3], p[0, 1] + p[0, 3])
    torch.testing.assert_close(merged.softmax(dim=1)[1], p[1])


@pytest.mark.parametrize(
    ("config", "columns"),
    [("Base-RetinaNet-R18.yaml", 3), ("Base-FasterRCNN-R18.yaml", 4), ("Base-SSD300.yaml", 4)],
)
@pytest.mark.usefixtures("storage")
def test_no_detector_learns_a_missing_class_as_background(config, columns):
    """On an empty image, the class's bias is pushed down only if it was labelled for."""
    detector, pushes = tiny_model(config).detector, []
    for labelled in True, False:
        records = [record() | {"labelled_classes": torch.tensor([True, labelled, True])}]
        if columns == 4:  # hard negatives are mined by the positives
            records[0] |= record([(8, 8, 20, 20)], [0])
        detector.zero_grad()
        detector.losses(detector(records), records)["loss_cls"].backward()
        biases = [
            p.grad for name, p in detector.named_parameters() if "cls_score" in name and p.ndim == 1
        ]
        pushes.append(torch.cat(biases).view(-1, columns)[:, 1].sum())
    assert pushes[0] > 0
    assert pushes[1] < 0.01 * pushes[0]
