"""HTML pages that need no other file."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from ..data.encoding import encode_image

_PICTURE_SIDE = 480
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True
)


def render_page(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="backslashreplace")


def at_page_size(image: Image.Image) -> Image.Image:
    width, height = (max(1, side * _PICTURE_SIDE // max(image.size)) for side in image.size)
    return image.resize((width, height))


def picture_url(image: Image.Image) -> str:
    encoded = encode_image(at_page_size(image), ".jpg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded).decode()}"
