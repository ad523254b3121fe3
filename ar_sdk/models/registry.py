"""One record for each model that has a name, and the same record for a file or folder of the user's."""

import os
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Literal

Kind = Literal["network", "official", "sam"]
OFFICIAL_SUFFIXES = (".tar", ".pth", ".pt")


def packaged(name: str) -> Path:
    return Path(str(resources.files("ar_sdk.weights") / name))


@dataclass(frozen=True)
class Model:
    """What a model is and where it comes from. A network's shape is in its weight file."""

    name: str  # or the absolute path of the user's own
    kind: Kind  # which engine runs it
    path: Path | None = None  # the weight file or SAM's folder; None for a model that is downloaded
    source: str = "the user"
    terms: str = "the user's"
    guide: str | None = None  # the network whose answers SAM reviews
    interval: int = 1  # over a long run, SAM reviews at most one frame in this many


FAST = Model(
    "fast",
    "network",
    packaged("fast.safetensors"),
    source="this package",
    terms="Apache-2.0, subject to the terms of its training data: see the model card",
)
PRECISE = Model("precise", "sam", source="facebook/sam2.1-hiera-tiny", terms="Apache-2.0", guide=FAST.name)
BALANCED = replace(PRECISE, name="balanced", interval=12)
MODELS = {model.name: model for model in (FAST, BALANCED, PRECISE)}
DEFAULT_MODEL = FAST.name


def find_model(model: str | os.PathLike[str]) -> Model:
    """The record for a model's name, a weight file, an official checkpoint or a SAM 2.1 folder."""
    if isinstance(model, str) and model in MODELS:
        return MODELS[model]
    path = Path(model).expanduser().resolve()
    if not path.exists():
        names = ", ".join(map(repr, MODELS))
        raise FileNotFoundError(f"There is no model {str(model)!r}: pass {names} or the path of a weight file.")
    if path.is_dir():
        return replace(PRECISE, name=str(path), path=path)
    return Model(str(path), "official" if path.suffix in OFFICIAL_SUFFIXES else "network", path)
