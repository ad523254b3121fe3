"""Loads the transformers models whose files `models.hub` downloads."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ar_sdk.core.extras import naming_extra
from ar_sdk.networks.backbone import DEVIATION, MEAN


def import_transformers() -> ModuleType:
    with naming_extra("precise"):
        import transformers
    return transformers


def load(kind: str, folder: Path | None, device: str, dtype: torch.dtype | None = None, **settings: Any) -> Any:
    """The transformers model of class `kind`, strictly loaded. The default `dtype` is the device's fastest."""
    transformers = import_transformers()
    dtype = dtype or (torch.bfloat16 if has_fast_bfloat16(torch.device(device)) else torch.float32)
    with quietly():
        model, report = getattr(transformers, kind).from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **settings
        )
    if report["missing_keys"]:
        raise ValueError(
            f"{folder} lacks {len(report['missing_keys'])} of {kind}'s tensors, such as {min(report['missing_keys'])}."
        )
    return model.to(device).eval().requires_grad_(False)


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' remarks on the published files, or its bar for reading a local one."""
    logging = import_transformers().logging
    level, bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bar:
            logging.enable_progress_bar()


def normalise(image: np.ndarray | torch.Tensor, model: Any) -> torch.Tensor:
    """uint8 RGB (..., H, W, 3) as the (N, 3, H, W) that `model` takes."""
    pixels = torch.tensor(image) if isinstance(image, np.ndarray) else image
    pixels = pixels.to(model.device).reshape(-1, *image.shape[-3:]).permute(0, 3, 1, 2) / 255
    mean, deviation = pixels.new_tensor([MEAN, DEVIATION])[..., None, None]
    return ((pixels - mean) / deviation).to(model.dtype)


def has_fast_bfloat16(device: torch.device) -> bool:
    """On a CPU without instructions for it, bfloat16 is some 40 times slower than float32."""
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
