import re

from ar_sdk.io.video import Source


def test_demo(cli, tmp_path):
    status, printed = cli("demo", "--out", tmp_path / "demo.mp4")
    before, after = map(float, re.search(r"(\S+) before refinement, (\S+) after", printed).groups())
    assert status == 0 and "synthetic" in printed and after > max(before + 0.2, 0.8)
    assert Source(tmp_path / "demo.mp4").length == 90
