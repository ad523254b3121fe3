"""Masks as PNG files: indexed in the DAVIS palette, or 16-bit grey where the ids are too high for that."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

MAX_LABEL = 254
"""DAVIS keeps 255 for pixels that are not scored."""
MAX_WIDE_LABEL = 2**16 - 1

# The bits of a label go in turn to red, green and blue, from the top bit down.
PALETTE = np.array(
    [
        [sum((label >> (3 * bit + colour) & 1) << (7 - bit) for bit in range(3)) for colour in range(3)]
        for label in range(256)
    ],
    np.uint8,
)


def mask_indices(ids: Iterable[int]) -> dict[int, int]:
    """Each id's index in the masks: the id itself, if all of them fit, and else its rank, counted round."""
    ranked = sorted(set(ids))
    fit = all(1 <= each <= MAX_LABEL for each in ranked)
    return {each: each if fit else 1 + rank % MAX_LABEL for rank, each in enumerate(ranked)}


def label_image(
    size: tuple[int, int], masks: Mapping[int, np.ndarray] | Iterable[tuple[int, np.ndarray]]
) -> np.ndarray:
    """Boolean masks, each with its index, as one image of (width, height). Smaller objects are in front."""
    labels, pairs = np.zeros(size[::-1], np.uint8), masks.items() if isinstance(masks, Mapping) else masks
    for index, mask in sorted(pairs, key=lambda pair: -np.count_nonzero(pair[1])):
        labels[mask] = index
    return labels


def encode_mask(labels: np.ndarray) -> bytes:
    """In either kind of file, a pixel's value is its label."""
    if (highest := int(labels.max())) > MAX_WIDE_LABEL:
        raise ValueError(f"A mask file holds ids up to {MAX_WIDE_LABEL:,}, not {highest:,}: split the video in parts.")
    image = Image.fromarray(labels.astype(np.uint8 if highest < len(PALETTE) else np.uint16, copy=False))
    if image.mode == "L":
        image.putpalette(PALETTE.tobytes())
    info, file = PngImagePlugin.PngInfo(), io.BytesIO()
    info.add_text("Software", "ar-sdk")
    image.save(file, "PNG", pnginfo=info, compress_level=1)
    return file.getvalue()


def write_mask(path: Path, labels: np.ndarray) -> None:
    path.write_bytes(encode_mask(labels))


def is_our_mask(path: Path) -> bool:
    with path.open("rb") as file:
        return b"tEXtSoftware\0ar-sdk" in file.read(1024)


def read_labels(path: Path) -> np.ndarray:
    """An indexed or 16-bit mask, where 255 is not scored; or a black-and-white one, whose object becomes 1."""
    with Image.open(path) as image:
        if image.mode == "P":
            return np.asarray(image)
        grey = np.asarray(image, np.uint16) if image.mode.startswith("I") else np.asarray(image.convert("L"))
    white = np.iinfo(grey.dtype).max
    return grey if ((grey > 0) & (grey < white)).any() or image.info.get("Software") == "ar-sdk" else grey // white
