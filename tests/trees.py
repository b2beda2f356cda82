"""Small trees in the layouts of the standard data sets, and labelling tools' files."""

import numpy as np
from PIL import Image

from helpers import save_image, voc_xml, write


def kitti_line(name):
    return f"{name} 0.00 0 -1.57 4.00 6.00 14.00 18.00 2.85 2.63 12.34 0.47 1.49 69.44 -1.56"


def init_record(name):
    return f"# 0\n{name}\n3 30 40 0\n0\n1\n1 4 6 14 18\n"


def labelme_content(*shapes, **fields):
    entries = [
        {"label": "dog", "shape_type": kind, "points": own, **fields} for kind, own in shapes
    ]
    return {"shapes": entries, "imagePath": "..\\stale.jpg", "imageWidth": 40, "imageHeight": 30}


def cvat_xml(shapes):
    labels = "".join(
        f"<label><name>{name}</name><type>{kind}</type></label>"
        for name, kind in [("cat", "any"), ("day", "tag"), ("dog", "any")]
    )
    return (
        f"<annotations><meta><job><labels>{labels}</labels></job></meta>"
        f'<image id="0" name="a.jpg" width="40" height="30">{shapes}</image></annotations>'
    )


def label_studio_task(*values, image="a.jpg"):
    results = [{"original_width": 40, "original_height": 30, "value": value} for value in values]
    return {"data": {"image": image}, "annotations": [{"result": results}]}


def save_cityscapes(root, split):
    ids = np.full((30, 40), 7, np.uint16)  # road
    ids[6:18, 4:14], ids[20:25, 30:36], ids[:2, :2] = 26003, 24, 29001  # a car, a crowd, a caravan
    save_image(root / f"leftImg8bit/{split}/ulm/ulm_0_leftImg8bit.png")
    for beta in 0.005, 0.01, 0.02:
        save_image(root / f"leftImg8bit_foggy/{split}/ulm/ulm_0_leftImg8bit_foggy_beta_{beta}.png")
    Image.fromarray(ids).save(save_image(root / f"gtFine/{split}/ulm/ulm_0_gtFine_instanceIds.png"))


def save_voc(root, *splits):
    for split in splits:
        save_image(root / f"JPEGImages/{split}.jpg")
        write(
            root / f"Annotations/{split}.xml",
            voc_xml([("car", 5, 7, 14, 18), ("dog", 20, 2, 38, 28)]),
        )
        write(root / f"ImageSets/Main/{split}.txt", split)


def save_standard_sets(root):
    for year in 2007, 2012:
        save_voc(root / f"VOC{year}", "trainval")
    for style in "clipart", "watercolor", "comic":
        save_voc(root / style, "train", "test", "extra")
    save_voc(root / "sim10k/VOC2012", "trainval10k")
    save_image(root / "kitti/training/image_2/0.png")
    write(
        root / "kitti/training/label_2/0.txt",
        "\n".join(map(kitti_line, ["Van", "Tram", "Cyclist"])),
    )
    for split in "train", "val":
        save_cityscapes(root / "cityscapes", split)
    for weather in "sunny", "night", "cloudy", "rainy":
        names = [f"{weather}/video_data_1/{clip}/0.png" for clip in range(12)]
        for name in names:
            save_image(root / "init" / name)
        write(root / "init" / weather / "labels.txt", "".join(map(init_record, names)))
    return root
