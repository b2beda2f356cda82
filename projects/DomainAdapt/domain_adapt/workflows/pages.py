"""HTML pages that need no other file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from ..files import write_text

_PICTURE_SIDE = 480
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True
)


def write_page(file: Path, **values: Any) -> Path:
    """Fills the template that has the file's name."""
    write_text(file, _TEMPLATES.get_template(file.name).render(values))
    return file


def at_page_size(image: Image.Image) -> Image.Image:
    width, height = (max(1, side * _PICTURE_SIDE // max(image.size)) for side in image.size)
    return image.resize((width, height))


def picture_url(image: Image.Image) -> str:
    at_page_size(image).save(encoded := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
