"""The training loop: seeded, resumable, and data-parallel under torchrun."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import cv2
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader
from tqdm import tqdm

from ar_sdk.core.devices import choose_device
from ar_sdk.io.atomic import replacing
from ar_sdk.models.config import BRANCHES, WINDOW, Config
from ar_sdk.models.weight_files import find_weights, read_weights
from ar_sdk.networks import hub
from ar_sdk.networks.alpha_refine import Network
from ar_sdk.training import optimiser, starts
from ar_sdk.training.batches import Batch, Batches
from ar_sdk.training.capture import CapturedStep
from ar_sdk.training.datasets import hold_out, read_tracks
from ar_sdk.training.losses import Objective, guided_masks, mask_overlap, overlaps, run_heads
from ar_sdk.training.replay import Replay

CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_FORMAT = "ar-sdk-checkpoint/1"
SAVE_SECONDS = 120
LOOK_EVERY = 20


@dataclass(frozen=True)
class Recipe:
    """How to train. A resumed run may change anything here, such as `steps`, but not the network's Config."""

    data: dict[Path, float]  # each data set's folder and its share of the objects drawn
    steps: int = 10_000
    selector_steps: int = 1_000
    segmenter_steps: int = 1_500
    objects: int = 20  # in each step, over all processes
    rate: float = 1e-3
    seed: int = 0
    start: str = "imagenet"  # or "random", "fast" or a weight file
    validation_batches: int = 40
    workers: int = 1
    reuse: int = 1  # how many steps each batch takes part in
    device: str = "auto"
    compile: bool = False  # torch.compile, which needs a C++ compiler


def _describe(checkpoint: Path) -> tuple[Config, int]:
    """Its network's shape, and its step."""
    with safe_open(checkpoint, "pt") as file:
        metadata = file.metadata() or {}
    if metadata.get("format") != CHECKPOINT_FORMAT:
        raise ValueError(f"{checkpoint} is not a {CHECKPOINT_FORMAT} file; train in another folder")
    return Config(**json.loads(metadata["config"])), int(metadata["step"])


def inherited(config: Config, folder: Path, start: str) -> Config:
    """`config` with the shape of the run to be resumed in `folder`, or else of the weights that it starts from."""
    if (folder / CHECKPOINT).exists():
        source = _describe(folder / CHECKPOINT)[0]
    elif start in ("random", "imagenet"):
        return config
    else:
        source = read_weights(find_weights(start))[0]
    return replace(config, **{field: getattr(source, field) for field in starts.CHANGEABLE})


def _rate_factor(config: Config, step: int, steps: int) -> float:
    if config.design == "paper":  # halved every 8 epochs of 40
        return float(0.5 ** (5 * step // steps))
    # Flat until the last 40%, so that `steps` can be changed well into a run.
    return min((step + 1) / min(200, steps / 10), 1.0, (1 - step / steps) / 0.4 + 0.01)


def _own_device(asked: str, processes: int) -> torch.device:
    """Under torchrun each process takes the GPU of its own number."""
    name = choose_device(asked)
    if name != "cpu":
        name = choose_device(f"cuda:{os.environ['LOCAL_RANK']}") if processes > 1 else name
        torch.cuda.set_device(name)  # NCCL and captured graphs use the current one
    return torch.device(name)


def _one_thread(_: int) -> None:
    cv2.setNumThreads(0)


class Trainer:
    """Trains a network in `folder`, from the checkpoint there if it has one."""

    def __init__(self, config: Config, recipe: Recipe, folder: Path) -> None:
        self.config, self.recipe, self.checkpoint = config, recipe, folder / CHECKPOINT
        self.rank, self.processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.device = _own_device(recipe.device, self.processes)
        self.half = hub.has_fast_bfloat16(self.device)

        splits = [hold_out(read_tracks(root)) for root in recipe.data]
        weights = list(recipe.data.values())
        self.batches = Batches(
            [s[0] for s in splits], weights, config, max(recipe.objects // self.processes, 2), recipe.seed
        )
        held = [(s[1], weight) for s, weight in zip(splits, weights, strict=True) if s[1]]
        self.held_out = Batches([h[0] for h in held], [h[1] for h in held], config, 8, seed=0) if held else None

        torch.manual_seed(recipe.seed)
        self.network, self.teacher = starts.networks(config, recipe.start, self.batches, self.checkpoint.exists())
        for network in filter(None, (self.network, self.teacher)):
            network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = AveragedModel(self.network)
        named = list(self.network.named_parameters())
        self.optimiser = torch.optim.AdamW(
            [
                {
                    "params": [
                        p for name, p in named if name.startswith("backbone") == backbone and (p.ndim > 1) == decayed
                    ],
                    "share": 0.3 if backbone else 1.0,
                    "weight_decay": 0.05 * (decayed and config.design == "fast"),
                    "orthogonal": decayed and config.design == "fast",
                }
                for backbone in (True, False)
                for decayed in (True, False)
            ],
            fused=True,
            capturable=self.device.type == "cuda",
        )
        for group in self.optimiser.param_groups:  # a tensor, so that a captured step sees it change
            group["lr"] = torch.zeros((), device=self.device)
        self.step = 0
        if self.checkpoint.exists():
            self._resume()

    def train(self) -> Network:
        """Run every phase to its end, and return the averaged network."""
        if self.processes > 1:
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        self._run_phase(1, 0, self.recipe.steps)
        selector_steps = self.recipe.selector_steps * self.config.selector
        self._run_phase(2, self.recipe.steps, selector_steps)
        self._run_phase(3, self.recipe.steps + selector_steps, self.recipe.segmenter_steps * self.config.segmenter)
        if self.processes > 1:
            distributed.destroy_process_group()
        return self.averaged

    @property
    def averaged(self) -> Network:
        assert isinstance(self.average.module, Network)
        return self.average.module.eval()

    def _unfreeze(self, phase: int) -> None:
        network, backbone = self.network, self.network.backbone
        network.train(phase == 1).requires_grad_(phase == 1)
        for own_phase, head in ((2, network.selector), (3, network.segmenter)):
            if head is not None:
                head.train(phase == own_phase).requires_grad_(phase == own_phase)
        if self.config.design == "fast" and self.recipe.start != "random" and self.device.type == "cpu":
            # The early layers cost a third of a CPU's step to train, and ImageNet has already trained them.
            for layer in [backbone.conv1, backbone.bn1] + ([] if self.teacher else [backbone.layer1]):
                layer.eval().requires_grad_(False)

    def _run_phase(self, phase: int, start: int, steps: int) -> None:
        if self.step >= start + steps:
            return
        if phase > 1 and self.step == start:  # these phases build on the weights that will be shipped
            self.network.load_state_dict(self.averaged.state_dict())
        self._unfreeze(phase)
        objective: nn.Module = Objective(self.network, phase, self.teacher)
        if self.recipe.compile:
            objective.compile(dynamic=False)
        if self.processes > 1:
            objective = nn.parallel.DistributedDataParallel(objective)
        numbers = range(self.step * self.processes + self.rank, (start + steps) * self.processes, self.processes)
        cuda = self.device.type == "cuda"
        loader = DataLoader(
            self.batches,
            None,
            sampler=numbers,
            num_workers=self.recipe.workers,
            worker_init_fn=_one_thread,
            pin_memory=cuda,
        )
        descend: Callable[[Batch], Tensor] = partial(self._descend, objective)
        if cuda and phase == 1 and self.processes == 1 and self.recipe.reuse > 1:  # else the data is the limit
            descend = CapturedStep(descend)
        replay = Replay(self.recipe.reuse, self.recipe.seed)
        bar = tqdm(desc=f"phase {phase}", initial=self.step - start, total=steps, disable=self.rank > 0, mininterval=2)
        began = saved = asked = time.monotonic()
        waited, overlap = 0.0, None
        for batch in loader:
            waited += time.monotonic() - asked
            for group in self.optimiser.param_groups:
                group["lr"].fill_(
                    self.recipe.rate * group["share"] * _rate_factor(self.config, self.step - start, steps)
                )
            figures = descend(replay(batch.to(self.device)))
            self._update_average()
            self.step += 1
            overlap = figures.clone() if overlap is None else overlap.lerp(figures, 0.02)
            if self.step % LOOK_EVERY == 0 or self.step == start + steps:  # looking makes the host wait for a GPU
                if not overlap.isfinite().all():
                    raise ValueError(f"Training diverged by step {self.step}: repeat the command with a lower --rate.")
                wait = waited / (time.monotonic() - began)
                bar.set_postfix_str(f"IoU {float(overlap[1]):.3f}, waiting on data {wait:.0%}", refresh=False)
            bar.update()
            if (time.monotonic() - saved > SAVE_SECONDS or self.step == start + steps) and overlap.isfinite().all():
                self._save()
                saved = time.monotonic()
            asked = time.monotonic()
        bar.close()

    def _descend(self, objective: nn.Module, batch: Batch) -> Tensor:
        """One step of the optimiser. Returns the gradient's length and the batch's IoU."""
        with torch.autocast(self.device.type, torch.bfloat16, self.half, cache_enabled=False):
            loss, iou = objective(batch)
        self.optimiser.zero_grad()
        loss.backward()
        length = nn.utils.clip_grad_norm_(self.network.parameters(), 5.0)
        optimiser.step(self.optimiser, torch.bfloat16 if self.half else torch.float32)
        return torch.stack([length, iou.detach()])

    @torch.no_grad()
    def _update_average(self) -> None:
        """A running mean of the weights that forgets quickly at first, and then over 500 steps."""
        means, values = self._averaged_pairs
        torch._foreach_lerp_(means, values, max(0.002, 10 / (self.step + 10)))

    @cached_property
    def _averaged_pairs(self) -> tuple[list[Tensor], ...]:
        networks = self.average.module, self.network
        return tuple([t for t in each.state_dict().values() if t.is_floating_point()] for each in networks)

    def _save(self) -> None:
        if self.rank > 0:
            return
        tensors = {f"network/{k}": v for k, v in self.network.state_dict().items()}
        tensors |= {f"average/{k}": v for k, v in self.average.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{k}": v for k, v in state.items()}
        metadata = {"format": CHECKPOINT_FORMAT, "config": json.dumps(asdict(self.config)), "step": str(self.step)}
        with replacing(self.checkpoint) as temporary:
            temporary.write_bytes(save({k: v.contiguous() for k, v in tensors.items()}, metadata))

    def _resume(self) -> None:
        stored, self.step = _describe(self.checkpoint)
        if stored != self.config:
            raise ValueError(
                f"{self.checkpoint} holds {stored}, not {self.config}; repeat its settings or use another folder"
            )
        tensors = load_file(self.checkpoint)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.network.load_state_dict(under("network/"))
        self.average.load_state_dict(under("average/"))
        parameters = [p for group in self.optimiser.param_groups for p in group["params"]]
        for index, parameter in enumerate(parameters):
            for name, value in under(f"optimiser/{index}/").items():
                # The fused optimiser needs each moment laid out in memory as its parameter is.
                moment = torch.empty_like(parameter).copy_(value) if value.ndim else value.to(self.device)
                self.optimiser.state[parameter][name] = moment

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Mean IoU on held-out pairs: of the jittered box, each head, their average, and the selector's choice."""
        if self.held_out is None or self.recipe.validation_batches == 0:
            return {}
        network, rows, masks = self.averaged, [], []
        for number in range(self.recipe.validation_batches):
            batch = self.held_out[number].to(self.device)
            out = run_heads(network, batch)
            coarse = 0.5 + out.boxes.new_tensor([-1, -1, 1, 1]).expand_as(out.boxes[0]) / (2 * WINDOW)
            heads = torch.where(out.boxes[..., 2:3] > out.boxes[..., :1], out.boxes, out.boxes[1])
            boxes = {"coarse": coarse, **dict(zip(BRANCHES, heads, strict=True)), "average": heads.mean(0)}
            if network.selector is not None:
                boxes["selector"] = heads[network.selector(out.fused).argmax(1), torch.arange(len(coarse))]
            iou = overlaps(torch.stack(list(boxes.values())), batch.boxes[batch.searched])[0]
            rows.append(iou[:, batch.present[batch.searched]])
            if network.segmenter is not None:
                both = torch.stack([mask_overlap(out.masks, batch.masks), guided_masks(network, batch, out)[1]])
                masks.append(both[:, batch.masked & batch.present])
        figures = dict(zip(boxes, torch.cat(rows, 1).mean(1).tolist(), strict=True))
        if masks and (pixels := torch.cat(masks, 1)).numel():
            figures |= dict(zip(("mask pixels", "guided mask pixels"), pixels.mean(1).tolist(), strict=True))
        return figures
