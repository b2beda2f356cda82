"""The field's standard sets and pairs, at their places under $DETECTRON2_DATASETS."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath


@dataclass(frozen=True)
class SetFiles:
    """Where a set's files are, and which of their images and classes belong to it."""

    path: str
    class_map: dict[str, str] = field(default_factory=dict)
    keeps: Callable[[str], bool] = bool  # given an image's path


def _is_test_clip(path: str) -> bool:
    """INIT has no official split. A clip's frames are alike, so whole clips are held out."""
    return zlib.crc32("/".join(PurePath(path).parts[-3:-1]).encode()) % 5 == 0


_CARS = {"car": "car", "*": "drop"}
_FOUR_FROM_KITTI = {
    "Pedestrian": "person",
    "Person_sitting": "person",
    "Car": "car",
    "Van": "car",
    "Truck": "truck",
    "Cyclist": "bicycle",
    "*": "drop",
}
_FOUR_FROM_CITYSCAPES = {name: name for name in _FOUR_FROM_KITTI.values()} | {"*": "drop"}

SETS = {
    "kitti_train": SetFiles("kitti/training"),
    "kitti_train_four": SetFiles("kitti/training", _FOUR_FROM_KITTI),
    "sim10k_train_car": SetFiles("sim10k/VOC2012/ImageSets/Main/trainval10k.txt", _CARS),
    "cityscapes_val_car": SetFiles("cityscapes/leftImg8bit/val", _CARS),
    "cityscapes_val_four": SetFiles("cityscapes/leftImg8bit/val", _FOUR_FROM_CITYSCAPES),
}
PAIRS = {
    "kitti_to_cityscapes": (["kitti_train_four"], ["cityscapes_train"], ["cityscapes_val_four"]),
    "sim10k_to_cityscapes": (["sim10k_train_car"], ["cityscapes_train"], ["cityscapes_val_car"]),
}

# Detectron2 has these VOC names too, with a loader that fails on today's NumPy.
for year, splits in {2007: "train val trainval test", 2012: "train val trainval"}.items():
    for split in splits.split():
        SETS[f"voc_{year}_{split}"] = SetFiles(f"VOC{year}/ImageSets/Main/{split}.txt")
for style in "clipart", "watercolor", "comic":
    train, test = f"{style}_train", f"{style}_test"
    SETS[train] = SetFiles(f"{style}/ImageSets/Main/train.txt")
    SETS[test] = SetFiles(f"{style}/ImageSets/Main/test.txt")
    target = ([train, test],) * 2 if style == "clipart" else ([train], [test])
    PAIRS[f"voc_to_{style}"] = (["voc_2007_trainval", "voc_2012_trainval"], *target)

for split in "train", "val":
    foggy = f"cityscapes/leftImg8bit_foggy/{split}"
    SETS[f"cityscapes_{split}"] = SetFiles(f"cityscapes/leftImg8bit/{split}")
    SETS[f"foggy_all_{split}"] = SetFiles(foggy)
    SETS[f"foggy_{split}"] = SetFiles(foggy, keeps=lambda path: path.endswith("beta_0.02.png"))
for fog in "foggy", "foggy_all":
    PAIRS[f"cityscapes_to_{fog}"] = (["cityscapes_train"], [f"{fog}_train"], [f"{fog}_val"])

for weather in "sunny", "night", "cloudy", "rainy":
    SETS[f"init_{weather}_train"] = SetFiles(
        f"init/{weather}", keeps=lambda p: not _is_test_clip(p)
    )
    SETS[f"init_{weather}_test"] = SetFiles(f"init/{weather}", keeps=_is_test_clip)
for weather in "night", "cloudy", "rainy":
    for old, new in ("sunny", weather), (weather, "sunny"):
        PAIRS[f"init_{old}_to_{new}"] = (
            [f"init_{old}_train"],
            [f"init_{new}_train"],
            [f"init_{new}_test"],
        )
