"""SAM 2.1 (Ravi et al., 2024) on crops: transformers' modules, driven with a memory that the caller holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ar_sdk.networks import hub

FIRST_AGE = 8
"""How many frames old the first memory is said to be. Its true age would leave the range that SAM was trained on."""


class Features(NamedTuple):
    """Feature maps (B, C, H, W) at strides 4, 8 and 16."""

    fine: Tensor
    middle: Tensor
    top: Tensor

    def select(self, rows: Tensor) -> "Features":
        return Features(*(each[rows] for each in self))


class Masks(NamedTuple):
    """N candidate masks of each of B objects."""

    logits: Tensor  # (B, N, size / 4, size / 4)
    quality: Tensor  # (B, N): the IoU that SAM expects of each
    tokens: Tensor  # (B, N, C)
    presence: Tensor  # (B,)


class Memory(NamedTuple):
    cells: Tensor  # (H * W, B, 64)
    pointer: Tensor  # (4, B, 64)


def _constant(table: Tensor) -> Any:
    return lambda *_: table


def _fold_projections(model: Any) -> None:
    """The neck widens the two fine maps and the decoder narrows them again, which one 1 x 1 convolution can do."""
    for index, name in ((-1, "conv_s0"), (-2, "conv_s1")):
        widen, narrow = model.vision_encoder.neck.convs[index], getattr(model.mask_decoder, name)
        matrix = narrow.weight.flatten(1)
        widen.weight.data = torch.tensordot(matrix, widen.weight, 1)
        widen.bias.data, widen.out_channels = matrix @ widen.bias + narrow.bias, narrow.out_channels
        setattr(model.mask_decoder, name, nn.Identity())


class Sam:
    def __init__(self, folder: Path, device: str, size: int, dtype: torch.dtype | None = None) -> None:
        with hub.quietly():
            config = hub.import_transformers().Sam2VideoConfig.from_pretrained(folder)
        cells, hiera = size // 16, config.vision_config.backbone_config
        config.image_size = config.prompt_encoder_config.image_size = size
        config.memory_attention_rope_feat_sizes = [cells] * 2
        config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
        hiera.image_size = [size, size]
        if cells % 4 == 0 and cells < 2 * hiera.window_size_per_stage[2]:  # attention windows that need no padding
            hiera.window_size_per_stage = [*hiera.window_size_per_stage[:2], cells // 2, cells // 4]
        self.model, self.size = hub.load("Sam2VideoModel", folder, device, dtype, config=config), size
        _fold_projections(self.model)

        # Every crop has the same size, so the position tables are built once. Only the top map's are ever used.
        backbone, self._positions = self.model.vision_encoder.backbone, []
        backbone._get_pos_embed = _constant(backbone._get_pos_embed((size // 4, size // 4)))
        for sines in (self.model.vision_encoder.neck.position_encoding, self.model.memory_encoder.position_encoding):
            table = sines(torch.Size([1, 1, cells, cells]), self.model.device, self.model.dtype)
            sines.forward = _constant(table)
            self._positions.append(table.flatten(2).permute(2, 0, 1))
        self._decoder_position = self.model.get_image_wide_positional_embeddings()
        self._ages = {age: self._encode_age(age) for age in (1, FIRST_AGE)}

    def _encode_age(self, age: int) -> Tensor:
        angles = age / 15 / 10000 ** (torch.arange(128) // 2 * 2 / 128)
        sines = torch.cat([angles.sin(), angles.cos()]).to(self._decoder_position)
        return self.model.temporal_positional_encoding_projection_layer(sines).expand(4, 1, -1)

    def encode(self, crops: np.ndarray | Tensor) -> Features:
        """`crops` is uint8 RGB: (size, size, 3), or a batch of them."""
        return Features(*self.model.vision_encoder(hub.normalise(crops, self.model)).fpn_hidden_states)

    def _decode(self, features: Features, points: Tensor, labels: list[int], several: bool) -> Masks:
        top = features.top
        kinds = torch.tensor(labels, device=top.device).expand(len(top), 1, -1)
        sparse, dense = self.model.prompt_encoder(points.to(top.device)[:, None], kinds, None, None)
        logits, quality, tokens, presence = self.model.mask_decoder(
            image_embeddings=top,
            image_positional_embeddings=self._decoder_position.expand(len(top), -1, -1, -1),
            sparse_prompt_embeddings=sparse.to(top.dtype),
            dense_prompt_embeddings=dense,
            multimask_output=several,
            high_resolution_features=features[:2],
        )
        return Masks(logits[:, 0].float(), quality[:, 0].float(), tokens[:, 0], presence.flatten().float().sigmoid())

    def prompt(self, features: Features, places: Sequence[float] | Tensor, several: bool = False) -> Masks:
        """Masks of what is in each crop's box (B, 4) or at its point (B, 2), given as fractions of the crop."""
        top = features.top + self.model.no_memory_embedding.view(1, -1, 1, 1)
        points = torch.as_tensor(places).view(len(top), -1, 2) * self.size - 0.5
        return self._decode(features._replace(top=top), points, [2, 3] if points.shape[1] == 2 else [1], several)

    def attend(self, top: Tensor, first: Memory, recent: Memory | None) -> Tensor:
        """The top feature map once it has looked at the memories."""
        memories = [(first, -1, FIRST_AGE)] + ([(recent, 0, 1)] if recent else [])
        slots, (position, remembered) = self.model.memory_temporal_positional_encoding, self._positions
        attended = self.model.memory_attention(
            top.flatten(2).permute(2, 0, 1),
            torch.cat([m.cells for m, _, _ in memories] + [m.pointer for m, _, _ in memories]),
            position,
            torch.cat(
                [remembered + slots[slot] for _, slot, _ in memories] + [self._ages[age] for _, _, age in memories]
            ),
            num_object_pointer_tokens=4 * len(memories),
        )
        return attended[0].transpose(1, 2).reshape(top.shape)

    def decode(self, attended: Features) -> Masks:
        """Masks of the remembered objects. There is no prompt: a coarse box would mislead it."""
        return self._decode(attended, torch.zeros(len(attended.top), 1, 2), [-1], True)

    def recall(self, features: Features, first: Memory, recent: Memory | None) -> Masks:
        return self.decode(features._replace(top=self.attend(features.top, first, recent)))

    def memorise(self, top: Tensor, logits: Tensor, tokens: Tensor) -> Memory:
        """`logits` (B, size / 4, size / 4) and `tokens` (B, C) are those of one candidate for each object."""
        config = self.model.config
        mask = nn.functional.interpolate(logits[:, None], self.size, mode="bilinear")
        mask = mask.sigmoid() * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        cells = self.model.memory_encoder(top, mask.to(top))[0].flatten(2).permute(2, 0, 1).to(top)
        return Memory(cells, self.model.object_pointer_proj(tokens).view(len(top), 4, -1).transpose(0, 1))


class SamStep(nn.Module):
    """One of SAM's steps for one object, from plain tensors to plain tensors, so that it can be exported."""

    def __init__(self, sam: Sam, name: str) -> None:
        super().__init__()
        self.sam, self.model, self.name = sam, sam.model, name

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        sam, dtype = self.sam, self.model.dtype
        match self.name, inputs:
            case "encode", (crop,):
                return tuple(sam.encode(crop))
            case "prompt", (*maps, corners):
                features = Features(*(each.to(dtype) for each in maps))
                readings = [sam.prompt(features, corners, several)[:3] for several in (False, True)]
                return tuple(torch.cat(parts, 1) for parts in zip(*readings, strict=True))
            case "attend", _:
                top, *memories = (each.to(dtype) for each in inputs)
                return (sam.attend(top, Memory(*memories[:2]), Memory(*memories[2:])),)
            case "decode", _:
                return tuple(sam.decode(Features(*(each.to(dtype) for each in inputs))))
            case "memorise", (top, logits, token):
                return tuple(sam.memorise(top.to(dtype), logits, token.to(dtype)))
        raise ValueError(f"SAM has no step {self.name!r} with {len(inputs)} inputs.")
