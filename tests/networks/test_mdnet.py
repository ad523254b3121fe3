import pytest
import torch

from ar_sdk.networks.mdnet import adaptive_roi_align


@pytest.mark.parametrize("seed", range(3))
def test_adaptive_roi_align_reads_a_ramp_at_its_samples_and_nothing_off_the_map(seed):
    generator, limits = torch.Generator().manual_seed(seed), torch.tensor([30, 20])
    ramps = torch.stack(torch.meshgrid(torch.arange(30.0), torch.arange(20.0), indexing="xy"))[None]
    starts, sides = 30 * torch.rand(40, 2, generator=generator) - 5, 25 * torch.rand(40, 2, generator=generator)
    places = starts[..., None] + (sides[..., None] + 1) * torch.arange(7) / 7
    on = (places >= 0) & (places < limits[:, None])
    wanted = torch.stack(torch.broadcast_tensors(places[:, 0, None], places[:, 1, :, None]), 1)
    wanted = wanted * (on[:, 0, None] & on[:, 1, :, None])[:, None]
    torch.testing.assert_close(
        adaptive_roi_align(ramps, torch.cat([starts, starts + sides], 1)), wanted, atol=1e-4, rtol=0
    )
