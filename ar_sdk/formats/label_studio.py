"""Label Studio's video rectangles, in its JSON and JSON-MIN exports."""

import bisect
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from ar_sdk.formats.annotations import MAX_FRAME, Annotation, AnnotationFile
from ar_sdk.formats.documents import drawn_box, malformed, write_json
from ar_sdk.io.video import Source

SIDES = ("x", "y", "width", "height")
MAX_RATE = 1000
SEEK = 0.002
"""The editor seeks this many seconds past the start of its frame, and the browser shows whichever frame is there."""

Json = dict[str, Any]


def _regions(task: Any) -> list[tuple[Json, Json]]:
    """Each rectangle's result and value. Predictions count only in a task that has no annotation with rectangles."""
    if not isinstance(task, dict):
        return []
    lists = {name: value for name, value in task.items() if isinstance(value, list)}
    for name in ("annotations", "predictions"):
        entries = [each for each in lists.get(name, ()) if isinstance(each, dict) and not each.get("was_cancelled")]
        results = [result for each in entries for result in each.get("result") or ()]
        if found := [(each, each["value"]) for each in results if each.get("type") == "videorectangle"]:
            return found
    return [({}, each) for values in lists.values() for each in values if isinstance(each, dict) and "sequence" in each]


def _shows(task: Json, video: Path) -> bool:
    """An upload's name gains eight hexadecimal digits, and loses its spaces and most punctuation."""
    stems = (
        PurePosixPath(re.sub(r"\?(?!d=).*", "", unquote(str(url)))).stem for url in task.get("data", task).values()
    )
    names = {re.sub(r"^(\?d=)?([0-9a-f]{8}-)?", "", stem) for stem in stems}
    return bool(names & {video.stem, re.sub(r"[^-\w.]", "", video.stem.replace(" ", "_"))})


class LabelStudioFile(AnnotationFile):
    """The task that shows `source`. The editor counts frames at the project's rate, which need not be the video's."""

    def __init__(self, path: Path, source: Source, document: Any) -> None:
        self.path, self._document, self._size = path, document, source.size
        self._entries: list[tuple[int, Json]] = []  # each row's id, and its entry in that region's sequence
        try:
            self._regions = _regions(self._task(source))
            self._set_clock(source)
            rows = list(self._read())
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise malformed(self.place(-1) if self._entries else str(path), error) from None
        super().__init__(path, rows)

    def _task(self, source: Source) -> Json:
        tasks = self._document if isinstance(self._document, list) else [self._document]
        if not any(map(_regions, tasks)):
            raise ValueError("it is neither COCO nor a Label Studio export with video rectangles")
        found = tasks if len(tasks) == 1 else [task for task in tasks if _shows(task, source.path)]
        if len(found) != 1 or not _regions(found[0]):
            raise ValueError(
                f"{sum(map(bool, map(_regions, found)))} of its {len(tasks)} tasks have rectangles on a video named "
                f"{source.path.name}: export that video's task by itself"
            )
        return found[0]

    def _set_clock(self, source: Source) -> None:
        """Find the times of the video's frames, and the editor's rate unless its frames are the video's own."""
        values = [value for _, value in self._regions]
        count, duration = values[0].get("framesCount"), values[0].get("duration")
        last = max((entry for value in values for entry in value["sequence"]), key=lambda entry: entry["frame"])
        self._times, self._rate = source.times(), 0.0
        self._frames_per_second = last["frame"] / last["time"] if last.get("time") else float(source.rate)
        steady = all(abs(time * source.rate - frame) < 0.5 for frame, time in enumerate(self._times))
        if not count or (steady and abs(count - len(self._times)) <= 1):
            return
        if source.images:
            raise ValueError(
                f"it counts {count} frames, but there are {len(self._times)} images: give the video itself"
            )
        length = self._times[-1] + 1 / float(source.rate)
        self._rate = self._frames_per_second if last.get("time") else count / (duration or length)
        if not 0 < self._rate <= MAX_RATE:
            raise ValueError(f"its rate of {self._rate:g} frames a second is not between 0 and {MAX_RATE}")
        if abs((count := max(count, last["frame"])) / self._rate - length) > 1:
            raise ValueError(f"it labels a video of {count / self._rate:.1f} s, but {source.path} lasts {length:.1f} s")

    def _video_frame(self, number: int) -> int:
        if not 1 <= number <= MAX_FRAME:
            raise ValueError("frames count from 1")
        if self._rate:
            return bisect.bisect(self._times, (number - 1) / self._rate + SEEK) - 1
        return number - 1 - (number == len(self._times) + 1)  # the editor rounds the video's length up

    def frame_name(self, frame: int) -> str | None:
        if not self._rate:
            return str(frame + 1)
        number = int((self._times[frame] - SEEK) * self._rate) + 1
        return next((str(each) for each in (number, number + 1) if each and self._video_frame(each) == frame), None)

    def _read(self) -> Iterator[Annotation]:
        for identity, (result, value) in enumerate(self._regions, 1):
            sequence: list[Json] = sorted(value["sequence"], key=lambda entry: entry["frame"])
            turned, previous = any(entry.get("rotation") for entry in sequence), -1
            for entry, following in pairwise([*sequence, {}]):
                self._entries.append((identity, entry))
                frame = self._video_frame(int(entry["frame"]))
                box = drawn_box(*(entry[side] / 100 * size for side, size in zip(SIDES, self._size * 2, strict=True)))
                interpolated = entry.get("auto") and "score" not in entry  # by Label Studio's own export
                drawn = result.get("origin") != "prediction" and not interpolated
                yield Annotation(frame, identity, box, drawn, turned or frame == previous)
                previous = frame
                hidden = following and not entry.get("enabled", True)
                if hidden and frame + 1 < self._video_frame(int(following["frame"])):
                    self._entries.append((identity, entry))
                    yield Annotation(frame + 1, identity, None)

    def place(self, index: int) -> str:
        identity, entry = self._entries[index]
        return f"{self.path}, region {identity}, frame {entry.get('frame')}"

    def _fields(self, row: Annotation) -> Json:
        assert row.box is not None
        sides = {side: round(100 * at / size, 4) for side, at, size in zip(SIDES, row.box, self._size * 2, strict=True)}
        return sides | {"auto": True} | ({} if row.score is None else {"score": round(row.score, 3)})

    def dump(self, frames: int | None = None) -> bytes:
        added, edited = {(row.id, row.frame): row for row in self.added()}, set()
        for index, row in self.changed():
            self._entries[index][1].update(self._fields(row))
            edited.add(row.id)
        for identity, (result, value) in enumerate(self._regions, 1):
            entries = [
                {"frame": number, "enabled": True, "rotation": 0, "time": number / self._frames_per_second}
                | self._fields(new)
                for start, end in pairwise(sorted(int(entry["frame"]) for entry in value["sequence"]))
                for number in range(start + 1, end)
                if (new := added.get((identity, self._video_frame(number))))
            ]
            if entries:
                value["sequence"] = sorted(value["sequence"] + entries, key=lambda entry: entry["frame"])
            if (entries or identity in edited) and result and result.get("origin") != "prediction":
                result["origin"] = "prediction-changed"  # the editor's word for a model's and a person's work together
        return write_json(self._document)
