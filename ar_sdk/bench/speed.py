"""What `ar-sdk bench` times."""

import contextlib
import io
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from ar_sdk.adapters.wrapping import adapt
from ar_sdk.bench.timing import Timing, Work, at_peak, compare, timed
from ar_sdk.core.boxes import Box
from ar_sdk.datasets import synthetic
from ar_sdk.engines.network import NetworkEngine
from ar_sdk.io.video import DEFAULT_RATE, Source, VideoWriter
from ar_sdk.models.config import GRID
from ar_sdk.models.weight_files import find_weights
from ar_sdk.networks.backbone import ResNet
from ar_sdk.networks.storage import load_network
from ar_sdk.refinement.refiner import MultiRefiner, Refiner
from ar_sdk.trackers.follower import Follower
from ar_sdk.trackers.rtmdnet import RTMDNet


def _wait() -> None:
    """Take about a torch host's time, and touch no memory. This shows what the gap between calls costs by itself."""
    end = time.perf_counter() + 0.007
    while time.perf_counter() < end:
        pass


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
        if isinstance(engine := self.refiner.engine, NetworkEngine):
            network = load_network(find_weights(self.refiner.spec.model))
            with FlopCounterMode(display=False) as counter:
                network.locate(**network.blank_inputs())
            peak = at_peak(counter.get_total_flops(), engine.backend.precision, self.refiner.spec.threads)
            yield self.compare(
                f"refine, {engine.backend.precision}", self.refining(), "its arithmetic at the CPU's peak", peak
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
            "waiting": _wait,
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
        if name not in ("idle", "waiting"):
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

    def video(self) -> Iterator[Timing]:
        frames = [cv2.resize(shot.pixels, (1920, 1080)) for shot in self.shots[:60]]
        frames, boxes = (frames + frames[::-1]) * 2, 2.25 * np.array(self.coarse * 2)
        first, follower = Box(*(2.25 * side for side in self.shots[0].box)), Follower(self.refiner)
        with tempfile.TemporaryDirectory() as folder:
            path, stored = Path(folder) / "clip.mp4", Path(folder) / "boxes.txt"
            np.savetxt(stored, boxes, "%g", ",")
            with VideoWriter(path, DEFAULT_RATE) as writer:
                for index, pixels in enumerate(frames):
                    writer.write(pixels, index / DEFAULT_RATE)

            def tracking() -> None:
                follower.start(frames[0], first)
                sum(1 for _ in map(follower.advance, frames[1:]))

            def refining() -> None:
                sum(1 for _ in map(Refiner(**self.settings).refine, frames, boxes))

            yield self._command("track", path, len(frames), "--box=" + ",".join(map(str, first)), tracking)
            yield self._command("refine", path, len(frames), f"--boxes={stored}", refining)

    def _command(self, name: str, video: Path, frames: int, option: str, work: Callable[[], None]) -> Timing:
        """A command, against decoding its video and then doing its `work` on frames that are in memory."""
        words = [name, str(video), option, f"--out={video}.txt"]
        words += [f"--{setting}={value}" for setting, value in self.settings.items() if value]

        def command() -> None:
            with contextlib.redirect_stderr(io.StringIO()):
                self.run_command(words)

        def apart() -> None:
            sum(1 for _ in Source(video))
            work()

        baseline = f"decoding + {work.__name__}"
        return self.compare(f"ar-sdk {name}, 1080p", timed(command, frames), baseline, timed(apart, frames), rounds=2)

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
