"""What once lost or misread labels without a word."""

import errno
import os
import shutil

import numpy as np
import pytest

import domain_adapt
from domain_adapt import InputError, tables
from domain_adapt.data.catalog import inspect, load_any, load_labelled, load_unlabelled
from domain_adapt.data.class_map import apply_class_map
from helpers import coco_content, named_boxes, save_image, voc_xml, write
from trees import cvat_xml, kitti_line, label_studio_task, labelme_content

DOG = [("dog", 4, 6, 14, 18)]
YOLO_DOG = "1 0.225 0.4 0.25 0.4"
NAMES = "names: [cat, dog]"
RECTANGLE = ("rectangle", [[4, 6], [14, 18]])


def save_tree(root, files):
    for name, content in files.items():
        save_image(root / name) if content is None else write(root / name, content)
    return root


def save_yolo(root, *stems, split=""):
    for stem in stems:
        save_image(root / "images" / split / f"{stem}.jpg")
        write(root / "labels" / split / f"{stem}.txt", YOLO_DOG)
    return root


def scored_coco(*scores):
    content = coco_content([(4 + index, 6, 10, 12) for index in range(len(scores))])
    for entry, score in zip(content["annotations"], scores, strict=True):
        entry["score"] = score
    return content


@pytest.mark.parametrize(
    "files",
    [
        {"via.json": {"a.jpg": {"regions": [{"shape_attributes": {"x": 4}}]}}},
        {"gt/a.txt": "4,6,14,6,14,18,4,18,dog"},
        {"all.txt": "a.jpg 4,6,14,18,0"},
        {"train.tfrecord": ""},
    ],
)
def test_unknown_label_files_are_named(files, tmp_path):
    save_tree(tmp_path, {"a.jpg": None, "README.txt": "bounding boxes", **files})
    with pytest.raises(InputError, match=f"in {next(iter(files))}\\. "):
        load_labelled(tmp_path)
    assert len(load_any(tmp_path)) == len(load_unlabelled(tmp_path)) == 1


def test_metadata_does_not_fail_a_check(tmp_path):
    save_tree(tmp_path, {"a.jpg": None, "imu.csv": "t,u,v,w\n1,2,3,4", "times.txt": "1 2 3 4"})
    assert [problem.fatal for problem in inspect(tmp_path).problems] == [False]


def test_a_background_with_labels_in_another_format_is_mentioned(tmp_path):
    files = {"data.yaml": NAMES, "images/b.jpg": None, "images/b.json": labelme_content(RECTANGLE)}
    (problem,) = load_labelled(save_tree(save_yolo(tmp_path, "a"), files)).problems
    assert "images/b.json" in problem.message


@pytest.mark.parametrize(
    ("image", "label"), [("IMG_1", "img_1"), ("caf\u00e9", "CAFE\u0301"), ("a", "a.jpg")]
)
def test_label_files_in_another_case_or_form(image, label, tmp_path):
    trees = [
        {f"Labels/{label}.TXT": YOLO_DOG, "data.yaml": NAMES},
        {f"labels/{label}.txt": kitti_line("dog")},
        {f"Annotations/{label}.xml": voc_xml(), "ImageSets/Main/all.txt": f"{image}.jpg"},
        {f"Images/{label}.json": labelme_content(RECTANGLE)},
    ]
    for index, files in enumerate(trees):
        root = save_tree(tmp_path / str(index), {f"Images/{image}.jpg": None, **files})
        images = load_labelled(root)
        assert (named_boxes(images), images.problems) == (DOG, ())


def test_an_exact_name_keeps_its_label_file(tmp_path):
    save_tree(save_yolo(tmp_path, "a"), {"images/A.jpg": None, "data.yaml": NAMES})
    images = load_labelled(tmp_path)
    assert [images.name(index) for index in images.boxes["image"]] == ["images/a.jpg"]


def test_an_image_takes_its_exact_label_file_first(tmp_path):
    files = {"labels/A.txt": "0 .5 .5 .1 .1", "data.yaml": NAMES}
    assert named_boxes(load_labelled(save_tree(save_yolo(tmp_path, "a"), files))) == DOG


def test_coco_is_not_taken_for_a_format_whose_words_it_has(tmp_path):
    content = coco_content()
    content["images"][0]["original_width"] = 40
    content["categories"][0]["supercategory"] = "shapes"
    save_image(tmp_path / "a.jpg")
    assert named_boxes(load_labelled(write(tmp_path / "a.json", content))) == DOG


def test_label_files_with_no_image_are_named(tmp_path):
    lost = {
        "labels/b.txt": YOLO_DOG,
        "labels/day/c.txt": YOLO_DOG,
        "labels/classes.txt": "cat\ndog",
    }
    (problem,) = load_labelled(save_tree(save_yolo(tmp_path, "a"), lost)).problems
    assert problem.message == "left out the label files that have no image: b.txt, day/c.txt."


@pytest.mark.parametrize("seed", range(3))
def test_repeated_boxes_count_once(seed, tmp_path):
    rows = np.random.default_rng(seed).integers([1, 1, 8, 8], [3, 3, 11, 11], (30, 4)).tolist()
    content = coco_content([(x, y, 5, 5) for _, _, x, y in rows])
    content["images"].append({"id": 2, "file_name": "b.jpg"})
    for entry, (image, category, _, _) in zip(content["annotations"], rows, strict=True):
        entry.update(image_id=image, category_id=category)
    images = load_labelled(save_tree(tmp_path, {"a.jpg": None, "b.jpg": None, "a.json": content}))
    kept = [(b["image"] + 1, b["label"] + 1, *b["xyxy"][:2]) for b in images.boxes]
    assert kept == sorted(dict.fromkeys(map(tuple, rows)), key=lambda row: row[0])
    assert f"left out {30 - len(kept)} boxes that repeat" in images.problems[0].message


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": voc_xml([("dog", "5,0", "7,000", "14,0", 18)], size=("40,0", "30,0"))},
        {"a.json": coco_content([("4,0", 6, "10,0", 12)])},
        {"labels/a.txt": kitti_line("dog").replace(".", ",")},
        {"a.txt": YOLO_DOG.replace(".", ","), "data.yaml": NAMES},
        {"a.txt": YOLO_DOG.replace(" ", ","), "data.yaml": NAMES},
        {"a.txt": YOLO_DOG.replace(" ", ", "), "data.yaml": NAMES},
        {"a.txt": " ".join(f"{float(v):.18e}" for v in YOLO_DOG.split()), "data.yaml": NAMES},
    ],
)
def test_spellings_of_numbers(files, tmp_path):
    assert (
        named_boxes(
            load_labelled(
                save_tree(
                    tmp_path,
                    {"images/a.jpg" if "labels/a.txt" in files else "a.jpg": None, **files},
                )
            )
        )
        == DOG
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("as_corners", [False, True])
def test_coco_corners_are_told_from_sizes(seed, as_corners, tmp_path):
    rng = np.random.default_rng(seed)
    near = rng.integers(1, [24, 16], (20, 2))
    truth = np.unique(np.hstack([near, near + rng.integers(3, 14, (20, 2))]), axis=0)
    stated = truth if as_corners else np.hstack([truth[:, :2], truth[:, 2:] - truth[:, :2]])
    images = load_labelled(
        save_tree(tmp_path, {"a.jpg": None, "a.json": coco_content(stated.tolist())})
    )
    assert images.boxes["xyxy"].tolist() == truth.tolist()
    assert len(images.problems) == as_corners


@pytest.mark.parametrize(
    "entry",
    [
        {"bbox": [4, 6, 14, 18], "area": 120},
        {"bbox": [4, 6, 14, 18], "bbox_mode": 0},
        {"bbox": [], "segmentation": [[4, 6, 14, 6, 9, 9], [5, 12, 9, 12, 7, 18]]},
        {"bbox": None, "segmentation": {"size": [30, 40], "counts": [126, *[12, 18] * 9, 12, 792]}},
    ],
)
def test_coco_boxes_that_other_fields_settle(entry, tmp_path):
    content = coco_content()
    content["annotations"][0].update(entry)
    assert (
        named_boxes(load_labelled(save_tree(tmp_path, {"a.jpg": None, "a.json": content}))) == DOG
    )


def test_coco_boxes_that_may_be_either_are_refused(tmp_path):
    content = coco_content([(4, 6, 14, 18), (15, 6, 30, 18)])
    with pytest.raises(InputError, match="may be two corners"):
        load_labelled(save_tree(tmp_path, {"a.jpg": None, "a.json": content}))
    assert (
        load_labelled(write(tmp_path / "a.json", content | {"bbox_mode": 1})).boxes["area"][0]
        == 252
    )


def test_images_are_found_further_off_but_not_borrowed(tmp_path):
    file = write(tmp_path / "gts/coco/boxes.json", coco_content())
    save_image(tmp_path / "images/a.jpg")
    for path in tmp_path, file:
        assert named_boxes(load_labelled(path)) == DOG
    content = coco_content()
    content["images"].append({"id": 2, "file_name": "b.jpg"})
    save_image(file.parent / "b.jpg")
    with pytest.raises(InputError, match=r"cannot find the image a\.jpg"):
        load_labelled(write(file, content))


def test_a_voc_list_outside_image_sets(tmp_path):
    for stem in "ab":
        save_tree(tmp_path, {f"JPEGImages/{stem}.jpg": None, f"Annotations/{stem}.xml": voc_xml()})
    write(tmp_path / "classes.txt", "dog")
    for line in "a", "./JPEGImages/a.jpg", "JPEGImages/a.jpg Annotations/a.xml":
        assert named_boxes(load_labelled(write(tmp_path / "train.txt", line))) == DOG


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "path: OLD\ntrain: images/train\n" + NAMES},
        {"data.yaml": "path: ../old\ntrain: images/train\n" + NAMES},
        {"data.yaml": "train: OLD/images/train\n" + NAMES},
        {"data.yaml": "train: OLD/t.txt\n" + NAMES, "t.txt": "OLD/images/train/a.jpg"},
        {"a.json": str(coco_content(name="OLD/images/train/a.jpg")).replace("'", '"')},
    ],
)
def test_a_copied_set_reads_its_own_images(files, tmp_path):
    old = save_yolo(tmp_path / "old", "a", split="train")
    save_tree(old, {name: text.replace("OLD", str(old)) for name, text in files.items()})
    new = shutil.copytree(old, tmp_path / "new")
    for root in old, new:
        images = load_labelled(root)
        assert (images.path(0), named_boxes(images)) == (str(root / "images/train/a.jpg"), DOG)


def test_a_yolo_path_starts_from_the_working_folder(tmp_path, monkeypatch):
    save_yolo(tmp_path / "datasets/pets", "a")
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path / "my/configs/pets.yaml", f"path: pets\ntrain: images\ntest:\n{NAMES}")
    assert named_boxes(load_labelled(file)) == DOG


def test_a_list_of_folders_is_one_split(tmp_path):
    for split in "train2012", "val2012":
        save_yolo(tmp_path, "a", split=split)
    file = write(tmp_path / "data.yaml", f"train: [images/train2012, images/val2012]\n{NAMES}")
    assert load_labelled(tmp_path).names.tolist() == [b"train2012/a.jpg", b"val2012/a.jpg"]
    for text, message in {
        "train: [images/train2012, images/gone]": "cannot find images/gone",
        "train: images/train2012\nvalidation: images/val2012": "several splits",
        "train: images/train2012\nnc: 3": "nc is 3, but it has 2 names",
    }.items():
        with pytest.raises(InputError, match=message):
            load_labelled(write(file, f"{text}\n{NAMES}"))


def test_nc_alone_numbers_the_classes(tmp_path):
    save_tree(save_yolo(tmp_path, "a"), {"data.yaml": "train: images\nnc: 2", "net.yaml": "nc: 80"})
    assert load_labelled(tmp_path).class_names == ("class_0", "class_1")
    write(tmp_path / "classes.txt", "cat\ndog")
    assert named_boxes(load_labelled(tmp_path)) == DOG


def scored_task():
    values = [{"x": x, "y": 20, "width": 25, "height": 40, "labels": ["dog"]} for x in (10, 50)]
    task = label_studio_task(*values)
    for result, score in zip(task["annotations"][0]["result"], (0.9, 0.2), strict=True):
        result["score"] = score
    return {"data": task["data"], "predictions": task["annotations"]}


PREDICTIONS = [
    {"p.json": scored_coco(0.5, 0.2)},
    {"p.json": scored_coco(90, 20)},
    {"p.json": [scored_task()]},
    {"a.txt": f"{YOLO_DOG} 0.9\n1 .1 .1 .5 .1 .5 .5 2e-01", "data.yaml": NAMES},
    {"p.csv": "image,class,x1,y1,x2,y2,confidence\na.jpg,dog,4,6,14,18,.9\na.jpg,dog,5,6,9,9,.2"},
]


@pytest.mark.parametrize("files", PREDICTIONS)
def test_doubtful_boxes_are_ignore_regions(files, tmp_path):
    assert named_boxes(load_labelled(save_tree(tmp_path, {"a.jpg": None, **files}))) == DOG
    shown = tables.findings(domain_adapt.check(tmp_path))
    assert "1 boxes, 1 ignore regions" in shown
    assert "1 sure ones" in shown
    assert "1 doubtful ones" in shown


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": scored_coco(0)},
        {"a.json": scored_coco(1.0)},
        {"a.txt": f"{YOLO_DOG} 0", "data.yaml": NAMES},
    ],
)
def test_placeholders_and_track_ids_are_not_scores(files, tmp_path):
    images = load_labelled(save_tree(tmp_path, {"a.jpg": None, **files}))
    assert (named_boxes(images), images.problems) == (DOG, ())


@pytest.mark.parametrize(
    "predictions", [*PREDICTIONS, {"p.json": scored_coco(0.9), "q.json": scored_coco(0.8)}]
)
@pytest.mark.parametrize(
    "labels",
    [
        {"z.json": coco_content([(20, 6, 10, 12)])},
        {"a.xml": voc_xml([("dog", 21, 7, 30, 18)])},
        {"z.xml": cvat_xml('<box label="dog" xtl="20" ytl="6" xbr="30" ybr="18"/>')},
        {"z.csv": "a.jpg,20,6,30,18,dog"},
    ],
)
def test_predictions_never_win_over_labels(predictions, labels, tmp_path):
    images = load_labelled(save_tree(tmp_path, {"a.jpg": None, **predictions, **labels}))
    assert named_boxes(images) == [("dog", 20, 6, 30, 18)]


@pytest.mark.parametrize("labels", [{"a.xml": voc_xml()[:-5]}, {"gt.txt": "a.jpg 4 6 14 18"}])
def test_predictions_do_not_stand_in_for_unread_labels(labels, tmp_path):
    with pytest.raises(InputError, match=next(iter(labels))):
        load_labelled(save_tree(tmp_path, {"a.jpg": None, "p.json": scored_coco(0.9), **labels}))


def voc_set(folder, *names):
    objects = [(name, 5 + index, 7, 24, 18) for index, name in enumerate(names)]
    return load_labelled(save_tree(folder, {"a.jpg": None, "a.xml": voc_xml(objects)}))


def test_typed_names_are_one_class_in_any_case_or_form(tmp_path):
    images = voc_set(tmp_path, "Caf\u00e9", "cafe\u0301", "cafe\u0301", "A", "a", "dog", "dog.")
    assert images.class_counts() == {"A": 1, "a": 1, "caf\u00e9": 3, "dog": 1, "dog.": 1}
    assert "'dog' and 'dog.'" in images.problems[0].message


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("VAN: Car", {"bus": 1, "car": 2}),
        ("van: Big\nbus: big", {"big": 2, "car": 1}),
        ("car: Car\n'*': ' Drop'", {"Car": 1}),
    ],
)
def test_a_class_map_matches_names_as_the_rest_does(text, counts, tmp_path):
    images = voc_set(tmp_path / "set", "bus", "car", "van")
    (mapped,) = apply_class_map(str(write(tmp_path / "map.yaml", text)), [images])
    assert mapped.class_counts() == counts


def test_a_class_map_that_matches_nothing_is_refused(tmp_path):
    file = write(tmp_path / "map.yaml", "cars: car\n'*': drop")
    with pytest.raises(InputError, match=r"none of its classes is in the data: bus, car\. Did you"):
        apply_class_map(str(file), [voc_set(tmp_path / "set", "bus", "car")])


def test_an_unreadable_subfolder_is_named(tmp_path, monkeypatch):
    save_tree(tmp_path, {"a.jpg": None, "locked/b.jpg": None})
    scandir = os.scandir

    def refusing(path):  # no mode bit stops root, as which tests may run
        if os.path.basename(path) == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(InputError, match="locked: Permission denied"):
        load_unlabelled(tmp_path)
