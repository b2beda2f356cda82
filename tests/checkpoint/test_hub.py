import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
import transformers as hf
from detectron2.modeling import build_model as build_stock_model
from torchvision.ops import box_convert

import domain_adapt
from domain_adapt import InputError
from domain_adapt.checkpoint import hub, weights, zoo
from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.data.images import read_image
from domain_adapt.data.loading import inference_record
from helpers import write
from hub_models import FAMILIES, save_model

ASKED = ["disc", "red square"]
OPEN = "owlvit", "owlv2", "grounding_dino"


def as_transformers_has_it(family, parts, image):
    """Each query's scores by class and its box in pixels, through the library's own processors."""
    network, processor, *tokenizer = parts
    inputs, sides = processor(images=image, return_tensors="pt"), image.size
    if family == "grounding_dino":
        both = hf.GroundingDinoProcessor(processor, *tokenizer)
        inputs = both(images=image, text=[ASKED], return_tensors="pt")
    elif tokenizer:
        texts = [f"a photo of a {name}" for name in ASKED]
        inputs.update(tokenizer[0](texts, padding="max_length", return_tensors="pt"))
    with torch.no_grad():
        said = network(**inputs)
    scores = said.logits[0].softmax(dim=1) if family == "detr" else said.logits[0].sigmoid()
    if family == "grounding_dino":  # [CLS] disc . red square . [SEP]
        scores = torch.stack([scores[:, 1], scores[:, 3:5].amax(dim=1)], dim=1)
    elif not tokenizer:
        scores = scores[:, 1:4]
    sides = [max(sides)] * 2 if family == "owlv2" else sides
    return scores, box_convert(said.pred_boxes[0], "cxcywh", "xyxy") * torch.tensor(
        [*sides, *sides]
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_finds_what_it_does_in_transformers(family, pair, tmp_path):
    parts, image = (
        save_model(family, tmp_path),
        read_image(pair / "source/0000.jpg").resize((96, 96)),
    )
    if family in ("detr", "grounding_dino", "owlv2"):  # wide, and still at the input's own scale
        image = image.crop((0, 0, 96, 64)) if family == "owlv2" else image.resize((128, 96))
    cfg = detector_config(tmp_path, classes=ASKED if family in OPEN else None)
    cfg.MODEL.TRANSFORMERS.SCORE_THRESH_TEST = 0.0
    trained = load_trained(cfg)
    assert [*trained.class_names] == (ASKED if family in OPEN else ["disc", "blob", "square"])
    (found,) = trained.detector.detect([inference_record(trained.cfg, image)])

    scores, boxes = as_transformers_has_it(family, parts, image)
    boxes = boxes.clamp(min=0).minimum(torch.tensor([*image.size, *image.size]))
    scores[(boxes[:, 2:] <= boxes[:, :2]).any(dim=1)] = -1
    assert found.scores[0] == pytest.approx(scores.max(), abs=1e-3)
    for box, score, label in zip(found.pred_boxes, found.scores, found.pred_classes, strict=True):
        in_place = (boxes - box).abs().amax(dim=1) < 0.1
        assert (scores[in_place, label] - score).abs().min() < 1e-3


@pytest.mark.parametrize("family", ["detr", "rt_detr", "owlv2"])
def test_a_hub_model_predicts_scores_and_exports(family, pair, tmp_path):
    save_model(family, model := tmp_path / "model")
    classes = ["disc", "square", "triangle"] if family in OPEN else None
    file = domain_adapt.predict(pair / "test", model, tmp_path / "found", classes=classes)
    by_weights = domain_adapt.evaluate(pair / "test", weights=model)
    assert domain_adapt.evaluate(pair / "test", predictions=file)["per_class"] == pytest.approx(
        by_weights["per_class"]
    )

    image = read_image(pair / "source/0000.jpg").resize((128, 96))
    trained = load_trained(detector_config(model, classes=classes))
    (found,) = trained.detector.detect([inference_record(trained.cfg, image)])
    onnx = domain_adapt.export(model, tmp_path / "a.onnx", classes=classes)
    boxes, scores, _ = onnxruntime.InferenceSession(onnx).run(None, {"image": np.array(image)})
    assert scores[:5] == pytest.approx(found.scores[:5].numpy(), abs=2e-3)
    assert np.abs(found.pred_boxes.tensor.numpy() - boxes[0]).max(axis=1).min() < 0.5


def test_an_open_vocabulary_model_needs_classes(pair, tmp_path):
    save_model("owlvit", tmp_path / "model")
    with pytest.raises(InputError, match="Add --classes"):
        domain_adapt.predict(pair / "test", tmp_path / "model", tmp_path / "found")


def test_an_open_vocabulary_model_is_no_detector_to_train(adapt, tmp_path):
    save_model("owlvit", tmp_path / "model")
    with pytest.raises(InputError, match="Give it as --labeller"):
        adapt(tmp_path / "run", weights=tmp_path / "model", classes=ASKED)


def test_a_models_own_code_never_runs(tmp_path):
    write(tmp_path / "mine.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "mine.Config", "AutoModelForObjectDetection": "mine.Model"}
    write(tmp_path / "config.json", {"model_type": "mine", "auto_map": classes})
    with pytest.raises(InputError, match="custom code"):
        detector_config(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_trunk_with_no_head_is_refused(tmp_path):
    network, _ = save_model("detr", tmp_path)
    network.model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no trained detector"):
        detector_config(tmp_path)


def test_a_hub_that_does_not_answer_gives_one_message(monkeypatch):
    def refuse(*_):
        raise ConnectionError("no route\nand more")

    monkeypatch.setattr(hub.hub, "get_hf_file_metadata", refuse)
    with pytest.raises(InputError, match=r"\(no route\).*give a folder"):
        detector_config("nobody/nothing")


def test_a_mistyped_path_is_not_asked_of_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    assert hub.is_hub_model("facebook/detr-resnet-50")
    assert not any(
        map(hub.is_hub_model, ["out/model_final", "owt/model_final.pth", "out", "a/b/c"])
    )


@pytest.mark.parametrize(
    "name", ["retinanet_R_50_FPN_1x", "COCO-Detection/retinanet_R_50_FPN_1x.yaml"]
)
def test_a_zoo_model_by_name_has_its_config_and_cocos_classes(name, tmp_path, monkeypatch):
    cfg = zoo.load_config(
        zoo._CONFIGS / zoo._known()["retinanet_R_50_FPN_1x"], ["MODEL.DEVICE", "cpu"]
    )
    state, asked = build_stock_model(cfg).state_dict(), set()
    file = tmp_path / "model.pkl"
    file.write_bytes(pickle.dumps({"model": {key: value.numpy() for key, value in state.items()}}))
    monkeypatch.setattr(weights.PathManager, "get_local_path", lambda url: asked.add(url) or file)
    trained = load_trained(detector_config(name))
    assert [url.split("/")[-3] for url in asked] == ["retinanet_R_50_FPN_1x"]
    assert (len(trained.class_names), trained.class_names[2]) == (80, "car")
    torch.testing.assert_close(trained.detector.model.state_dict(), state)


def test_a_name_that_the_zoo_lacks_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean faster_rcnn_R_50_FPN_3x"):
        detector_config("COCO-Detection/faster_rcnn_R50_FPN_3x")


@pytest.mark.slow
def test_detr_from_the_hub_finds_what_the_pipeline_does(pair, tmp_path):
    name, image = "facebook/detr-resnet-50", tmp_path / "a.png"
    read_image(pair / "source/0000.jpg").resize((800, 800)).save(image)
    expected = max(
        hf.pipeline("object-detection", name)(str(image), threshold=0), key=lambda e: e["score"]
    )
    content = json.loads(domain_adapt.predict(image, name, tmp_path / "out").read_text())
    best, names = content["annotations"][0], {e["id"]: e["name"] for e in content["categories"]}
    assert names[best["category_id"]] == expected["label"]
    assert best["score"] == pytest.approx(expected["score"], abs=0.01)
