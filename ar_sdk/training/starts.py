"""The weights that a run starts from: random, ImageNet's or a weight file's, pruned if the backbone is to be thin."""

from dataclasses import replace

import torch
from safetensors.torch import load_file

from ar_sdk.models.config import Backbone, Config
from ar_sdk.models.hub import download
from ar_sdk.models.weight_files import find_weights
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
PRUNED_FROM: dict[Backbone, Backbone] = {"resnet16-thin": "resnet16"}
PRUNING_CROPS = 200
CHANGEABLE = ("backbone", "templates", "deviations", "mask_width")
"""What a run takes from the weights that it starts from, and yet may change."""


def networks(config: Config, start: str, batches: Batches, resumed: bool) -> tuple[Network, Network | None]:
    """The network to train, and its teacher if it is pruned from a wide one. A `resumed` one is left random."""
    network = build(config)
    if start == "random" or (resumed and (start == "imagenet" or config.backbone not in PRUNED_FROM)):
        return network, None
    if start == "imagenet":
        name = PRUNED_FROM.get(config.backbone, config.backbone)
        backbone, weights = ResNet(name), load_file(download(IMAGENET[name]) / "model.safetensors")
        backbone.load_state_dict({key: weights[key] for key in backbone.state_dict()})
        network.backbone = _pruned(backbone, name, config.backbone, batches)
        return network, None
    source = load_network(find_weights(start))
    grown = {field: getattr(config, field) for field in CHANGEABLE}
    if replace(source.config, **grown).trunk != config.trunk:
        raise ValueError(f"{start} is {source.config}, not {config}; give the same network settings")
    if not resumed:
        _graft(source, network)
        network.backbone = _pruned(source.backbone, source.config.backbone, config.backbone, batches)
    return network, source if source.config.backbone != config.backbone else None


def _pruned(backbone: ResNet, name: Backbone, wanted: Backbone, batches: Batches) -> ResNet:
    if wanted == name:
        return backbone
    if PRUNED_FROM.get(wanted) != name:
        raise ValueError(f"A {name} backbone cannot become a {wanted} one: leave out --backbone")
    prune(backbone, thin := ResNet(wanted), _crops(batches))
    return thin


def _graft(source: Network, network: Network) -> None:
    """Copy the weights that fit. A layer with more inputs starts by ignoring the new ones."""
    known = source.state_dict()
    for name, tensor in network.state_dict().items():
        if name in known and known[name].shape == tensor.shape:
            tensor.copy_(known[name])
        elif name == "merge.0.weight":
            shared = min(tensor.shape[1], known[name].shape[1])
            tensor.zero_()[:, :shared] = known[name][:, :shared]


def _crops(batches: Batches) -> torch.Tensor:
    first = batches[0].crops
    rest = (batches[number + 1].crops for number in range(PRUNING_CROPS // len(first)))
    return torch.cat([first, *rest])[:PRUNING_CROPS]
