"""ONNX graphs of SAM 2.1's steps, traced from the one torch definition."""

import logging
import tempfile
from pathlib import Path

import onnx
import torch
from torch import Tensor

from ar_sdk.export.graphs import quietly
from ar_sdk.networks.sam import Sam, SamStep


def _examples(step: str, size: int) -> tuple[Tensor, ...]:
    maps = [(1, channels, size // stride, size // stride) for channels, stride in ((32, 4), (64, 8), (256, 16))]
    memory = [((size // 16) ** 2, 1, 64), (4, 1, 64)]
    shapes: dict[str, list] = {
        "encode": [(size, size, 3)],
        "prompt": [*maps, (4,)],
        "attend": [maps[2], *memory, *memory],
        "decode": maps,
        "memorise": [maps[2], (1, size // 4, size // 4), (1, 256)],
    }
    return tuple(torch.zeros(shape, dtype=torch.uint8 if step == "encode" else None) for shape in shapes[step])


def export_sam(sam: Sam, step: str, int8: bool) -> bytes:
    """With `int8`, the linear layers have 7-bit weights, which cannot overflow AVX2's sums."""
    with quietly():
        program = torch.onnx.export(
            SamStep(sam, step).eval(), _examples(step, sam.size), opset_version=20, verbose=False
        )
    assert program is not None
    return _quantised(program.model_proto) if int8 else program.model_proto.SerializeToString()


def _quantised(model: onnx.ModelProto) -> bytes:
    from onnxruntime.quantization import quant_utils, quantize_dynamic

    del model.graph.value_info[:]  # the quantiser transposes weights, and would find their shapes out of date
    quant_utils.add_pre_process_metadata(model)  # the export has optimised the graph already
    # The quantiser logs to the root logger, and that would configure the user's logging if it had no handler.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantize_dynamic(model, path := Path(folder) / "int8.onnx", ["MatMul"], per_channel=True, reduce_range=True)
            return path.read_bytes()
    finally:
        logging.root.removeHandler(handler)
