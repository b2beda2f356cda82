"""AP over 100 detections an image. Each work returns its AP, which must equal the peer's."""

import io
from contextlib import redirect_stdout

import numpy as np
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from pycocotools.coco import COCO

from domain_adapt.data.catalog import load_labelled
from domain_adapt.evaluation.coco import coco_scores
from domain_adapt.evaluation.voc import voc_scores
from domain_adapt.inference.detections import DETECTION

from . import Work
from .scenes import Scene


def _detections(scene: Scene) -> np.ndarray:
    rng, truth = np.random.default_rng(0), scene.random_boxes(scene.scored)
    found = np.zeros(100 * scene.scored, DETECTION)
    found["image"] = np.arange(len(found)) // 100
    near = truth[found["image"] * scene.boxes + rng.integers(scene.boxes, size=len(found))]
    found["xyxy"] = near["xyxy"] + np.tile(rng.normal(0, 10, (len(found), 2)), 2)
    found["label"], found["score"] = near["label"], rng.random(len(found))
    return found


def our_coco(scene: Scene) -> Work:
    images, found = load_labelled(scene.images(scene.scored)), _detections(scene)
    return lambda: coco_scores(images, found, by_size=True)["AP"]


def faster_coco_eval(scene: Scene) -> Work:
    import faster_coco_eval

    return _coco_api(scene, faster_coco_eval.COCOeval_faster, faster_coco_eval.COCO)


def detectron2_coco(scene: Scene) -> Work:
    return _coco_api(scene, COCOeval_opt, COCO)


def _coco_api(scene: Scene, evaluator: type, reader: type) -> Work:
    with redirect_stdout(io.StringIO()):
        truth = reader(str(scene.images(scene.scored) / "annotations.json"))
        images, classes = sorted(truth.imgs), sorted(truth.cats)
        rows = [
            {
                "image_id": images[i],
                "category_id": classes[k],
                "bbox": [x, y, r - x, b - y],
                "score": s,
            }
            for i, (x, y, r, b), k, s in (
                (d[0], d[1].tolist(), *d[2:]) for d in _detections(scene).tolist()
            )
        ]
        found = truth.loadRes(rows)

    def score() -> float:
        with redirect_stdout(io.StringIO()):
            evaluation = evaluator(truth, found, "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return 100 * evaluation.stats[0]

    return score


def our_voc(scene: Scene) -> Work:
    images, found = load_labelled(scene.images(scene.scored)), _detections(scene)
    return lambda: voc_scores(images, found)["voc07"]["AP50"]


def detectron2_voc(scene: Scene) -> Work:
    """VOC's files count pixels from 1, so the near corners move by that."""
    folder, found = scene.folder / "voc", _detections(scene)
    folder.mkdir(parents=True, exist_ok=True)
    for index, boxes in enumerate(scene.random_boxes(scene.scored).reshape(scene.scored, -1)):
        objects = "".join(
            f"<object><name>class{label}</name><pose/><truncated>0</truncated>"
            f"<difficult>0</difficult><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>"
            for label, (x, y, r, b) in zip(boxes["label"], boxes["xyxy"].astype(int), strict=True)
        )
        (folder / f"{index}.xml").write_text(f"<annotation>{objects}</annotation>")
    (folder / "set.txt").write_text("\n".join(map(str, range(scene.scored))))
    for label, name in enumerate(scene.class_names):
        own = found[found["label"] == label]
        rows = np.column_stack([own["image"], own["score"], own["xyxy"] + [1, 1, 0, 0]])
        np.savetxt(folder / f"{name}.txt", rows, "%.12g")
    files = [str(folder / name) for name in ("{}.txt", "{}.xml", "set.txt")]
    return lambda: (
        100 * np.mean([voc_eval(*files, name, 0.5, True)[2] for name in scene.class_names])
    )
