"""Which pictures a TIFF holds, and those of its samples that Pillow would cut or misread."""

import logging

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it reports each odd tag, at every read


def pictures(tiff: TiffFile) -> list[TiffPage]:
    """The pages, less masks, thumbnails and the levels of a pyramid."""
    pages = [page.aspage() for page in tiff.pages]
    if not pages or not all(min(_sides(page)) for page in pages):
        raise OSError("its TIFF tags are damaged")
    whole = [page for page in pages if not (page.is_reduced or page.is_mask)]
    largest = max(whole or pages, key=_sides)
    found = [page for page in whole if not _is_smaller_copy(page, largest)] or [largest]
    if len(pages) == 1:  # a stack may have one page's tags for all of its pictures
        return found * max(largest.imagedepth, tiff.series[0].size // largest.size)
    return found


def _sides(page: TiffPage) -> list[int]:
    return sorted((page.imagewidth, page.imagelength))


def _is_smaller_copy(page: TiffPage, whole: TiffPage) -> bool:
    """Many writers do not mark one as such."""
    (short, long), (whole_short, whole_long) = _sides(page), _sides(whole)
    return long <= whole_long / 2 + 1 and abs(short - long * whole_short / whole_long) <= 2


def is_deep(page: TiffPage) -> bool:
    return np.max(page.bitspersample) > 8 and page.photometric <= PHOTOMETRIC.RGB


def deep_samples(page: TiffPage) -> tuple[np.ndarray, np.ndarray | None]:
    """Up to three bands as (H, W, C), and the alpha. An extra sample may as well be a band."""
    if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise OSError("it is cut short")  # tifffile would fill in what is missing
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    if page.extrasamples and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED:
        return samples[..., :-1][..., :3], samples[..., -1]
    return samples[..., :3], None


def white_is_zero(page: TiffPage) -> bool:
    """tifffile also reports this for a file that lacks the tag."""
    return page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
