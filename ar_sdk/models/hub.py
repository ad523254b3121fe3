"""Downloads large pretrained models from the Hugging Face Hub, each at a pinned revision."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
