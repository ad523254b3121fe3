"""The original authors' AR34 and AR18 checkpoints, rebuilt from our blocks. Their quirks stay in this file."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from torch import Tensor, nn

from ar_sdk.models.config import GRID, Backbone, Config
from ar_sdk.networks import heads
from ar_sdk.networks.alpha_refine import Network
from ar_sdk.networks.correlation import pixel_wise
from ar_sdk.networks.layers import ChannelAttention, NonLocal, conv_block, to_map, to_tokens
from ar_sdk.networks.torch_files import load_safely

PICKLED_CLASSES = [
    f"{package}.{name}"
    for package in ("ltr.admin", "dlframework.common.utils")
    for name in (
        "model_constructor.NetConstructor",
        "settings.Settings",
        "local.EnvironmentSettings",
        "environment.EnvironmentSettings",
        "stats.AverageMeter",
        "stats.StatValue",
    )
]
"""What pytracking's trainer pickles beside the weights."""

RENAMES = {
    r"^feature_extractor\.": "backbone.",
    r"^neck\.": "",
    r"conv5_tl": "outputs.0",
    r"conv5_br": "outputs.1",
    **{f"conv{i + 1}_{corner}": f"towers.{t}.{i}" for i in range(4) for t, corner in enumerate(("tl", "br"))},
    **{rf"(?<=mask_head\.){old}{2 - i}": f"{new}.{i}" for i in range(3) for old, new in (("h", "main"), ("v", "side"))},
    r"(?<=mask_head\.)post(\d)": r"post.\1",
    r"^feat_adjust\.": "mask_head.widen.",
}


def _pointwise(*channels: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(channels) for layer in conv_block(*pair, 1)))


class _WidenedMaskHead(heads.MaskHead):
    """ResNet-50's mask head, behind convolutions that widen a smaller backbone's taps."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.widen = nn.ModuleList(conv_block(*pair, 1) for pair in ((64, 64), (64, 256), (128, 512)))

    def forward(self, fused: Tensor, taps: list[Tensor]) -> Tensor:
        return super().forward(fused, [widen(tap) for widen, tap in zip(self.widen, taps, strict=False)])


class _ResidualPointwise(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class OfficialNetwork(Network):
    key_channels = 256

    def __init__(self, backbone: Backbone, non_local: bool, pointwise: Sequence[int] = ()) -> None:
        """`pointwise` gives the widths of the layers that some checkpoints have in the non-local block's place."""
        super().__init__(Config("paper", backbone, crop=256, non_local=non_local))
        width = GRID**2
        self.post_corr = _pointwise(width, 128, 128, width)
        self.channel_attention = ChannelAttention(width)
        self.spatial_attention: nn.Module = NonLocal(width) if non_local else nn.Identity()
        if pointwise:
            self.spatial_attention = _ResidualPointwise(*_pointwise(width, *pointwise))
        self.corner_head = heads.CornerHead(width, (256, 128, 64, 32), upsample=False)
        self.mask_head = _WidenedMaskHead(width)

    def pool(self, keys: Tensor, boxes: Tensor) -> Tensor:
        """Both assume that the reference box is the middle of its crop, as it always is."""
        if self.config.backbone == "resnet34":
            return keys[:, :, 4:12, 4:12]
        return super().pool(keys, boxes - 0.5 / 256)

    def fuse(self, keys: Tensor, appearance: Tensor, reference: Tensor) -> Tensor:
        matches = self.post_corr(to_map(pixel_wise(reference, keys), keys))
        return self.spatial_attention(to_map(self.channel_attention(to_tokens(matches)), keys))

    def decode(self, edges: Tensor) -> Tensor:
        return heads.expected_edges(edges, offset=0.0)[0]

    def score(self, fused: Tensor, edges: Tensor | None) -> tuple[Tensor, Tensor]:
        """These networks have no score head, so the sharpness of the corner maps stands in for one."""
        assert edges is not None
        spread = heads.expected_edges(edges)[1]
        sharpness = (1 - 2 * spread.mean(1, keepdim=True)).clamp(0.01, 0.99)
        return (sharpness / (1 - sharpness)).log().expand(-1, 2), spread


def stand_in_classes() -> list[tuple[type, str]]:
    """Empty classes under PICKLED_CLASSES' names, for torch's safe loader."""
    return [(type(name.rpartition(".")[2], (), {}), name) for name in PICKLED_CLASSES]


def read_torch_file(path: Path, key: str) -> dict[str, Tensor]:
    """The tensors under `key` in a torch file of either format. Nothing that the file names is imported or called."""
    try:
        return dict(load_safely(path, stand_in_classes())[key].items())
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        named = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it asks to run {named[1]}" if named else f"it is damaged, or has no {key!r} entry"
        raise ValueError(f"{path} is not a checkpoint that can be loaded: {cause}.") from error


def load_official(path: Path) -> tuple[Network, dict[str, Tensor]]:
    """The network that the file describes, and its tensors under our names."""
    state = {}
    for name, tensor in read_torch_file(path, "net").items():
        if not name.startswith(("feature_extractor.layer4.", "feature_extractor.fc.")):
            for pattern, replacement in RENAMES.items():
                name = re.sub(pattern, replacement, name)
            state[name] = tensor
    if "post_corr.0.weight" not in state or "backbone.layer1.0.conv3.weight" in state:
        raise ValueError(
            f"{path} is not an AR34 or AR18 checkpoint. Those are the two official models that can be loaded."
        )
    backbone: Backbone = "resnet34" if "backbone.layer3.2.conv1.weight" in state else "resnet18"
    pointwise = [len(state[name]) for index in (0, 3, 6) if (name := f"spatial_attention.{index}.weight") in state]
    return OfficialNetwork(backbone, "spatial_attention.theta.weight" in state, pointwise), state
