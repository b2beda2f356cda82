"""`domainadapt translate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import host
from ..config_io import default_config, merge_opts, pairs
from ..data.catalog import load_any
from ..data.images import read_image
from ..engine.run_data import read_options
from ..engine.translating import ImageTranslator, translate_set
from ..errors import InputError, require_choice
from ..outputs import Outputs
from .pages import picture_url, render_page
from .trained import PathLike, require_apart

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
    translator, images = (
        ImageTranslator.load(weights, pairs(opts)),
        load_any(data, read_options(cfg)),
    )
    code = translator.style_of(read_image(style), to) if style else None
    files = translate_set(
        translator, images, folder, to=to, style=code, samples=samples, seed=cfg.SEED
    )

    examples = {
        images.name(index): {"original": picture_url(read_image(images.path(index)))}
        | {
            f"style {sample}": picture_url(read_image(file))
            for sample, file in enumerate(files[index][:_GALLERY_SAMPLES], 1)
        }
        for index in images.spread(_GALLERY_IMAGES).tolist()
    }
    page = render_page("gallery.html", name=f"{len(images)} images, to the {to}", examples=examples)
    return Outputs(folder, "translate").write(folder / "gallery.html", page)
