import re

from ar_sdk import Box
from tests.conftest import ROOT, write_boxes, write_frames, write_video


def test_the_readmes_snippets_run(tmp_path, monkeypatch, shots, cli):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "video.mp4", shots[:6])
    readme, names = (ROOT / "README.md").read_text(), {}
    for snippet in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(snippet, names)
    assert shots[5].box.iou(Box(*names["box"])) > 0.8
    write_boxes(tmp_path / "my-clips/one/groundtruth.txt", [shot.box for shot in shots[:6]])
    write_frames(tmp_path / "my-clips/one", shots[:6])
    commands = re.findall(r"^ar-sdk ([^#\n]*)", "".join(re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)), re.M)
    assert commands and all(cli(*command.split())[0] == 0 for command in commands)
