"""The tasks that nodes run. A worker imports this once, so each frame finds NumPy and Pillow loaded."""

import io
import json
import zipfile

import numpy as np
from PIL import Image, ImageFilter, ImageOps

# Of 255, after blurring, which removes most of a sensor's noise.
CHANGE = 25
MIN_CHANGED_SHARE = 0.001
SMALL = (320, 240)


def pack(frames: list[bytes]) -> bytes:
    """Several JPEG files as one payload."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, frame in enumerate(frames):
            archive.writestr(f"{number}.jpg", frame)
    return buffer.getvalue()


def _unpack(payload: bytes) -> list[Image.Image]:
    with zipfile.ZipFile(io.BytesIO(payload)) as archive:
        return [Image.open(io.BytesIO(archive.read(name)), formats=["JPEG"]) for name in archive.namelist()]


def encode(image: Image.Image, kind: str = "JPEG", **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def find_motion(payload: bytes) -> str:
    """From two frames, the box [left, top, right, bottom] around what changed, or null, as JSON."""
    blur = ImageFilter.BoxBlur(2)
    before, after = (np.asarray(frame.convert("L").filter(blur), np.int16) for frame in _unpack(payload))
    difference = after - before
    # A cloud, or a new exposure, changes every pixel alike.
    changed = np.abs(difference - np.median(difference)) > CHANGE
    if changed.mean() < MIN_CHANGED_SHARE:
        return json.dumps(None)
    rows, columns = changed.nonzero()
    return json.dumps([int(edge) for edge in (columns.min(), rows.min(), columns.max(), rows.max())])


def snapshot(payload: bytes) -> bytes:
    """From one frame, a small, brightened JPEG for an alert."""
    (frame,) = _unpack(payload)
    return encode(ImageOps.autocontrast(ImageOps.contain(frame, SMALL), preserve_tone=True))


def timelapse(payload: bytes) -> bytes:
    """From many frames, an animated GIF."""
    first, *rest = (ImageOps.contain(frame, SMALL) for frame in _unpack(payload))
    return encode(first, "GIF", save_all=True, append_images=rest, duration=100, loop=0)
