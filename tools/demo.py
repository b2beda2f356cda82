"""Adapts a detector on a generated pair, beside a source-only one of as many steps."""

import argparse
import shutil
from pathlib import Path

from PIL import Image

import domain_adapt
from domain_adapt import tables
from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.data.catalog import load_unlabelled
from domain_adapt.data.images import read_image
from domain_adapt.data.synthetic import generate_pair
from domain_adapt.evaluation.operating_point import stored_thresholds
from domain_adapt.inference.detecting import detect_all
from domain_adapt.logs import as_a_program, logger
from domain_adapt.workflows.pictures import draw_detections

METHODS = ("source-only", "auto")
SHOWN, SIDE = 6, 256


def save_pictures(output: Path) -> Path:
    """The same test images in each row, and a row for each method."""
    images = load_unlabelled(output / "data" / "test").sample(SHOWN)
    sheet = Image.new("RGB", (SHOWN * SIDE, len(METHODS) * SIDE))
    for row, method in enumerate(METHODS):
        trained = load_trained(detector_config(output / method / "model_final.pth"))
        thresholds = stored_thresholds(trained.cfg, trained.class_names)
        for column, (record, found) in enumerate(detect_all(trained.cfg, trained.detector, images)):
            image = read_image(record["file_name"]).resize((SIDE, SIDE))
            picture = draw_detections(image, found, trained.class_names, thresholds)
            sheet.paste(picture, (column * SIDE, row * SIDE))
    sheet.save(output / "detections.png")
    return output / "detections.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()

    output = Path(__file__).parents[1] / "output" / "demo"
    shutil.rmtree(output, ignore_errors=True)
    pair = generate_pair(output / "data")
    scores = {}
    for method in METHODS:
        logger.info("\n== %s", method)
        data = pair / "source", pair / "target", output / method
        results = domain_adapt.adapt(*data, test=pair / "test", method=method, **vars(options))
        scores[method] = results["after"]
    print(f"\nOn the target's test images:\n{tables.side_by_side(scores)}")
    print(f"\nDetections, source-only above and adapted below: {save_pictures(output)}")


if __name__ == "__main__":
    with as_a_program():
        main()
