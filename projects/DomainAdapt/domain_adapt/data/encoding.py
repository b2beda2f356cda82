"""Images as the bytes of a file."""

import io

from PIL import Image


def encode_image(image: Image.Image, suffix: str, quality: int) -> bytes:
    image.save(
        stream := io.BytesIO(), Image.registered_extensions()[suffix.lower()], quality=quality
    )
    return stream.getvalue()
