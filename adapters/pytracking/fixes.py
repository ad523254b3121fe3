"""What pytracking needs in order to run on today's torch, with no compiler and no GPU. No file of its is edited."""

import importlib
import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

SOURCE = "https://github.com/visionml/pytracking"


def check_root(root: Path) -> Path:
    if not ((root / "pytracking" / "tracker").is_dir() and (root / "ltr").is_dir()):
        raise ImportError(
            f"{root} is not a clone of {SOURCE}, with pytracking/ and ltr/. PyPI's `pytracking` is unrelated."
        )
    return root.resolve()


def patch(root: str | os.PathLike[str] | None = None) -> None:
    """Apply the fixes to this process. Call it before importing pytracking; calling it again does nothing.

    `root` is pytracking's clone. The default is the one on the path, or else `PYTRACKING_ROOT`.
    """
    if root is None:
        spec = importlib.util.find_spec("pytracking")
        root = Path(spec.origin).parents[1] if spec and spec.origin else os.environ.get("PYTRACKING_ROOT")
    if root is None:
        raise ImportError(
            f"pytracking was not found: clone {SOURCE} and set PYTRACKING_ROOT. PyPI's package is unrelated."
        )
    _apply(check_root(Path(root)))


@cache
def _apply(root: Path) -> None:
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    _supply_modules(root)
    _restore_fft()
    _allow_checkpoints()
    _hide_tensor_protocols()
    _stay_on_cpu()


def _module(name: str, **contents: Any) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(contents)


def _supply_modules(root: Path) -> None:
    import torch
    import torchvision.models.resnet

    from ar_sdk.networks.pooling import PrRoIPool2D

    _module("ltr.external.PreciseRoIPooling.pytorch.prroi_pool", PrRoIPool2D=PrRoIPool2D)
    vars(torchvision.models.resnet).setdefault("model_urls", {})
    for package, modules in (("visdom", ("visdom", "visdom.server")), ("jpeg4py", ("jpeg4py",))):
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            for name in modules:
                _module(name)
    # AlphaRefine's fork imports these two.
    _module("torch._six", string_classes=(str, bytes), int_classes=int)
    _module("torchvision.models.utils", load_state_dict_from_url=torch.hub.load_state_dict_from_url)
    if not (root / "ltr/admin/local.py").exists():
        _module(
            "ltr.admin.local", EnvironmentSettings=type("EnvironmentSettings", (), {"__module__": "ltr.admin.local"})
        )
    if not (root / "pytracking/evaluation/local.py").exists():
        defaults = importlib.import_module("pytracking.evaluation.environment").EnvSettings
        _module("pytracking.evaluation.local", local_env_settings=defaults)


def _restore_fft() -> None:
    """The functions that torch 1.8 removed: one-sided, with real and imaginary parts along a last axis."""
    import torch

    def rfft(signal: "Tensor", dimensions: int) -> "Tensor":
        return torch.view_as_real(torch.fft.rfftn(signal, dim=tuple(range(-dimensions, 0))))

    def irfft(spectrum: "Tensor", dimensions: int, signal_sizes: Any = None) -> "Tensor":
        sizes = None if signal_sizes is None else [int(size) for size in signal_sizes]
        return torch.fft.irfftn(torch.view_as_complex(spectrum.contiguous()), sizes, tuple(range(-dimensions, 0)))

    vars(torch).update(rfft=rfft, irfft=irfft)


def _allow_checkpoints() -> None:
    """Let torch's safe loader rebuild pytracking's own records, and nothing else."""
    from ar_sdk.networks.official import stand_in_classes
    from ar_sdk.networks.torch_files import as_zip, load_safely

    constructor = importlib.import_module("ltr.admin.model_constructor").NetConstructor
    allowed = [(constructor if name.endswith(".NetConstructor") else kind, name) for kind, name in stand_in_classes()]
    loading: Any = importlib.import_module("ltr.admin.loading")

    def load(path: str) -> Any:
        checkpoint = load_safely(path, allowed)
        # pytracking goes on to import and call whatever the file names.
        module = getattr(checkpoint.get("constructor"), "fun_module", "ltr.models.")
        if not module.removeprefix("dlframework.").startswith("ltr.models."):
            raise ValueError(f"{path} asks to run code from {module}; only networks under ltr.models are built.")
        return checkpoint

    loading.torch_load_legacy = load
    vggm: Any = importlib.import_module("ltr.models.backbone.resnet18_vggm")  # ECO's backbone calls torch.load itself
    build = vggm.resnet18_vggmconv1
    vggm.resnet18_vggmconv1 = lambda output_layers=None, path=None, **options: build(
        output_layers, path and as_zip(path), **options
    )


def _hide_tensor_protocols() -> None:
    """TensorList answers to every name that Tensor has, `__torch_function__` included, which breaks autograd."""
    kind = importlib.import_module("pytracking.libs.tensorlist").TensorList
    forward = kind.__getattr__

    def forward_plain_names(self: Any, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return forward(self, name)

    kind.__getattr__ = forward_plain_names


def _stay_on_cpu() -> None:
    import torch

    if torch.cuda.is_available():
        return
    never = property(lambda self: False, lambda self, value: None)
    for module, name in (
        ("utils.params", "TrackerParams"),
        ("features.net_wrappers", "NetWrapper"),
        ("features.featurebase", "FeatureBase"),
    ):
        getattr(importlib.import_module(f"pytracking.{module}"), name).use_gpu = never
    # ECO's backbone is loaded to wherever it was saved from.
    torch.serialization.register_package(
        5, lambda storage: None, lambda storage, at: storage if at.startswith("cuda") else None
    )
