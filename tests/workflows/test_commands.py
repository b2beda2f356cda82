import json
import subprocess
import sys

import cv2
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor

import domain_adapt
from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.cli import main
from domain_adapt.data.catalog import load_unlabelled
from domain_adapt.inference.detecting import detect_all
from helpers import (
    DOMAINADAPT,
    TINY,
    TRAIN_NET,
    assert_same_weights,
    coco_content,
    save_image,
    write,
)


def read(path):
    return json.loads(path.read_text())


def test_a_run_learns_and_writes_its_results(finished_run):
    results = read(finished_run / "results.json")
    assert results["after"].keys() == {"AP", "AP50", "AP75", "precision", "recall", "per_class"}
    assert results["before"]["per_class"].keys() == {"disc", "square", "triangle"}
    losses = [json.loads(line)["loss_cls"] for line in (finished_run / "metrics.json").open()]
    assert sum(losses[-3:]) < sum(losses[:3])  # the adaptation terms need not fall
    assert results["after"]["AP50"] > results["before"]["AP50"]


def test_every_way_of_scoring_agrees(finished_run, pair, capsys):
    after = read(finished_run / "results.json")["after"]
    main(
        [
            "evaluate",
            str(pair / "test"),
            "--weights",
            str(finished_run / "model_final.pth"),
            "--json",
        ]
    )
    assert json.loads(capsys.readouterr().out) == after

    command = [*TRAIN_NET, "--config-file", finished_run / "config.yaml", "--eval-only"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    (scores,) = read(finished_run / "inference/scores.json").values()
    assert scores["bbox"].items() >= after.items()
    assert "voc07" in done.stdout
    assert done.stderr == ""


def test_the_saved_config_repeats_the_run(adapt, tmp_path):
    adapt(tmp_path / "first", seed=3)
    command = [
        *TRAIN_NET,
        "--config-file",
        tmp_path / "first/config.yaml",
        "OUTPUT_DIR",
        tmp_path / "second",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert_same_weights(tmp_path / "first", tmp_path / "second")
    assert "Warning" not in done.stderr
    assert "Traceback" not in done.stderr


def test_the_result_is_an_ordinary_detector(finished_run, pair):
    cfg = get_cfg()
    domain_adapt.add_domain_adapt_config(cfg)
    cfg.merge_from_file(str(finished_run / "detector.yaml"))
    predictor = DefaultPredictor(cfg)
    assert (
        torch.load(finished_run / "model_final.pth")["model"].keys()
        == predictor.model.state_dict().keys()
    )

    trained = load_trained(detector_config(finished_run / "model_final.pth"))
    for record, found in detect_all(trained.cfg, trained.detector, load_unlabelled(pair / "test")):
        expected = predictor(cv2.imread(record["file_name"]))["instances"]
        torch.testing.assert_close(found.scores[:3], expected.scores[:3], rtol=0, atol=1e-4)
        torch.testing.assert_close(
            found.pred_boxes.tensor[:3], expected.pred_boxes.tensor[:3], rtol=0, atol=0.01
        )


def test_classes_are_matched_by_name(finished_run, pair, tmp_path):
    content = read(pair / "test/annotations.json")
    for entry in content["categories"]:
        entry["id"] = 9 - entry["id"]
    for entry in content["annotations"]:
        entry["category_id"] = 9 - entry["category_id"]
    for entry in content["images"]:
        entry["file_name"] = str(pair / "test" / entry["file_name"])
    scores = domain_adapt.evaluate(
        write(tmp_path / "a.json", content), weights=finished_run / "model_final.pth"
    )
    assert scores["per_class"] == read(finished_run / "results.json")["after"]["per_class"]


def test_adapting_a_stock_checkpoint(adapt, finished_run, pair, tmp_path):
    torch.save(
        {"model": read_weights(str(finished_run / "model_final.pth")).state}, tmp_path / "stock.pth"
    )
    with pytest.raises(domain_adapt.InputError, match="--config-file"):
        adapt(tmp_path / "refused", weights=tmp_path / "stock.pth")
    stock = {"weights": tmp_path / "stock.pth", "config_file": finished_run / "detector.yaml"}
    for name, options in {
        "own": {"weights": finished_run / "model_final.pth"},
        "stock": stock,
    }.items():
        results = adapt(tmp_path / name, steps=3, test=pair / "test", **options)
        assert results["before"] == read(finished_run / "results.json")["after"]
        assert not (tmp_path / name / "checkpoints/burn-in").exists()


def test_scoring_predictions_in_both_forms(pair, tmp_path):
    truth = read(pair / "test/annotations.json")
    found = [entry | {"score": 0.9} for entry in truth["annotations"] if entry["category_id"] != 2]
    renumbered = {
        "images": [
            {"id": -e["id"], "file_name": f"D:\\old\\{e['file_name']}"} for e in truth["images"]
        ],
        "categories": [e | {"id": 7 - e["id"]} for e in truth["categories"]],
        "annotations": [
            e | {"image_id": -e["image_id"], "category_id": 7 - e["category_id"]} for e in found
        ],
    }
    for content in found, renumbered:
        scores = domain_adapt.evaluate(
            pair / "test", predictions=write(tmp_path / "p.json", content)
        )
        assert scores["per_class"] == {"disc": 100, "square": 0, "triangle": 100}
    assert (
        domain_adapt.evaluate(pair / "test", predictions=write(tmp_path / "p.json", []))["AP"] == 0
    )
    for content in [found[0] | {"image_id": 99}], renumbered | {"images": []}, truth:
        with pytest.raises(domain_adapt.InputError, match="not predictions for"):
            domain_adapt.evaluate(pair / "test", predictions=write(tmp_path / "p.json", content))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--source", "nowhere"], "nowhere: no such file"),
        (["--source", "{pair}/target"], "no labelled boxes"),
        (["--target", "{tmp}/empty"], "no images found"),
        (["--test", "{tmp}/pets"], "none of the detector's classes"),
        (["--method", "magic"], "invalid choice"),
        (["--minutes", "0"], "must be above 0"),
        (["--minutes", "1", "--steps", "1"], "not allowed with"),
        (["--seed", "1", "--seed", "2"], "--seed is given twice"),
        (["--target", "a", "--target=b"], "--target is given twice"),
        (["--resume", "--resume"], "--resume is given twice"),
        (["--sorce", "x"], "no option --sorce"),
        (["--weights", "{tmp}/pets/a.jpg"], "not a checkpoint"),
        (["--weights", "{tmp}/none.pth"], "no such file"),
        (["--output", "{tmp}/pets/a.jpg"], "another output folder"),
        (["SOLVER.IMS_PER_BATCH", "0"], "SOLVER.IMS_PER_BATCH must be above 0"),
        (["ADAPT.TERMS", "[DCRB]"], "'DCRB' is not one of"),
        (["ADAPT.PIXEL.IN_FEATURE", "conv9"], "'conv9' is not one of"),
        (["ADAPT.RJCA.IN_FEATURES", "res4"], "'res4' is not one of"),
        (["ADAPT.STAGES", "[{NAME: ../x, SHARE: 1}]"], "ADAPT.STAGES"),
        (["MODEL.TIMM.NAME", "resnet81"], "Did you mean resnet"),
    ],
)
def test_bad_input_gets_one_message_before_training(arguments, message, pair, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    save_image(tmp_path / "pets/a.jpg")
    write(tmp_path / "pets/a.json", coco_content())
    good = {"--source": f"{pair}/source", "--target": f"{pair}/target", "--method": "i3net"}
    good["--output"] = f"{tmp_path}/out"
    kept = [word for option in good.items() if option[0] not in arguments for word in option]
    bad = [word.replace("{pair}", str(pair)).replace("{tmp}", str(tmp_path)) for word in arguments]
    with pytest.raises(SystemExit) as stop:
        main(["adapt", *kept, *TINY, *bad])
    out, err = capsys.readouterr()
    assert (stop.value.code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "out").exists()


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", *DOMAINADAPT[1:], "adapt", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "source-only" in done.stdout
    assert "torch" not in done.stderr
