"""Videos, read where they are. A frame is an image whose path is the video's, plus `#frame=N`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..errors import InputError

_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
_FRAME = re.compile(r"(.*)#frame=(\d+)", re.S)
_MOST_SAMPLED = 1000  # frames of one video
_SEEK_FROM = 60  # frames; a shorter way is quicker to decode than to seek
_THUMBNAIL, _CHANGED_LEVELS, _CHANGED_SHARE = (64, 64), 12, 0.005
_LEAST_DECODED = 0.9  # of the frames that a file states; some formats only estimate their count

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # we report a broken file ourselves


def is_video(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(_SUFFIXES)


def frame_path(video: str | Path, number: int) -> str:
    return f"{video}#frame={number}"


def split_frame(path: str | Path) -> tuple[str, int | None]:
    """The file, and the frame's number if the path is a frame's."""
    match = _FRAME.fullmatch(path := os.fspath(path))
    return (match[1], int(match[2])) if match and is_video(match[1]) else (path, None)


def _broken(video: str | Path, fault: str) -> InputError:
    return InputError(f"{video}: {fault}. Encode it again, or remove it.")


def _for_opencv(path: str | Path) -> Any:
    """Absolute, so that it is never taken for an address, and as bytes: other text can crash it."""
    return os.fsencode(os.path.abspath(path))


@contextmanager
def _opened(video: str | Path) -> Iterator[cv2.VideoCapture]:
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(_for_opencv(video), cv2.CAP_FFMPEG)
    cv2.utils.logging.setLogLevel(level)
    try:
        if not capture.isOpened():
            raise _broken(video, "cannot be read as a video")
        yield capture
    finally:
        capture.release()


def _require_whole(video: str | Path, capture: cv2.VideoCapture, decoded: int) -> None:
    stated = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    if not decoded or decoded + 2 < _LEAST_DECODED * stated:
        raise _broken(video, f"breaks off at frame {decoded} of {stated}")


def _as_image(bgr: np.ndarray) -> Image.Image:
    return Image.fromarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))


def frame_rate(video: str | Path) -> float:
    with _opened(video) as capture:
        return capture.get(cv2.CAP_PROP_FPS) or 25.0


def read_frame(video: str | Path, number: int) -> Image.Image:
    with _opened(video) as capture:
        capture.set(cv2.CAP_PROP_POS_FRAMES, number)
        found, pixels = capture.read()
    if not found:
        raise _broken(video, f"frame {number} cannot be decoded")
    return _as_image(pixels)


def every_frame(video: str | Path) -> Iterator[Image.Image]:
    with _opened(video) as capture:
        for number in count():
            found, pixels = capture.read()
            if not found:
                return _require_whole(video, capture, number)
            yield _as_image(pixels)


def distinct_frames(video: str | Path) -> list[int]:
    """Of evenly spaced frames, those that differ from the last one that was kept."""
    kept, last = [], None
    with _opened(video) as capture:
        gap = max(1, -(-int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) // _MOST_SAMPLED))
        for number in count(step=gap):
            if number and gap >= _SEEK_FROM:
                capture.set(cv2.CAP_PROP_POS_FRAMES, number)
            for _ in range(gap - 1) if number and gap < _SEEK_FROM else ():
                capture.grab()
            found, pixels = capture.read()
            if not found:
                _require_whole(video, capture, number)
                break
            small = cv2.resize(pixels, _THUMBNAIL, interpolation=cv2.INTER_AREA)
            small = cv2.blur(small, (3, 3))  # a key frame changes fine detail, and nothing else
            if last is None or np.mean(cv2.absdiff(small, last) > _CHANGED_LEVELS) > _CHANGED_SHARE:
                kept.append(number)
                last = small
    return kept[:: -(-len(kept) // _MOST_SAMPLED)]  # a file may state no count


@contextmanager
def video_writer(file: Path, rate: float, size: tuple[int, int]) -> Iterator[cv2.VideoWriter]:
    """MPEG-4, which every build of OpenCV's FFmpeg can write. It takes BGR frames."""
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    writer = cv2.VideoWriter(_for_opencv(file), cv2.CAP_FFMPEG, codec, rate, size)
    if not writer.isOpened():
        raise OSError(f"{file}: cannot be written as a video of {size[0]}x{size[1]}.")
    try:
        yield writer
    finally:
        writer.release()
