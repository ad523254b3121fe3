"""Serves a tracker to vot-toolkit (https://github.com/votchallenge/toolkit) over TraX, which carries masks too."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.levels import Levels
from ar_sdk.io.images import read_image
from ar_sdk.trackers.base import Tracking
from ar_sdk.trackers.loop import Loop


def _bounds(region: Any) -> Box:
    return Box(*(cv2.boundingRect(region.array(True)) if region.type == "mask" else region.bounds()))


def serve(make: Callable[[], Tracking], masks: bool) -> None:
    """Answer the toolkit until it says to quit. A failure is passed on as the reason, and not as a lost connection."""
    try:
        import trax
    except ImportError as error:
        raise ImportError("TraX is not installed: pip install vot-toolkit attributee==0.1.9") from error

    server = trax.Server(
        [trax.Region.MASK if masks else trax.Region.RECTANGLE], [trax.Image.PATH], tracker_name="ar-sdk"
    )
    try:
        loop, levels, key = Loop(make), Levels(), 0
        while (request := server.wait()).type != trax.TraxStatus.QUIT:
            if starts := request.type == trax.TraxStatus.INITIALIZE:
                levels, key = Levels(), key + 1
            pixels = read_image(Path(request.image["color"].path()), levels)
            if starts:
                region = request.objects[0][0]
                seen = loop.step(pixels, {key: _bounds(region)})[key]
            else:
                seen = loop.step(pixels, masks=masks)[key]
                mask = np.zeros(pixels.shape[:2], bool) if seen.mask is None else seen.mask
                region = trax.Mask.create(mask.view(np.uint8)) if masks else trax.Rectangle.create(*seen.box)
            server.status([(region, {"confidence": seen.score})])
    except Exception as error:
        server.quit(f"{type(error).__name__}: {error}")
        raise
