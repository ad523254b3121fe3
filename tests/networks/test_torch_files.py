import pytest
import torch

from ar_sdk.networks.torch_files import load_safely


@pytest.mark.parametrize("zipped", [False, True])
def test_either_format_gives_what_was_saved(tmp_path, zipped):
    whole = torch.arange(24.0).view(4, 6)
    kinds = torch.float64, torch.int64, torch.int32, torch.float16, torch.int16, torch.int8, torch.uint8, torch.bool
    tensors = {str(kind): whole.to(kind) for kind in kinds} | {"whole": whole, "part": whole[1:, ::2].T}
    tensors |= {"empty": torch.zeros(0), "parameter": torch.nn.Parameter(whole + 1)}
    tensors |= {str(number): torch.tensor(number) for number in range(300)}  # past the pickle's one-byte references
    torch.save({"net": tensors, "rest": [None, (1, None)]}, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    loaded = load_safely(tmp_path / "a.pth")
    torch.testing.assert_close(loaded["net"], tensors, rtol=0, atol=0)
    assert loaded["rest"] == [None, (1, None)]


def test_an_old_file_that_is_cut_short_is_refused(tmp_path):
    torch.save(torch.ones(100), path := tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="cut short"):
        load_safely(path)
