"""SAM 2.1 (Ravi et al., 2024) on crops: transformers' modules, driven with a memory that the caller holds."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ar_sdk.networks import hub

NAME = "facebook/sam2.1-hiera-tiny"
FIRST_AGE = 8
"""How many frames old the first memory is said to be. Its true age would leave the range that SAM was trained on."""


class Features(NamedTuple):
    maps: list[Tensor]  # (B, C, H, W) at strides 4, 8 and 16
    position: Tensor  # (H * W, 1, C) for the last of them

    def select(self, rows: Tensor) -> "Features":
        return Features([each[rows] for each in self.maps], self.position)


class Masks(NamedTuple):
    """N candidate masks of each of B objects."""

    logits: Tensor  # (B, N, size / 4, size / 4)
    quality: Tensor  # (B, N): the IoU that SAM expects of each
    tokens: Tensor  # (B, N, C)
    presence: Tensor  # (B,)


class Memory(NamedTuple):
    tokens: Tensor  # (H * W, B, 64)
    position: Tensor  # (H * W, 1, 64)
    pointer: Tensor  # (4, B, 64)


class Sam:
    def __init__(self, folder: Path | None, device: str, size: int) -> None:
        transformers = hub.import_transformers()
        folder = folder or hub.download(NAME)
        if not all((folder / name).is_file() for name in hub.FILES):
            raise FileNotFoundError(
                f"{folder} is not a SAM 2.1 folder: it needs {' and '.join(hub.FILES)} from {NAME}."
            )
        with hub.quietly():
            config = transformers.Sam2VideoConfig.from_pretrained(folder)
        config.image_size = config.prompt_encoder_config.image_size = size
        config.memory_attention_rope_feat_sizes = [size // 16] * 2
        config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
        config.vision_config.backbone_config.image_size = [size, size]
        self.model, self.size = hub.load("Sam2VideoModel", folder, device, config=config), size
        # Every crop has the same size, so these tables need not be rebuilt for each.
        backbone, sines = self.model.vision_encoder.backbone, self.model.vision_encoder.neck.position_encoding
        backbone._get_pos_embed, sines.forward = cache(backbone._get_pos_embed), cache(sines.forward)
        self._position = self.model.get_image_wide_positional_embeddings()
        self._ages = {age: self._encode_age(age) for age in (1, FIRST_AGE)}

    def _encode_age(self, age: int) -> Tensor:
        angles = age / 15 / 10000 ** (torch.arange(128) // 2 * 2 / 128)
        sines = torch.cat([angles.sin(), angles.cos()]).to(self._position)
        return self.model.temporal_positional_encoding_projection_layer(sines).expand(4, 1, -1)

    def encode(self, crops: np.ndarray) -> Features:
        """`crops` is uint8 RGB: (size, size, 3), or a batch of them."""
        out = self.model.get_image_features(hub.normalise(crops, self.model), return_dict=True)
        sizes = self.model.backbone_feature_sizes
        maps = [
            flat.permute(1, 2, 0).unflatten(2, size) for flat, size in zip(out.fpn_hidden_states, sizes, strict=True)
        ]
        return Features(maps, out.fpn_position_encoding[-1][:, :1])

    def _decode(self, features: Features, top: Tensor, points: Tensor, labels: list[int], several: bool) -> Masks:
        kinds = torch.tensor(labels, device=top.device).expand(len(top), 1, -1)
        sparse, dense = self.model.prompt_encoder(points.to(top.device)[:, None], kinds, None, None)
        logits, quality, tokens, presence = self.model.mask_decoder(
            image_embeddings=top,
            image_positional_embeddings=self._position.expand(len(top), -1, -1, -1),
            sparse_prompt_embeddings=sparse.to(top.dtype),
            dense_prompt_embeddings=dense,
            multimask_output=several,
            high_resolution_features=features.maps[:2],
        )
        return Masks(logits[:, 0].float(), quality[:, 0].float(), tokens[:, 0], presence.flatten().float().sigmoid())

    def prompt(self, features: Features, places: Sequence[float] | Tensor, several: bool = False) -> Masks:
        """Masks of what is in each crop's box (B, 4) or at its point (B, 2), given as fractions of the crop."""
        top = features.maps[2] + self.model.no_memory_embedding.view(1, -1, 1, 1)
        points = torch.as_tensor(places).view(len(top), -1, 2) * self.size - 0.5
        return self._decode(features, top, points, [2, 3] if points.shape[1] == 2 else [1], several)

    def recall(self, features: Features, first: Memory, recent: Memory | None) -> Masks:
        """Masks of the remembered objects. There is no prompt: a coarse box would mislead it."""
        memories = [(first, -1, FIRST_AGE)] + ([(recent, 0, 1)] if recent else [])
        slots, top = self.model.memory_temporal_positional_encoding, features.maps[2]
        attended = self.model.memory_attention(
            top.flatten(2).permute(2, 0, 1),
            torch.cat([m.tokens for m, _, _ in memories] + [m.pointer for m, _, _ in memories]),
            features.position,
            torch.cat(
                [m.position + slots[slot] for m, slot, _ in memories] + [self._ages[age] for _, _, age in memories]
            ),
            num_object_pointer_tokens=4 * len(memories),
        )
        attended = attended[0].transpose(1, 2).reshape(top.shape)
        return self._decode(features, attended, torch.zeros(len(top), 1, 2), [-1], True)

    def memorise(self, features: Features, logits: Tensor, tokens: Tensor) -> Memory:
        """`logits` (B, size / 4, size / 4) and `tokens` (B, C) are those of one candidate for each object."""
        top, config = features.maps[2], self.model.config
        mask = nn.functional.interpolate(logits.view(len(top), 1, *logits.shape[-2:]), self.size, mode="bilinear")
        mask = mask.sigmoid() * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        cells, position = (t.flatten(2).permute(2, 0, 1).to(top) for t in self.model.memory_encoder(top, mask.to(top)))
        pointers = self.model.object_pointer_proj(tokens).view(len(top), 4, -1)
        return Memory(cells, position[:, :1], pointers.transpose(0, 1))
