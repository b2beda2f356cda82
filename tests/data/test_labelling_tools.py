"""LabelMe, CVAT, Label Studio and CSV, and the shapes that they draw."""

import numpy as np
import pytest

from domain_adapt import InputError
from domain_adapt.data.catalog import inspect, load_labelled, load_unlabelled
from helpers import coco_content, named_boxes, save_image, write
from trees import cvat_xml, label_studio_task, labelme_content

DOG = [("dog", 4, 6, 14, 18)]
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"


def read(folder, name, content):
    """The same from the file as from its folder."""
    file = write(folder / name, content)
    images = load_labelled(folder)
    assert named_boxes(load_labelled(file)) == named_boxes(images)
    return images


def messages(images):
    return " ".join(problem.message for problem in images.problems)


@pytest.mark.parametrize(
    ("kind", "points", "box"),
    [
        ("rectangle", [[14, 18], [4, 6]], (4, 6, 14, 18)),
        ("rotation", [[9, 6], [14, 12], [9, 18], [4, 12]], (4, 6, 14, 18)),
        (None, [[4, 6], [14, 9], [8, 18]], (4, 6, 14, 18)),
        ("circle", [[10, 12], [13, 16]], (5, 7, 15, 17)),
    ],
)
def test_labelme_shapes(kind, points, box, tmp_path):
    save_image(tmp_path / "a.jpg")
    images = read(tmp_path, "a.json", labelme_content((kind, points), ("point", [[1, 2]])))
    assert (images.format, named_boxes(images)) == ("labelme", [("dog", *box)])
    assert "1 point" in messages(images)


def test_labelme_parts_backgrounds_and_unfinished_images(tmp_path):
    for stem in "Abc":
        save_image(tmp_path / f"images/{stem}.jpg")
    parts = [("polygon", [[4, 6], [6, 6], [5, 9]]), ("polygon", [[9, 9], [14, 9], [9, 18]])]
    write(tmp_path / "json/a.json", labelme_content(*parts, group_id=0))
    write(tmp_path / "json/b.json", labelme_content())
    images = load_labelled(tmp_path)
    assert (len(images), named_boxes(images)) == (2, DOG)
    assert [problem.file for problem in images.problems] == [str(tmp_path / "images/c.jpg")]
    write(tmp_path / "json/c.json", "")
    with pytest.raises(InputError, match=r"c\.json: not valid JSON"):
        load_labelled(tmp_path)


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="dog" xtl="4,0" ytl="6" xbr="14" ybr="18"/>',
        '<box label="dog" xtl="3" ytl="7" xbr="15" ybr="17" rotation="270"/>',
        '<polygon label="dog" points="4.0,6.0;14,9;8,18"/>',
        '<polygon label="dog" group_id="1" points="4,6;6,6;5,9"/>'
        '<polygon label="dog" group_id="1" points="9,9;14,9;9,18"/>',
        '<ellipse label="dog" cx="9" cy="12" rx="6" ry="5" rotation="90"/>',
        '<mask label="dog" rle="0,120" left="4" top="6" width="10" height="12"/><tag label="day"/>',
    ],
)
def test_cvat_shapes(shape, tmp_path):
    save_image(tmp_path / "images/a.jpg")
    images = read(tmp_path, "annotations.xml", cvat_xml(shape))
    assert (images.format, images.class_names, named_boxes(images)) == ("cvat", ("cat", "dog"), DOG)


def test_cvat_tracks(tmp_path):
    for frame in range(3):
        save_image(tmp_path / f"images/frame_{frame:06d}.PNG")
    boxes = "".join(
        f'<box frame="{frame}" outside="{frame - 1}" xtl="4" ytl="6" xbr="14" ybr="18"/>'
        for frame in (1, 2)
    )
    meta = "<meta><task><start_frame>0</start_frame><stop_frame>4</stop_frame></task></meta>"
    xml = f'<annotations>{meta}<track label="dog">{boxes}</track></annotations>'
    images = read(tmp_path, "annotations.xml", xml)
    assert (len(images), named_boxes(images), images.boxes["image"][0]) == (3, DOG, 1)


RECTANGLE = {"x": 10, "y": 20, "width": 25, "height": 40, "rectanglelabels": ["dog"]}


@pytest.mark.parametrize(
    "address",
    [
        "/data/local-files/?d=pets/a%20b.jpg",
        "/data/upload/3/0a1b2c3d-a b.jpg",
        "s3://bucket/pets/a%20b.jpg?expires=1",
    ],
)
@pytest.mark.parametrize(
    "value",
    [
        RECTANGLE,
        {"points": [[10, 20], [35, 30], [20, 60]], "polygonlabels": ["dog"]},
        {"x": 22.5, "y": 40, "radiusX": 12.5, "radiusY": 20, "ellipselabels": ["dog"]},
    ],
)
def test_label_studio_shapes_and_addresses(address, value, tmp_path):
    save_image(tmp_path / "photos/a b.jpg")
    short = {"image": address, "label": [value | {"original_width": 40, "original_height": 30}]}
    for task in label_studio_task(value, image=address), short:
        images = read(tmp_path, "project.json", [task])
        assert (images.format, named_boxes(images)) == ("label-studio", DOG)


def test_label_studio_takes_one_annotation_a_task(tmp_path):
    for stem in "abc":
        save_image(tmp_path / f"{stem}.jpg")
    task, wrong = label_studio_task(RECTANGLE), label_studio_task(RECTANGLE | {"x": 50})
    (other,) = wrong["annotations"]
    task["annotations"] = [other, *task["annotations"], other | {"was_cancelled": True}]
    unfinished = {"data": {"image": "c.jpg"}, "annotations": [], "predictions": [other]}
    images = read(tmp_path, "p.json", [task, label_studio_task(image="b.jpg"), unfinished])
    assert (len(images), named_boxes(images)) == (2, DOG)
    assert "no annotation: c.jpg" in messages(images)


@pytest.mark.parametrize("seed", range(4))
def test_every_format_turns_a_box_alike(seed, tmp_path):
    rng = np.random.default_rng(seed)
    (x, y), (w, h) = rng.uniform(12, 18, 2).tolist(), rng.uniform(4, 14, 2).tolist()
    degrees, left, top = rng.uniform(-360, 360), x - w / 2, y - h / 2
    arms = np.array([-w - h * 1j, w - h * 1j, w + h * 1j, -w + h * 1j]) / 2
    points = x + y * 1j + arms * np.exp(1j * np.radians(degrees))
    xs, ys = points.real.tolist(), points.imag.tolist()
    coco = coco_content([(left, top, w, h)])
    coco["annotations"][0]["attributes"] = {"rotation": degrees}
    percent = {"x": xs[0] / 0.4, "y": ys[0] / 0.3, "width": w / 0.4, "height": h / 0.3}
    files = {
        "coco.json": coco,
        "studio.json": [label_studio_task(RECTANGLE | percent | {"rotation": degrees})],
        "cvat.xml": cvat_xml(
            f'<box label="dog" xtl="{left}" ytl="{top}" xbr="{left + w}" ybr="{top + h}" '
            f'rotation="{degrees}"/>'
        ),
        "a.xml": f"<annotation><object><name>dog</name><robndbox><cx>{x}</cx><cy>{y}</cy><w>{w}</w>"
        f"<h>{h}</h><angle>{np.radians(degrees)}</angle></robndbox></object></annotation>",
        "t.csv": f"image,label,cx,cy,w,h,rotation\na.jpg,dog,{x},{y},{w},{h},{degrees}",
    }
    save_image(tmp_path / "a.jpg")
    for name, content in files.items():
        (box,) = load_labelled(write(tmp_path / name, content)).boxes["xyxy"]
        assert box == pytest.approx([min(xs), min(ys), max(xs), max(ys)]), name


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}\r\n\r\na.jpg,40,30,dog,4,6,14,18\r\n,,,,,,,",
        "sep=;\nMy boxes\n\nFile Name;Label;X min;Y min;X max;Y max\na.jpg;dog;4,000;6,0;14;18",
        'ymax\txmax\tymin\txmin\tclass\timage_path\n18\t14\t6\t4\t" dog "\tC:\\old\\A.JPG',
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ndog,4,6,10,12,a.jpg",
        "image, label, x, y, width, height\na.jpg, dog, 4, 6, 10, 12",
        "image,class,x_center,y_center,width,height\na.jpg,dog,0.225,0.4,0.25,0.4",
        "a.jpg,4,6,14,18,dog",
    ],
)
def test_csv_forms(text, tmp_path):
    save_image(tmp_path / "a.jpg")
    images = read(tmp_path, "_annotations.CSV", text)
    assert (images.format, named_boxes(images), images.problems) == ("csv", DOG, ())
    assert len(load_unlabelled(tmp_path / "_annotations.CSV")) == 1


def test_csv_backgrounds_and_unlisted_images(tmp_path):
    for stem in "abc":
        save_image(tmp_path / f"{stem}.jpg")
    images = read(tmp_path, "t.csv", f"{HEADER}\na.jpg,40,30,dog,4,6,14,18\nb.jpg,40,30")
    assert (len(images), named_boxes(images)) == (2, DOG)
    assert [problem.file for problem in images.problems] == [str(tmp_path / "c.jpg")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{HEADER}\na.jpg,40,30,dog,4,6,"1,400",18', "line 2: 1,400 may have decimals or thou"),
        (f"{HEADER}\na.jpg,40,30,,4,6,14,18", "line 2: a class has no name"),
        (f"{HEADER},angle\na.jpg,40,30,dog,4,6,14,18,1.5", "`rotation` in degrees"),
        ("filename,xmin,ymin,xmax,ymax\na.jpg,4,6,14,18", "needs a header with filename, class"),
    ],
)
def test_a_bad_csv_is_refused_with_its_cause(text, message, tmp_path):
    save_image(tmp_path / "a.jpg")
    for path in write(tmp_path / "t.csv", text), tmp_path:
        with pytest.raises(InputError, match=message):
            load_labelled(path)


def test_open_images(tmp_path):
    save_image(tmp_path / "data/00ab.jpg")
    write(tmp_path / "metadata/classes.csv", "/m/0bt9lr,dog\n/m/01yrx,cat")
    rows = [
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf",
        "00ab,xclick,/m/0bt9lr,1,0.1,0.35,0.2,0.6,0,0",
        "00ab,xclick,/m/0bt9lr,1,0.5,0.9,0.2,0.6,-1,1",
        "00ff,xclick,/m/01yrx,1,0.1,0.35,0.2,0.6,0,-1",
    ]
    images = read(tmp_path, "labels/detections.csv", "\n".join(rows))
    assert (named_boxes(images), images.boxes["ignore"].tolist()) == (DOG, [False, True])
    assert messages(images) == "left out the images that are not here: 00ff."


def test_splits_are_never_merged(tmp_path):
    save_image(tmp_path / "a.jpg")
    for split in "train", "test":
        write(tmp_path / f"{split}_labels.csv", f"{HEADER}\na.jpg,40,30,dog,4,6,14,18")
    with pytest.raises(InputError, match="several splits"):
        inspect(tmp_path)
