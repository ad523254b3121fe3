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

from ar_sdk.adapters.wrapping import adapt
from ar_sdk.bench.timing import Timing, Work, compare, timed
from ar_sdk.core.boxes import Box
from ar_sdk.datasets import synthetic
from ar_sdk.io.video import DEFAULT_RATE, Source, VideoWriter
from ar_sdk.models.config import GRID
from ar_sdk.networks.backbone import ResNet
from ar_sdk.networks.storage import load_network
from ar_sdk.refinement.refiner import MultiRefiner, Refiner
from ar_sdk.trackers.rtmdnet import RTMDNet


class _Replay:
    """A stand-in host with every host's methods. It does `burden`, and answers with a stored box."""

    def __init__(self, boxes: Iterator[Box], burden: Callable[[], Any]) -> None:
        self.boxes, self.burden, self.seconds = boxes, timed(burden), 0.0

    def initialize(self, frame: Any, box: Any) -> None:
        pass

    def track(self, frame: Any) -> Box:
        self.seconds = self.burden()
        return next(self.boxes)

    def set_box(self, box: Box) -> None:
        self.box = box


class Bench:
    def __init__(self, settings: dict[str, Any], seconds: float, run_command: Callable[[list[str]], object]) -> None:
        self.run_command = run_command
        self.settings, self.compare, self.refiner = settings, partial(compare, seconds), Refiner(**settings)
        self.device = self.refiner.spec.device
        torch.set_num_threads(self.refiner.spec.threads)
        shots, rng = list(synthetic.clip(60)), np.random.default_rng(0)
        self.shots = shots + shots[::-1]
        errors = np.cumsum(rng.normal(0, 0.015, (len(shots), 4)), 0) + rng.normal(0, 0.02, (len(shots), 4))
        self.coarse = [Box(*(s.box + e * np.tile(s.box[2:], 2)).tolist()) for s, e in zip(shots, errors, strict=True)]
        self.coarse += self.coarse[::-1]
        self._resnet = ResNet("resnet34").eval().requires_grad_(False).to(self.device)
        self._crop = torch.zeros(1, 3, 256, 256, dtype=torch.uint8, device=self.device).permute(0, 2, 3, 1)

    def baseline(self) -> float:
        """The original's backbone: ResNet-34 to stride 16 on one 256 px crop, eager float32."""
        return float(self._resnet(self._crop)[-1][0, 0, 0, 0])

    def refining(
        self, method: str = "refine", frames: list | None = None, boxes: list | None = None, **changes: Any
    ) -> Work:
        frames, boxes = frames or [shot.pixels for shot in self.shots], boxes or self.coarse
        refiner, pairs = Refiner(**self.settings | changes), itertools.cycle(zip(frames, boxes, strict=False))
        refiner.initialize(frames[0], boxes[0])
        return timed(lambda: getattr(refiner, method)(*next(pairs)))

    def core(self) -> Iterator[Timing]:
        yield self.compare("refine, 480p", self.refining(), "ResNet-34 baseline", timed(self.baseline), rounds=8)

    def runtimes(self) -> Iterator[Timing]:
        for runtime in ("onnx", "torch") if self.device == "cpu" else ():
            yield self.compare(
                f"refine, {runtime} float32", self.refining(runtime=runtime), "ResNet-34 baseline", timed(self.baseline)
            )

    def calls(self) -> Iterator[Timing]:
        yield self.compare("initialize", self.refining("initialize"), "refine", self.refining())
        yield self.compare("predict, with the mask", self.refining("predict"), "refine", self.refining())

    def frames(self) -> Iterator[Timing]:
        shots, boxes = self.shots[40:52], self.coarse[40:52]
        padded = [cv2.copyMakeBorder(shot.pixels, 0, 1680, 0, 2986, cv2.BORDER_REFLECT) for shot in shots]
        small = self.refining(frames=[shot.pixels for shot in shots + shots[::-1]], boxes=boxes + boxes[::-1])
        for order in ("rgb", "bgr"):
            work = self.refining(frames=padded + padded[::-1], boxes=boxes + boxes[::-1], color_order=order)
            yield self.compare(f"4K {order.upper()}, small box", work, "refine at 480p", small)
        zoomed = [cv2.resize(shot.pixels[165:435, 200:680], (3840, 2160)) for shot in shots]
        huge = [Box(8 * (box.x - 200), 8 * (box.y - 165), 8 * box.w, 8 * box.h) for box in boxes]
        resize = timed(lambda: cv2.resize(zoomed[0][:, :3000], (128, 128), interpolation=cv2.INTER_AREA))
        work = self.refining(frames=zoomed + zoomed[::-1], boxes=huge + huge[::-1])
        yield self.compare("4K, huge box", work, "refine at 480p + one area resize", lambda: small() + resize())
        tensors = [torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255 for pixels in zoomed[:3]]
        floats = self.refining(frames=tensors + tensors[::-1], boxes=huge[:3] + huge[2::-1])
        yield self.compare("4K float tensor, huge box", floats, "the same in uint8", work)

    def adapters(self) -> Iterator[Timing]:
        small, image = ResNet("resnet18").eval().requires_grad_(False), self.shots[0].pixels
        burdens = {
            "idle": lambda: None,
            "torch": lambda: small(self._crop.cpu()[:, :128, :128]),
            "OpenCV": lambda: cv2.GaussianBlur(image, (0, 0), 5),
        }
        for name, burden in burdens.items():
            yield from self._taking_turns(name, burden)

    def _taking_turns(self, name: str, burden: Callable[[], Any]) -> Iterator[Timing]:
        host, frames = _Replay(itertools.cycle(self.coarse), burden), itertools.cycle(self.shots)
        wrapped: Any = adapt(host, self.refiner)
        wrapped.initialize(*self.shots[0][:2])
        both, case = timed(lambda: wrapped.track(next(frames).pixels)), f"wrapped, {name} host"
        yield self.compare(f"{case}: our part", lambda: both() - host.seconds, "refine alone", self.refining())
        if name != "idle":
            yield self.compare(f"{case}: its part", lambda: both() and host.seconds, "the host alone", timed(burden))

    def batches(self) -> Iterator[Timing]:
        for count in (8, 100):
            many, turns = MultiRefiner[int](**self.settings), itertools.cycle(zip(self.shots, self.coarse, strict=True))

            def step(many: MultiRefiner = many, turns: Iterator = turns, count: int = count) -> None:
                shot, box = next(turns)
                many.refine(shot.pixels, dict.fromkeys(range(count), box))

            yield self.compare(f"each of {count} objects in a batch", timed(step, count), "refine", self.refining())

    def start(self) -> Iterator[Timing]:
        def python(code: str) -> Work:
            return timed(lambda: subprocess.run([sys.executable, "-c", code], check=True))

        code = f"import ar_sdk, numpy; refiner = ar_sdk.Refiner({self.refiner.spec.model!r}, 'cpu')\n"
        code += "refiner.refine(numpy.eye(480), (9, 9, 99, 99))"
        yield self.compare(
            "from starting Python to a box", python(code), "import torch", python("import torch"), rounds=2
        )

    def busy(self) -> Iterator[Timing]:
        """Beside one program for each of our threads that wants a whole core."""
        rivals = [
            subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(self.refiner.spec.threads)
        ]
        try:
            row = self.compare("refine, every core busy", self.refining(), "ResNet-34 baseline", timed(self.baseline))
        finally:
            for rival in rivals:
                rival.kill()
                rival.wait()
        yield row

    def video(self) -> Iterator[Timing]:
        for name, size, count in (("1080p", (1920, 1080), 120), ("4K", (3840, 2160), 40)):
            with tempfile.TemporaryDirectory() as folder:
                yield from self._commands(Path(folder), name, size, count)

    def _commands(self, folder: Path, name: str, size: tuple[int, int], count: int) -> Iterator[Timing]:
        """Each sample is a whole run's mean for a frame."""
        video, stored, scale = folder / "clip.mp4", folder / "boxes.txt", size[1] / len(self.shots[0].pixels)
        np.savetxt(stored, scale * np.array(self.coarse[:count]), "%g", ",")
        with VideoWriter(video, DEFAULT_RATE) as writer:
            for index, shot in enumerate(self.shots[:count]):
                writer.write(cv2.resize(shot.pixels, size), index / DEFAULT_RATE)
        common = [str(video), f"--out={folder / 'out.txt'}"]
        common += [f"--{setting}={value}" for setting, value in self.settings.items() if value]

        def command(verb: str, *options: str) -> Work:
            def run() -> None:
                with contextlib.redirect_stderr(io.StringIO()):
                    self.run_command([verb, *common, *options])

            return timed(run, count)

        box = "--box=" + ",".join(str(scale * side) for side in self.shots[0].box)
        track, refine = command("track", box), command("refine", f"--boxes={stored}")
        drawn = command("track", box, f"--video={folder / 'out.mp4'}")
        decoding = timed(lambda: sum(len(picture.pixels) for picture in Source(video)), count)
        yield self.compare(f"ar-sdk track, {name}", track, "decoding to RGB alone", decoding, rounds=1)
        yield self.compare(f"ar-sdk refine, {name}", refine, "decoding to RGB alone", decoding, rounds=1)
        yield self.compare(f"ar-sdk track --video, {name}", drawn, "the same without --video", track, rounds=1)

    def rtmdnet(self) -> Iterator[Timing]:
        tracker, frames = RTMDNet(device=self.device), itertools.cycle(self.shots)
        tracker.initialize(self.shots[0].pixels, self.shots[0].box)
        yield self.compare(
            "RT-MDNet", timed(lambda: tracker.track(next(frames).pixels)), "ResNet-34 baseline", timed(self.baseline)
        )

    def cuda(self) -> Iterator[Timing]:
        """Frames that are on the GPU already."""
        if self.device == "cpu":
            return
        frames = [torch.from_numpy(shot.pixels).to(self.device) for shot in self.shots]
        yield self.compare(
            "refine, CUDA frame", self.refining(frames=frames), "ResNet-34 baseline", timed(self.baseline)
        )
        many, ids = MultiRefiner[int](**self.settings), range(1024)
        many.initialize(frames[0], dict.fromkeys(ids, self.shots[0].box))
        boxes = torch.tensor([self.coarse[1]] * len(ids), device=self.device)
        work = timed(lambda: many.refine_tensor(frames[1], ids, boxes).cpu(), len(ids))
        yield self.compare("each of 1024 boxes in a tensor", work, "ResNet-34 baseline", timed(self.baseline))

    def official(self, path: Path) -> Iterator[Timing]:
        network, crop = load_network(path).to(self.device), self._crop
        eager = timed(lambda: network.locate(crop, torch.zeros(1, 256, GRID, GRID, device=self.device)).boxes.tolist())
        yield self.compare(path.name, self.refining(model=path, guard=False), "its eager float32 network", eager)
