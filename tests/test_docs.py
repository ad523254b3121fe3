import configparser
import re
import runpy
import shlex
import shutil

import numpy as np

from ar_sdk import Box
from tests.conftest import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("weights/*.md")]


def test_the_readmes_snippets_run_and_keep_to_the_beak(tmp_path, monkeypatch, cli):
    shutil.copytree(ROOT / "docs/media", tmp_path / "docs/media")
    monkeypatch.chdir(tmp_path)
    names, beak = {}, Box(350, 60, 104, 196)  # in the last frame, where MIL alone overlaps it by 0.14
    for snippet in re.findall(r"```python\n(.*?)```", README, re.DOTALL):
        exec(snippet, names)
    assert beak.iou(Box(*names["box"])) > 0.6
    commands = re.findall(r"^ar-sdk (.*)", "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)), re.M)
    assert commands and all(cli(*command.split())[0] == 0 for command in commands)
    assert beak.iou(Box(*np.loadtxt("tight.txt", delimiter=",")[-1])) > 0.6


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run `python docs/make_reference.py`"


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_line_that_keeps_opencv_installs_the_other_dependencies():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    needed = set(settings["options"]["install_requires"].split())
    (line,) = re.findall(r"^pip install (.*) && pip install --no-deps \.$", README, re.M)
    words = shlex.split(line)
    assert {each.split(">")[0] for each in needed if not {each, each.split(">")[0]} & set(words)} == {
        "numpy",
        "opencv-python",
    }
