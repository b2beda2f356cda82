import numpy as np
import pytest
import torch
from detectron2.data import transforms
from PIL import Image

from domain_adapt.config.io import load_config
from domain_adapt.data import image_set
from domain_adapt.data.augmentation import ViewAugmentation
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.colors import ColorTransfer
from domain_adapt.data.decoded import DecodedImages
from domain_adapt.data.images import read_image
from domain_adapt.data.loading import InferenceBatches, TrainingBatches, load
from helpers import coco_content, save_image, write


def config(*opts):
    sizes = ["INPUT.TRAIN_SIZE", (64, 96), "INPUT.MIN_SIZE_TEST", 64, "MODEL.DEVICE", "cpu"]
    plain = ["INPUT.MOSAIC", 0, "INPUT.DEGRADE", 0, "INPUT.PASTE", 0, "INPUT.STRETCH", 1]
    return load_config("Base-RetinaNet-R18.yaml", [*sizes, *plain, *opts])


def pixels(batch):
    return torch.stack([record["image"] for record in batch["source"]])


@pytest.fixture(scope="module")
def views(pair):
    return {"source": load_labelled(pair / "source"), "target": load_unlabelled(pair / "target")}


@pytest.mark.parametrize("framing", ["jitter", "ssd"])
@pytest.mark.parametrize("flip", ["horizontal", "vertical"])
def test_boxes_follow_their_objects(framing, flip):
    opts = ["INPUT.FRAMING", framing, "INPUT.RANDOM_FLIP", flip, "INPUT.COLOR_JITTER", 0]
    augment, checked = (
        ViewAugmentation.from_config(config(*opts, "INPUT.SCALE_JITTER", (0.4, 3))),
        0,
    )
    for seed in range(60):
        rng = np.random.default_rng(seed)
        size = rng.integers(60, 300, 2)
        corner = rng.integers(size // 2)
        box = np.concatenate([corner, corner + rng.integers(size // 4, size // 2)])
        image = Image.new("RGB", tuple(size))
        image.paste("white", tuple(box))
        view = augment(image, box[None].astype(float), np.array([True]), rng)
        assert view.pixels.shape == (64, 96, 3)
        if view.recognisable[0]:
            white = Image.fromarray(view.pixels.min(axis=2) > 128).getbbox()
            assert view.boxes[0] == pytest.approx(white, abs=1.01)
            checked += 1
    assert checked > 30


@pytest.mark.parametrize("framing", ["jitter", "ssd"])
@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_extreme_shapes(framing, size):
    augment = ViewAugmentation.from_config(config("INPUT.FRAMING", framing))
    for seed in range(20):
        view = augment(
            Image.new("RGB", size), np.empty((0, 4)), np.empty(0, bool), np.random.default_rng(seed)
        )
        assert view.pixels.shape == (64, 96, 3)


def test_a_batch_depends_only_on_the_seed_and_the_step(views):
    batches = TrainingBatches(config(), views)
    with_workers = list(load(config("DATALOADER.NUM_WORKERS", 2), batches, range(3, 8)))
    assert pixels(with_workers[4]).equal(pixels(TrainingBatches(config(), views)[7]))
    assert pixels(batches[7]).equal(
        pixels(TrainingBatches(config(), {"source": views["source"]})[7])
    )
    assert pixels(batches[7])[1::2].equal(
        pixels(TrainingBatches(config(), views, rank=1, ranks=2)[7])
    )
    assert not pixels(batches[7]).equal(pixels(TrainingBatches(config("SEED", 1), views)[7]))


def test_boxes_follow_their_objects_into_a_mosaic(tmp_path):
    image = Image.new("RGB", (40, 30))
    image.paste("white", (14, 8, 24, 20))
    image.save(tmp_path / "a.png")
    source = load_labelled(write(tmp_path / "a.json", coco_content([(14, 8, 10, 12)], "a.png")))
    batches = TrainingBatches(
        config("INPUT.MOSAIC", 1, "INPUT.STRETCH", 2, "INPUT.COLOR_JITTER", 0), {"source": source}
    )
    records = [record for step in range(5) for record in batches[step]["source"]]
    for record in records:
        covered, white = torch.zeros(64, 96, dtype=torch.bool), record["image"].amin(dim=0) > 128
        boxes = torch.cat([record["instances"].gt_boxes.tensor, record["ignore_regions"]])
        for x1, y1, x2, y2 in boxes.round().int().tolist():
            covered[y1:y2, x1:x2] = True
        assert (covered ^ white).sum() < 0.1 * white.sum()
    assert np.mean([len(record["instances"]) for record in records]) > 3


def test_degrading_changes_pixels_and_leaves_boxes(views):
    plain, degraded = (
        TrainingBatches(config("INPUT.DEGRADE", chance, "INPUT.RANDOM_FLIP", "none"), views)[0]
        for chance in (0, 1)
    )
    assert not pixels(plain).equal(pixels(degraded))
    for first, second in zip(plain["source"], degraded["source"], strict=True):
        assert first["instances"].gt_boxes.tensor.equal(second["instances"].gt_boxes.tensor)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_share_of_views_takes_the_targets_mean_and_spread(share, tmp_path):
    means, spreads = [60, 120, 180], [5, 10, 20]
    noise = np.random.default_rng(0).standard_normal((2, 64, 96, 3))
    (tmp_path / "target").mkdir()
    Image.fromarray((128 + 15 * noise[0]).astype(np.uint8)).save(tmp_path / "a.png")
    Image.fromarray((means + spreads * noise[1]).astype(np.uint8)).save(tmp_path / "target/b.png")
    labels = write(tmp_path / "labels.json", coco_content([(4, 4, 20, 20)], "a.png", (96, 64)))
    opts = ["ADAPT.TARGET_COLORS", share, "INPUT.COLOR_JITTER", 0, "INPUT.SCALE_JITTER", (1, 1)]
    sets = {"source": load_labelled(labels)}
    batches = TrainingBatches(config(*opts), sets, target=load_unlabelled(tmp_path / "target"))

    shown = torch.cat([pixels(batches[step]) for step in range(10)]).float().flatten(2)
    repainted = shown[:, 0].mean(dim=1) < 100
    assert repainted.float().mean() == pytest.approx(share, abs=0.2 if share == 0.5 else 0)
    for view in shown[repainted]:
        assert view.mean(dim=1).tolist() == pytest.approx(means, abs=1)
        assert view.std(dim=1).tolist() == pytest.approx(spreads, abs=0.5)


def test_an_image_takes_a_palette_near_its_own(tmp_path):
    for level in 50, 200:
        Image.new("RGB", (40, 40), (level,) * 3).save(tmp_path / f"{level}.png")
    recolor, rng = ColorTransfer(load_unlabelled(tmp_path)), np.random.default_rng(0)
    image = Image.new("RGB", (40, 40), (70,) * 3)
    levels = [recolor(image, rng).getpixel((0, 0))[0] for _ in range(50)]
    assert levels.count(50) >= 45


def test_a_pool_comes_round_again_in_a_new_order(views):
    batches = TrainingBatches(config("INPUT.MOSAIC", 0.5, "INPUT.REUSE", 2), views, distinct=8)
    seen = [image.numpy().tobytes() for step in range(6) for image in pixels(batches[step])]
    assert sorted(seen[:8]) == sorted(seen[8:16])
    assert seen[:8] != seen[8:16]
    assert len(set(seen)) == 16


def test_each_pass_sees_every_image_once_in_a_new_order(views):
    batches = TrainingBatches(config(), views)
    names = [record["file_name"] for step in range(5) for record in batches[step]["target"]]
    assert sorted(names[:10]) == sorted(set(names)) == sorted(names[10:])
    assert names[:10] != names[10:]


def test_crowds_become_ignore_regions(tmp_path):
    save_image(tmp_path / "a.jpg")
    content = coco_content([(4, 6, 10, 12), (20, 0, 20, 30)])
    content["annotations"][1]["iscrowd"] = 1
    images = load_labelled(write(tmp_path / "a.json", content))
    record = TrainingBatches(config("INPUT.SCALE_JITTER", (1, 1)), {"source": images})[0]["source"][
        0
    ]
    assert (record["instances"].gt_classes.tolist(), len(record["ignore_regions"])) == ([1], 1)


@pytest.mark.parametrize("order", ["RGB", "BGR"])
def test_inference_resizes_as_detectron2_does(order, tmp_path):
    for index, size in enumerate([(40, 30), (333, 50), (77, 131), (80, 60)]):
        save_image(tmp_path / f"{index}.png", size)
    cfg = config("INPUT.MAX_SIZE_TEST", 150, "INPUT.FORMAT", order)
    batches = InferenceBatches(cfg, load_unlabelled(tmp_path))
    assert [len(batch) for batch in batches] == [2, 1, 1]
    for record in (record for batch in batches for record in batch):
        image = np.asarray(read_image(record["file_name"]))[..., :: -1 if order == "BGR" else 1]
        resize = transforms.ResizeShortestEdge([64, 64], 150).get_transform(image)
        assert np.array_equal(record["image"].permute(1, 2, 0), resize.apply_image(image))


def test_a_masked_view_lines_up_with_its_plain_image(views):
    batches = TrainingBatches(config("INPUT.COLOR_JITTER", 0), {"masked_target": views["target"]})
    for record in batches[0]["masked_target"]:
        changed = (record["image"] != record["plain_image"]).any(dim=0)
        assert 0.05 < changed.float().mean() < 0.4
        assert record["image"][:, changed].unique(dim=1).tolist() == [[124], [116], [104]]


@pytest.mark.parametrize("framing", ["jitter", "ssd"])
def test_a_teacher_is_shown_no_padding(framing, tmp_path):
    Image.new("RGB", (90, 70)).save(tmp_path / "black.png")
    cfg = config("INPUT.FRAMING", framing, "INPUT.SCALE_JITTER", (0.3, 2), "INPUT.STRETCH", 2)
    batches = TrainingBatches(cfg, {"masked_target": load_unlabelled(tmp_path)})
    for step in range(10):
        assert not any(record["plain_image"].any() for record in batches[step]["masked_target"])


@pytest.mark.parametrize("opts", [(), ("INPUT.FRAMING", "ssd"), ("INPUT.PASTE", 4)])
def test_a_large_jpeg_gives_the_views_of_its_png(opts, tmp_path):
    image = Image.new("RGB", (2403, 1601), "grey")
    image.paste("white", (900, 500, 1500, 1100))
    records = []
    for suffix in "jpg", "png":
        (folder := tmp_path / suffix).mkdir()
        image.save(folder / f"a.{suffix}")
        box = {"image_id": 1, "category_id": 1, "bbox": [900, 500, 600, 600]}
        content = {
            "images": [{"id": 1, "file_name": f"a.{suffix}"}],
            "annotations": [box],
            "categories": [{"id": 1, "name": "square"}],
        }
        write(folder / "annotations.json", content)
        records.append(TrainingBatches(config(*opts), {"source": load_labelled(folder)})[0])
    assert read_image(tmp_path / "jpg" / "a.jpg", 0.1).size == (301, 201)
    assert (pixels(records[0]).float() - pixels(records[1])).abs().mean() < 2
    for quick, exact in zip(*(batch["source"] for batch in records), strict=True):
        boxes = (record["instances"].gt_boxes.tensor for record in (quick, exact))
        torch.testing.assert_close(*boxes, atol=1, rtol=0)


@pytest.mark.parametrize("framing", ["jitter", "ssd"])
def test_the_target_is_framed_like_the_source_and_has_no_labels(framing, tmp_path):
    """The same ramp on both sides, with objects at its dark end: only framing makes them differ."""
    Image.linear_gradient("L").save(tmp_path / "a.png")
    source = load_labelled(
        write(tmp_path / "a.json", coco_content([(9, 9, 60, 60)], "a.png", (256, 256)))
    )
    sets = {"source": source, "target": load_unlabelled(tmp_path)}

    def gap(alike):
        opts = ["INPUT.FRAMING", framing, "INPUT.SCALE_JITTER", (3, 4), "INPUT.PASTE", 4 * alike]
        batches = TrainingBatches(config(*opts, "ADAPT.FRAME_LIKE_SOURCE", alike), sets)
        records = [[own for step in range(100) for own in batches[step][view]] for view in sets]
        assert [max(len(own["instances"]) for own in view) for view in records] == [1, 0]
        return abs(np.subtract(*(np.mean([own["image"].numpy() for own in x]) for x in records)))

    assert gap(alike=True) < gap(alike=False) / 3


def test_the_cache_keeps_to_its_limit_and_changes_nothing(views, monkeypatch):
    reads = []
    monkeypatch.setattr(image_set, "read_image", lambda *a: reads.append(a) or read_image(*a))

    def shown(megabytes):
        reads.clear()
        batches = TrainingBatches(config("INPUT.MOSAIC", 1), {"source": views["source"]})
        batches.read = DecodedImages(megabytes)
        return torch.stack([pixels(batches[step]) for step in range(10)]), len(reads)

    (plain, every), (part, some), (whole, once) = map(shown, (0, 0.1, 256))
    assert torch.equal(plain, part)
    assert torch.equal(plain, whole)
    assert every == 160 > some > once == 12
