"""The int8 graph that most CPUs run: static quantisation, calibrated on training crops."""

import logging
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.export.graphs import export_step
from ar_sdk.io.atomic import replacing
from ar_sdk.models.weight_files import int8_marks, int8_path
from ar_sdk.networks.alpha_refine import Network
from ar_sdk.networks.layers import fold_norms, recording
from ar_sdk.networks.storage import load_network
from ar_sdk.training.batches import Batch
from ar_sdk.training.compression import round_kernels
from ar_sdk.training.losses import templates

assert onnxruntime  # loaded first, with its telemetry off
from onnxruntime import quantization  # noqa: E402

LEVELS = 64
"""Weights span this many steps each way, which ONNX Runtime calls a reduced range. More overflow AVX2's 16-bit sums."""
EXACT = ("channel_attention", "corner_head.layers.1")
"""The attention's gate and the heat maps stay in float32."""


class _BlockedStem(nn.Module):
    """The stem as the same sum over runs of four pixels, since the quick int8 kernels take channels in fours.

    Each run gives two outputs. With channels stored last, neither regrouping moves any data.
    """

    def __init__(self, stem: nn.Conv2d) -> None:
        super().__init__()
        assert stem.bias is not None
        side = stem.kernel_size[0]
        runs = math.ceil((side + 2) / 4)
        self.margin = 2 * (runs - 1)  # in pixels, on the left and on the right
        lefts = self.margin - side // 2, self.margin - side // 2 + 2
        kernels = torch.cat([nn.functional.pad(stem.weight, (left, 4 * runs - side - left)) for left in lefts])
        self.conv = nn.Conv2d(12, len(kernels), (side, runs), stride=(2, 1), padding=(side // 2, 0))
        self.conv.load_state_dict({"weight": _regrouped(kernels, 12), "bias": stem.bias.repeat(2)})
        self.conv.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        rows = nn.functional.pad(pixels.permute(0, 2, 3, 1).flatten(2), (3 * self.margin, 3 * self.margin))
        runs = rows.unflatten(2, (-1, 12)).permute(0, 3, 1, 2)
        return _regrouped(self.conv(runs).relu(), self.conv.out_channels // 2)


def _regrouped(maps: Tensor, channels: int) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(2).unflatten(2, (-1, channels)).permute(0, 3, 1, 2)


def _feeds(network: Network, batches: Iterable[Batch]) -> Iterator[dict[str, Tensor]]:
    for batch in batches:
        references = templates(network, batch, *network.embed(network.backbone(batch.crops)))
        for crops, reference in zip(batch.crops.split(4), references.split(4), strict=True):
            yield {"crops": crops, "reference": reference}


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[dict[str, Tensor]]) -> None:
        self._feeds = ({name: tensor.contiguous().numpy() for name, tensor in feed.items()} for feed in feeds)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _round_weights(network: Network, feeds: Iterable[dict[str, Tensor]]) -> None:
    inputs = []
    for feed in feeds:
        with recording(network) as seen:
            network.locate(**feed)
        inputs.append(seen)
    for name, conv in network.named_modules():
        if isinstance(conv, nn.Conv2d) and conv in seen and not any(part in name for part in EXACT):
            round_kernels(conv, (each[conv] for each in inputs), LEVELS)


def _heavy_nodes(model: onnx.ModelProto) -> list[str]:
    """The convolutions, and what joins them."""
    chosen, produced = [], set[str]()
    for node in model.graph.node:
        if node.op_type == "Conv":
            take = not any(part in node.input[1] for part in EXACT)
        else:
            take = node.op_type in ("Relu", "Add", "MaxPool", "Resize") and not produced.isdisjoint(node.input)
        if take:
            chosen.append(node.name)
            produced.update(node.output)
    return chosen


def quantise(weights: Path, batches: Iterable[Batch]) -> Path:
    """Write the int8 `locate` graph beside `weights`, marked as theirs."""
    network = load_network(weights)
    fold_norms(network)
    network.backbone.add_module("conv1", _BlockedStem(network.backbone.conv1))
    feeds = list(_feeds(network, batches))
    _round_weights(network, feeds)
    model = export_step(network, "locate")
    logging.disable(logging.WARNING)  # it advises a pre-processing that the export has already done
    try:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "int8.onnx"
            quantization.quantize_static(
                model,
                output,
                _Calibration(feeds),
                nodes_to_quantize=_heavy_nodes(model),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.05},
            )
            model = onnx.load(output)
    finally:
        logging.disable(logging.NOTSET)
    onnx.helper.set_model_props(model, int8_marks(weights))
    with replacing(int8_path(weights)) as temporary:
        temporary.write_bytes(model.SerializeToString())
    return int8_path(weights)
