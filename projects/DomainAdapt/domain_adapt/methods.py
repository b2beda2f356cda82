"""The shipped configs, and the names that --method takes."""

from pathlib import Path

CONFIGS = Path(__file__).parent / "configs"
DEFAULT_DETECTOR = CONFIGS / "Base-RetinaNet-R18.yaml"
PRETRAINED_DETECTOR = CONFIGS / "Base-DETR.yaml"
METHODS = {file.stem: file for file in sorted((CONFIGS / "methods").glob("*.yaml"))}
DEFAULT_METHOD = "auto"
DEFAULT_MINUTES = 10.0
