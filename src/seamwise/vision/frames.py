"""Frames from an image, a folder of images, a video or a NumPy file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seamwise.arrays import ARRAY_SUFFIXES, read_arrays
from seamwise.errors import SeamwiseError
from seamwise.files import atomic_file

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jp2", ".bmp", ".webp"),
    *(".tif", ".tiff", ".pgm", ".ppm", ".pbm", ".pnm"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"),
    *(".ts", ".wmv", ".flv", ".mjpeg", ".h264", ".y4m", ".gif"),
)
_CONVERSIONS = {
    (1, 3): cv2.COLOR_GRAY2BGR,
    (1, 4): cv2.COLOR_GRAY2BGRA,
    (3, 1): cv2.COLOR_BGR2GRAY,
    (3, 4): cv2.COLOR_BGR2BGRA,
    (4, 1): cv2.COLOR_BGRA2GRAY,
    (4, 3): cv2.COLOR_BGRA2BGR,
}

# A file that cannot be decoded gets one message, ours.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


@dataclass(frozen=True)
class Frame:
    """`pixels` is H x W x C. `name` is the file's name, or the frame's number counted from 0."""

    name: str
    pixels: NDArray[Any]


def read_frames(path: Path, channels: int) -> Iterator[Frame]:
    """Each frame in turn, grey or B, G, R as `channels` asks."""
    for frame in _frames_as_stored(path, channels):
        pixels = np.atleast_3d(frame.pixels)
        if pixels.shape[2] != channels:
            conversion = _CONVERSIONS.get((pixels.shape[2], channels))
            if conversion is None:
                raise SeamwiseError(
                    f"{path}: has {pixels.shape[2]} channels, but the model takes {channels}"
                )
            pixels = np.atleast_3d(cv2.cvtColor(pixels, conversion))
        yield Frame(frame.name, pixels)


def _frames_as_stored(path: Path, channels: int) -> Iterator[Frame]:
    path.stat()
    suffix = path.suffix.lower()
    mode = cv2.IMREAD_UNCHANGED if channels == 4 else cv2.IMREAD_ANYCOLOR
    if path.is_dir():
        return (Frame(file.name, read_image(file, mode)) for file in _images_in(path))
    if suffix in VIDEO_SUFFIXES:
        return _video_frames(path)
    if suffix in ARRAY_SUFFIXES:
        return _array_frames(path, channels)
    return iter([Frame(path.name, read_image(path, mode))])


def read_image(path: Path, mode: int = cv2.IMREAD_ANYCOLOR) -> NDArray[Any]:
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), mode)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise SeamwiseError(f"{path}: not a whole image in a format that OpenCV reads")
    return pixels


def write_image(path: Path, pixels: NDArray[Any]) -> None:
    try:
        is_encoded, data = cv2.imencode(path.suffix, pixels)
    except cv2.error:
        is_encoded = False
    if not is_encoded:
        raise SeamwiseError(f"{path}: cannot write this picture under that suffix; try .png")
    with atomic_file(path) as file:
        file.write(data.tobytes())


def _images_in(folder: Path) -> list[Path]:
    files = [
        file
        for file in folder.iterdir()
        if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
    ]
    if not files:
        raise SeamwiseError(f"{folder}: holds no images")
    # frame2.png comes before frame10.png.
    return sorted(files, key=lambda f: (re.sub(r"\d+", lambda n: n[0].zfill(20), f.name), f.name))


def _video_frames(path: Path) -> Iterator[Frame]:
    # An absolute path cannot be taken for a URL, nor FFmpeg for a pipeline to launch.
    video = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    try:
        for number in count():
            has_frame, pixels = video.read()
            if not has_frame:
                if not number:
                    raise SeamwiseError(f"{path}: not a video that OpenCV reads")
                return
            yield Frame(str(number), pixels)
    finally:
        video.release()


def _array_frames(path: Path, channels: int) -> Iterator[Frame]:
    arrays = read_arrays(path, lambda: ["frame"])
    if len(arrays) != 1:
        raise SeamwiseError(f"{path}: holds {len(arrays)} arrays; as pictures it must hold one")
    array = arrays.popitem()[1]
    if array.ndim not in (2, 3, 4) or not array.size or array.dtype.kind not in "uif":
        raise SeamwiseError(f"{path}: pictures are H x W x C or N x H x W x C, not {array.shape}")
    frames = array if array.ndim == 4 else np.atleast_3d(array)[None]
    if frames.shape[1] == channels and frames.shape[3] != channels:
        frames = frames.transpose(0, 2, 3, 1)
    for number, pixels in enumerate(frames):
        yield Frame(str(number), pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32))


def resized(pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Bilinear, as Caffe's own tools resize."""
    return np.atleast_3d(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_LINEAR))
