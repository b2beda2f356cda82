"""A detector that is already loaded, called on arrays."""

from multiprocessing import Process
from pathlib import Path

import numpy as np
import onnxruntime
from detectron2.engine import DefaultPredictor
from PIL import Image

import domain_adapt

from . import Work
from .scenes import RETINANET, Scene

_ACROSS = 3  # images, on each side of a sheet


def _arrays(scene: Scene, count: int = 4) -> list[np.ndarray]:
    return [np.asarray(Image.open(file)) for file in scene.images(count).glob("*.jpg")]


def _sheet(scene: Scene) -> np.ndarray:
    return np.tile(_arrays(scene)[0], (_ACROSS, _ACROSS, 1))


def _options(scene: Scene) -> dict:
    opts = [*scene.retinanet_opts(), "INPUT.SOURCE_SIZE", scene.size[::-1]]
    weights = scene.folder / "retinanet.pth"
    return {
        "weights": weights,
        "config_file": RETINANET,
        "classes": scene.class_names,
        "opts": opts,
    }


def default_predictor(scene: Scene) -> Work:
    predictor, arrays = DefaultPredictor(scene.retinanet()), _arrays(scene)
    return lambda: [predictor(pixels[..., ::-1]) for pixels in arrays]


def loaded(scene: Scene, as_a_list: bool) -> Work:
    detector, arrays = domain_adapt.load(**_options(scene)), _arrays(scene)
    return lambda: detector([*arrays]) if as_a_list else [*map(detector, arrays)]


def int8(scene: Scene) -> Work:
    file = Path(scene.folder, "int8.onnx")
    options = _options(scene) | {"output": file, "int8": scene.images(2)}
    (exporting := Process(target=domain_adapt.export, kwargs=options)).start()  # for its memory
    exporting.join()
    session, arrays = onnxruntime.InferenceSession(file), _arrays(scene)
    return lambda: [session.run(None, {"image": pixels}) for pixels in arrays]


def our_tiles(scene: Scene) -> Work:
    detector, sheet = domain_adapt.load(**_options(scene)), _sheet(scene)
    return lambda: detector(sheet)


def sahi(scene: Scene) -> Work:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    cfg, sheet, (width, height) = scene.retinanet(), _sheet(scene), scene.size
    (file := scene.folder / "retinanet.yaml").write_text(cfg.dump())
    model = AutoDetectionModel.from_pretrained(
        "detectron2",
        model_path=cfg.MODEL.WEIGHTS,
        config_path=str(file),
        device=cfg.MODEL.DEVICE,
        category_mapping={str(label): name for label, name in enumerate(scene.class_names)},
    )
    slices = {"slice_height": height, "slice_width": width, "verbose": 0}
    return lambda: get_sliced_prediction(sheet, model, **slices)
