"""Which files are images, by their names."""

import os
from pathlib import Path

_READ = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".webp", ".gif"}
    | {".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"}
    | {".bmp", ".dib", ".tga", ".pcx", ".pbm", ".pgm", ".ppm", ".pnm"}
)
_UNREAD = {
    f".{suffix}": kind
    for kind, suffixes in {
        "a camera raw": "3fr arw cr2 cr3 crw dng erf gpr iiq kdc mrw nef nrw orf pef raf raw rw2 "
        "rwl sr2 srf srw x3f",
        "a DICOM": "dcm dicom",
        "a medical volume": "mha nii nii.gz nrrd",
        "a microscope": "czi dm3 dm4 lif lsm mrc mrxs nd2 ndpi oib oir svs vsi",
        "a FITS": "fit fits fts",
        "a JPEG XL": "jxl",
        "a JPEG XR": "jxr wdp",
        "a JPEG-LS": "jls",
        "a QOI": "qoi",
        "an OpenEXR": "exr",
        "a Radiance HDR": "hdr",
        "a texture": "dds ktx ktx2",
        "a layered": "psb psd xcf",
        "a vector": "eps svg",
    }.items()
    for suffix in suffixes.split()
}


def unread_kind(path: str | Path) -> str | None:
    """What to call an image of a kind that no library here decodes, such as "a DICOM"."""
    name = os.fspath(path).lower()
    return _UNREAD.get(".nii.gz" if name.endswith(".nii.gz") else os.path.splitext(name)[1])


def is_image(path: str | Path) -> bool:
    """Images that cannot be read count too, so that they are refused and not passed over. One with
    a readable copy beside it, as in a camera's RAW+JPEG pair, does not."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() in _READ:
        return True
    if not (unread_kind(path) and os.path.isfile(path)):
        return False
    return not any(os.path.isfile(stem + end) for own in _READ for end in (own, own.upper()))
