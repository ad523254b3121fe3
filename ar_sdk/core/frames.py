"""Callers' frames, checked and held without a copy. Only the pixels that a crop needs are ever converted."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

from ar_sdk.core.levels import Levels, to_uint8

ColorOrder = Literal["rgb", "bgr"]
MAX_SIDE = 32_000
"""OpenCV's warps address pixels with 16 bits."""
FLOAT_SLACK = 0.25
"""How far floats may pass 0 or 1, as they do after a cubic or Lanczos resize. They are then clipped."""
SPARSE = 3
"""From this many rows between samples, picking out the rows to convert is quicker than converting them all."""


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever made a tensor has imported torch, which we would rather not
    return torch is not None and isinstance(value, torch.Tensor)


@dataclass(frozen=True, slots=True)
class Frame:
    pixels: Any  # an (H, W, C) array or GPU tensor, or a PIL image
    size: tuple[int, int]  # width, height
    bgr: bool
    levels: tuple[float, float] | None = None  # black and white, for 16-bit pixels

    def region(self, left: int, top: int, right: int, bottom: int, first: float = 0, step: float = 1) -> np.ndarray:
        """Those pixels as uint8 (h, w, channels), in the frame's own channels: see `to_rgb`.

        A caller that interpolates only every `step` rows of the frame, from row `first`, may find other rows black.
        """
        if hasattr(self.pixels, "getbands"):
            return np.asarray(self.pixels.crop((left, top, right, bottom)).convert("RGB"))
        region = self.pixels[top:bottom, left:right]
        if region.dtype == np.uint8 and region.strides[1] == region.shape[2]:
            return region
        if step < SPARSE:
            return _packed(region, slice(None), self.levels)
        above = np.floor(np.arange((first - top) % step - step, len(region), step)).astype(int)
        rows = np.stack([above, above + 1], 1).ravel().clip(0, len(region) - 1)
        sparse = np.zeros(tuple(region.shape), np.uint8)
        sparse[rows] = _packed(region, rows, self.levels)
        return sparse

    def to_rgb(self, pixels: np.ndarray) -> np.ndarray:
        """Convert pixels taken from `region`, best after they have been shrunk."""
        channels = np.atleast_3d(pixels).shape[2]
        if channels < 3:
            return cv2.cvtColor(np.atleast_3d(pixels)[..., 0], cv2.COLOR_GRAY2RGB)
        if self.bgr:
            return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        return pixels if channels == 3 else cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)

    def rgb(self) -> np.ndarray:
        """The whole frame as uint8 RGB. It may share the caller's memory."""
        return self.to_rgb(self.region(0, 0, *self.size))


def _packed(pixels: Any, rows: np.ndarray | slice, levels: tuple[float, float] | None) -> np.ndarray:
    """Those rows as uint8, laid out as OpenCV needs them."""
    if is_tensor(pixels):  # only those rows leave the GPU
        pixels = pixels[rows]
        pixels, rows = (pixels.float() if pixels.is_floating_point() else pixels).cpu().numpy(), slice(None)
    if pixels.strides[2] > pixels.strides[1] > 0 and pixels.shape[2] > 1:  # OpenCV interleaves far faster than numpy
        return cv2.merge([_packed(pixels[..., index : index + 1], rows, levels) for index in range(pixels.shape[2])])
    if pixels.dtype == np.uint8:
        return pixels[rows]
    if levels:
        return np.atleast_3d(to_uint8(pixels[rows], *levels))
    pixels = pixels[rows].astype(np.float32, copy=False)
    low, high = pixels.min(), pixels.max()
    if not (low >= -FLOAT_SLACK and high <= 1 + FLOAT_SLACK):
        raise ValueError(f"The frame holds floats from {low:.3g} to {high:.3g}: pass uint8, or floats from 0 to 1.")
    return np.atleast_3d(cv2.convertScaleAbs(pixels.clip(0) if low < 0 else pixels, alpha=255))


def mask_frame(mask: np.ndarray) -> Frame:
    """A boolean mask as a black and white frame, so that it can be cropped as its frame is."""
    return as_frame(mask.view(np.uint8) * np.uint8(255))


def _channels_last(image: Any) -> Any:
    if is_tensor(image):
        image = image.detach()
        if image.device.type == "cpu" or "uint16" in str(image.dtype):
            image = (image.float() if image.is_floating_point() else image).cpu().numpy()
    shape = tuple(image.shape)
    if len(shape) == 4 and shape[0] == 1:
        image = image[0]
    if image.ndim == 2:
        image = image[:, :, None]
    elif image.ndim == 3 and image.shape[0] in (1, 3, 4) and image.shape[2] > 4:
        image = image.swapaxes(0, 1).swapaxes(1, 2)
    if image.ndim != 3 or image.shape[2] > 4 or 0 in shape:
        raise ValueError(f"The frame has shape {shape}: pass one image, as height x width with 1 to 4 channels.")
    return image


def as_frame(image: Any, order: ColorOrder = "rgb", levels: Levels | None = None) -> Frame:
    """Check an array, a tensor or a PIL image. A PIL image knows its own colours, whatever `order` says.

    The 16-bit frames of one sequence should share `levels`, so that they do not flicker.
    """
    if isinstance(image, Frame):
        return image
    if hasattr(image, "getbands") and image.mode.startswith(("I", "F")):  # deeper than 8 bits
        image = np.asarray(image)
    if hasattr(image, "getbands"):
        frame = Frame(image, image.size, bgr=False)
    elif isinstance(image, np.ndarray) or is_tensor(image):
        pixels, bgr = _channels_last(image), order == "bgr"
        deep = isinstance(pixels, np.ndarray) and pixels.dtype.type is np.uint16
        if not (deep or pixels.dtype == np.uint8 or any(kind in str(pixels.dtype) for kind in ("uint8", "float"))):
            raise ValueError(f"The frame holds {pixels.dtype}: pass uint8, uint16, or floats from 0 to 1.")
        if isinstance(pixels, np.ndarray) and pixels.shape[2] == 3 and pixels.strides[2] < 0:
            pixels, bgr = pixels[..., ::-1], not bgr  # undo `frame[..., ::-1]`, which OpenCV would have to copy
        colours = slice(3 if pixels.shape[2] >= 3 else 1)  # alpha has a range of its own
        black_white = (levels or Levels()).update(pixels[..., colours]) if deep else None
        frame = Frame(pixels, (pixels.shape[1], pixels.shape[0]), bgr, black_white)
    else:
        hint = " (cv2.imread and VideoCapture.read give None when they fail)" if image is None else ""
        raise ValueError(f"The frame is of type {type(image).__name__}{hint}: pass an array, a tensor or a PIL image.")
    if not 0 < min(frame.size) <= max(frame.size) <= MAX_SIDE:
        raise ValueError(
            f"The frame is {frame.size[0]} x {frame.size[1]}: each side must be from 1 to {MAX_SIDE} pixels."
        )
    return frame
