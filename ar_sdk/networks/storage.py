"""Networks to and from weight files."""

from pathlib import Path

import torch

from ar_sdk.models.registry import OFFICIAL_SUFFIXES
from ar_sdk.models.weight_files import read_weights, write_weights
from ar_sdk.networks.alpha_refine import Network, build
from ar_sdk.networks.official import load_official


def save_network(network: Network, path: Path) -> None:
    write_weights(path, network.config, {name: t.cpu().numpy() for name, t in network.state_dict().items()})


def load_network(path: Path) -> Network:
    """A network in evaluation mode, from a file of ours or an official checkpoint. Every tensor must fit."""
    with torch.random.fork_rng([]):  # building draws random weights, which must not disturb the caller's seed
        if path.suffix in OFFICIAL_SUFFIXES:
            network, state = load_official(path)
        else:
            config, arrays = read_weights(path)
            network, state = build(config), {name: torch.from_numpy(array) for name, array in arrays.items()}
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(
            f"{path} does not fit the network that it names: {' '.join(str(error).split())[:300]}"
        ) from error
    return network.eval().requires_grad_(False)
