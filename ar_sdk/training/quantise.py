"""The int8 graph that CPUs with VNNI run: static quantisation, calibrated on training crops."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ar_sdk.engines.runtime import onnxruntime
from ar_sdk.io.atomic import replacing
from ar_sdk.networks.alpha_refine import Network
from ar_sdk.networks.export import export_step
from ar_sdk.networks.layers import fold_norms
from ar_sdk.networks.storage import load_network
from ar_sdk.training.batches import Batch
from ar_sdk.weight_files import digest, int8_path

assert onnxruntime  # loaded first, with its telemetry off
from onnxruntime import quantization  # noqa: E402


class _BlockedStem(nn.Module):
    """The 7 x 7 stem as the same sum over runs of four pixels, since the quick int8 kernels take channels in fours.

    Each run gives two outputs. With channels stored last, neither regrouping moves any data.
    """

    def __init__(self, stem: nn.Conv2d) -> None:
        super().__init__()
        assert stem.bias is not None
        kernels = torch.cat([nn.functional.pad(stem.weight, (left, 5 - left)) for left in (1, 3)])
        self.conv = nn.Conv2d(12, len(kernels), (7, 3), stride=(2, 1), padding=(3, 1))
        self.conv.load_state_dict({"weight": _regrouped(kernels, 12), "bias": stem.bias.repeat(2)})
        self.conv.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        return _regrouped(self.conv(_regrouped(pixels, 12)).relu(), self.conv.out_channels // 2)


def _regrouped(maps: Tensor, channels: int) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(2).unflatten(2, (-1, channels)).permute(0, 3, 1, 2)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, network: Network, batches: Iterable[Batch]) -> None:
        self._feeds = self._make(network, batches)

    @staticmethod
    def _make(network: Network, batches: Iterable[Batch]) -> Iterator[dict[str, np.ndarray]]:
        for batch in batches:
            references = network.pool(network.embed(network.backbone(batch.crops))[0], batch.boxes)
            feed = {"crops": batch.crops, "reference": references[batch.references]}
            for rows in torch.arange(len(references)).split(4):
                yield {name: tensor[rows].contiguous().numpy() for name, tensor in feed.items()}

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _heavy_nodes(model: onnx.ModelProto) -> list[str]:
    """The convolutions, and what joins them. The attention's gate and the heat maps stay exact."""
    chosen, produced = [], set[str]()
    for node in model.graph.node:
        if node.op_type == "Conv":
            take = not any(part in node.input[1] for part in ("channel_attention", "corner_head.layers.1"))
        else:
            take = node.op_type in ("Relu", "Add", "MaxPool", "Resize") and not produced.isdisjoint(node.input)
        if take:
            chosen.append(node.name)
            produced.update(node.output)
    return chosen


def quantise(weights: Path, batches: Iterable[Batch]) -> Path:
    """Write the int8 `locate` graph beside `weights`, marked as theirs."""
    network = load_network(weights)
    fold_norms(network.backbone)
    network.backbone.add_module("conv1", _BlockedStem(network.backbone.conv1))
    model = export_step(network, "locate")
    logging.disable(logging.WARNING)  # it advises a pre-processing that the export has already done
    try:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "int8.onnx"
            quantization.quantize_static(
                model,
                output,
                _Calibration(network, batches),
                nodes_to_quantize=_heavy_nodes(model),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.05},
            )
            model = onnx.load(output)
    finally:
        logging.disable(logging.NOTSET)
    onnx.helper.set_model_props(model, {"weights": digest(weights)})
    with replacing(int8_path(weights)) as temporary:
        temporary.write_bytes(model.SerializeToString())
    return int8_path(weights)
