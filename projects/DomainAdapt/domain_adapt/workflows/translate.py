"""`domainadapt translate`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .. import host
from ..checkpoint.weights import read_weights
from ..config.io import default_config, merge_opts, pairs
from ..data.catalog import load_any
from ..data.images import read_image
from ..errors import InputError, require_choice
from ..inference.trained_translator import TrainedTranslator
from ..inference.translators import translate_set
from ..outputs import Outputs
from ..recipes.run_data import read_options
from .options import PathLike, require_apart
from .pages import picture_url, render_page

_GALLERY_IMAGES, _GALLERY_SAMPLES = 24, 5


def translate(
    data: PathLike,
    weights: PathLike,
    output: PathLike,
    *,
    to: str = "target",
    style: PathLike | None = None,
    samples: int = 1,
    opts: Sequence[Any] = (),
) -> Path:
    """Redraws images in the look of the domain `to`: in random styles, or in that of an image.

    Writes images/, gallery.html and, for a labelled set, annotations.json. Returns the gallery.
    """
    require_choice("--to", to, ["source", "target"])
    if samples < 1 or (style and samples > 1):
        raise InputError("--samples must be 1 or more, and 1 with --style, which has one result.")
    folder = require_apart(output, data)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Give a new folder.")
    cfg = default_config()
    merge_opts(cfg, opts)
    host.keep_freed_memory()
    translator = TrainedTranslator.load(read_weights(str(weights)), pairs(opts))
    images = load_any(data, read_options(cfg))
    given = [translator.style_of(read_image(style), to)] if style else None

    def redraw(image: Image.Image, rng: np.random.Generator) -> Iterator[Image.Image]:
        styles = given or translator.random_styles(rng, samples, to)
        # A labelled set is one to train on, and the instances' tint would give its boxes away.
        return translator.translate(image, styles, to, with_instances=not images.class_names)

    on_a_cpu = translator.cfg.MODEL.DEVICE == "cpu"
    files = translate_set(redraw, images, folder, at_once=on_a_cpu, samples=samples, seed=cfg.SEED)
    examples = {
        images.name(index): {"original": picture_url(images.image(index))}
        | {
            f"style {sample}": picture_url(read_image(file))
            for sample, file in enumerate(files[index][:_GALLERY_SAMPLES], 1)
        }
        for index in images.spread(_GALLERY_IMAGES).tolist()
    }
    page = render_page("gallery.html", name=f"{len(images)} images, to the {to}", examples=examples)
    return Outputs(folder, "translate").write(folder / "gallery.html", page)
