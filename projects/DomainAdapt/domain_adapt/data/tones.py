"""Brings deep and transparent pixels to the 8-bit RGB that a viewer would show."""

import numpy as np
from PIL import Image

# A usual range's white, and the gap between the values of an 8-bit image that was widened to it.
_USUAL_RANGES = {65535: 257, 4095: 16, 255: 1, 1: 1 / 255}
_NARROW, _WIDE = 0.25, 0.5  # shares of a usual range: stretched below one, kept above the other
_FAR_BELOW, _FAR_ABOVE = 0.1, 0.5  # of a usual range; values this far past its ends are not in it
_CLIPPED_PERCENT = 0.1  # at each end
_WINDOW_OVER_NOISE = 64  # leaves noise with a deviation of about 6 grey levels
_MANY_LEVELS = 16  # an image with fewer is a drawing or a mask
_SAMPLES = 128**2

_GROUNDS = (255, 0, 128)
_LEAST_CONTRAST = 48
_NEGLIGIBLE_SHARE = 0.002


def from_deep(
    bands: np.ndarray, alpha: np.ndarray | None = None, *, inverted: bool = False
) -> Image.Image:
    """One to three bands, as (H, W, C), in RGB. Two are shown as red and green."""
    if alpha is not None and alpha.min() < alpha.max():
        bands = np.where(alpha[..., None] > 0, bands, 0)
    shown = 255 - to_8_bits(bands) if inverted else to_8_bits(bands)
    if shown.shape[2] == 2:
        shown = np.dstack([shown, np.zeros_like(shown[..., 0])])
    image = Image.fromarray(shown if shown.shape[2] == 3 else shown[..., 0]).convert("RGB")
    if alpha is None or not alpha.max() > 0:
        return image
    image.putalpha(Image.fromarray((alpha / alpha.max() * 255).round().astype(np.uint8)))
    return on_plain_ground(image)


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """(H, W) or (H, W, C) of any number type, mapped linearly and alike in all channels.

    The map depends on this image alone, and changes smoothly with it. NaN is black.
    """
    black, width = _window(pixels)
    with np.errstate(over="ignore", invalid="ignore"):  # "no data" may be the type's last value
        exact = pixels.astype(np.result_type(pixels, np.float32), copy=False)
        scaled = (exact - black) * (255 / width)
    return np.fmin(np.fmax(scaled, 0), 255).round().astype(np.uint8)


def _window(pixels: np.ndarray) -> tuple[float, float]:
    """The value to show as black, and its distance from the one to show as white."""
    whole_numbers = pixels.dtype.kind != "f"
    if not whole_numbers:
        pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    least, peak = float(pixels.min()), float(pixels.max())
    ranges = [white for white in _USUAL_RANGES if white > 1 or not whole_numbers]
    patches = _patches(pixels)
    levels = np.unique(patches).astype(float)
    for white in reversed(ranges):
        steps = levels / _USUAL_RANGES[white]
        on_grid = np.allclose(steps, steps.round(), rtol=1e-5, atol=0)
        if least >= 0 and peak <= white and on_grid:
            return 0, white

    step = _step(levels)
    finest = 255 * max(step, whole_numbers)  # more contrast would show nothing more
    low, high, noise = _scene(patches, levels, finest)
    if low == high:
        low, high = least, peak
    used = max(high - low, finest)
    widened = step > whole_numbers and used == finest  # from 8 bits, whose noise is the picture's
    width = max(used, 0 if widened else _WINDOW_OVER_NOISE * noise) or 2 * abs(high)
    # Black stays at 0 where the window then holds the values, and otherwise it centres them.
    reach = 2 * max(high - width, -low, 0)
    window = np.array([np.clip((low + high - width) / 2, -reach, reach), width])

    for white in ranges:
        if widened and not np.isclose(finest, white, rtol=0.1):  # its steps give the contrast
            continue
        outside = max((high - white) / _FAR_ABOVE, -low / _FAR_BELOW) / white
        filled = np.interp(used / white, [_NARROW, _WIDE], [0, 1])
        weight = filled * np.interp(outside, [0, 1], [1, 0])
        usual = [min(low, 0), max(white, high, finest) - min(low, 0)]
        window = (1 - weight) * window + weight * np.array(usual)
    return float(window[0]), float(window[1])


def _patches(pixels: np.ndarray) -> np.ndarray:
    """(N, 9): the 3x3 neighbourhoods of a grid of pixels, in each channel."""
    height, width = pixels.shape[:2]
    stride = max(1, int((height * width / _SAMPLES) ** 0.5))
    rows, columns = (
        (np.arange(0, side, stride)[:, None] + [-1, 0, 1]).clip(0, side - 1)
        for side in (height, width)
    )
    patches = np.atleast_3d(pixels)[rows[:, None, :, None], columns[None, :, None, :]]
    return np.moveaxis(patches, 4, 0).reshape(-1, 9)


def _step(levels: np.ndarray) -> float:
    """The gap between neighbouring values where they lie on a grid, or else 0."""
    gaps = np.diff(levels)
    if len(gaps) < _MANY_LEVELS:
        return 0
    usual = float(np.quantile(gaps, 0.25, method="lower"))
    return usual if np.isclose(gaps, usual, rtol=0.1, atol=0).sum() >= _MANY_LEVELS else 0


def _scene(patches: np.ndarray, levels: np.ndarray, finest: float) -> tuple[float, float, float]:
    """The darkest and brightest values of the scene, and its median noise. Hot and dead pixels are
    no part of it, nor is padding: 0, or a first or last value that lies far from the rest."""
    medians = np.sort(patches, axis=1)[:, 4].astype(float)
    ends = [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT]
    kept = medians != 0
    inner = medians[kept & (levels[0] < medians) & (medians < levels[-1])]
    if len(levels) > _MANY_LEVELS and len(inner):
        low, high = np.percentile(inner, ends)
        margin = max(high - low, finest)
        kept &= (low - margin <= medians) & (medians <= high + margin)
    if not kept.any():
        return 0, 0, 0
    low, high = np.percentile(medians[kept], ends).tolist()
    return low, high, float(np.median(np.abs(patches[:, 4] - medians)[kept]))


def on_plain_ground(image: Image.Image) -> Image.Image:
    """RGBA as RGB, on white, black or grey: whichever hides the least of what is drawn."""
    alpha = image.getchannel("A")
    least, most = alpha.getextrema()
    if least == most:  # opaque, or an alpha channel that its writer left unused
        return image.convert("RGB")
    greys, opacities = np.asarray(image.convert("LA")).reshape(-1, 2).T
    drawn = np.bincount(greys, opacities, minlength=256)
    hidden = (np.abs(np.arange(256) - np.array(_GROUNDS)[:, None]) < _LEAST_CONTRAST) @ drawn
    ground = _GROUNDS[np.maximum(hidden / drawn.sum(), _NEGLIGIBLE_SHARE).argmin()]
    flat = Image.new("RGB", image.size, (ground,) * 3)
    flat.paste(image, mask=alpha)
    return flat
