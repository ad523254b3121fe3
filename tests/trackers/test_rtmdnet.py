import numpy as np

from ar_sdk import RTMDNet
from tests.conftest import mean_iou, run


def test_rtmdnet_tracks_and_is_seeded(shots):
    first, again, other = (run(RTMDNet(seed=seed, device="cpu"), shots[:12]) for seed in (0, 0, 1))
    assert first == again != other and mean_iou(first, shots[:12]) > 0.6


def test_rtmdnet_loads_the_originals_layers(tmp_path, shots):
    import torch

    torch.manual_seed(0)
    shapes = {"conv1.0": (96, 3, 7, 7), "conv2.0": (256, 96, 5, 5), "conv3.0": (512, 256, 3, 3)}
    shapes |= {"fc4.0": (512, 4608), "fc5.1": (512, 512)}
    layers = {f"{name}.weight": torch.randn(shape) / np.prod(shape[1:]) ** 0.5 for name, shape in shapes.items()}
    layers |= {f"{name}.bias": torch.zeros(shape[0]) for name, shape in shapes.items()}
    torch.save({"shared_layers": layers}, tmp_path / "rt-mdnet.pth", _use_new_zipfile_serialization=False)
    tracker = RTMDNet(tmp_path / "rt-mdnet.pth", "cpu")
    assert sum(tensor.numel() for tensor in layers.values()) == 4_431_488
    assert torch.equal(tracker.features.conv3.weight, layers["conv3.0.weight"])
    assert mean_iou(run(tracker, shots[:4]), shots[:4]) > 0.5


def test_rtmdnet_gives_the_same_boxes_under_inference_mode(shots):
    import torch

    with torch.inference_mode():
        tracker = RTMDNet(device="cpu")
        inside = run(tracker, shots[:10])  # the tenth frame trains the classifier again
    assert inside == run(tracker, shots[:10]) and mean_iou(inside, shots[:10]) > 0.6
