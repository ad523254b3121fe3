"""Reads and writes the state of pytracking's trackers."""

import math
from collections.abc import Mapping
from typing import Any

from ar_sdk.adapters.base import Adapter, three_channels
from ar_sdk.adapters.proxy import replaced
from ar_sdk.core.boxes import Box
from ar_sdk.trackers.base import Tracked

DOUBTS = {"not_found", "uncertain"}


class PytrackingAdapter(Adapter):
    _outputs: Any = None
    _objects: Mapping[Any, "PytrackingAdapter"] = {}
    """TaMOs can follow many objects at once. Each then has an adapter of its own, on the same host."""
    _slot = 1
    """The object's key in TaMOs's state."""

    def initialize(self, image: Any, info: dict[str, Any]) -> Any:
        if hasattr(self.host, "base_tracker_class"):
            raise TypeError(
                "Wrap each object's tracker, not MultiObjectWrapper; `ar-sdk pytracking install` does that."
            )
        self._objects = {}
        if isinstance(boxes := info["init_bbox"], dict):
            self._objects = {key: PytrackingAdapter(self.host, self.refiner, self.feedback) for key in boxes}
            for key, adapter in self._objects.items():
                adapter._slot, adapter.color_order = list(info["object_ids"]).index(key) + 1, self.color_order
                adapter._begin(image, boxes[key])
        else:
            self._begin(image, boxes)
        self._outputs = self.host.initialize(three_channels(image), info)
        if not (hasattr(self.host, "min_scale_factor") or hasattr(self.host, "pos_prev")):
            self._forgo_feedback("it keeps no box that its next search starts from")  # LWL and RTS keep a mask
        return self._outputs

    def track(self, image: Any, info: dict[str, Any] | None = None) -> dict[str, Any]:
        outputs, flags = self._track(three_channels(image), info)
        reported = outputs["target_bbox"]
        if self._objects:
            boxes = {
                key: self._objects[key]._report(image, box, flag in DOUBTS)
                for (key, box), flag in zip(reported.items(), flags, strict=True)
            }
            self._outputs = {**outputs, "target_bbox": type(reported)(boxes)}
        else:
            lost = not DOUBTS.isdisjoint(flags) or outputs.get("object_presence_score", 1) < 0.25
            self._outputs = {**outputs, "target_bbox": self._report(image, reported, lost)}
        return self._outputs

    def _track(self, image: Any, info: dict[str, Any] | None) -> tuple[dict[str, Any], list[str]]:
        """The host's outputs and its flags. ToMP and TaMOs show a flag only in what `localize_target` returns."""
        host = self.host
        returned: list[str] = []

        def localize_target(*arguments: Any, **named: Any) -> Any:
            result = type(host).localize_target(host, *arguments, **named)
            returned.extend(value for value in result if isinstance(value, str))
            return result

        with replaced(host, **{"localize_target": localize_target} if hasattr(type(host), "localize_target") else {}):
            outputs = host.track(image, info)
        published = [value for key, value in getattr(host, "debug_info", {}).items() if key.startswith("flag")]
        return outputs, published or returned

    def _report(self, image: Any, reported: Any, lost: bool) -> Any:
        box = self._refine(image, reported, lost)
        return reported if box is None else list(box)

    def _write(self, image: Any, box: Box) -> None:
        host = self.host
        position = [box.centre[1] - 0.5, box.centre[0] - 0.5]  # rows before columns, counted from pixel centres
        if isinstance(host.pos, dict):  # TaMOs searches the whole frame, and tells look-alikes apart by these
            old = host.pos[self._slot]
            host.pos[self._slot], host.target_sz[self._slot] = old.new_tensor(position), old.new_tensor([box.h, box.w])
            return
        scale = math.sqrt(box.w * box.h / math.prod(host.base_target_sz.tolist()))
        allowed = min(max(scale, float(host.min_scale_factor)), float(host.max_scale_factor))
        host.pos = host.pos.new_tensor(position)
        host.target_sz = host.pos.new_tensor([box.h * allowed / scale, box.w * allowed / scale])
        host.target_scale = host.pos.new_tensor(allowed)

    def start(self, frame: Any, box: Any) -> None:
        self.initialize(self._pixels(frame), {"init_bbox": list(box)})

    def advance(self, frame: Any) -> Tracked:
        self.track(self._pixels(frame), {"previous_output": self._outputs})
        return self.last
