"""What users have: no source, a few target labels, video, or large images."""

import json

import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

import domain_adapt
from domain_adapt.config.io import load_config
from domain_adapt.data.augmentation import ViewAugmentation
from domain_adapt.data.catalog import load_unlabelled
from domain_adapt.data.video import every_frame, video_writer
from domain_adapt.inference.detections import DETECTION
from domain_adapt.inference.tiles import detect_image
from domain_adapt.labelling.choice_of_images import most_doubtful
from domain_adapt.modeling import Detector
from domain_adapt.recipes.stages import choosing
from domain_adapt.recipes.stages.training import TrainDetector
from helpers import EAGER, assert_same_weights, coco_content, save_image, write


def save_video(file, pair, scenes=3, still=5):
    file.parent.mkdir(parents=True, exist_ok=True)
    with video_writer(file, 10, (64, 64)) as writer:
        for index in np.repeat(range(scenes), still):
            writer.write(cv2.imread(str(pair / f"source/{index:04}.jpg")))
    return file


def test_a_video_gives_its_distinct_frames(pair, tmp_path):
    file = save_video(tmp_path / "clips/día #1.mp4", pair)
    save_image(tmp_path / "clips/a.jpg")
    images, frames = load_unlabelled(tmp_path / "clips"), list(every_frame(file))
    names = [images.name(index) for index in range(len(images))]
    assert names == ["a.jpg", *(f"día #1.mp4/frame_{number:06}" for number in (0, 5, 10))]
    assert images.image(2).tobytes() == frames[5].tobytes() != frames[10].tobytes()


def test_a_video_is_a_target_and_is_annotated(adapt, finished_run, pair, tmp_path):
    file, model = save_video(tmp_path / "in/a.mp4", pair), finished_run / "model_final.pth"
    adapt(tmp_path / "run", *EAGER, target=file, method="self-training", test=pair / "test")
    assert "a.mp4/frame_000005" in (tmp_path / "run/report.html").read_text()
    for _ in range(2):
        domain_adapt.predict(file, model, tmp_path / "out", threshold=0, format="yolo")
    rows = [*map(json.loads, (tmp_path / "out/videos/a.mp4.jsonl").read_text().splitlines())]
    assert [row["frame"] for row in rows] == list(range(15))
    found = domain_adapt.load(model, threshold=0)(list(every_frame(file))[7])
    assert rows[7]["boxes"] == pytest.approx(found.boxes, abs=0.01)
    assert len(list(every_frame(tmp_path / "out/videos/a.mp4.annotated.mp4"))) == 15
    assert domain_adapt.check(tmp_path / "out/labels")["images"] == 3


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_broken_video_gets_one_message(adapt, pair, suffix, kept, tmp_path, capfd):
    file = save_video(tmp_path / f"a{suffix}", pair, scenes=12)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(domain_adapt.InputError, match=r"a\.(mp4|avi): .*Encode it again"):
        adapt(tmp_path / "run", target=file)
    assert (capfd.readouterr().err, (tmp_path / "run").exists()) == ("", False)


def test_a_detector_adapts_without_its_source_and_resumes(adapt, finished_run, pair, tmp_path):
    options = {"source": None, "weights": finished_run / "model_final.pth", "method": "auto"}
    first = adapt(tmp_path, *EAGER, test=pair / "test", **options)
    assert first["before"]["per_class"].keys() == {"disc", "square", "triangle"}
    assert first["verdict"]["estimate"] == "same"  # ten images cannot show a gain
    assert_same_weights(tmp_path, finished_run)
    assert adapt(tmp_path, *EAGER, test=pair / "test", resume=True, **options) == first


def test_class_names_and_a_labeller_are_enough(adapt, finished_run, tmp_path):
    options = {"source": None, "labeller": finished_run / "model_final.pth", "method": "auto"}
    adapt(tmp_path / "a", *EAGER, classes=["Square", "disc"], **options)
    assert domain_adapt.load(tmp_path / "a/model_final.pth").class_names == ["Square", "disc"]
    with pytest.raises(domain_adapt.InputError, match=r"has no class sqare\. Did you mean square"):
        adapt(tmp_path / "b", classes=["sqare"], **options)
    with pytest.raises(domain_adapt.InputError, match="Nothing names the classes"):
        adapt(tmp_path / "b", **options)


def test_a_few_labelled_target_images_get_their_share(adapt, pair, tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(TrainDetector, "_train", lambda *call: shown.append(call[2].batches.views))
    results = adapt(tmp_path / "a", labelled_target=pair / "test", test=pair / "test")
    share = np.mean([b"/test/" in path for path in shown[-1]["source"].paths.tolist()])
    assert (share, results["after"]["images_in_source"]) == (0.3, 6)
    assert results["verdict"]["estimate"] == "unsure"

    save_image(tmp_path / "pets/a.jpg")
    pets = write(tmp_path / "pets/a.json", coco_content())
    with pytest.raises(domain_adapt.InputError, match="the source lacks: dog"):
        adapt(tmp_path / "b", labelled_target=pets)
    adapt(tmp_path / "b", source=None, labelled_target=pets)
    assert domain_adapt.load(tmp_path / "b/model_final.pth").class_names == ["cat", "dog"]


def test_the_images_worth_labelling_have_the_most_scores_near_a_threshold():
    found = np.zeros(7, DETECTION)
    found["image"], found["label"] = [0, 0, 0, 1, 1, 3, 3], [0, 0, 0, 0, 1, 1, 1]
    found["score"] = [0.9, 0.9, 0.1, 0.45, 0.45, 0.25, 0.15]
    assert most_doubtful(found, np.array([0.5, 0.2]), 5, 2).tolist() == [3, 1]


def test_a_run_leaves_images_to_label_and_keeps_their_corrections(adapt, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "_searched_count", lambda *_: 10)
    adapt(tmp_path / "a")
    file = tmp_path / "a/to-label/annotations.json"
    content = json.loads(file.read_text())
    assert len(content["images"]) == 10
    box = {"id": 1, "image_id": 1, "category_id": 2, "bbox": [5, 5, 20, 20]}
    corrected = write(file, content | {"annotations": [box]}).read_text()
    adapt(tmp_path / "a", resume=True)
    assert file.read_text() == corrected
    assert domain_adapt.check(file.parent)["boxes"] == 1


def test_pseudo_labels_do_not_crowd_them_out(adapt, pair, tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(TrainDetector, "_train", lambda *call: shown.append(call[2].batches.views))
    adapt(tmp_path, *EAGER, labelled_target=pair / "test", method="self-training")
    share = np.mean([b"/test/" in path for path in shown[-1]["mixed"].paths.tolist()])
    assert share == pytest.approx(0.3, abs=0.02)


def test_they_also_join_a_source_and_its_translations(adapt, pair, tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(TrainDetector, "_train", lambda *call: shown.append(call[2].batches.views))
    adapt(tmp_path, labelled_target=pair / "test", method="darl")
    source, copy = (
        [b"/test/" in path for path in shown[-1][view].paths.tolist()]
        for view in ("source", "translated_2")
    )
    assert (np.mean(source), copy) == (0.3, source)


class FindsBlobs(torch.nn.Module):
    """Sure of white blobs that are 8 to 60 of its pixels wide, and blind to others."""

    keeping_more = Detector.keeping_more

    def __init__(self, takes_any_size):
        super().__init__()
        self.takes_any_size, self.passes = takes_any_size, 0

    def detect(self, records):
        self.passes += 1
        (record,) = records
        mask = (record["image"][0] > 127).byte().numpy()
        blobs = cv2.connectedComponentsWithStats(mask)[2][1:, :4]
        blobs = torch.tensor(blobs[(blobs[:, 2] >= 8) & (blobs[:, 2] <= 60)]).float()
        boxes = Boxes(torch.cat([blobs[:, :2], blobs[:, :2] + blobs[:, 2:]], dim=1))
        boxes.scale(record["width"] / mask.shape[1], record["height"] / mask.shape[0])
        ones = torch.ones(len(boxes))
        size = record["height"], record["width"]
        return [Instances(size, pred_boxes=boxes, scores=ones, pred_classes=ones.long())]


SIZES = ["INPUT.SOURCE_SIZE", (100, 120), "INPUT.MIN_SIZE_TEST", 100]


@pytest.mark.parametrize("takes_any_size", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_tiles_find_each_object_once_and_whole(takes_any_size, seed):
    rng, pixels = np.random.default_rng(seed), np.zeros((900, 1100, 3), np.uint8)
    corners = 50 * np.mgrid[:22, :18].reshape(2, -1).T + rng.integers(10, size=(396, 2))
    boxes = np.hstack([corners, corners + rng.integers(10, 30, size=(396, 2))])
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
    cfg, detector = load_config("Base-RetinaNet-R18.yaml", SIZES), FindsBlobs(takes_any_size)
    found = detect_image(cfg, detector, Image.fromarray(pixels)).pred_boxes.tensor
    assert sorted(found.tolist()) == sorted(boxes.tolist())
    cfg.TEST.TILES = False
    assert not len(detect_image(cfg, detector, Image.fromarray(pixels)))


def test_a_sharper_photograph_is_not_tiled():
    pixels, detector = np.zeros((900, 1100, 3), np.uint8), FindsBlobs(True)
    pixels[180:540, 270:630] = 255
    cfg = load_config("Base-RetinaNet-R18.yaml", SIZES)
    assert len(detect_image(cfg, detector, Image.fromarray(pixels))) == 1
    assert detector.passes == 5


def test_small_objects_in_a_large_image_are_cropped_at_their_own_scale():
    usual = ViewAugmentation.from_config(load_config("Base-RetinaNet-R18.yaml", SIZES))
    size, box = np.array([1100, 900]), np.array([[0, 0, 30, 30]])
    assert usual.for_image(size, box).test_size == (900, 1100)
    assert usual.for_image(size, 10 * box) == usual.for_image(size // 5, box) == usual


def test_a_run_tiles_by_default(finished_run, pair, tmp_path):
    detector = domain_adapt.load(finished_run / "model_final.pth", threshold=0)
    sheet = np.tile(np.asarray(Image.open(pair / "test/0000.jpg")), (6, 6, 1))
    assert len(detector(sheet)) > 100  # the cap for one image
