"""check, predict, export and the report."""

import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from PIL import Image
from pycocotools.coco import COCO

import domain_adapt
from domain_adapt.checkpoint.building import build_model
from domain_adapt.checkpoint.weights import save_detector
from domain_adapt.cli import main
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.images import read_image
from domain_adapt.deploy.int8 import onnx_detections
from domain_adapt.evaluation.coco import coco_scores
from helpers import STOCK_BACKBONE, coco_content, save_image, write


def test_check_lists_every_problem_at_once(tmp_path, capsys):
    save_image(tmp_path / "a.jpg")
    content = coco_content([(4, 6, 9, 16), (1, 1, 0, 0)])
    main(["check", str(write(tmp_path / "a.json", content))])
    assert "1 images, 1 boxes" in capsys.readouterr().out

    write(tmp_path / "cut.jpg", "")
    content["images"] += [{"id": 2, "file_name": "gone.jpg"}, {"id": 3, "file_name": "cut.jpg"}]
    with pytest.raises(SystemExit, match="2"):
        main(["check", str(write(tmp_path / "a.json", content)), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["classes"], report["box_sizes"]) == ({"cat": 0, "dog": 1}, {"dog": [12] * 3})
    assert [problem["fatal"] for problem in report["problems"]] == [True, True, False]


def test_predictions_score_as_the_detector_does(finished_run, pair, tmp_path):
    file = domain_adapt.predict(pair / "test", finished_run / "model_final.pth", tmp_path)
    after = json.loads((finished_run / "results.json").read_text())["after"]
    assert domain_adapt.evaluate(pair / "test", predictions=file)["per_class"] == pytest.approx(
        after["per_class"]
    )
    assert len(COCO(file).imgs) == len(list((tmp_path / "pictures").iterdir())) == 6


def test_every_image_gets_its_own_picture(finished_run, tmp_path):
    sizes = {"a.png": (40, 30), "a.JPG": (31, 90), "день/a.b.bmp": (200, 3)}
    for name, size in sizes.items():
        save_image(tmp_path / "in" / name, size)
    weights = finished_run / "model_final.pth"
    for _ in range(2):
        domain_adapt.predict(tmp_path / "in", weights, tmp_path / "out")
    assert sorted(Image.open(p).size for p in (tmp_path / "out").rglob("*.jpg")) == sorted(
        sizes.values()
    )
    with pytest.raises(domain_adapt.InputError, match="among the images"):
        domain_adapt.predict(tmp_path / "in", weights, tmp_path / "in/out")
    save_image(tmp_path / "mine/pictures/a.jpg")
    with pytest.raises(domain_adapt.InputError, match="did not write"):
        domain_adapt.predict(tmp_path / "in", weights, tmp_path / "mine")


@pytest.fixture
def ssd_weights(tmp_path):
    cfg = load_config(
        "Base-SSD300.yaml", ["MODEL.TIMM.PRETRAINED", False, "MODEL.SSD.NUM_CLASSES", 3]
    )
    classes = ["disc", "square", "triangle"]
    save_detector(
        tmp_path / "model_final.pth", build_model(cfg, classes, None).detector, cfg, classes
    )
    return tmp_path


@pytest.fixture
def rcnn_weights(adapt, tmp_path):
    adapt(tmp_path / "run", method="source-only", config_file="Base-FasterRCNN-R18.yaml", steps=10)
    return tmp_path / "run"


@pytest.mark.parametrize("run", ["finished_run", "ssd_weights", "rcnn_weights"])
def test_onnx_gives_the_boxes_of_predict(run, request, pair, tmp_path):
    weights, images = request.getfixturevalue(run) / "model_final.pth", tmp_path / "images"
    images.mkdir()
    for index, size in enumerate([(96, 96), (333, 201), (70, 150)]):
        read_image(pair / f"source/000{index}.jpg").resize(size).save(images / f"{index}.png")
    opts = ["MODEL.PRECISION", "fp32", "TEST.TILES", False]
    predictions = COCO(domain_adapt.predict(images, weights, tmp_path / "out", opts=opts))
    session = onnxruntime.InferenceSession(domain_adapt.export(weights, tmp_path / "a.onnx"))
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == [
        "disc",
        "square",
        "triangle",
    ]

    for key, entry in predictions.imgs.items():
        boxes, scores, labels = session.run(
            None, {"image": np.asarray(read_image(images / entry["file_name"]))}
        )
        assert len(predictions.imgToAnns[key]) >= 5
        for expected in predictions.imgToAnns[key][:5]:
            x, y, width, height = expected["bbox"]
            near = np.abs(boxes - [x, y, x + width, y + height]).max(axis=1) < 0.5
            assert (
                near
                & (labels + 1 == expected["category_id"])
                & (abs(scores - expected["score"]) < 0.005)
            ).any()


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_names_as_text(adapt, pair, tmp_path):
    markup = '"><b onload=x>{{7*7}}'
    data = shutil.copytree(pair, tmp_path / markup)
    (data / "target/0000.jpg").rename(data / "target" / f"{markup}.jpg")
    for file in data.glob("*/annotations.json"):
        write(file, file.read_text().replace('"disc"', json.dumps(f"class {markup}")))
    adapt(data / "run", **{part: data / part for part in ("source", "target", "test")})

    page = Page(data / "run/report.html")
    assert f"class {markup}" in page.text
    assert f"{markup}.jpg" in page.text
    assert not [tag for tag, attributes in page.tags if tag == "b" or "onload" in attributes]
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 6 * 3 + 3 * 2  # the changes, and the worst misses
    assert all(source.startswith("data:image/jpeg") for source in sources)


def test_the_report_needs_no_test_set(adapt, tmp_path):
    adapt(tmp_path, method="source-only", steps=1)
    page = Page(tmp_path / "report.html")
    assert "No test set" in page.text
    assert [tag for tag, _ in page.tags].count("img") == 6


def test_a_stock_detector_needs_nothing_of_this_package(adapt, tmp_path):
    adapt(tmp_path, *STOCK_BACKBONE, steps=1)
    cfg = get_cfg()
    cfg.merge_from_file(str(tmp_path / "detector.yaml"))
    loaded = DefaultPredictor(cfg).model.state_dict()
    torch.testing.assert_close(loaded, torch.load(tmp_path / "model_final.pth")["model"])


def test_int8_keeps_the_score_and_says_how_well_it_agrees(finished_run, pair, tmp_path, capsys):
    weights, images = finished_run / "model_final.pth", load_labelled(pair / "source")
    options = ["--weights", weights, "--output", tmp_path / "8.onnx", "--int8", pair / "source"]
    main(["export", *map(str, options), "ADAPT.TEACHER.THRESHOLD_FLOOR", "0"])
    assert float(re.search(r"On 6 images, it has (\S+) AP50", capsys.readouterr().err)[1]) > 70
    files = domain_adapt.export(weights, tmp_path / "32.onnx"), tmp_path / "8.onnx"
    whole, small = (coco_scores(images, onnx_detections(f.read_bytes(), images)) for f in files)
    assert small["AP50"] == pytest.approx(whole["AP50"], abs=3)
    assert files[1].stat().st_size < 0.6 * files[0].stat().st_size
    metadata = onnxruntime.InferenceSession(files[1]).get_modelmeta().custom_metadata_map
    assert "class_names" in metadata
