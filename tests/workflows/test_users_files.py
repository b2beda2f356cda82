"""A command replaces only what it wrote, and its output never becomes the user's data."""

import json
import shutil

import pytest

import domain_adapt
from domain_adapt import InputError
from domain_adapt.cli import main
from domain_adapt.data.catalog import load_unlabelled
from domain_adapt.outputs import RUN_FILES
from helpers import TINY, save_image, voc_xml, write


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def weights(finished_run):
    return finished_run / "model_final.pth"


def test_predictions_beside_a_set_do_not_become_its_truth(weights, tmp_path):
    save_image(tmp_path / "JPEGImages/a.jpg")
    write(tmp_path / "Annotations/a.xml", voc_xml([("disc", 5, 7, 14, 18)]))
    before = domain_adapt.check(tmp_path), domain_adapt.evaluate(tmp_path, weights=weights)
    domain_adapt.predict(tmp_path / "JPEGImages", weights, tmp_path)
    after = domain_adapt.check(tmp_path), domain_adapt.evaluate(tmp_path, weights=weights)
    assert after == before
    assert len(load_unlabelled(tmp_path)) == 1


def test_a_run_inside_the_target_adds_no_image_to_it(adapt, pair, tmp_path):
    target = shutil.copytree(pair / "target", tmp_path / "target")
    adapt(target / "out", target=target, method="drit", steps=10)
    assert any((target / "out/translated").rglob("*.jpg"))
    assert len(load_unlabelled(target)) == 10


def test_predict_never_draws_over_photographs(weights, tmp_path):
    save_image(tmp_path / "mine/pictures/a.jpg")
    save_image(tmp_path / "other/a.jpg")
    write(tmp_path / "mine/predictions.json", [])
    before = snapshot(tmp_path)
    for images in "mine/pictures", "other":
        with pytest.raises(InputError, match="another"):
            domain_adapt.predict(tmp_path / images, weights, tmp_path / "mine")
    assert snapshot(tmp_path) == before


def test_a_second_predict_leaves_only_its_own_pictures_and_the_users_files(weights, tmp_path):
    for name in "a.jpg", "gone/b.jpg":
        save_image(tmp_path / "in" / name)
    domain_adapt.predict(tmp_path / "in", weights, tmp_path / "out")
    shutil.rmtree(tmp_path / "in/gone")
    write(tmp_path / "out/pictures/notes.txt", "mine")
    domain_adapt.predict(tmp_path / "in", weights, tmp_path / "out")
    assert sorted(f.name for f in (tmp_path / "out/pictures").iterdir()) == ["a.jpg", "notes.txt"]


def test_predictions_that_were_edited_are_the_users(weights, pair, tmp_path):
    file = domain_adapt.predict(pair / "test", weights, tmp_path)
    write(file, json.loads(file.read_text()) | {"annotations": []})
    with pytest.raises(InputError, match=r"did not write.*predictions\.json"):
        domain_adapt.predict(pair / "test", weights, tmp_path)


def test_export_replaces_only_its_own_file(weights, tmp_path):
    with pytest.raises(InputError, match="did not write"):
        domain_adapt.export(weights, write(tmp_path / "theirs.onnx", "theirs"))
    first = domain_adapt.export(weights, tmp_path / "ours.onnx")
    assert domain_adapt.export(weights, first) == first


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", RUN_FILES)
def test_a_run_takes_no_name_that_is_in_use(adapt, name, resume, tmp_path):
    write(tmp_path / name, {"floors": 2})
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"did not write.*{name}"):
        adapt(tmp_path, resume=resume)
    assert snapshot(tmp_path) == before


def test_test_images_from_the_source_are_named_beside_the_score(pair, tmp_path, capsys):
    test = shutil.copytree(pair / "test", tmp_path / "test")
    for index in range(2):
        shutil.copy(pair / f"source/000{index + 5}.jpg", test / f"000{index}.jpg")
    sets = ["--source", pair / "source", "--target", pair / "target", "--test", test]
    main(["adapt", *map(str, sets), "--output", str(tmp_path / "out"), "--steps", "1", *TINY])
    notice = "2 of the test images are also source images"
    assert notice in capsys.readouterr().out
    assert notice in (tmp_path / "out/report.html").read_text()
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["after"]["images_in_source"] == 2
