"""Large pretrained models from the Hugging Face Hub, each at a pinned revision, or from a local folder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ar_sdk.core.extras import naming_extra
from ar_sdk.networks.backbone import DEVIATION, MEAN

REVISIONS = {
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "facebook/sam2.1-hiera-base-plus": "b7320756a13354e7530a63935656d35b2f91a290",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
FILES = ["config.json", "model.safetensors"]
_settings_lock = threading.Lock()


def import_transformers() -> ModuleType:
    with naming_extra("precise"):
        import transformers
    return transformers


@contextmanager
def _without_telemetry(settings: Any) -> Iterator[None]:
    """The Hub's client has no switch for one call. Xet goes too, since its session outlives the call that made it."""
    with _settings_lock:
        before = settings.HF_HUB_DISABLE_TELEMETRY, settings.HF_HUB_DISABLE_XET
        settings.HF_HUB_DISABLE_TELEMETRY = settings.HF_HUB_DISABLE_XET = True
        try:
            yield
        finally:
            settings.HF_HUB_DISABLE_TELEMETRY, settings.HF_HUB_DISABLE_XET = before


def download(name: str) -> Path:
    """The folder that holds the model. The Hub is asked only if the model is not yet in its cache."""
    with naming_extra("train"):
        import huggingface_hub
    cached = [huggingface_hub.try_to_load_from_cache(name, file, revision=REVISIONS[name]) for file in FILES]
    try:
        with _without_telemetry(huggingface_hub.constants):
            paths = [
                path if isinstance(path, str) else huggingface_hub.hf_hub_download(name, file, revision=REVISIONS[name])
                for file, path in zip(FILES, cached, strict=True)
            ]
    except Exception as error:  # the Hub's client raises its HTTP library's errors as well as its own
        raise OSError(
            f"{name} could not be downloaded from huggingface.co ({type(error).__name__}). Connect once, or "
            f"copy another machine's Hub cache. For SAM 2.1, `model` may be a folder with {' and '.join(FILES)}."
        ) from error
    return Path(paths[0]).parent


def load(kind: str, folder: Path | None, device: str, **settings: Any) -> Any:
    """The transformers model of class `kind`, strictly loaded and ready to run, in the device's fastest precision."""
    transformers = import_transformers()
    dtype = torch.bfloat16 if has_fast_bfloat16(torch.device(device)) else torch.float32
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


def normalise(image: np.ndarray, model: Any) -> torch.Tensor:
    """uint8 RGB (..., H, W, 3) as the (N, 3, H, W) that `model` takes."""
    pixels = torch.tensor(image, device=model.device).reshape(-1, *image.shape[-3:]) / 255
    return ((pixels - pixels.new_tensor(MEAN)) / pixels.new_tensor(DEVIATION)).permute(0, 3, 1, 2).to(model.dtype)


def has_fast_bfloat16(device: torch.device) -> bool:
    """On a CPU without instructions for it, bfloat16 is some 40 times slower than float32."""
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
