"""The weights that a run starts from: random, ImageNet's or a weight file's, pruned if the backbone is to be thin."""

from dataclasses import replace

import torch
from safetensors.torch import load_file

from ar_sdk.config import Config
from ar_sdk.networks import hub
from ar_sdk.networks.alpha_refine import Network, build
from ar_sdk.networks.storage import load_network
from ar_sdk.training.batches import Batches
from ar_sdk.training.compression import prune
from ar_sdk.weight_files import find_weights

IMAGENET = {
    "resnet16": "timm/resnet18.tv_in1k",
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}
PRUNING_CROPS = 200


def _wide(config: Config) -> Config:
    return replace(config, backbone="resnet16") if config.backbone == "resnet16-thin" else config


def _source(config: Config, start: str) -> Network:
    if start == "imagenet":
        source = build(_wide(config))
        weights = load_file(hub.download(IMAGENET[source.config.backbone]) / "model.safetensors")
        source.backbone.load_state_dict({name: weights[name] for name in source.backbone.state_dict()})
        return source
    source = load_network(find_weights(start))
    if source.config.trunk not in (config.trunk, _wide(config).trunk):
        raise ValueError(f"{start} is {source.config}, not {config}; give the same network settings")
    return source


def first_network(config: Config, start: str, batches: Batches) -> Network:
    network = build(config)
    if start == "random":
        return network
    source = _source(config, start)
    if source.config.backbone != config.backbone:
        crops = batches[0].crops
        for number in range(1, PRUNING_CROPS // len(crops) + 1):
            crops = torch.cat([crops, batches[number].crops])
        prune(source.backbone, network.backbone, crops[:PRUNING_CROPS])
        source.backbone = network.backbone
    known = source.state_dict()
    network.load_state_dict({name: known.get(name, value) for name, value in network.state_dict().items()})
    return network


def teacher(config: Config, start: str) -> Network | None:
    """The trained network that this run's was pruned from, if it was."""
    if start in ("random", "imagenet") or _wide(config) == config:
        return None
    source = _source(config, start)
    return source if source.config.backbone != config.backbone else None
