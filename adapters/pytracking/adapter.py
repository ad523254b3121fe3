"""Reads and writes the state of pytracking's DiMP, ATOM, ECO and their relatives."""

import math
from typing import Any

from ar_sdk.adapters.base import Adapter, three_channels
from ar_sdk.core.boxes import Box
from ar_sdk.trackers.base import Tracked


class PytrackingAdapter(Adapter):
    def initialize(self, image: Any, info: dict[str, Any]) -> Any:
        if isinstance(info["init_bbox"], dict):
            raise TypeError(
                "Wrap each object's tracker, not MultiObjectWrapper; `ar-sdk pytracking install` does that."
            )
        self._begin(image, info["init_bbox"])
        return self.host.initialize(three_channels(image), info)

    def track(self, image: Any, info: dict[str, Any] | None = None) -> dict[str, Any]:
        outputs = self.host.track(three_channels(image), info)
        flags = [value for key, value in getattr(self.host, "debug_info", {}).items() if key.startswith("flag")]
        lost = "not_found" in flags or "uncertain" in flags or outputs.get("object_presence_score", 1) < 0.25
        box = self._refine(image, outputs["target_bbox"], lost)
        return outputs if box is None else {**outputs, "target_bbox": list(box)}

    def _write(self, image: Any, box: Box) -> None:
        host = self.host
        if not hasattr(host, "base_target_sz"):  # the segmenting trackers search round their own last mask
            return
        # The host keeps rows before columns, and counts from pixel centres.
        scale = math.sqrt(box.w * box.h / math.prod(host.base_target_sz.tolist()))
        allowed = min(max(scale, float(host.min_scale_factor)), float(host.max_scale_factor))
        host.pos = host.pos.new_tensor([box.centre[1] - 0.5, box.centre[0] - 0.5])
        host.target_sz = host.pos.new_tensor([box.h * allowed / scale, box.w * allowed / scale])
        host.target_scale = host.pos.new_tensor(allowed)

    def start(self, frame: Any, box: Any) -> None:
        self.initialize(self._pixels(frame), {"init_bbox": list(box)})

    def advance(self, frame: Any) -> Tracked:
        self.track(self._pixels(frame), {})
        return self.last
