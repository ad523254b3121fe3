"""DETR (Carion et al., 2020): boxes of COCO's 80 kinds of object."""

import json
import re
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from safetensors.torch import load_file

from ar_sdk.core.boxes import Box
from ar_sdk.core.results import Detection
from ar_sdk.models.hub import download
from ar_sdk.networks import hub

NAME = "facebook/detr-resnet-50"
AREA = 384 * 683
"""Frames are resized to this many pixels."""
REDUCED, AMPLE = 2 / 3, 64
"""Reducing the sides by this factor halves the time. It is done if that leaves each object so many pixels a side."""
RENAMES = {
    r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
    r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    **{rf"\.layer{i + 1}\.": f".encoder.stages.{i}.layers." for i in range(4)},
    **{rf"(?<=\d)\.conv{i + 1}\.": f".layer.{i}.convolution." for i in range(3)},
    **{rf"(?<=\d)\.bn{i + 1}\.": f".layer.{i}.normalization." for i in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}
"""From timm's ResNet, which the published file names, to transformers' own. timm would need a matching torchvision."""


class Detr:
    def __init__(self, device: str) -> None:
        transformers, folder = hub.import_transformers(), download(NAME)
        published = json.loads((folder / "config.json").read_text())
        self.labels = {int(index): label for index, label in published["id2label"].items()}
        config = transformers.DetrConfig(
            backbone_config=transformers.ResNetConfig(out_features=["stage4"]), id2label=self.labels
        )
        state = {}
        for name, tensor in load_file(folder / "model.safetensors").items():
            for pattern, replacement in RENAMES.items():
                name = re.sub(pattern, replacement, name)
            state[name] = tensor
        self.model = hub.load("DetrForObjectDetection", None, device, config=config, state_dict=state)
        self.model.to(memory_format=torch.channels_last).bbox_predictor.float()  # bfloat16 would round boxes by pixels
        self.model.bbox_predictor.register_forward_pre_hook(lambda _, inputs: inputs[0].float())

    def __call__(self, frame: np.ndarray, smallest: float = 0) -> list[Detection]:
        """Every query's best guess for a uint8 RGB frame. `smallest` is the side of the least object that matters."""
        height, width = frame.shape[:2]
        scale = (AREA / (height * width)) ** 0.5
        scale *= REDUCED if smallest * scale * REDUCED >= AMPLE else 1
        size = max(round(width * scale), 32), max(round(height * scale), 32)
        return self.detect([frame], size)[0]

    def detect(self, frames: Sequence[np.ndarray], size: tuple[int, int]) -> list[list[Detection]]:
        """The same for a batch of frames, each of which is resized to (width, height)."""
        pixels = [
            cv2.resize(frame, size, interpolation=cv2.INTER_AREA if frame.shape[1] > size[0] else cv2.INTER_LINEAR)
            for frame in frames
        ]
        out = self.model(hub.normalise(np.stack(pixels), self.model))
        confidences, labels = out.logits.float().softmax(2)[..., :-1].max(2)
        boxes = out.pred_boxes.cpu().numpy() * np.array([frame.shape[1::-1] * 2 for frame in frames])[:, None]
        return [
            [Detection(Box.from_centre(*box), sure, self.labels[label]) for box, sure, label in zip(*rows, strict=True)]
            for rows in zip(boxes.tolist(), confidences.tolist(), labels.tolist(), strict=True)
        ]
