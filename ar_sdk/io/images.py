"""Image files and folders of them."""

from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted

from ar_sdk.core.levels import Levels

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def list_images(folder: Path) -> list[Path]:
    """The images directly in `folder`, in natural order: frame2 before frame10. Hidden files are left out."""
    images = (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith("."))
    return natsorted((path for path in images if path.is_file()), key=lambda path: path.name)


def read_image(path: Path, levels: Levels | None = None) -> np.ndarray:
    """An image as uint8 RGB, the way up that a viewer shows it. The images of one sequence share `levels`."""
    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH) if data.size else None
    if image is None:
        raise ValueError(f"{path} is damaged or is not an image")
    image = (levels or Levels())(image)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)
