import copy
import json
import shlex
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from ar_sdk import Box, Refiner
from ar_sdk.datasets import synthetic
from ar_sdk.io.images import read_image
from ar_sdk.io.masks import read_labels
from ar_sdk.models.config import Config
from ar_sdk.models.weight_files import find_weights
from ar_sdk.networks.alpha_refine import build
from ar_sdk.networks.storage import load_network, save_network
from ar_sdk.training import losses, optimiser, trainer
from ar_sdk.training.augment import bounds, cut_out, roughly
from ar_sdk.training.batches import Batches
from ar_sdk.training.compression import round_kernels
from ar_sdk.training.datasets import hold_out, read_tracks
from ar_sdk.training.replay import Replay
from tests.conftest import lasot, write_boxes, write_frames, write_video, youtube_vos

TINY = shlex.split("--init random --crop 64 --width 16 --objects 4 --workers 0 --validation-batches 2")


def saliency(root, shots):
    write_frames(root / "DUTS-TR-Image", shots)
    (root / "DUTS-TR-Mask").mkdir()
    for index, shot in enumerate(shots):
        Image.fromarray(shot.mask).save(root / f"DUTS-TR-Mask/{index:05d}.png")


def write_xml(folder, shots, origin, extra=""):
    folder.mkdir(parents=True)
    for index, shot in enumerate(shots):
        values = np.add(shot.box.corners, [origin, origin, origin - 1, origin - 1])
        box = "".join(f"<{n}>{v}</{n}>" for n, v in zip(("xmin", "ymin", "xmax", "ymax"), values, strict=True))
        (folder / f"{index:05d}.xml").write_text(
            f"<annotation><object>{extra}<bndbox>{box}</bndbox></object></annotation>"
        )


def voc(root, shots):
    write_frames(root / "JPEGImages", shots)
    write_xml(root / "Annotations", shots, 1)


def imagenet_vid(root, shots):
    write_frames(root / "Data/VID/train/a", shots, "{:05d}.JPEG")
    write_xml(root / "Annotations/VID/train/a", shots, 0, "<trackid>0</trackid>")


def coco(root, shots):
    write_frames(root / "train2017", shots)
    outlines = [cv2.findContours(shot.mask.astype(np.uint8), 0, 2)[0][0].ravel() + 0.5 for shot in shots]
    objects = [{"image_id": i, "bbox": s.box, "segmentation": [outlines[i].tolist()]} for i, s in enumerate(shots)]
    images = [{"id": index, "file_name": f"{index:05d}.jpg"} for index in range(len(shots))]
    (root / "annotations").mkdir()
    (root / "annotations/instances_train2017.json").write_text(json.dumps({"images": images, "annotations": objects}))


def got10k(root, shots):
    write_boxes(
        write_frames(root / "train/a", [*shots, shots[0]]) / "groundtruth.txt", [s.box for s in [*shots, shots[0]]]
    )
    (root / "train/a/absence.label").write_text("0\n" * len(shots) + "1\n")


@pytest.mark.parametrize("write", [saliency, voc, imagenet_vid, coco, got10k, lasot, youtube_vos])
def test_each_layout_gives_the_true_boxes(tmp_path, shots, write):
    write(tmp_path, shots[:3])
    tracks = read_tracks(tmp_path)
    assert len(tracks) == (3 if write in (saliency, voc, coco) else 1)
    for annotation, shot in zip((each for track in tracks for each in track.annotations), shots[:3], strict=True):
        cutout = cut_out(annotation, 1e4)
        left, top, right, bottom = bounds(cutout.outline).round().astype(int)
        x, y, w, h = map(int, shot.box)
        assert (right - left, bottom - top) == (w, h)
        assert np.array_equal(cutout.image[top:bottom, left:right], read_image(annotation.image)[y : y + h, x : x + w])


def test_an_unknown_layout_is_shown_the_known_ones(tmp_path, cli):
    status, printed = cli("train", tmp_path, "--out", tmp_path / "run")
    assert status == 1 and "YouTube-VOS" in printed


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    saliency(root := tmp_path_factory.mktemp("data"), list(synthetic.clip(90))[::3])
    return root


@pytest.mark.parametrize("design", ["fast", "paper"])
def test_batches_are_seeded_and_their_boxes_hug_their_masks(data, design, monkeypatch):
    for name, share in {
        "batches.ROUGH": 0,
        "scenes.AMODAL": 0,
        "batches.OVERFLOWS": 0.3,
        "scenes.OCCLUDERS": 0.3,
        "scenes.BARS": 0.3,
    }.items():
        monkeypatch.setattr(f"ar_sdk.training.{name}", share)
    train, held = hold_out(read_tracks(data))
    assert held and not {track.scene for track in train} & {track.scene for track in held}
    batches = Batches([train], [1], Config(design), 16, seed=0)
    batch = batches[3]
    assert torch.equal(batch.crops, batches[3].crops) and not torch.equal(batch.crops, batches[4].crops)
    rows = batch.masked & batch.present
    for mask, box in zip(batch.masks[rows].numpy(), batch.boxes[rows] * 128, strict=True):
        x, y, w, h = cv2.boundingRect((mask > 100).astype(np.uint8))
        slack = np.subtract([x, y, x + w, y + h], box.tolist()) * [1, 1, -1, -1]
        cut = box.min() == 0 or box.max() == 128  # then the object's furthest point may lie outside the crop
        assert slack.min() > -4 and (cut or slack.max() < 4)


def test_rough_boxes_stray_both_ways_but_stay_near_the_object(data):
    cutout, rng = cut_out(read_tracks(data)[0].annotations[0], 1e4), np.random.default_rng(0)
    true = bounds(cutout.outline)
    errors = np.array([bounds(roughly([cutout], rng)[0].outline) - true for _ in range(200)]) / np.tile(
        true[2:] - true[:2], 2
    )
    assert np.abs(errors).max() < 0.201 and (errors.min(0) < -0.1).all() and (errors.max(0) > 0.1).all()


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    config = Config(crop=64, width=16, selector=True, segmenter=True)
    recipe = trainer.Recipe({data: 1}, 5, 2, 2, objects=2, start="random", workers=0, device="cpu")
    whole = trainer.Trainer(config, recipe, tmp_path / "whole").train().state_dict()
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    save = trainer.Trainer._save

    def save_and_die(self):
        save(self)
        if self.step in (2, 5, 6):
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer.Trainer, "_save", save_and_die)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            trainer.Trainer(config, recipe, tmp_path / "killed").train()
    resumed = trainer.Trainer(config, recipe, tmp_path / "killed").train().state_dict()
    assert all(torch.equal(tensor, resumed[name]) for name, tensor in whole.items())
    with pytest.raises(ValueError, match="another folder"):
        trainer.Trainer(Config(), recipe, tmp_path / "killed")


def test_a_checkpoint_from_plain_adamw_resumes_whole(data, tmp_path):
    config = Config(crop=64, width=16)
    recipe = trainer.Recipe({data: 1}, 2, objects=2, start="random", workers=0, device="cpu")
    old = trainer.Trainer(config, recipe, tmp_path)
    for group in old.optimiser.param_groups:
        group["orthogonal"] = False  # as 0.1.0 trained
    old.train()
    new = trainer.Trainer(config, replace(recipe, steps=3), tmp_path)
    torch.testing.assert_close(new.optimiser.state_dict()["state"], old.optimiser.state_dict()["state"])
    torch.testing.assert_close(new.network.state_dict(), old.network.state_dict())
    new.train()
    assert new.step == 3 and not torch.equal(new.network.merge[0].weight, old.network.merge[0].weight)


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (64, 8, 1, 1), (4, 32)])
def test_an_orthogonal_step_descends_about_equally_in_every_direction(shape):
    kernel = torch.zeros(shape, requires_grad=True)
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    gradient[:, 0] *= 20
    kernel.grad = gradient.clone()
    optimiser.step(torch.optim.AdamW([{"params": [kernel], "orthogonal": True}], lr=1.0), torch.float32)
    values = torch.linalg.svdvals(kernel.detach().flatten(1))
    assert values.max() < 2 * values.min() and (kernel * gradient).sum() < 0
    assert kernel.detach().square().mean().sqrt() == pytest.approx(0.2, rel=0.3)


def test_training_under_torchrun_learns(data, tmp_path, shots):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    command = ["-m", "ar_sdk", "train", data, "--out", tmp_path, *TINY, "--steps", "90", "--rate", "0.005"]
    options = shlex.split("--backbone resnet16-thin --segmenter-steps 2 --device cpu")
    subprocess.run([*torchrun, *command, *options], check=True, cwd=tmp_path)
    figures = json.loads((tmp_path / "held-out.json").read_text())
    assert figures["corner"] > figures["coarse"] + 0.03
    assert Refiner(tmp_path / "model.safetensors", guard=False).refine(*shots[0][:2]).iou(shots[0].box) > 0.6


def test_a_pruned_network_starts_near_the_wide_one_and_resumes_thin(data, tmp_path):
    config, wide = Config(backbone="resnet16-thin", crop=64, width=16), tmp_path / "wide.safetensors"
    torch.manual_seed(1)
    save_network(build(replace(config, backbone="resnet16")), wide)
    recipe = trainer.Recipe({data: 1}, 2, objects=8, start=str(wide), workers=0, device="cpu")
    run = trainer.Trainer(config, recipe, tmp_path)
    crops, taught = run.batches[99].crops, copy.deepcopy(run.teacher.state_dict())
    thin, true = (network.eval().backbone(crops)[-1] for network in (run.network, run.teacher))
    assert (thin - true).norm() < 0.2 * true.norm()
    assert trainer.inherited(config, tmp_path, str(wide)).backbone == "resnet16"
    run.train()
    torch.testing.assert_close(run.teacher.state_dict(), taught)
    assert trainer.inherited(config, tmp_path, str(wide)).backbone == "resnet16-thin"


def test_fine_tuning_takes_the_packaged_backbone(data, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("ar_sdk.training.quantise.quantise", lambda *_: None)
    quick = shlex.split("--steps 1 --no-segmenter --objects 2 --workers 0 --validation-batches 0")
    assert cli("train", data, "--out", tmp_path, "--init", "fast", *quick)[0] == 0
    assert load_network(tmp_path / "model.safetensors").config == load_network(find_weights("fast")).config.trunk


@torch.no_grad()
def test_rounded_kernels_lie_on_their_grid_and_beat_plain_rounding(shots):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(3, 8, 5)
    fitted, unseen = (torch.tensor(shots[i].pixels[150:300]).permute(2, 0, 1)[None] / 255 for i in (0, 20))
    plain, rounded = copy.deepcopy(conv), copy.deepcopy(conv)
    step = conv.weight.abs().amax((1, 2, 3), keepdim=True) / 64
    plain.weight.copy_((conv.weight / step).round() * step)
    round_kernels(rounded, [fitted], 64)
    steps = rounded.weight / step
    torch.testing.assert_close(steps, steps.round(), atol=1e-3, rtol=0)
    assert steps.abs().amax((1, 2, 3)).tolist() == pytest.approx([64] * 8)
    assert (rounded(unseen) - conv(unseen)).norm() < 0.5 * (plain(unseen) - conv(unseen)).norm()


def test_the_paper_design_trains_both_phases(data, tmp_path, cli, shots):
    status, printed = cli(
        "train", data, "--out", tmp_path, "--config", "paper", *TINY, "--steps", 2, "--selector-steps", 2
    )
    assert status == 0 and "phase 2" in printed and "selector" in printed
    assert Refiner(tmp_path / "model.safetensors", guard=False).predict(*shots[0][:2]).branch in (
        "box",
        "corner",
        "mask",
    )


def test_label_writes_trainable_data_and_resumes(shared, tmp_path, cli):
    clips = shared / "clips/davis"
    files = sorted((clips / "JPEGImages/480p/dog").iterdir())[:4]
    video = write_video(
        tmp_path / "dog.mp4", [synthetic.Shot(np.asarray(Image.open(file)), None, None) for file in files]
    )
    command = "label", video, "--out", tmp_path / "data", "--stride", 2, "--frames", 2, "--objects", 1
    assert cli(*command)[0] == 0
    (track,) = read_tracks(tmp_path / "data")
    found, true = read_labels(track.annotations[1].mask) > 0, read_labels(clips / "Annotations/480p/dog/00002.png") > 0
    assert (found & true).sum() / (found | true).sum() > 0.85
    written = track.annotations[1].mask.stat().st_mtime_ns
    assert cli(*command)[0] == 0 and track.annotations[1].mask.stat().st_mtime_ns == written


def test_label_takes_pairs_and_drops_an_object_that_a_cut_loses(shared, tmp_path, cli):
    images, masks = (shared / "clips/davis" / part / "480p" for part in ("JPEGImages", "Annotations"))
    (tmp_path / "pairs").mkdir()
    for name, second in {"kept": "dog/00006.jpg", "cut": "car-shadow/00000.jpg"}.items():
        pair = np.hstack([read_image(images / "dog/00000.jpg"), read_image(images / second)])
        Image.fromarray(pair).save(tmp_path / f"pairs/{name}.jpg")
    assert (
        cli("label", tmp_path / "pairs", "--pairs", "--out", tmp_path / "data", "--size", 448, "--objects", 1)[0] == 0
    )
    tracks = read_tracks(tmp_path / "data")
    true = Box(*cv2.boundingRect((read_labels(masks / "dog/00006.png") > 0).view(np.uint8)))
    assert {track.scene for track in tracks} == {"kept"}
    assert max(track.annotations[1].box.iou(true) for track in tracks) > 0.85


def test_label_tightens_loose_boxes(tmp_path, cli, shots):
    write_boxes(
        write_frames(tmp_path / "in/fish", shots[:2]) / "groundtruth.txt", [s.box.scaled(1.25) for s in shots[:2]]
    )
    assert cli("label", tmp_path / "in", "--boxes", "--out", tmp_path / "data", "--size", 448, "--stride", 1)[0] == 0
    (track,) = read_tracks(tmp_path / "data")
    assert track.annotations[1].box[2:] == pytest.approx(shots[1].box[2:], rel=0.1)


def test_replayed_batches_keep_their_boxes_and_templates(data):
    batches, replay = Batches([read_tracks(data)], [1], Config(crop=64), 4, seed=0), Replay(3, seed=0)
    batch, size = batches[0], len(batches[0].crops)
    joined = replay(batch)
    assert torch.equal(joined.crops[size : 2 * size], batch.crops.flip(2)) and len(joined.crops) == 3 * size
    assert torch.equal(joined.crops[joined.recent][2 * size :], batch.crops[batch.recent].flip(2))
    assert torch.equal(joined.boxes[size : 2 * size, [0, 2]], 1 - batch.boxes[:, [2, 0]])


def test_a_grown_network_starts_where_the_old_one_was_and_learns_to_read_its_recent_template(data, tmp_path):
    old = Config(backbone="resnet16-thin", crop=64, width=16)
    torch.manual_seed(1)
    save_network(source := build(old).eval(), tmp_path / "old.safetensors")
    config = replace(old, templates=2, deviations=True, mask_width=32)
    recipe = trainer.Recipe({data: 1}, 2, objects=8, start=str(tmp_path / "old.safetensors"), workers=0, device="cpu")
    run = trainer.Trainer(config, recipe, tmp_path)
    batch = run.batches[99]

    def fused(network, batch):
        return losses.run_heads(network.eval(), batch).fused

    alone = batch._replace(recent=batch.trusted)
    assert (fused(run.network, batch) - fused(source, batch)).norm() < 0.1 * fused(source, batch).norm()
    assert torch.equal(fused(run.network, batch), fused(run.network, alone))
    run.train()
    assert not torch.equal(fused(run.network, batch), fused(run.network, alone))
