"""What users do next: labels for other tools, and a detector to call."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

import domain_adapt
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.formats.writing import WRITERS
from domain_adapt.inference.detections import DETECTION
from domain_adapt.outputs import Outputs
from domain_adapt.workflows.labels import write_labels
from helpers import named_boxes, save_image, write

CLASSES = "no", '<b>&"ü: #1', "007"
NAMES = "a.jpg", "a.png", "sub/<é> & 100%.jpg", "turned.jpg", "z.bmp"


@pytest.fixture(scope="module")
def model(finished_run):
    return finished_run / "model_final.pth"


def written(form, folder, seed=0):
    """A set with awkward names, and the boxes that were written for it."""
    exif = Image.Exif()
    exif[274] = 3
    for name in NAMES:
        save_image(folder / "in" / name, (80, 60), **({"exif": exif} if "turned" in name else {}))
    images, rng = load_unlabelled(folder / "in"), np.random.default_rng(seed)
    found = np.zeros(12, DETECTION)
    found["image"], found["label"] = np.arange(12) // 3, np.arange(12) % 3  # the last has none
    corners = rng.uniform(0, 30, (12, 2))
    found["xyxy"] = np.hstack([corners, corners + rng.uniform(4, 30, (12, 2))])
    images = images.relabelled(CLASSES, [])
    write_labels(Outputs(folder / "out", "predict"), folder / "out/labels", form, images, found)
    return folder / "out/labels", found


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("seed", range(2))
def test_every_format_reads_back_as_it_was_written(form, seed, tmp_path):
    folder, found = written(form, tmp_path, seed)
    report, images = domain_adapt.check(folder), load_labelled(folder)
    assert (report["images"], report["boxes"], report["problems"]) == (5, 12, [])
    assert [row[0] for row in named_boxes(images)] == [CLASSES[k] for k in found["label"]]
    assert images.boxes["xyxy"] == pytest.approx(found["xyxy"], abs=0.5 if form == "voc" else 0.01)


def test_other_readers_take_the_files(tmp_path):
    folder, found = written("coco", tmp_path / "coco")
    coco = COCO(folder / "annotations.json")
    assert [own["name"] for own in coco.loadCats(coco.getCatIds())] == list(CLASSES)

    folder, _ = written("voc", tmp_path / "voc")
    stem = (folder / "ImageSets/Main/default.txt").read_text().splitlines()[2]
    xml = ElementTree.parse(folder / f"Annotations/{stem}.xml").getroot()
    note = VOCDetection.parse_voc_xml(xml)["annotation"]
    assert (folder / "JPEGImages" / note["filename"]).is_file()
    assert [own["name"] for own in note["object"]] == list(CLASSES)
    assert int(note["object"][0]["bndbox"]["xmin"]) == round(found["xyxy"][6, 0]) + 1

    folder, _ = written("yolo", tmp_path / "yolo")
    assert list(yaml.safe_load((folder / "data.yaml").read_text())["names"].values()) == list(
        CLASSES
    )


def test_load_predict_and_labels_agree_at_the_stored_thresholds(model, pair, tmp_path):
    file = domain_adapt.predict(pair / "test", model, tmp_path, format="coco")
    detector, labels = domain_adapt.load(model), load_labelled(tmp_path / "labels")
    stated = [own["threshold"] for own in json.loads(file.read_text())["categories"]]
    assert stated == detector.thresholds.tolist() != [0.3] * 3
    for index, found in enumerate(detector([labels.path(i) for i in range(len(labels))])):
        assert found.boxes == pytest.approx(labels.boxes_of(index)["xyxy"], abs=0.01)
        assert found.names == [labels.class_names[k] for k in labels.boxes_of(index)["label"]]
    direct = domain_adapt.evaluate(pair / "test", weights=model, threshold=0)
    assert (
        direct["recall"]
        > domain_adapt.evaluate(pair / "test", weights=model, threshold=1)["recall"]
    )


def test_a_path_an_image_and_an_array_give_the_same(model, pair):
    detector, file = domain_adapt.load(model, threshold=0), pair / "test/0000.jpg"
    image = Image.open(file)
    first, *others = detector([file, str(file), image, np.asarray(image), image.convert("RGBA")])
    assert len(first)
    assert all(np.array_equal(first.boxes, own.boxes) for own in others)
    for wrong in np.zeros((3, 8, 8), np.uint8), np.zeros((8, 8, 3)), np.zeros((0, 8, 3), np.uint8):
        with pytest.raises(domain_adapt.InputError, match="uint8"):
            detector(wrong)


def test_labels_replace_only_their_own_files(model, pair, tmp_path):
    for form in "voc", "yolo":
        domain_adapt.predict(pair / "test", model, tmp_path, format=form, threshold=0)
    assert domain_adapt.check(tmp_path / "labels")["format"] == "yolo"
    write(tmp_path / "labels/labels/0000.txt", "0 .5 .5 .1 .1")
    with pytest.raises(domain_adapt.InputError, match=r"0000\.txt"):
        domain_adapt.predict(pair / "test", model, tmp_path, format="yolo")
    domain_adapt.predict(pair / "test", model, tmp_path)
    assert domain_adapt.check(tmp_path / "labels")["images"] == 6  # a corrected set stays whole
