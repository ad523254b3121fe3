"""The weights that a run starts from: random, ImageNet's or a weight file's, pruned if the backbone is to be thin."""

from dataclasses import replace

import torch
from safetensors.torch import load_file

from ar_sdk.models.config import Config
from ar_sdk.models.weight_files import find_weights
from ar_sdk.networks import hub
from ar_sdk.networks.alpha_refine import Network, build
from ar_sdk.networks.backbone import ResNet
from ar_sdk.networks.storage import load_network
from ar_sdk.training.batches import Batches
from ar_sdk.training.compression import prune

IMAGENET = {
    "resnet16": "timm/resnet18.tv_in1k",
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}
PRUNING_CROPS = 200


def networks(config: Config, start: str, batches: Batches, resumed: bool) -> tuple[Network, Network | None]:
    """The network to train, and its teacher if it is pruned from a trained one. A `resumed` one is left random."""
    network, wide = build(config), _wide(config)
    if start == "random" or (resumed and (start == "imagenet" or wide == config)):
        return network, None
    if start == "imagenet":
        backbone = network.backbone if wide == config else ResNet(wide.backbone)
        weights = load_file(hub.download(IMAGENET[wide.backbone]) / "model.safetensors")
        backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})
        if wide != config:
            prune(backbone, network.backbone, _crops(batches))
        return network, None
    source = load_network(find_weights(start))
    if source.config.trunk not in (config.trunk, wide.trunk):
        raise ValueError(f"{start} is {source.config}, not {config}; give the same network settings")
    teacher = source if source.config.backbone != config.backbone else None
    if not resumed:
        known = source.state_dict()
        if teacher:
            prune(teacher.backbone, network.backbone, _crops(batches))
            known |= network.backbone.state_dict(prefix="backbone.")
        network.load_state_dict({name: known.get(name, value) for name, value in network.state_dict().items()})
    return network, teacher


def _wide(config: Config) -> Config:
    return replace(config, backbone="resnet16") if config.backbone == "resnet16-thin" else config


def _crops(batches: Batches) -> torch.Tensor:
    first = batches[0].crops
    rest = (batches[number + 1].crops for number in range(PRUNING_CROPS // len(first)))
    return torch.cat([first, *rest])[:PRUNING_CROPS]
