import imagecodecs
import numpy as np
import pytest
import tifffile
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


def scene(seed, channels=3):
    """Smooth shapes that span the 8-bit range."""
    coarse = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    pixels = np.asarray(Image.fromarray(coarse).resize((96, 72), Image.Resampling.BICUBIC), float)
    pixels = pixels[..., :channels]
    return ((pixels - pixels.min()) * 255 / np.ptp(pixels)).round()


def distance(path, expected):
    assert inspect_image(path)[:2] == expected.shape[1::-1]
    return np.abs(np.asarray(read_image(path)) - expected).mean()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("gain", "offset", "kind"),
    [
        *[(3, 29000, "u2"), (1, 1000, "u2"), (4, 900, "u2"), (16, 0, "u2"), (64, 0, "u2")],
        *[(8, -1000, "i2"), (1000, 10**6, "u4"), (0.05, 290, "f4"), (1e-6, 0, "f4")],
        (1 / 127.5, -1, "f8"),
    ],
)
def test_a_deep_image_looks_like_its_8_bit_form(gain, offset, kind, channels, seed, tmp_path):
    pixels = scene(seed, channels)
    noise = seed % 2 * np.random.default_rng(seed).random(pixels.shape)
    tifffile.imwrite(path := tmp_path / "a.tif", (gain * (pixels + noise) + offset).astype(kind))
    assert distance(path, pixels) < 12


@pytest.mark.parametrize("stray", [0, 65535, np.nan, np.inf, -3e38])
def test_hot_pixels_and_padding_do_not_flatten_the_scene(stray, tmp_path):
    pixels = scene(0, 1)[..., 0]
    deep = (3 * pixels + 29000).astype("u2" if stray in (0, 65535) else "f4")
    deep[:8] = deep[30, 30] = stray
    tifffile.imwrite(path := tmp_path / "a.tif", deep)
    assert np.abs(np.asarray(read_image(path))[..., 0] - pixels)[8:].mean() < 8


@pytest.mark.parametrize("kind", ["u2", "i2", "f4"])
@pytest.mark.parametrize(
    "layout",
    [
        {"planarconfig": "separate"},
        {"byteorder": ">", "compression": "zlib"},
        {"byteorder": ">", "bigtiff": True},
        {"compression": "lzw", "tile": (32, 32)},
    ],
)
def test_every_tiff_layout_gives_the_same_picture(layout, kind, tmp_path):
    deep = ((pixels := scene(0)) * 4095 / 255).round().astype(kind)
    deep = np.moveaxis(deep, 2, 0) if "planarconfig" in layout else deep
    tifffile.imwrite(path := tmp_path / "a.tif", deep, photometric="rgb", **layout)
    assert distance(path, pixels) < 1
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"a\.tif: cannot be read"):
        inspect_image(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_upright(orientation, tmp_path):
    save_turned(reference := tmp_path / "b.png", orientation)
    deep = np.asarray(Image.open(reference)).astype("u2") * 257
    tifffile.imwrite(path := tmp_path / "a.tif", deep, extratags=[(274, "H", 1, orientation)])
    assert distance(path, np.asarray(read_image(reference), float)) == 0


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", ["png", "jp2", "pnm"])
def test_other_deep_files_keep_their_low_bits(suffix, channels, tmp_path):
    deep = (3 * (pixels := scene(0, channels)) + 29000).astype("u2").squeeze()
    path = tmp_path / f"a.{suffix}"
    if suffix == "pnm":
        header = f"P{5 if channels == 1 else 6} 96 72 65535\n"
        path.write_bytes(header.encode() + deep.astype(">u2").tobytes())
    else:
        imagecodecs.imwrite(path, deep)
    assert distance(path, pixels) < 4


@pytest.mark.parametrize("suffix", ["avif", "heic", "gif", "jp2"])
def test_other_kinds_are_found_and_read(suffix, tmp_path):
    images._add_heif_and_avif()
    Image.fromarray((pixels := scene(0)).astype("u1")).save(path := tmp_path / f"a.{suffix}")
    assert load_unlabelled(tmp_path).sizes.tolist() == [[96, 72]]
    assert distance(path.rename(tmp_path / "misnamed.jpg"), pixels) < 10


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_an_ordinary_image_is_as_pillow_decodes_it(mode, suffix, tmp_path):
    dim = Image.fromarray((scene(0) / 8 + 100).astype("u1"))
    dim.convert(mode).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(path), Image.open(path).convert("RGB"))


@pytest.mark.parametrize("name", ["a.tif", "stack.tif", "a.gif", "a.dcm"])
def test_what_cannot_be_read_whole_is_refused_by_name(name, tmp_path):
    save_image(tmp_path / "good.jpg")
    first, *rest = frames = [Image.fromarray(scene(seed).astype("u1")) for seed in range(3)]
    if name == "stack.tif":
        tifffile.imwrite(tmp_path / name, np.stack(frames)[..., 0], imagej=True, truncate=True)
    elif name == "a.dcm":
        write(tmp_path / name, "DICM")
    else:
        first.save(tmp_path / name, save_all=True, append_images=rest)
    with pytest.raises(InputError, match=rf"{name}: (has 3 (pages|frames)|is a DICOM)"):
        load_unlabelled(tmp_path)


def test_thumbnails_and_raw_copies_are_no_further_images(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for stride in 4, 1, 2:
            file.write(scene(0).astype("u1")[::stride, ::stride])
    write(tmp_path / "a.NEF", "raw")
    assert len(load_unlabelled(tmp_path)) == 1
    assert distance(tmp_path / "a.tif", scene(0)) == 0


@pytest.mark.parametrize("ink", [0, 128, 255])
@pytest.mark.parametrize("form", ["RGBA.png", "LA.png", "RGBA.webp", "deep.png", "deep.tif"])
def test_line_art_stays_visible(form, ink, tmp_path):
    pixels = np.full((30, 40, 4), ink, np.uint8)
    pixels[..., 3] = 255 * (lines := np.indices((30, 40))[0] % 10 == 0)
    if form.startswith("deep"):
        imagecodecs.imwrite(tmp_path / form, pixels.astype("u2") * 257)
    else:
        Image.fromarray(pixels).convert(form.split(".")[0]).save(tmp_path / form, lossless=True)
    shown = np.asarray(read_image(tmp_path / form), int)
    assert (shown[lines] == ink).all()
    assert np.abs(shown[~lines] - ink).min() > 100
