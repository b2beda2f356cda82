import json
import math

import numpy as np
import pytest

from domain_adapt import InputError
from domain_adapt.data.catalog import inspect, load_labelled
from domain_adapt.data.checking import ReadOptions
from domain_adapt.data.formats import coco
from domain_adapt.files import as_json
from domain_adapt.inference.detections import DETECTION
from helpers import coco_content, named_boxes, save_image, voc_xml, write

DOG = [("dog", 4, 6, 14, 18)]


@pytest.mark.parametrize(
    ("labels", "image", "name"),
    [
        ("a.json", "a.jpg", "a.jpg"),
        ("a.json", "images/a.jpg", "a.jpg"),
        ("annotations/instances_val2017.json", "val2017/a.jpg", "a.jpg"),
        ("annotations/instances_default.json", "images/default/a.jpg", "a.jpg"),
        ("A.JSON", "images/день 1/A.JPG", "C:\\Users\\me\\день 1\\a.jpg"),
        ("a.json", "cafe\u0301.jpg", "/old/place/caf\u00e9.jpg"),
    ],
)
def test_coco_finds_its_images(labels, image, name, tmp_path):
    save_image(tmp_path / image)
    write(tmp_path / labels, coco_content(name=name))
    write(tmp_path / "__MACOSX" / labels, coco_content())
    write(tmp_path / "notes.json", {"author": "me"})
    for path in tmp_path, tmp_path / labels:
        images = load_labelled(path)
        assert (images.path(0), named_boxes(images)) == (str(tmp_path / image), DOG)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_with_loose_types(encoding, tmp_path):
    save_image(tmp_path / "a.jpg")
    content = {
        "images": [{"id": "0", "file_name": "a.jpg"}],
        "categories": [{"id": 10, "name": "dog"}, {"id": "9", "name": "cat"}],
        "annotations": [
            {"image_id": 0.0, "category_id": "10", "bbox": ["4", 6, 10.0, 12], "iscrowd": "0"}
        ],
    }
    (tmp_path / "a.json").write_text(json.dumps(content), encoding=encoding)
    images = load_labelled(tmp_path)
    assert (images.class_names, named_boxes(images)) == (("cat", "dog"), DOG)
    assert images.boxes["area"].tolist() == [120]


@pytest.mark.parametrize(
    ("box", "fault"),
    [
        ((4, 6, 0, 5), "has no area"),
        ((14, 18, -10, -12), "is inverted"),
        ((math.nan, 1, 2, 3), "is not four numbers"),
        ((1, 2, 3), "is not four numbers"),
        ((50, 5, 5, 5), "lies outside"),
        ((0.1, 0.1, 0.5, 0.5), "looks like shares"),
    ],
)
def test_an_unusable_box_is_left_out_and_named(box, fault, tmp_path):
    save_image(tmp_path / "a.jpg")
    file = write(tmp_path / "a.json", coco_content([(4, 6, 10, 12), box]))
    images = load_labelled(tmp_path)
    assert named_boxes(images) == DOG
    ((where, message, _),) = images.problems
    assert where == str(file)
    assert f"a.jpg that {fault}" in message


def changed(key, **values):
    content = coco_content()
    content[key][0].update(values)
    return content


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed("images", file_name="gone.jpg"), "cannot find the image gone.jpg"),
        (changed("images", width=80, height=60), "is 40x30, but .* says 80x60"),
        (changed("annotations", category_id=3), "has category 3"),
        (changed("annotations", bbox=[0.1, 0.1, 0.3, 0.3]), "shares of the image"),
        (changed("categories", id=2), "two categories have one id"),
        (coco_content() | {"images": coco_content()["images"] * 2}, "two images have the id 1"),
        (coco_content([]), "no labelled boxes"),
        (json.dumps(coco_content())[:-9], "not valid JSON"),
        ([1, 2], "not a COCO file"),
    ],
)
def test_what_could_give_a_wrong_result_is_refused(content, message, tmp_path):
    save_image(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=message):
        load_labelled(write(tmp_path / "a.json", content))


def test_bad_images_can_be_left_out(tmp_path):
    for stem in "ab":
        write(tmp_path / f"{stem}.xml", voc_xml())
    save_image(tmp_path / "b.png")
    images = load_labelled(tmp_path, ReadOptions(skip_bad_images=True))
    assert (images.name(0), named_boxes(images)) == ("b.png", DOG)
    assert [problem.file for problem in images.problems] == [str(tmp_path / "a.xml")]


@pytest.mark.parametrize(
    ("labels", "image"),
    [
        ("a.xml", "a.jpg"),
        ("Annotations/a.xml", "JPEGImages/a.jpg"),
        ("labels/train/a.b.XML", "images/train/a.b.PNG"),
    ],
)
@pytest.mark.parametrize("size", [(40, 30), (0, 0), None])
def test_voc_layouts(labels, image, size, tmp_path):
    save_image(tmp_path / image)
    write(tmp_path / labels, "\ufeff" + voc_xml(size=size).replace("><", ">\r\n<"))
    for path in tmp_path, (tmp_path / labels).parent:
        assert named_boxes(load_labelled(path)) == DOG


def test_voc_parts_are_not_objects_and_difficult_is_kept(tmp_path):
    save_image(tmp_path / "a.jpg")
    head = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    extra = f"<part><name>head</name>{head}</part><difficult>1</difficult>"
    write(tmp_path / "a.xml", voc_xml([("dog", "5.0", 7, 14.5, 18)], extra=extra))
    images = load_labelled(tmp_path)
    assert named_boxes(images) == [("dog", 4, 6, 14.5, 18)]
    assert images.boxes["difficult"].all()


def test_a_broken_xml_file_is_named(tmp_path):
    save_image(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", voc_xml()[:-5])
    with pytest.raises(InputError, match=r"a\.xml: cannot be read"):
        load_labelled(tmp_path)


def test_voc_splits_are_never_merged(tmp_path):
    for split in "train", "test":
        save_image(tmp_path / "JPEGImages" / f"{split}.jpg")
        write(tmp_path / "Annotations" / f"{split}.xml", voc_xml())
        write(tmp_path / "ImageSets/Main" / f"{split}.txt", f"{split}\r\n\r\n")
    write(tmp_path / "ImageSets/Main/dog_train.txt", "train 1")
    with pytest.raises(
        InputError, match=r"splits: ImageSets/Main/test.txt, ImageSets/Main/train.txt\."
    ):
        load_labelled(tmp_path)
    assert load_labelled(tmp_path / "ImageSets/Main/test.txt").names.tolist() == [b"test.jpg"]


@pytest.mark.parametrize("labels", [("a.json", coco_content()), ("a.xml", voc_xml()), ("a.md", "")])
def test_split_folders_are_never_merged(labels, tmp_path):
    for split in "train", "valid":
        save_image(tmp_path / split / "a.jpg")
        write(tmp_path / split / labels[0], labels[1])
    with pytest.raises(InputError, match="several splits"):
        inspect(tmp_path)
    assert len(inspect(tmp_path / "valid")) == 1


@pytest.mark.parametrize("count", [0, 1, 3, 7])
def test_a_coco_file_written_in_parts_is_the_whole(count, monkeypatch):
    monkeypatch.setattr(coco, "_ROWS_AT_ONCE", 3)
    table, head = np.zeros(count, DETECTION), (["a]}.jpg"], np.array([[9, 9]]), ["cat"])
    table["xyxy"] = np.random.default_rng(0).random((count, 4))
    parts = coco.coco_in_parts(coco.as_coco(*head, table[:0]), table)
    assert b"".join(parts) == as_json(coco.as_coco(*head, table), indent=None)
