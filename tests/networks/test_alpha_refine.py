import pytest
import torch

from ar_sdk import Refiner
from ar_sdk.models.config import Config
from ar_sdk.networks.alpha_refine import build
from ar_sdk.networks.pooling import precise_roi_pool
from ar_sdk.networks.storage import load_network, save_network


def test_precise_pooling_is_the_integral_of_the_bilinear_surface():
    features = torch.randn(1, 3, 9, 11, generator=torch.Generator().manual_seed(0))
    box = torch.tensor([[-1.3, 0.7, 8.1, 9.6]], requires_grad=True)
    steps = (torch.arange(600) + 0.5) / 600
    y, x = torch.meshgrid(0.7 + 8.9 * steps, -1.3 + 9.4 * steps, indexing="ij")
    dense = torch.nn.functional.grid_sample(features, torch.stack([x / 5 - 1, y / 4 - 1], 2)[None], align_corners=True)
    pooled = precise_roi_pool(features, box, 3, 4)
    assert torch.allclose(pooled, torch.nn.functional.adaptive_avg_pool2d(dense, (3, 4)), atol=1e-3)
    pooled.sum().backward()
    nudged = precise_roi_pool(features, box.detach() + torch.tensor([0, 0, 0.01, 0]), 3, 4)
    assert float((nudged - pooled.detach()).sum()) / 0.01 == pytest.approx(float(box.grad[0, 2]), abs=0.03)


@pytest.mark.parametrize("design", ["fast", "paper"])
@pytest.mark.parametrize("correlation", ["pixel", "depthwise", "naive"])
def test_every_configuration_uses_its_reference_and_survives_a_file(design, correlation, tmp_path):
    torch.manual_seed(0)
    network = build(Config(design, crop=64, width=32, correlation=correlation)).eval()
    crops = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    references = torch.randn(2, network.key_channels, 8, 8, requires_grad=True)
    found = network.locate(crops, references)
    found.boxes.sum().backward()
    assert references.grad.abs().sum() > 0
    save_network(network, tmp_path / "net.safetensors")
    assert torch.allclose(
        load_network(tmp_path / "net.safetensors").locate(crops, references).boxes, found.boxes, atol=1e-3
    )
    if not network.config.exportable:
        assert Refiner(tmp_path / "net.safetensors", "cpu").refine(crops[0], (9, 9, 30, 30)).w > 0


@pytest.mark.parametrize("chosen", range(3))
def test_the_selector_lets_one_head_run(chosen):
    network, ran = build(Config("paper", crop=64, selector=True)).eval().requires_grad_(False), []
    network.selector[-1].bias[chosen] = 100
    network.mask_head.post[-1].bias[0] = 100
    for index, head in enumerate((network.box_head, network.corner_head, network.mask_head)):
        head.register_forward_hook(lambda *_, index=index: ran.append(index))
    found = network.locate(torch.zeros(1, 64, 64, 3, dtype=torch.uint8), torch.zeros(1, 256, 8, 8))
    assert ran == found.branches.tolist() == [chosen]
