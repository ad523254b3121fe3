"""Fits `fill`'s smoother to the default network: `python -m ar_sdk.training.smoother DATA...`."""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor
from tqdm import trange

from ar_sdk.datasets.sequences import find_sequences
from ar_sdk.io.atomic import replacing
from ar_sdk.keyframes.evidence import Evidence, gather, sizes, straight_line
from ar_sdk.keyframes.gaps import Gap
from ar_sdk.keyframes.smoothing import SHAPES, WEIGHTS, Smoother
from ar_sdk.models.registry import packaged
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.training.gaps import record
from ar_sdk.training.losses import overlaps

FRAMES = 600
"""About this many frames are in each step."""
HARM = 4.0
"""What a gap loses against the straight line is counted again, this many times over."""
NOISE = 0.4
"""The deviation of what is added to each cue, so that no sequence is known by its cues."""
PRIOR = (0.0, 1.0, 1.0, -2.0, 0.0, -2.5, 0.0, 0.0)
UNIT = torch.tensor([-0.5, -0.5, 0.5, 0.5])
"""The corners of the straight line's box, from its centre and in units of its sides."""

Example = tuple[Gap, np.ndarray]


def _by_length(examples: Iterable[Example]) -> list[list[Tensor]]:
    """For each length of gap: the evidence, whether each gap is closed, and the true corners. Gaps are on axis 0."""
    groups = defaultdict(list)
    for gap, truth in examples:
        line, corners = straight_line(gap), np.hstack([truth[:, :2], truth[:, :2] + truth[:, 2:]])
        groups[len(line)].append((*gather(gap), [gap.last is not None], ((corners - line) / sizes(line))[1:-1]))
    return [[torch.tensor(np.stack(each)).float() for each in zip(*rows, strict=True)] for rows in groups.values()]


def fit(examples: Iterable[Example], steps: int, seed: int = 0) -> dict[str, np.ndarray]:
    generator, groups = torch.Generator().manual_seed(seed), _by_length(examples)
    weights = {name: torch.randn(shape, generator=generator) / shape[0] ** 0.5 / 3 for name, shape in SHAPES.items()}
    weights["prior"] = torch.tensor(PRIOR)
    smoother = Smoother(**{name: each.requires_grad_() for name, each in weights.items()})
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps, pct_start=0.1)
    shares = torch.tensor([float(group[-1].numel()) for group in groups])
    for _ in trange(steps, desc="fitting", mininterval=2):
        group = groups[int(torch.multinomial(shares, 1, generator=generator))]
        chosen = torch.randint(len(group[0]), (FRAMES // group[0].shape[2],), generator=generator)
        *columns, closed, truth = (each[chosen] for each in group)
        evidence, truth = Evidence(*(each.movedim(0, 2) for each in columns)), truth.movedim(0, 1) + UNIT
        noise = NOISE * torch.randn(evidence.cues.shape[2:], generator=generator)[:, :1]
        offsets, scores = smoother.join(evidence._replace(cues=evidence.cues + noise), closed, torch)
        found = offsets[..., :2].tile(2) + UNIT * (1 + offsets[..., 2:].tile(2)).clamp(min=0.01)
        after = overlaps(found, truth)[0]
        gains = (after - overlaps(UNIT.expand_as(truth), truth)[0]).mean(0)
        optimiser.zero_grad()
        (HARM * (-gains).relu().mean() - gains.mean() + (scores - after.detach()).square().mean() / 2).backward()
        torch.nn.utils.clip_grad_norm_(list(weights.values()), 0.05)
        optimiser.step()
        schedule.step()
    return {name: each.detach().numpy() for name, each in weights.items()}


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="sequences of images with one object's true boxes")
    parser.add_argument("--scenes", type=int, default=24, help="how many to make from each sequence")
    parser.add_argument("--steps", type=int, default=4800)
    parser.add_argument("--out", type=Path, default=packaged(WEIGHTS))
    arguments, engine, rng = parser.parse_args(words), Refiner().engine, np.random.default_rng(0)
    sequences = [(each.source(), each.boxes()) for root in arguments.data for each in find_sequences(root)]
    if videos := [source.path for source, _ in sequences if not source.images]:
        parser.error(f"{videos[0]} is a video, where a folder of its frames is needed")
    rounds = trange(arguments.scenes, desc="recording")
    examples = (each for _ in rounds for source, truth in sequences for each in record(engine, source, truth, rng))
    weights = fit(examples, arguments.steps)
    with replacing(arguments.out) as temporary:
        temporary.write_bytes(save(weights))


if __name__ == "__main__":
    main()
