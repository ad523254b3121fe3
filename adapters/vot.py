"""Serves a tracker to vot-toolkit (https://github.com/votchallenge/toolkit) over TraX, which carries masks too."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.io.images import read_image
from ar_sdk.trackers.base import Tracking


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
        tracking = make()
        while (request := server.wait()).type != trax.TraxStatus.QUIT:
            pixels = read_image(Path(request.image["color"].path()))
            if request.type == trax.TraxStatus.INITIALIZE:
                region, score = request.objects[0][0], 1.0
                tracking.start(pixels, box := _bounds(region))
            else:
                found, _, verdict = tracking.advance(pixels)
                box, score = found or box, verdict.score if verdict else 0.0
                region = trax.Rectangle.create(*box)
                if masks:
                    result = tracking.refiner.with_mask(pixels, verdict) if tracking.refiner and verdict else None
                    region = trax.Mask.create(
                        result.mask.view(np.uint8) if result else np.zeros(pixels.shape[:2], np.uint8)
                    )
            server.status([(region, {"confidence": score})])
    except Exception as error:
        server.quit(f"{type(error).__name__}: {error}")
        raise
