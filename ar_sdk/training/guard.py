"""Fits the guard's mixer to recorded episodes: to gain the most IoU, with harm counting for more than gain."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm, trange

from ar_sdk.datasets.sequences import find_sequences
from ar_sdk.models.weight_files import find_weights, guard_path
from ar_sdk.refinement.mixer import (
    CUES,
    GATHER,
    MEMORY,
    SCENE_CUES,
    SHAPES,
    SIGNED_CUES,
    TRUST_CUES,
    Mixer,
    write_mixer,
)
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.training.episodes import Episode, record
from ar_sdk.training.losses import overlaps

EPISODES, WINDOW = 96, 30
"""Each step takes this many frames of this many episodes. The memory is carried on from step to step."""
GOOD = 0.8
"""The IoU of a good tracker."""
TRUSTS = torch.tensor([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
PRIORS = torch.tensor([[1.0, 1.0], [1.0, 0.02], [0.05, 1.0]])
"""For auto, low and high: how often a rough tracker is drawn, and how often a good one."""
HARMS = torch.tensor([1.0, 0.0, 4.0])
"""For each, how many more times the IoU that a window loses is counted."""
REAL = 3
"""A real tracker is drawn this many times as often as a simulated one."""
TRUST_SHARES = torch.tensor([0.6, 0.2, 0.2])


def run(mixer: Mixer, cues: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`Mixer.step` over frames: cues are (frames, episodes, 4, CUES)."""
    shares, scores = [], []
    for frame in cues:
        share, score, memory = mixer.step(frame, memory, torch)
        shares.append(share)
        scores.append(score)
    return torch.stack(shares), torch.stack(scores), memory


def _disguises(generator: torch.Generator) -> Tensor:
    """A factor and an offset (2, EPISODES, 1, CUES) for each episode's cues.

    Without them the mixer learns to recognise its few dozen sequences, and which way the network errs in each.
    """
    factors, offsets = torch.ones(EPISODES, 1, CUES), torch.zeros(EPISODES, 1, CUES)
    factors[..., SIGNED_CUES] = torch.randn(EPISODES, 1, 1, generator=generator).sign()
    offsets[..., SCENE_CUES] = torch.randn(EPISODES, 1, 4, generator=generator) * torch.tensor([0.25, 0.5, 0.5, 0.5])
    return torch.stack([factors, offsets])


def fit(episodes: Sequence[Episode], steps: int, seed: int) -> dict[str, np.ndarray]:
    generator = torch.Generator().manual_seed(seed)
    real, *columns = zip(*episodes, strict=True)
    cues, coarse, found, truth = (pad_sequence([torch.from_numpy(each) for each in column]) for column in columns)
    known = truth[..., 2] > truth[..., 0]
    truth, lengths = truth.nan_to_num(), torch.tensor([len(episode.cues) for episode in episodes])
    before = overlaps(coarse, truth)[0] * known
    chances = PRIORS[:, (before.sum(0) > GOOD * known.sum(0)).long()] / lengths.clamp(min=WINDOW).sqrt()
    chances = chances * torch.where(torch.tensor(real), REAL, 1)

    weights = {name: torch.randn(shape, generator=generator) / shape[0] ** 0.5 / 2 for name, shape in SHAPES.items()}
    mixer = Mixer(**{name: each.requires_grad_() for name, each in weights.items()}, gather=torch.from_numpy(GATHER))
    optimiser = torch.optim.AdamW(weights.values(), 0.01, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps, pct_start=0.1)
    trusts = torch.multinomial(TRUST_SHARES, EPISODES, True, generator=generator)
    chosen, starts = torch.zeros(EPISODES, dtype=torch.long), torch.full((EPISODES,), len(cues))
    memory, disguises = torch.zeros(EPISODES, 4, MEMORY), _disguises(generator)
    for _ in trange(steps, desc="fitting", mininterval=2):
        over = starts >= lengths[chosen]
        chosen = torch.where(over, torch.multinomial(chances[trusts], 1, generator=generator)[:, 0], chosen)
        starts, memory = starts * ~over, memory.detach() * ~over[:, None, None]
        disguises = torch.where(over[:, None, None], _disguises(generator), disguises)
        frames = starts + torch.arange(WINDOW)[:, None]
        place = frames.clamp(max=len(cues) - 1), chosen
        counted, given = known[place] & (frames < len(cues)), cues[place] * disguises[0] + disguises[1]
        given[..., TRUST_CUES] = TRUSTS[trusts, None].arcsinh()
        shares, scores, memory = run(mixer, given, memory)
        after = overlaps(coarse[place].lerp(found[place], shares), truth[place])[0]
        gains = ((after - before[place]) * counted).sum(0) / WINDOW
        misjudged = ((scores - before[place][..., None]).square().mean(2) * counted).mean()
        optimiser.zero_grad()
        ((HARMS[trusts] * (-gains).relu() - gains).mean() + misjudged).backward()
        torch.nn.utils.clip_grad_norm_(list(weights.values()), 0.1)
        optimiser.step()
        schedule.step()
        starts = starts + WINDOW
    return {name: each.detach().numpy() for name, each in weights.items()}


def fit_guard(
    model: Path, data: list[Path], results: list[Path], frames: int, steps: int, seed: int, device: str
) -> Path:
    """Record episodes under the model's present guard, and write a new one beside its weights."""
    if missing := [folder for folder in results if not folder.is_dir()]:
        raise FileNotFoundError(f"{missing[0]} is not a folder of a tracker's runs.")
    path, policy, rng = guard_path(find_weights(model)), Refiner(model, device).policy, np.random.default_rng(seed)
    sequences = tqdm([sequence for root in data for sequence in find_sequences(root)], "recording")
    episodes = [episode for sequence in sequences for episode in record(policy, sequence, results, frames, rng)]
    if not episodes:
        raise ValueError("The network found the object in none of these sequences, so there is nothing to fit.")
    write_mixer(path, fit(episodes, steps, seed))
    return path
