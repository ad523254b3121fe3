"""What each design and phase minimises (section 3.5), on one batch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from ar_sdk.networks.alpha_refine import Network
from ar_sdk.networks.appearance import appearance_scores, fit_appearance
from ar_sdk.networks.heads import mask_to_box
from ar_sdk.training.batches import Batch


def overlaps(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU (equation 5)."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).clamp(min=0)
        return sides[..., 0] * sides[..., 1]

    (low, high), (true_low, true_high) = boxes.chunk(2, -1), truth.chunk(2, -1)
    both = area(low.maximum(true_low), high.minimum(true_high))
    union = area(low, high) + area(true_low, true_high) - both + 1e-7
    hull = area(low.minimum(true_low), high.maximum(true_high)) + 1e-7
    return both / union, both / union - (hull - union) / hull


class HeadOutputs(NamedTuple):
    """Every head's answer for the searched crops."""

    taps: list[Tensor]
    keys: Tensor
    fused: Tensor
    edges: Tensor
    masks: Tensor
    scores: Tensor
    deviations: Tensor
    boxes: Tensor  # (3, B, 4), in the order of BRANCHES


def _mixed(template: Tensor, other: Tensor, amount: Tensor) -> Tensor:
    """Turn each cell's vector towards another object's. Its length stays, or that would give the swap away."""
    mixed = template + amount * (other - template)
    length, new_length = (cells.float().square().sum(1, keepdim=True) + 1e-6 for cells in (template, mixed))
    return mixed * (length / new_length).sqrt()


def templates(network: Network, batch: Batch, keys: Tensor, appearance: Tensor) -> Tensor:
    """Each crop's templates. A recent one is cut round what the network itself answers for that crop, made worse."""
    trusted = network.pool(keys, batch.boxes).index_select(0, batch.trusted)
    trusted = _mixed(trusted, trusted.detach().roll(len(keys) // 2, 0).transpose(2, 3), batch.mixup)
    if network.config.templates == 1:
        return trusted
    with torch.no_grad():
        answers = network.decode(network.corner_head(network.fuse(keys, appearance, trusted.repeat(1, 2, 1, 1))))
        errors = ((answers - batch.boxes) * batch.present[:, None])[batch.recent].clamp(-0.12, 0.12)
        boxes = batch.boxes[batch.recent] + batch.mistakes * errors + batch.slips
    recent = network.pool(keys.index_select(0, batch.recent), boxes)
    return torch.cat([trusted, torch.where((batch.recent == batch.trusted)[:, None, None, None], trusted, recent)], 1)


def run_heads(network: Network, batch: Batch) -> HeadOutputs:
    rows = batch.searched
    taps = network.backbone(batch.crops)
    keys, appearance = network.embed(taps)
    reference = templates(network, batch, keys, appearance)
    if len(rows) < len(keys):
        keys, appearance, reference, taps = keys[rows], appearance[rows], reference[rows], [tap[rows] for tap in taps]
    fused = network.fuse(keys, appearance, reference)
    edges, masks = network.corner_head(fused), network.mask_head(fused, taps).float()
    boxes = torch.stack([network.box_head(fused), network.decode(edges), mask_to_box(masks)])
    return HeadOutputs(taps, keys, fused, edges, masks, *network.score(fused, edges), boxes)


def _mean(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum().clamp(min=1)


def _relative_error(features: Tensor, true: Tensor) -> Tensor:
    return (features.float() - true).square().mean() / true.float().square().mean()


def _edge_loss(edges: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy against the two bins either side of each true edge. It makes the maps' spread mean something."""
    bins = edges.shape[-1]
    place = (truth * bins - 0.5).clamp(0, bins - 1)
    target = (1 - (torch.arange(bins, device=edges.device) - place[..., None]).abs()).clamp(min=0)
    return -(target * (edges + 1e-7).log()).sum(-1).mean(-1)


def _mask_loss(logits: Tensor, true: Tensor) -> Tensor:
    """Cross-entropy alone would care less for a thin object than for a bulky one."""
    both = (logits.sigmoid() * true).sum((1, 2))
    soft_iou = both / ((logits.sigmoid() + true).sum((1, 2)) - both + 1)
    return 4 * cross_entropy(logits, true, reduction="none").mean((1, 2)) + 1 - soft_iou


def _box_mask_loss(masks: Tensor, truth: Tensor) -> Tensor:
    """What a box says of a mask: it reaches every row and column of the box, and no others."""
    steps = (torch.arange(masks.shape[-1], device=masks.device) + 0.5) / masks.shape[-1]
    inside = (steps > truth[:, :2, None]) & (steps < truth[:, 2:, None])
    # Not amax: compiled in bfloat16, its gradient can be 0 / 0.
    return cross_entropy(
        torch.stack([masks.max(1).values, masks.max(2).values], 1), inside.float(), reduction="none"
    ).mean((1, 2))


def guided_masks(network: Network, batch: Batch, out: HeadOutputs) -> tuple[Tensor, Tensor]:
    """The segmenter's logits, guided by an appearance model learned from the object's other crops; and their IoU."""
    assert network.segmenter is not None
    with torch.autocast(out.keys.device.type, enabled=False):
        keys, others = out.keys.float(), torch.stack([batch.trusted, batch.recent], 1)
        labels = nn.functional.adaptive_avg_pool2d(batch.masks / 255, keys.shape[-1])[others]
        scores = appearance_scores(
            fit_appearance(keys[others], labels, keys.new_full(others.shape, 0.5)), keys[:, None]
        )
    logits = network.segmenter(out.fused, out.taps, scores[:, 0], out.masks)
    return logits, mask_overlap(logits, batch.masks)


def mask_overlap(logits: Tensor, masks: Tensor) -> Tensor:
    found, true = nn.functional.interpolate(logits[:, None], masks.shape[-1], mode="bilinear")[:, 0] > 0, masks > 127
    return (found & true).sum((1, 2)) / (found | true).sum((1, 2)).clamp(min=1)


class Objective(nn.Module):
    """Phase 1 trains the backbone and the heads, 2 the selector and 3 the segmenter. Returns the loss and an IoU.

    In phase 1 a pruned network also learns the features of its `teacher`, the network that it was cut from.
    """

    def __init__(self, network: Network, phase: int, teacher: Network | None = None) -> None:
        super().__init__()
        self.network, self.phase, self.teacher = network, phase, teacher

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        out, rows = run_heads(self.network, batch), batch.searched
        truth, boxed, masked = batch.boxes[rows], batch.boxed[rows], batch.masked[rows]
        iou, giou = overlaps(out.boxes, truth)
        corners, corner_iou = out.boxes[1], iou[1].detach()
        if self.phase == 2:
            assert self.network.selector is not None
            choice = nn.functional.cross_entropy(
                self.network.selector(out.fused).float(), iou.argmax(0), reduction="none"
            )
            return _mean(choice, boxed), _mean(corner_iou, boxed)

        if self.phase == 3:
            logits, overlap = guided_masks(self.network, batch, out)
            loss = _mask_loss(logits, batch.masks / 255)
            return _mean(loss, masked & batch.present), _mean(overlap, masked & batch.present)

        true_masks = nn.functional.avg_pool2d(
            batch.masks[rows].float() / 255, batch.masks.shape[-1] // out.masks.shape[-1]
        )
        score = cross_entropy(
            out.scores, torch.stack([corner_iou * boxed, batch.present[rows].float()], 1), reduction="none"
        )
        if self.network.config.design == "paper":  # equation 9
            mask = cross_entropy(out.masks, true_masks, reduction="none").mean((1, 2))
            squared = ((corners - truth) * self.network.config.crop).square().mean(1)
            loss = _mean(1000 * (1 - giou[0]) + squared, boxed) + 1000 * _mean(mask, masked) + score.mean()
        else:
            box = 2 * (1 - giou[1]) + 5 * (corners - truth).abs().mean(1) + 0.25 * _edge_loss(out.edges, truth)
            mask = torch.where(masked, _mask_loss(out.masks, true_masks), 0.3 * _box_mask_loss(out.masks, truth))
            loss = _mean(box + 0.2 * (1 - giou[0]), boxed) + (mask + 1.5 * score[:, 0] + 0.5 * score[:, 1]).mean()
        if self.network.config.deviations:  # the likelihood of Laplace's distribution, whose scale is the mean error
            error = (corners.detach() - truth).abs() + 1e-3
            loss = loss + 0.2 * _mean((error / out.deviations + out.deviations.log()).mean(1), boxed)
        if self.teacher is not None:
            taught = run_heads(self.teacher, batch)
            loss = loss + 2 * (_relative_error(out.keys, taught.keys) + _relative_error(out.fused, taught.fused))
        return loss, _mean(corner_iou, boxed)
