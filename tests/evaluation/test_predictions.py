"""Predictions as other tools write them."""

import pytest

from domain_adapt import InputError, evaluate
from helpers import save_image, write

BOXES = [(2, 2, 10, 10), (24, 4, 12, 10), (24, 18, 12, 10)]  # one an image: a cat, a dog, a cat
CATEGORIES = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]


def listed(stems):
    return [
        {"id": key, "file_name": f"{stem}.jpg", "width": 40, "height": 30}
        for key, stem in enumerate(stems, 1)
    ]


def results(ids=(1, 2, 3), first_class=1, scale=1):
    return [
        {
            "image_id": key,
            "category_id": first_class + index % 2,
            "bbox": [scale * number for number in BOXES[index]],
            "score": 0.9,
        }
        for index, key in enumerate(ids)
    ]


def full_form(images, entries):
    return {"images": images, "categories": CATEGORIES, "annotations": entries}


@pytest.fixture
def score(tmp_path):
    def run(predictions, stems="abc", form="coco", **options):
        root = tmp_path / form
        for stem in stems:
            save_image(root / f"images/{stem}.jpg")
        if form == "coco":
            truth = [{k: v for k, v in entry.items() if k != "score"} for entry in results()]
            write(root / "annotations.json", full_form(listed(stems), truth))
        else:
            write(root / "data.yaml", "names: [cat, dog]")
            for index, (stem, (x, y, w, h)) in enumerate(zip(stems, BOXES, strict=True)):
                line = f"{index % 2} {(x + w / 2) / 40} {(y + h / 2) / 30} {w / 40} {h / 30}"
                write(root / f"labels/{stem}.txt", line)
        return evaluate(root, predictions=write(tmp_path / "p.json", predictions), **options)

    return run


@pytest.mark.parametrize("form", ["coco", "yolo"])
@pytest.mark.parametrize("first_class", [0, 1])
@pytest.mark.parametrize(
    "stems", ["abc", ("a.rf.1", "a.rf.2", "B"), ("007", "008", "010"), ("3", "1", "2")]
)
def test_results_by_file_stem(score, stems, first_class, form):
    ids = [int(stem) if stem.isdecimal() else stem for stem in stems]
    assert score(results(ids, first_class), stems, form)["AP"] == 100


def test_a_sets_own_ids_hold_where_its_files_are_numbers_too(score):
    assert score(results(), ("3", "1", "2"))["AP"] == 100


def test_class_numbers_are_those_before_the_class_map(score, tmp_path):
    class_map = write(tmp_path / "map.yaml", "cat: drop")
    assert score(results("abc"), form="yolo", class_map=class_map)["per_class"] == {"dog": 100}


def test_images_that_are_left_out_have_no_detections(score):
    found = results((1, 2))
    scores = score(full_form(listed("ab"), found))
    assert scores == score(full_form(listed("abc"), found)) == score(found)
    assert scores["per_class"] == {"cat": pytest.approx(50, abs=1), "dog": 100}


def test_a_class_of_another_name_is_pointed_out(score, caplog):
    renamed = [CATEGORIES[0], {"id": 2, "name": "hound"}]
    assert score(full_form(listed("abc"), results()) | {"categories": renamed})["AP"] == 50
    assert "which score 0: dog" in caplog.text


@pytest.mark.parametrize(
    ("predictions", "cause"),
    [
        (full_form([e | {"width": 20} for e in listed("abc")], results()), "a.jpg as 20x30"),
        (results("abc", scale=3), "another image size"),
        (results("abc", scale=1 / 40), "shares of the image"),
        (full_form(listed("abx"), results()), "x.jpg, which the set lacks"),
        (results("abx"), "no image has the id or name x"),
        (results("a"), "from 0 or from 1"),
        (results("abc", first_class=5), "not those of the set's classes"),
    ],
)
def test_a_refusal_names_the_cause(score, predictions, cause):
    with pytest.raises(InputError, match=cause):
        score(predictions, form="yolo")
