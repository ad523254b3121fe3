"""Alpha-Refine (Yan et al., 2020) in two designs: as published, and ours."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ar_sdk.models.config import BRANCHES, GRID, Config
from ar_sdk.networks import heads
from ar_sdk.networks.backbone import ResNet
from ar_sdk.networks.correlation import Correlate
from ar_sdk.networks.layers import ChannelAttention, NonLocal, Residual, conv_block, to_map, to_tokens
from ar_sdk.networks.pooling import precise_roi_pool

BOX, CORNER, MASK = range(len(BRANCHES))
TYPICAL_DEVIATION = 0.025
"""What a network that does not estimate its errors says of every side."""


class Located(NamedTuple):
    boxes: Tensor  # (B, 4)
    scores: Tensor  # (B, 2): expected overlap with the truth, and the chance that the object is in the crop
    deviations: Tensor  # (B, 4): each side's expected absolute error, as a fraction of the crop
    branches: Tensor  # (B,) indices into BRANCHES
    keys: Tensor  # (B, C, H, W): `pool` makes a reference from them
    fused: Tensor  # (B, width, H, W): `segment` makes a mask from them


class Network(nn.Module):
    """The three steps of inference, `locate`, `pool` and `segment`, over the parts that a design supplies."""

    context = 1.0
    """The pooled region's sides, as a multiple of the reference box's."""
    mask_stages = 2
    """How many backbone stages the mask head reads."""

    key_channels: int
    box_head: nn.Module
    corner_head: nn.Module
    mask_head: nn.Module
    score_head: nn.Module
    selector: nn.Module | None
    segmenter: nn.Module | None

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.backbone = ResNet(config.backbone)
        self.selector = self.segmenter = None

    def embed(self, taps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features that are matched against a reference, and those that go on unmatched."""
        return taps[3], taps[3]

    def fuse(self, keys: Tensor, appearance: Tensor, reference: Tensor) -> Tensor:
        """Compare the search features with the reference."""
        raise NotImplementedError

    def score(self, fused: Tensor, edges: Tensor | None) -> tuple[Tensor, Tensor]:
        """The score's logits (B, 2) and the sides' deviations. `edges` is the corner head's output, if that has run."""
        logits = self.score_head(fused.detach())
        return logits, torch.full_like(logits[:, :1], TYPICAL_DEVIATION).expand(-1, 4)

    def calibrate(self, logits: Tensor) -> Tensor:
        """From the score's logits to `Located.scores`.

        Training pairs match better than real ones, so the head's doubt about identity is discounted.
        """
        presence = (logits[:, 1:] / 2 + 3).sigmoid()
        return torch.cat([logits[:, :1].sigmoid() * presence, presence], 1)

    def decode(self, edges: Tensor) -> Tensor:
        return heads.expected_edges(edges)[0]

    def pool(self, keys: Tensor, boxes: Tensor) -> Tensor:
        """References (B, C, GRID, GRID) for the objects at `boxes`."""
        centre, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) * (self.context / 2)
        return precise_roi_pool(keys, torch.cat([centre - half, centre + half], 1) * keys.shape[-1], GRID, GRID)

    def blank_inputs(self, count: int = 1) -> dict[str, Tensor]:
        """Arguments for `locate`, for a caller that needs only its shapes."""
        side = self.config.crop
        return {
            "crops": torch.zeros(count, side, side, 3, dtype=torch.uint8),
            "reference": torch.zeros(count, self.config.templates * self.key_channels, GRID, GRID),
        }

    def locate(self, crops: Tensor, reference: Tensor) -> Located:
        """`reference` is the trusted template and then, if the network takes one, the recent one."""
        taps = self.backbone(crops)
        keys, appearance = self.embed(taps)
        fused = self.fuse(keys, appearance, reference)
        if self.selector is not None:
            boxes, branches = self._run_chosen(self.selector(fused).argmax(1), fused, taps)
            logits, deviations = self.score(fused, None)
        else:
            edges = self.corner_head(fused)
            boxes = self.decode(edges)
            branches = torch.full_like(boxes[:, 0], CORNER, dtype=torch.int64)
            logits, deviations = self.score(fused, edges)
        return Located(boxes, self.calibrate(logits), deviations, branches, keys, fused)

    def segment(self, crops: Tensor, fused: Tensor) -> Tensor:
        """Mask logits (B, h, w) over the whole crop."""
        return self.mask_head(fused, self.backbone(crops, self.mask_stages)).float()

    def segment_guided(self, crops: Tensor, fused: Tensor, scores: Tensor) -> Tensor:
        """Mask logits (B, H, W), given an appearance model's scores over the keys."""
        assert self.segmenter is not None
        taps = self.backbone(crops, self.mask_stages)
        return self.segmenter(fused, taps, scores, self.mask_head(fused, taps).float())

    def _run_chosen(self, branches: Tensor, fused: Tensor, taps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Run one head for each crop. The corner head also answers for an empty mask."""
        boxes = torch.zeros(len(fused), 4, device=fused.device)
        if (rows := branches == BOX).any():
            boxes[rows] = self.box_head(fused[rows])
        if (rows := branches == MASK).any():
            boxes[rows] = heads.mask_to_box(self.mask_head(fused[rows], [tap[rows] for tap in taps]))
        if (rows := boxes[:, 2] <= boxes[:, 0]).any():
            boxes[rows] = self.decode(self.corner_head(fused[rows]))
        return boxes, torch.where(rows, CORNER, branches)


class PaperNetwork(Network):
    """As published: the heads see the correlation with the first frame and nothing else, at stride 16."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        width = GRID**2
        self.key_channels = self.backbone.channels[3]
        self.correlate = Correlate(config.correlation, self.key_channels)
        self.norm = nn.BatchNorm2d(width)  # raw products of ResNet features would saturate both attentions
        self.channel_attention = ChannelAttention(width)
        self.non_local = NonLocal(width) if config.non_local else nn.Identity()
        self.box_head = heads.BoxHead(width)
        self.corner_head = heads.CornerHead(width, tuple(config.width * 4 // 2**i for i in range(4)), upsample=True)
        self.mask_head = heads.MaskHead(width, self.backbone.channels[:3])
        self.score_head = heads.ScoreHead(width, cues=0)
        self.selector = heads.BranchSelector(width, config.crop // 16) if config.selector else None

    def fuse(self, keys: Tensor, appearance: Tensor, reference: Tensor) -> Tensor:
        matches = self.norm(to_map(self.correlate(reference, keys), keys))
        return self.non_local(to_map(self.channel_attention(to_tokens(matches)), keys))


class FastNetwork(Network):
    """Ours: stride 8 on a small crop, a reference with a ring of context, and heads that also see the image."""

    context = GRID / (GRID - 2)
    mask_stages = 1

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        width, side, matches = config.width, config.crop // 8, GRID**2
        self.key_channels = width
        self.fine, self.coarse = (
            nn.Sequential(nn.Conv2d(channels, 2 * width, 1, bias=False), nn.BatchNorm2d(2 * width))
            for channels in self.backbone.channels[2:]
        )
        self.correlate = Correlate(config.correlation, width)
        self.channel_attention = ChannelAttention(matches)
        self.merge = conv_block(width + (1 + config.templates) * matches, width, 1)
        self.position = nn.Parameter(torch.zeros(1, width, side, side))
        self.body = nn.Sequential(
            Residual(width, (1, 2)), NonLocal(width) if config.non_local else nn.Identity(), Residual(width, (3, 1))
        )
        self.box_head = heads.BoxHead(width)
        self.corner_head = heads.EdgeHead(width)
        self.mask_head = heads.LightMaskHead(width, self.backbone.channels[1], config.mask_width)
        self.score_head = heads.ScoreHead(width, 8, config.deviations)
        self.selector = heads.BranchSelector(width, side) if config.selector else None
        self.segmenter = heads.GuidedMaskHead(width, self.backbone.channels) if config.segmenter else None

    def embed(self, taps: list[Tensor]) -> tuple[Tensor, Tensor]:
        keys, appearance = (
            self.fine(taps[2]) + nn.functional.interpolate(self.coarse(taps[3]), scale_factor=2.0)
        ).chunk(2, 1)
        return keys * (keys.square().sum(1, keepdim=True) + 1e-6).rsqrt(), appearance.relu()

    def fuse(self, keys: Tensor, appearance: Tensor, reference: Tensor) -> Tensor:
        # Correlation says how well each reference cell matches. Its softmax says which cell matches best, and so
        # whether this place was inside the reference box or in the ring outside it.
        matches, *recent = (self.correlate(4 * each, keys) for each in reference.chunk(self.config.templates, 1))
        best = [4 * (3 * each).softmax(2) for each in (matches, *recent)]
        tokens = torch.cat([to_tokens(appearance), self.channel_attention(matches), *best], 2)
        merged = self.merge(to_map(tokens, keys))
        return self.body(merged + self.position.to(merged.dtype))

    def score(self, fused: Tensor, edges: Tensor | None) -> tuple[Tensor, Tensor]:
        boxes, spread = heads.expected_edges((self.corner_head(fused) if edges is None else edges).detach())
        outputs = self.score_head(fused, 4 * (boxes - 0.5), spread.log() + 3.5)
        return outputs[:, :2], spread * outputs[:, 2:].exp() if self.config.deviations else spread


def build(config: Config) -> Network:
    """A network of that shape, with random weights."""
    return FastNetwork(config) if config.design == "fast" else PaperNetwork(config)
