import pytest

from domain_adapt import InputError
from domain_adapt.data.catalog import inspect, load_labelled
from domain_adapt.data.image_set import ANY_CLASS
from helpers import named_boxes, save_image, write
from trees import init_record, kitti_line, save_cityscapes

DOG = [("dog", 4, 6, 14, 18)]
YOLO_DOG = "1 0.225 0.4 0.25 0.4"


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "path: C:\\old\ntrain: ../train/images\nval: gone\nnames: [cat, dog]"},
        {"data.yaml": "\ufefftrain: images\r\nval: images\r\nnames:\r\n  0: cat\r\n  1: dog"},
        {"data.yml": "names: [cat, dog]", "other.yaml": "epochs: 3"},
        {"labels/train/classes.txt": "cat\ndog\n"},
        {
            "obj.data": "train = data/t.txt\nnames = data/o.names",
            "o.names": "cat\ndog",
            "t.txt": "data\\images\\train\\a b.jpg",
        },
    ],
)
def test_yolo_descriptions(files, tmp_path):
    save_image(tmp_path / "images/train/a b.JPG")
    write(tmp_path / "labels/train/a b.txt", f"\ufeff{YOLO_DOG}\r\n\r\n")
    for name, text in files.items():
        write(tmp_path / name, text)
    described = [name for name in files if name.startswith(("data", "obj"))]
    for path in "", "images/train", "labels/train", *described:
        images = load_labelled(tmp_path / path)
        assert (images.format, images.class_names, named_boxes(images)) == (
            "yolo",
            ("cat", "dog"),
            DOG,
        )


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        (f"{YOLO_DOG} 0.93", ""),
        ("1.0\t0.1 0.2 0.35 0.3 0.2 0.6", ""),
        (f"{YOLO_DOG} 0.9 0.9 2 0.8 0.8 2", "kpt_shape: [2, 3]"),
    ],
)
def test_yolo_scores_outlines_and_keypoints(line, extra, tmp_path):
    save_image(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", line)
    write(tmp_path / "data.yaml", f"names: [no, dog]\n{extra}")
    images = load_labelled(tmp_path)
    assert (images.class_names, named_boxes(images)) == (("no", "dog"), DOG)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 .5 .5 .1 .1", "names no class 2"),
        ("1 9 12 10 12", "not pixels"),
        ("1 .5 .5 .1 wide", "wide"),
        ("1 .5", "1 .5"),
    ],
)
def test_a_bad_yolo_line_is_named(line, message, tmp_path):
    save_image(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", line)
    with pytest.raises(InputError, match=rf"a\.txt: .*{message}"):
        load_labelled(write(tmp_path / "data.yaml", "names: [cat, dog]"))


def test_yolo_needs_class_names(tmp_path):
    save_image(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", YOLO_DOG)
    with pytest.raises(InputError, match="no class names"):
        load_labelled(tmp_path)


def test_yolo_splits_in_lists_are_never_merged(tmp_path):
    for stem in "ab":
        save_image(tmp_path / f"images/{stem}.jpg")
        write(tmp_path / f"labels/{stem}.txt", YOLO_DOG)
        write(tmp_path / f"{stem}.txt", f"./images/{stem}.jpg")
    write(tmp_path / "data.yaml", "train: a.txt\nval: b.txt\nnames: [cat, dog]")
    with pytest.raises(InputError, match=r"several splits: a\.txt, b\.txt"):
        load_labelled(tmp_path)
    assert len(load_labelled(tmp_path / "b.txt")) == 1


def test_kitti(tmp_path):
    for split in "training", "testing":
        save_image(tmp_path / split / "image_2/0.png")
    write(tmp_path / "training/calib/0.txt", "P0: " + "0 " * 30)
    write(tmp_path / "training/label_2/0.txt", f"{kitti_line('dog')}\r\n{kitti_line('DontCare')}")
    images = load_labelled(tmp_path)
    assert (images.format, images.class_names, named_boxes(images)) == ("kitti", ("dog",), DOG)
    assert images.boxes["label"][1] == ANY_CLASS


def test_cityscapes(tmp_path):
    for split in "train", "val":
        save_cityscapes(tmp_path, split)
    with pytest.raises(InputError, match="several splits: leftImg8bit/train, leftImg8bit/val"):
        load_labelled(tmp_path)
    for path, count in {"leftImg8bit/val": 1, "gtFine/val": 1, "leftImg8bit_foggy/val": 3}.items():
        images = load_labelled(tmp_path / path)
        assert named_boxes(images) == [("car", 4, 6, 14, 18)] * count
        crowds = images.boxes[images.boxes["ignore"]]
        assert (crowds["label"][0], crowds["xyxy"][0].tolist()) == (0, [30, 20, 36, 25])


def test_init(tmp_path):
    save_image(tmp_path / "video_data_1/clip/0.png")
    file = write(tmp_path / "sunny.txt", init_record("sunny/video_data_1/clip/0.png"))
    for path in tmp_path, file:
        assert named_boxes(load_labelled(path)) == [("car", 4, 6, 14, 18)]
    with pytest.raises(InputError, match="record 0 is not"):
        load_labelled(write(file, file.read_text() + "3 1 1 5 5\n"))


def test_yolo_with_its_description_elsewhere(tmp_path):
    save_image(tmp_path / "set/images/a.jpg")
    write(tmp_path / "set/labels/a.txt", YOLO_DOG)
    for paths in f"train: {tmp_path}/set/images", f"path: {tmp_path}/set\ntrain: images":
        save_image(tmp_path / "configs/images/decoy.jpg")
        file = write(tmp_path / "configs/pets.yaml", f"{paths}\nnames: [cat, dog]")
        assert named_boxes(load_labelled(file)) == DOG


def test_captions_are_not_labels(tmp_path):
    save_image(tmp_path / "set/a.jpg")
    write(tmp_path / "set/a.txt", "2 dogs on a sunny lawn")
    write(tmp_path / "other.yaml", "names: [")
    assert inspect(tmp_path / "set").format == "images"
