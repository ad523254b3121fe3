"""RT-MDNet (Jung et al., 2018): scores sampled boxes with a classifier that is fine-tuned online."""

import math
import os
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ar_sdk.core.boxes import Box, as_box, overlaps
from ar_sdk.core.crops import resample, samples_per_pixel
from ar_sdk.core.devices import choose_device
from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.networks.mdnet import Classifier, FastFeatures, VggFeatures

PADDING = 1.2
LONG_TERM, SHORT_TERM = 100, 20
"""How many frames' positives, and negatives, are kept."""
MAX_ASPECT = 5.0
"""Samples move by the box's mean side, but by no more than this many of its own, so a thin box keeps a small map."""


class RidgeRegressor:
    """Predicts the shift and scale from a sample to the object, as fitted on the first frame."""

    def __init__(self, features: Tensor, boxes: np.ndarray, target: Box, strength: float = 1000) -> None:
        shifts = (np.array(target.centre) - boxes[:, :2] - boxes[:, 2:] / 2) / boxes[:, 2:]
        changes = torch.from_numpy(np.hstack([shifts, np.log(target[2:] / boxes[:, 2:])])).to(features)
        self.mean, self.offset = features.mean(0), changes.mean(0)
        centred = features - self.mean  # there are fewer samples than features, so solve the dual
        gram = centred @ centred.T + strength * torch.eye(len(centred), device=features.device)
        self.weights = centred.T @ torch.linalg.solve(gram, changes - self.offset)

    def __call__(self, features: Tensor, boxes: np.ndarray) -> np.ndarray:
        changes = ((features - self.mean) @ self.weights + self.offset).cpu().numpy()
        sides = boxes[:, 2:] * np.exp(changes[:, 2:].clip(-1, 1))
        moved = np.hstack([boxes[:, :2] + boxes[:, 2:] * (0.5 + changes[:, :2]) - sides / 2, sides])
        return np.where(overlaps(moved, boxes)[:, None] >= 0.6, moved, boxes)  # it was fitted on no larger changes


class RTMDNet:
    """Call `initialize(frame, box)`, then `track(frame)` for each later frame. `ar_sdk.wrap` refines it.

    `weights` is the original `rt-mdnet.pth`. Without it the tracker runs on the `fast` refiner's backbone.
    It learns as it tracks, so both calls step out of a caller's `torch.inference_mode()`.
    """

    rough = True
    """Tells `wrap` to put little trust in this tracker's boxes."""
    lost = False
    """Whether the last frame's best samples looked like background."""

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        device: str = "auto",
        seed: int = 0,
        color_order: ColorOrder = "rgb",
    ) -> None:
        self.device, self.seed, self.color_order = torch.device(choose_device(device)), seed, color_order
        self.features = VggFeatures(Path(weights)) if weights else FastFeatures()
        self.features.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode(False)
    @torch.no_grad()
    def initialize(self, frame: Any, box: Any) -> None:
        frame = as_frame(frame, self.color_order)
        self.box, self._size = as_box(box, frame.size), frame.size
        self._rng, self._count, self.lost = np.random.default_rng(self.seed), 0, False
        self.classifier = Classifier(self.features, torch.Generator(self.device).manual_seed(self.seed)).eval()

        positives, negatives = [], []
        for zoom in np.geomspace(0.85, 1.18, 7):  # the same scene, falling differently on the feature grid
            boxes = self._positives(500 // 7), self._sample(5000 // 7, 1.0, 2.0, uniform=True, iou=(0, 0.5))
            described = self._describe(frame, np.vstack(boxes), zoom)
            positives.append(described[: len(boxes[0])])
            negatives.append(described[len(boxes[0]) :])
        positives += [self._describe(frame, self._positives(2), zoom) for zoom in 1.2 ** self._rng.uniform(-1, 1, 100)]
        self._positive = deque([self._pick(torch.cat(positives), 50)], LONG_TERM)
        self._negative = deque([self._pick(torch.cat(negatives), 200)], SHORT_TERM)
        self._train(torch.cat(positives), torch.cat(negatives), steps=50, rate=1e-4)

        near = self._sample(1000, 0.3, 1.5, uniform=True, iou=(0.6, 1), aspect=1.1)
        self._regress = RidgeRegressor(self._describe(frame, near), near, self.box)

    @torch.inference_mode(False)
    @torch.no_grad()
    def track(self, frame: Any) -> Box:
        frame = as_frame(frame, self.color_order)
        self._size, self._count = frame.size, self._count + 1
        candidates = self._sample(256, 1.4 if self.lost else 0.6, 1.05)
        features = self._describe(frame, candidates)
        scores, best = self.classifier(features)[:, 1].topk(5)
        boxes = candidates[best.cpu().numpy()]
        self.lost = bool(scores.mean() <= 0)
        if self.lost:
            self._train(
                torch.cat(list(self._positive)[-SHORT_TERM:]), torch.cat(list(self._negative)), steps=15, rate=3e-4
            )
            return self.box
        self.box = Box(*boxes.mean(0).tolist())
        positives, negatives = self._positives(50), self._sample(200, 1.5, 1.2, uniform=True, iou=(0, 0.3))
        described = self._describe(frame, np.vstack([positives, negatives]))
        self._positive.append(described[: len(positives)])
        self._negative.append(described[len(positives) :])
        if self._count % 10 == 0:
            self._train(torch.cat(list(self._positive)), torch.cat(list(self._negative)), steps=15, rate=3e-4)
        return Box(*self._regress(features[best], boxes).mean(0).tolist())

    def set_box(self, box: Box) -> None:
        """Centre the next frame's samples on `box`."""
        self.box = box

    def _positives(self, count: int) -> np.ndarray:
        return self._sample(count, 0.1, 1.2, iou=(0.7, 1))

    def _sample(
        self,
        count: int,
        shift: float,
        scale: float,
        uniform: bool = False,
        iou: tuple[float, float] = (0, 1),
        aspect: float = 1,
    ) -> np.ndarray:
        """Up to `count` boxes round the current one, centred on the frame, whose IoU with it is within `iou`."""
        shape = (16 * count if iou != (0, 1) else count, 4)
        draws = self._rng.uniform(-1, 1, shape) if uniform else (0.5 * self._rng.standard_normal(shape)).clip(-1, 1)
        own = np.array(self.box[2:])
        centres = self.box.centre + shift * np.minimum(own.mean(), MAX_ASPECT * own) * draws[:, :2]
        sides = np.minimum(
            own * scale ** draws[:, 2:3] * aspect ** (draws[:, 3:] * [1, -1]), np.maximum(self._size, own)
        )
        boxes = np.hstack([centres.clip(0, self._size) - sides / 2, sides])
        overlap = overlaps(boxes, np.array(self.box))
        miss = np.maximum(iou[0] - overlap, overlap - iou[1])
        return boxes[miss <= max(miss.min(), 0)][:count]  # an object that fills the frame leaves no true negatives

    def _describe(self, frame: Frame, boxes: np.ndarray, zoom: float = 1.0) -> Tensor:
        """The features of `boxes`, from one map on which the object is `features.side` pixels each way."""
        scale = zoom * self.features.side / np.array(self.box[2:])
        centres, reach = boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:] * PADDING / 2
        start = (centres - reach).min(0) - 8 / scale
        width, height = (16 * math.ceil(side / 16 + 0.5) for side in ((centres + reach).max(0) - start) * scale)
        window = Box(start[0], start[1], width / scale[0], height / scale[1])
        image = resample(frame, window, (width, height), samples_per_pixel(self.box, self.features.side))
        corners = np.hstack([centres - reach - start, centres + reach - start]) * np.tile(scale, 2)
        return self.features(torch.from_numpy(image).to(self.device), torch.from_numpy(corners).float().to(self.device))

    def _pick(self, features: Tensor, count: int) -> Tensor:
        return features[torch.from_numpy(self._rng.permutation(len(features))[:count])]

    def _train(self, positives: Tensor, negatives: Tensor, steps: int, rate: float) -> None:
        """Each step takes 32 positives, and the 96 of 1024 negatives that look most like the object."""
        layers, rate = self.classifier.layers, rate * self.features.rate
        groups: list[dict[str, Any]] = [
            {"params": layers[:-1].parameters()},
            {"params": layers[-1].parameters(), "lr": 10 * rate},
        ]
        optimiser = torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=5e-4)
        for _ in range(steps):
            pool = self._pick(negatives, 1024)
            hard = pool[self.classifier(pool)[:, 1].topk(min(96, len(pool))).indices]
            batch = torch.cat([hard, self._pick(positives, 32)])
            labels = (torch.arange(len(batch), device=self.device) >= len(hard)).long()
            with torch.enable_grad():
                optimiser.zero_grad()
                nn.functional.cross_entropy(self.classifier.train()(batch), labels).backward()
            nn.utils.clip_grad_norm_(self.classifier.parameters(), 10)
            optimiser.step()
            self.classifier.eval()
