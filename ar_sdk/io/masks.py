"""Indexed PNG masks in the DAVIS palette."""

from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

MAX_LABEL = 254
"""DAVIS keeps 255 for pixels that are not scored."""

# The bits of a label go in turn to red, green and blue, from the top bit down.
PALETTE = np.array(
    [
        [sum((label >> (3 * bit + colour) & 1) << (7 - bit) for bit in range(3)) for colour in range(3)]
        for label in range(256)
    ],
    np.uint8,
)


def write_mask(path: Path, labels: np.ndarray) -> None:
    image, info = Image.fromarray(labels.astype(np.uint8, copy=False)), PngImagePlugin.PngInfo()
    image.putpalette(PALETTE.tobytes())
    info.add_text("Software", "ar-sdk")
    image.save(path, "PNG", pnginfo=info, compress_level=1)


def is_our_mask(path: Path) -> bool:
    with path.open("rb") as file:
        return b"tEXtSoftware\0ar-sdk" in file.read(1024)


def read_labels(path: Path) -> np.ndarray:
    """An indexed mask, where 255 is not scored; or a black-and-white one, whose object becomes 1."""
    with Image.open(path) as image:
        if image.mode == "P":
            return np.asarray(image)
        grey = np.asarray(image.convert("L"))
    return grey if ((grey > 0) & (grey < 255)).any() else grey // 255
