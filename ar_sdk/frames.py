"""Callers' frames, checked and held without a copy. Only the pixels that a crop needs are ever converted."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

ColorOrder = Literal["rgb", "bgr"]
MAX_SIDE = 32_000
"""OpenCV's warps address pixels with 16 bits."""


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever made a tensor has imported torch, which we would rather not
    return torch is not None and isinstance(value, torch.Tensor)


@dataclass(frozen=True, slots=True)
class Frame:
    pixels: Any  # an (H, W, C) array or GPU tensor, or a PIL image
    size: tuple[int, int]  # width, height
    bgr: bool

    def region(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """Those pixels as uint8 (h, w, channels), in the frame's own channels: see `to_rgb`."""
        if hasattr(self.pixels, "getbands"):
            return np.asarray(self.pixels.crop((left, top, right, bottom)).convert("RGB"))
        region = self.pixels[top:bottom, left:right]
        region = region.cpu().numpy() if is_tensor(region) else region
        if region.dtype != np.uint8:
            if not (region.min() >= 0 and region.max() <= 1):
                raise ValueError(
                    f"The frame holds floats from {region.min():.3g} to {region.max():.3g}: "
                    "pass uint8, or floats from 0 to 1."
                )
            region = np.rint(region * np.float32(255)).astype(np.uint8)
        if region.strides[2] > region.strides[1] > 0:  # channels first, which OpenCV interleaves far faster than numpy
            return np.atleast_3d(cv2.merge(list(region.transpose(2, 0, 1))))
        return region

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


def mask_frame(mask: np.ndarray) -> Frame:
    """A boolean mask as a black and white frame, so that it can be cropped as its frame is."""
    return as_frame(mask.view(np.uint8) * np.uint8(255))


def _channels_last(image: Any) -> Any:
    if is_tensor(image):
        image = image.detach()
        if image.device.type == "cpu":
            image = (image.float() if image.is_floating_point() else image).numpy()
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


def as_frame(image: Any, order: ColorOrder = "rgb") -> Frame:
    """Check an array, a tensor or a PIL image. A PIL image knows its own colours, whatever `order` says."""
    if isinstance(image, Frame):
        return image
    if hasattr(image, "getbands"):
        if image.mode.startswith(("I", "F")):
            raise ValueError(f"The frame is a PIL image of mode {image.mode}: scale it to 8 bits.")
        frame = Frame(image, image.size, bgr=False)
    elif isinstance(image, np.ndarray) or is_tensor(image):
        pixels, bgr = _channels_last(image), order == "bgr"
        if pixels.dtype != np.uint8 and not any(kind in str(pixels.dtype) for kind in ("uint8", "float")):
            raise ValueError(f"The frame holds {pixels.dtype}: pass uint8, or floats from 0 to 1.")
        if isinstance(pixels, np.ndarray) and pixels.shape[2] == 3 and pixels.strides[2] < 0:
            pixels, bgr = pixels[..., ::-1], not bgr  # undo `frame[..., ::-1]`, which OpenCV would have to copy
        frame = Frame(pixels, (pixels.shape[1], pixels.shape[0]), bgr)
    else:
        hint = " (cv2.imread and VideoCapture.read give None when they fail)" if image is None else ""
        raise ValueError(f"The frame is of type {type(image).__name__}{hint}: pass an array, a tensor or a PIL image.")
    if not 0 < min(frame.size) <= max(frame.size) <= MAX_SIDE:
        raise ValueError(
            f"The frame is {frame.size[0]} x {frame.size[1]}: each side must be from 1 to {MAX_SIDE} pixels."
        )
    return frame
