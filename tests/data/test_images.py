import numpy as np
import pytest
from PIL import Image, ImageOps

from domain_adapt import InputError
from domain_adapt.data import images, inspection
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.checking import ReadOptions
from domain_adapt.data.images import inspect_image, read_image
from helpers import coco_content, named_boxes, save_image, write

GREY = np.arange(240, dtype=np.uint8).reshape(12, 20)


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        *[(Image.fromarray(GREY).convert(mode), "png") for mode in ("L", "LA", "P", "RGB", "RGBA")],
        (Image.fromarray(GREY).convert("CMYK"), "tif"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "png"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "tif"),
        (Image.fromarray((GREY * (4095 / 255)).astype(np.uint16)), "png"),
        (Image.fromarray(GREY.astype(np.float32) / 255), "tif"),
    ],
)
def test_every_mode_reads_as_the_same_rgb(image, suffix, tmp_path):
    image.save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(path), np.dstack([GREY] * 3))
    assert inspect_image(path) == (20, 12, 1)


def save_turned(path, orientation):
    """40x30 as stored, with a white box at (4, 6, 14, 18)."""
    pixels, exif = np.zeros((30, 40, 3), np.uint8), Image.Exif()
    pixels[6:18, 4:14], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(path, exif=exif)


def white_box(path):
    return read_image(path).convert("L").point(lambda value: 255 * (value > 128)).getbbox()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_images_are_upright(orientation, suffix, tmp_path):
    save_turned(path := tmp_path / f"a.{suffix}", orientation)
    save_turned(reference := tmp_path / "b.png", orientation)
    expected = ImageOps.exif_transpose(Image.open(reference))
    assert white_box(path) == expected.getbbox()
    assert inspect_image(path)[:2] == expected.size


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_boxes_stay_on_their_objects_or_the_doubt_is_named(orientation, frame, tmp_path):
    save_turned(path := tmp_path / "a.jpg", orientation)
    x1, y1, x2, y2 = white_box(path) if frame == "upright" else (4, 6, 14, 18)
    size = read_image(path).size if frame == "upright" else (40, 30)
    write(tmp_path / "labels.json", coco_content([(x1, y1, x2 - x1, y2 - y1)], size=size))
    options = ReadOptions()
    if orientation < 5:  # the sides do not swap, so the stated size settles nothing
        with pytest.raises(InputError, match=r"a\.jpg: has an EXIF rotation"):
            load_labelled(tmp_path)
        options = ReadOptions(exif_boxes=frame)
    assert named_boxes(load_labelled(tmp_path, options)) == [("dog", *white_box(path))]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.8])
def test_a_cut_file_is_named(suffix, kept, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"cut\.{suffix}: cannot be read"):
        inspect_image(path)


def test_the_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 239)
    Image.fromarray(GREY).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="over the limit"):
        inspect_image(tmp_path / "a.png")


def test_a_large_set_is_decoded_again_only_where_it_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(inspection, "_REMEMBERED_FROM", 2)
    for stem in "abc":
        save_image(tmp_path / f"{stem}.png")
    load_unlabelled(tmp_path)
    save_image(tmp_path / "b.png", (9, 7))
    decoded = []
    monkeypatch.setattr(
        inspection, "inspect_image", lambda p: decoded.append(p) or inspect_image(p)
    )
    assert load_unlabelled(tmp_path).sizes.tolist() == [[40, 30], [9, 7], [40, 30]]
    assert decoded == [str(tmp_path / "b.png")]
