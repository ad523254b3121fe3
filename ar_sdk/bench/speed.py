"""What `ar-sdk bench` times."""

import contextlib
import io
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from ar_sdk.adapters import opencv
from ar_sdk.bench.footage import FULL_HD, Clip, Footage
from ar_sdk.bench.timing import Timing, Work, compare, timed
from ar_sdk.core.boxes import Box
from ar_sdk.io.video import DEFAULT_RATE, Source, VideoWriter
from ar_sdk.models.config import GRID
from ar_sdk.networks.backbone import ResNet
from ar_sdk.networks.storage import load_network
from ar_sdk.refinement.refiner import MultiRefiner, Refiner
from ar_sdk.trackers.follower import Follower
from ar_sdk.trackers.rtmdnet import RTMDNet

BASELINE = "ResNet-34 baseline"
ULTRA_HD = (3840, 2160)


def _replaying(clips: list[Clip], begin: Callable[[Any, Box], object], step: Callable[[Any, Box], object]) -> Work:
    """Goes round the clips a frame at a time. Beginning a clip is not timed."""

    def seconds() -> Iterator[float]:
        for frames, boxes in itertools.cycle(clips):
            begin(frames[0], boxes[0])
            yield from (timed(partial(step, *pair))() for pair in zip(frames[1:], boxes[1:], strict=True))

    return seconds().__next__


@contextlib.contextmanager
def _rivals(count: int) -> Iterator[None]:
    """So many other programs, each of which wants a whole core."""
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


class Bench:
    def __init__(
        self, settings: dict[str, Any], seconds: float, footage: Footage, run_command: Callable[[list[str]], object]
    ) -> None:
        self.footage, self.run_command, self.shots = footage, run_command, footage.shots + footage.shots[::-1]
        self.settings, self.compare, self.refiner = settings, partial(compare, seconds), Refiner(**settings)
        self.device = self.refiner.spec.device
        torch.set_num_threads(self.refiner.spec.threads)
        self._resnet = ResNet("resnet34").eval().requires_grad_(False).to(self.device)
        self._crop = torch.zeros(1, 3, 256, 256, dtype=torch.uint8, device=self.device).permute(0, 2, 3, 1)

    def baseline(self) -> float:
        """The original's backbone: ResNet-34 to stride 16 on one 256 px crop, eager float32."""
        return float(self._resnet(self._crop)[-1][0, 0, 0, 0])

    def _beside_baseline(self, case: str, work: Work) -> Timing:
        return self.compare(case, work, BASELINE, timed(self.baseline))

    def refining(self, method: str = "refine", clips: list[Clip] | None = None, **changes: Any) -> Work:
        refiner = Refiner(**self.settings | changes)
        return _replaying(clips or self.footage.clips, refiner.initialize, getattr(refiner, method))

    def _following(self, **changes: Any) -> Work:
        follower = Follower(Refiner(**self.settings | changes))
        return _replaying(self.footage.clips, follower.start, lambda frame, _: follower.advance(frame))

    def core(self) -> Iterator[Timing]:
        yield self._beside_baseline("refine", self.refining())
        if self.device == "cpu":
            yield self._beside_baseline("refine, in float32", self.refining(runtime="onnx"))
        yield self.compare("predict, with the mask", self.refining("predict"), "refine", self.refining())

    def crowd(self) -> Iterator[Timing]:
        many = MultiRefiner[int](**self.settings)

        def seconds() -> Iterator[float]:
            while True:
                many.remove(*many.ids)
                for frame, boxes in zip(*self.footage.crowd, strict=True):
                    each = timed(partial(many.refine, frame, boxes), len(boxes) or 1)()
                    yield from [each] * len(boxes)

        yield self._beside_baseline("each object of a crowd", seconds().__next__)

    def trackers(self) -> Iterator[Timing]:
        yield self._beside_baseline("Follower", self._following())
        tracker = RTMDNet(device=self.device)
        work = _replaying(self.footage.clips[:1], tracker.initialize, lambda frame, _: tracker.track(frame))
        yield self._beside_baseline("RT-MDNet", work)

    def nano(self, folder: Path) -> Iterator[Timing]:
        """Both on one thread, as when each core has a video of its own."""
        tracker, threads = opencv.create("nano", folder), cv2.getNumThreads()
        theirs = _replaying(
            self.footage.clips,
            lambda frame, box: tracker.init(frame, tuple(map(round, box))),
            lambda frame, _: tracker.update(frame),
        )
        cv2.setNumThreads(1)
        row = self.compare("Follower, one thread", self._following(threads=1), "OpenCV's NanoTrack", theirs)
        cv2.setNumThreads(threads)
        yield row

    def frames(self) -> Iterator[Timing]:
        large = self.footage.clips[0].resized(ULTRA_HD, 12)
        yield self.compare("refine, enlarged to 4K", self.refining(clips=[large]), "refine", self.refining())

    def busy(self) -> Iterator[Timing]:
        """What matters here is the 99th percentile beside the median. Torch is no baseline: it all but stops."""
        host, refining = ResNet("resnet18").eval().requires_grad_(False), self.refining()

        def after_host() -> float:
            host(self._crop.cpu()[:, :128, :128])
            return refining()

        yield self.compare("refine, in turn with a torch host", after_host, "refine", self.refining())
        for case, count in (("one core busy", 1), ("every core busy", self.refiner.spec.threads)):
            with _rivals(count):
                row = self.compare(
                    f"refine, {case}", self.refining(), "the same on one thread", self.refining(threads=1)
                )
            yield row

    def start(self) -> Iterator[Timing]:
        def python(code: str) -> Work:
            return timed(lambda: subprocess.run([sys.executable, "-c", code], check=True))

        code = f"import ar_sdk, numpy; refiner = ar_sdk.Refiner({self.refiner.spec.model!r}, 'cpu')\n"
        code += "refiner.refine(numpy.eye(480), (9, 9, 99, 99))"
        yield self.compare(
            "from starting Python to a box", python(code), "import torch", python("import torch"), rounds=2
        )

    def video(self) -> Iterator[Timing]:
        clip = self.footage.crowd.longest_seen()
        for name, size, count in (("1080p", FULL_HD, 60), ("4K", ULTRA_HD, 30)):
            with tempfile.TemporaryDirectory() as folder:
                yield from self._commands(Path(folder), name, clip.resized(size, count))

    def _commands(self, folder: Path, name: str, clip: Clip) -> Iterator[Timing]:
        """The clip is played forwards and then back. Each sample is a whole run's mean for a frame."""
        video, stored, count = folder / "clip.mp4", folder / "boxes.txt", 2 * len(clip.frames)
        np.savetxt(stored, clip.boxes + clip.boxes[::-1], "%g", ",")
        with VideoWriter(video, DEFAULT_RATE) as writer:
            for index, frame in enumerate(clip.frames + clip.frames[::-1]):
                writer.write(frame, index / DEFAULT_RATE)
        common = [str(video), f"--out={folder / 'out.txt'}"]
        common += [f"--{setting}={value}" for setting, value in self.settings.items() if value]

        def command(verb: str, *options: str) -> Work:
            def run() -> None:
                with contextlib.redirect_stderr(io.StringIO()):
                    self.run_command([verb, *common, *options])

            return timed(run, count)

        box = "--box=" + ",".join(map(str, clip.boxes[0]))
        track, refine = command("track", box), command("refine", f"--boxes={stored}")
        drawn = command("track", box, f"--video={folder / 'out.mp4'}")
        decoding = timed(lambda: sum(len(picture.pixels) for picture in Source(video)), count)
        yield self.compare(f"ar-sdk track, {name}", track, "decoding to RGB alone", decoding, rounds=1)
        yield self.compare(f"ar-sdk refine, {name}", refine, "decoding to RGB alone", decoding, rounds=1)
        yield self.compare(f"ar-sdk track --video, {name}", drawn, "the same without --video", track, rounds=1)

    def cuda(self) -> Iterator[Timing]:
        """Frames that are on the GPU already."""
        if self.device == "cpu":
            return
        clip = self.footage.clips[0]
        frames: list[Any] = [torch.from_numpy(frame).to(self.device) for frame in clip.frames]
        yield self._beside_baseline("refine, CUDA frame", self.refining(clips=[Clip(frames, clip.boxes)]))
        many, ids = MultiRefiner[int](**self.settings), range(1024)
        many.initialize(frames[0], dict.fromkeys(ids, clip.boxes[0]))
        boxes = torch.tensor([clip.boxes[1]] * len(ids), device=self.device)
        work = timed(lambda: many.refine_tensor(frames[1], ids, boxes).cpu(), len(ids))
        yield self._beside_baseline("each of 1024 boxes in a tensor", work)

    def official(self, path: Path) -> Iterator[Timing]:
        network, crop = load_network(path).to(self.device), self._crop
        eager = timed(lambda: network.locate(crop, torch.zeros(1, 256, GRID, GRID, device=self.device)).boxes.tolist())
        yield self.compare(path.name, self.refining(model=path, guard=False), "its eager float32 network", eager)
