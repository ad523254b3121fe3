"""Against the real hosts' code, found through PYTRACKING_ROOT and PYSOT_ROOT. Their networks have random weights."""

import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ar_sdk
from ar_sdk.adapters import base
from ar_sdk.adapters.pytracking import patch
from tests.conftest import ROOT, bgr, example, loose, mean_iou, write_boxes, write_frames, write_video

QUICK = """
from pytracking.parameter.{name}.{file} import parameters as original

def parameters():
    params = original()
    params.augmentation, params.init_CG_iter, params.init_GN_iter = {{"fliplr": True}}, 10, 2
    return params
"""
PARAMETERS = {"dimp": "dimp50", "atom": "default", "eco": "default"}


def save_as_published(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)


def host_root(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} does not name a clone of the host")
    return Path(os.environ[variable])


def test_a_missing_host_is_given_its_real_source(tmp_path, cli):
    with pytest.raises(ImportError, match=r"github\.com/visionml/pytracking"):
        patch(tmp_path)
    assert "unrelated" in cli("pytracking", "install", tmp_path)[1]


def test_install_can_be_undone_and_touches_nothing_else(tmp_path, cli):
    for folder in ("ltr", "pytracking/tracker/dimp", "pytracking/parameter/dimp"):
        (tmp_path / folder).mkdir(parents=True)
    before = set(tmp_path.rglob("*"))
    assert [cli("pytracking", action, tmp_path)[0] for action in ("install", "install", "uninstall")] == [0] * 3
    assert set(tmp_path.rglob("*")) == before
    (own := tmp_path / "pytracking/tracker/ar_dimp/__init__.py").parent.mkdir()
    own.write_text("mine")
    assert [cli("pytracking", action, tmp_path)[0] for action in ("install", "uninstall")] == [1, 1]
    assert own.read_text() == "mine"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of pytracking, with checkpoints as its trainer saves them, and quicker parameter files."""
    from safetensors.torch import load_file

    from ar_sdk.models.hub import download

    root = tmp_path_factory.mktemp("hosts") / "pytracking"
    shutil.copytree(host_root("PYTRACKING_ROOT"), root, ignore=shutil.ignore_patterns(".git", "local.py", "networks"))
    patch(root)
    from ltr.models.backbone import resnet18_vggmconv1
    from ltr.models.bbreg.atom import atom_resnet18
    from ltr.models.tracking.dimpnet import dimpnet18

    torch.manual_seed(0)
    (networks := root / "pytracking/networks").mkdir()
    imagenet = load_file(download("timm/resnet18.tv_in1k") / "model.safetensors")
    dimp = dimpnet18(
        filter_size=4, backbone_pretrained=False, optim_init_step=0.9, optim_init_reg=0.1, init_gauss_sigma=0.9
    )
    for name, network in (("dimp50.pth", dimp), ("atom_default.pth", atom_resnet18(backbone_pretrained=False))):
        network.feature_extractor.load_state_dict(imagenet)
        save_as_published({"net": network.state_dict(), "constructor": network.constructor}, networks / name)
    (eco := networks / "resnet18_vggmconv1/resnet18_vggmconv1.pth").parent.mkdir()
    save_as_published(resnet18_vggmconv1(["layer3"]).state_dict() | imagenet, eco)
    for name, file in PARAMETERS.items():
        (root / f"pytracking/parameter/{name}/quick.py").write_text(QUICK.format(name=name, file=file))
    return root


@pytest.mark.parametrize("name", PARAMETERS)
def test_pytrackings_next_search_is_centred_on_the_refined_box(clone, shots, name, monkeypatch):
    from pytracking.evaluation import Tracker
    from pytracking.features import extractor, preprocessing

    runner = Tracker(name, "quick")
    tracker, searches, sample = (
        ar_sdk.wrap(runner.create_tracker(runner.get_parameters())),
        [],
        preprocessing.sample_patch,
    )

    def spy(image, position, size, *rest, **named):
        searches.append((position.tolist(), float(size.prod().sqrt())))
        return sample(image, position, size, *rest, **named)

    for module in (preprocessing, extractor):
        monkeypatch.setattr(module, "sample_patch", spy)
    tracker.initialize(shots[0].pixels, {"init_bbox": list(shots[0].box)})
    box = ar_sdk.Box(*tracker.track(shots[2].pixels)["target_bbox"])
    assert box.iou(shots[2].box) > 0.85 and box != tracker.last.coarse
    searches.clear()
    tracker.track(shots[4].pixels)
    (row, column), side = searches[len(searches) // 2]
    assert (column + 0.5, row + 0.5) == pytest.approx(box.centre, abs=0.51)  # ATOM and ECO round it
    scale = np.sqrt(box.w * box.h / float(tracker.base_target_sz.prod()))
    assert side == pytest.approx(scale * float(tracker.img_sample_sz.prod().sqrt()), rel=1e-3)

    tracker.host.max_scale_factor = tracker.host.min_scale_factor = limit = 0.5 * scale * torch.ones(())
    tracker._write(None, box)
    assert tracker.target_scale == pytest.approx(float(limit))


def test_a_lost_dimp_gets_no_feedback(clone, shots):
    from pytracking.evaluation import Tracker

    runner = Tracker("dimp", "quick")
    tracker = ar_sdk.wrap(runner.create_tracker(runner.get_parameters()))
    tracker.initialize(shots[0].pixels, {"init_bbox": list(shots[0].box), "object_ids": [1]})
    tracker.params.target_not_found_threshold, position = 99, tracker.pos.clone()
    tracker.track(shots[3].pixels)
    assert tracker.last.verdict.score > base.SURE and torch.equal(tracker.pos, position)
    tracker.params.output_not_found_box = True
    assert tracker.track(shots[4].pixels)["target_bbox"] == [-1] * 4


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_pytracking_examples(clone, tmp_path, monkeypatch, capsys, shots, name):
    lines = example(
        f"{name}_tracker.py", monkeypatch, capsys, write_video(tmp_path / "in.mp4", shots[:3]), *shots[0].box
    )
    assert mean_iou(np.loadtxt(lines, delimiter=","), shots[1:3]) > 0.8


class Correlation(torch.nn.Module):
    """Stands in for KYS's compiled dependency, with its shapes: (batch, shifts, shifts, rows, columns)."""

    def __init__(self, kernel, shifts, *_):
        super().__init__()
        self.shifts = shifts

    def forward(self, one, other):
        shifted = torch.nn.functional.unfold(other, self.shifts, padding=self.shifts // 2)
        return (one[:, :, None, None] * shifted.view(*one.shape[:2], self.shifts, self.shifts, *one.shape[2:])).sum(1)


HEAD = {"final_conv": True, "clf_feat_blocks": 0, "out_feature_dim": 512}
MASKS = HEAD | {"filter_size": 3, "num_filters": 16, "label_encoder_dims": (16, 32, 64), "use_bn_in_label_enc": False}
TOMP = {"filter_size": 1, "head_feat_blocks": 0, "final_conv": True, "out_feature_dim": 256, "num_encoder_layers": 1}
TAMOS = {"feature_sz": (36, 24), "head_layer": ["layer2", "layer3"], "num_tokens": 10, "box_enc": "ltrb_token"}
TAMOS |= {f"fpn_head_{head}_output_mode": ["low", "high", "trafo"] for head in ("cls", "bbreg")}
NETWORKS = {
    "super_dimp_simple.pth.tar": ("tracking.dimpnet:dimpnet50_simple", HEAD | {"filter_size": 4}),
    "keep_track.pth.tar": (
        "target_candidate_matching.target_candidate_matching:target_candidate_matching_net_resnet50",
        {},
    ),
    "kys.pth": ("tracking.kysnet:kysnet_res50", {"train_feature_extractor": False, "train_iounet": False}),
    "tomp50.pth.tar": ("tracking.tompnet:tompnet50", TOMP | {"feature_sz": 18}),
    "tamos_resnet50.pth.tar": ("tracking.tamosnet:tamosnet_resnet50", TOMP | TAMOS),
    "lwl_boxinit.pth": ("lwl.lwl_box_net:steepest_descent_resnet50", MASKS | {"box_label_encoder_dims": (64, 64)}),
    "rts50.pth": (
        "rts.rts_net:steepest_descent_resnet50_with_clf_encoder",
        MASKS | {"clf_filter_size": 4, "clf_with_extractor": True, "clf_enc_input": "sc"},
    ),
}
OTHERS = {
    "dimp_simple": "super_dimp_simple",
    "keep_track": "default_fast",
    "kys": "default",
    "lwl": "lwl_boxinit",
    "rts": "rts50",
    "tamos": "tamos_resnet50",
    "tomp": "tomp50",
}


@pytest.fixture
def build(clone, monkeypatch):
    """Makes one of OTHERS, with networks that are built when it asks for their files."""
    from pytracking.evaluation import Tracker
    from pytracking.features import net_wrappers

    def network(file, **_):
        if file == "sta.pth.tar":  # RTS runs this one only when it starts without a mask
            return torch.nn.Identity()
        name, settings = NETWORKS[file]
        torch.manual_seed(0)
        built = pkgutil.resolve_name(f"ltr.models.{name}")(**settings, backbone_pretrained=False)
        for layer, weights in built.named_parameters():
            if layer.endswith("bn3.weight"):  # or a random ResNet's features overflow
                weights.data.zero_()
        return built

    def make(name):
        runner = Tracker(name, OTHERS[name])
        params = runner.get_parameters()
        params.use_augmentation = params.clf_use_augmentation = False
        params.net_opt_iter = params.clf_net_opt_iter = 1
        return runner.create_tracker(params)

    monkeypatch.setitem(
        sys.modules, "spatial_correlation_sampler", SimpleNamespace(SpatialCorrelationSampler=Correlation)
    )
    monkeypatch.setattr(net_wrappers, "load_network", network)
    return make


def test_every_tracker_of_pytrackings_is_tested(clone):
    found = {path.parent.name for path in clone.glob("pytracking/tracker/*/__init__.py")}
    assert {name for name in found if not name.startswith("ar_")} == {"base", *PARAMETERS, *OTHERS}


def reporting(host, boxes, flag="normal"):
    """Random networks cannot track. The host's own code runs, and then these stand for what it found."""

    class Reporting(type(host)):
        def localize_target(self, *arguments):
            return tuple(flag if isinstance(value, str) else value for value in super().localize_target(*arguments))

        def track(self, image, info=None):
            outputs = super().track(image, info)
            self.debug_info.update({key: flag for key in self.debug_info if key.startswith("flag")})
            return {**outputs, "target_bbox": boxes, "object_presence_score": 1}

    host.__class__ = Reporting
    return host


@pytest.mark.parametrize("name", ["dimp_simple", "keep_track", "kys", "tamos", "tomp"])
def test_pytrackings_other_trackers_are_fed_back(build, shots, name):
    tracker = ar_sdk.wrap(reporting(build(name), list(loose(shots[1].box))))
    tracker.start(shots[0].pixels, shots[0].box)
    for _ in range(2):
        box = tracker.advance(shots[1].pixels).box
    position, size = (value[1] if name == "tamos" else value for value in (tracker.pos, tracker.target_sz))
    assert box.iou(shots[1].box) > 0.8 and (position + 0.5).tolist() == pytest.approx(box.centre[::-1])
    assert size.tolist() == pytest.approx([box.h, box.w])


@pytest.mark.parametrize("name", ["tamos", "tomp"])
def test_an_uncertain_transformer_gets_no_feedback(build, shots, name, monkeypatch):
    tracker = ar_sdk.wrap(reporting(build(name), list(loose(shots[1].box)), "uncertain"))
    monkeypatch.setattr(type(tracker), "_write", lambda *_: pytest.fail("the box was fed back"))
    tracker.start(shots[0].pixels, shots[0].box)
    assert tracker.advance(shots[1].pixels).box.iou(shots[1].box) > 0.8


def test_tamos_follows_many_objects_under_their_own_ids(build, shots):
    corner = [600.0, 50.0, 80.0, 80.0]
    tracker = ar_sdk.wrap(reporting(build("tamos"), {"7": corner, "3": list(loose(shots[1].box))}))
    ids, boxes = ["7", "3"], {"7": corner, "3": list(shots[0].box)}
    tracker.initialize(shots[0].pixels, {"init_bbox": boxes, "object_ids": ids, "init_object_ids": ids})
    box = ar_sdk.Box(*tracker.track(shots[1].pixels)["target_bbox"]["3"])
    assert box.iou(shots[1].box) > 0.8 and tracker.target_sz[2].tolist() == pytest.approx([box.h, box.w])


@pytest.mark.parametrize("name", ["lwl", "rts"])
def test_pytrackings_segmenting_trackers_say_once_that_they_take_no_feedback(build, shots, name):
    tracker = ar_sdk.wrap(reporting(build(name), list(loose(shots[1].box))))
    start = {"init_bbox": list(shots[0].box), "init_mask": shots[0].mask.astype(np.uint8)}
    with pytest.warns(UserWarning, match="no feedback") as said:
        tracker.initialize(shots[0].pixels, start)
        boxes = [tracker.advance(shots[1].pixels).box for _ in range(2)]
    assert mean_iou(boxes, [shots[1]] * 2) > 0.8 and sum("no feedback" in str(each.message) for each in said) == 1


EXPERIMENT = """
from pathlib import Path
from pytracking.evaluation import trackerlist
from pytracking.evaluation.data import Sequence

def two_objects():
    frames = sorted(map(str, Path({folder!r}).glob("*.jpg")))
    start = {{0: {{"object_ids": ["1", "2"], "bbox": {{"1": {box}, "2": [600, 50, 80, 80]}}}}}}
    both = Sequence("both", frames, "ours", None, init_data=start, object_ids=["1", "2"], multiobj_mode=True)
    return trackerlist("dimp", "quick"), [both]
"""
HEADLESS_VIDEO = """
import cv2
for name in ("namedWindow", "resizeWindow", "setMouseCallback", "imshow", "destroyAllWindows"):
    setattr(cv2, name, lambda *_: 0)
keys = iter([ord(" ")])  # the video starts paused
cv2.waitKey = lambda _: next(keys, -1)
from pytracking.run_video import main
main()
"""


def test_the_drop_in_runs_through_pytrackings_own_scripts(clone, tmp_path, cli, shots):
    package, box, shots = clone / "pytracking", list(shots[0].box), shots[:5]
    folder = write_frames(tmp_path / "val/GOT-10k_Val_000001", shots)
    write_boxes(folder / "groundtruth.txt", [shot.box for shot in shots])
    (tmp_path / "val/list.txt").write_text(folder.name)
    settings = (
        "from pytracking.evaluation.environment import EnvSettings\ndef local_env_settings():\n    s = EnvSettings()\n"
    )
    (package / "evaluation/local.py").write_text(f"{settings}    s.got10k_path = {str(tmp_path)!r}\n    return s\n")
    (package / "experiments/ours.py").write_text(EXPERIMENT.format(folder=str(folder), box=box))
    (tmp_path / "video.py").write_text(HEADLESS_VIDEO)
    assert cli("pytracking", "install", clone)[0] == 0
    video = write_video(tmp_path / "in.mp4", shots)
    for words in (
        (clone, "run_tracker.py", "dimp", "quick", "--dataset_name", "got10k_val"),
        (clone, "run_tracker.py", "ar_dimp", "quick", "--dataset_name", "got10k_val", "--threads", 1),
        ("--refine", clone, "run_experiment.py", "ours", "two_objects", "--threads", 1),
        (clone, tmp_path / "video.py", "ar_eco", "quick", video, "--optional_box", *box, "--save_results"),
    ):
        assert cli("pytracking", "run", *words)[0] == 0
    results = {
        str(path.relative_to(package / "tracking_results")): path for path in package.glob("tracking_results/*/*/*")
    }
    alone = mean_iou(np.loadtxt(results[f"dimp/quick/{folder.name}.txt"]), shots)
    for name in (f"ar_dimp/quick/{folder.name}.txt", "ar_dimp/quick/both_1.txt", "ar_eco/quick/video_in_1.txt"):
        assert mean_iou(np.loadtxt(results[name])[-len(shots) :], shots) > max(alone, 0.85)
    assert np.loadtxt(results["ar_dimp/quick/both_2.txt"])[-1, 0] > 500


def pysot_model(experiment, monkeypatch):
    monkeypatch.syspath_prepend(host_root("PYSOT_ROOT"))
    from pysot.core.config import cfg
    from pysot.models.model_builder import ModelBuilder

    cfg.RPN.KWARGS.clear()  # the configuration is global, and two experiments' settings cannot be merged
    cfg.BACKBONE.KWARGS.clear()
    cfg.ADJUST.KWARGS.clear()
    cfg.merge_from_file(host_root("PYSOT_ROOT") / "experiments" / experiment / "config.yaml")
    cfg.CUDA = False
    torch.manual_seed(0)
    model = ModelBuilder()
    model.eval().requires_grad_(False)
    for name, weights in model.rpn_head.named_parameters():  # random heads overflow; these keep the box near its place
        if ".head.3." in name:
            weights.zero_()
    return model


@pytest.mark.parametrize("experiment", ["siamrpn_r50_l234_dwxcorr", "siammask_r50_l3"])
def test_pysots_next_search_is_centred_on_the_refined_box(shots, monkeypatch, experiment):
    model = pysot_model(experiment, monkeypatch)
    from pysot.tracker.tracker_builder import build_tracker

    tracker, centres = ar_sdk.wrap(host := build_tracker(model)), []
    sample = host.get_subwindow
    host.get_subwindow = lambda image, centre, *rest: centres.append(tuple(centre)) or sample(image, centre, *rest)
    tracker.init(bgr(shots[0]), list(shots[0].box))
    outputs = tracker.track(bgr(shots[1]))
    assert outputs.keys() == {"bbox", "best_score"} | ({"mask", "polygon"} if "mask" in experiment else set())
    box = ar_sdk.Box(*outputs["bbox"])
    assert box.iou(shots[1].box) > 0.85 and tuple(host.size) == box[2:]
    tracker.track(bgr(shots[2]))
    assert centres[-1] == pytest.approx(box.centre)


def test_the_siamrpn_example(tmp_path, monkeypatch, shots):
    save_as_published(pysot_model("siamrpn_r50_l234_dwxcorr", monkeypatch).state_dict(), tmp_path / "model.pth")
    words = write_video(tmp_path / "in.mp4", shots[:2]), *shots[0].box, tmp_path / "model.pth"
    # pysot's configuration is global, so the example gets a process of its own.
    line = subprocess.check_output([sys.executable, ROOT / "examples/siamrpn_tracker.py", *map(str, words)], text=True)
    assert mean_iou([np.array(line.split(","), float)], shots[1:2]) > 0.8
