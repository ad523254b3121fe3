"""pysot's SiamRPN++, refined. It needs PYSOT_ROOT, a clone of https://github.com/STVIR/pysot, and `pip install yacs`.

python examples/siamrpn_tracker.py VIDEO X Y W H MODEL.pth
"""

import os
import sys

import cv2
import torch

import ar_sdk
from ar_sdk.networks.torch_files import load_safely

if "PYSOT_ROOT" not in os.environ:
    sys.exit("Set PYSOT_ROOT to a clone of https://github.com/STVIR/pysot. PyPI's `pysot` is unrelated.")
sys.path.insert(0, os.environ["PYSOT_ROOT"])

from pysot.core.config import cfg
from pysot.models.model_builder import ModelBuilder
from pysot.tracker.tracker_builder import build_tracker

cfg.merge_from_file(f"{os.environ['PYSOT_ROOT']}/experiments/siamrpn_r50_l234_dwxcorr/config.yaml")
cfg.CUDA = torch.cuda.is_available()
model = ModelBuilder()
model.load_state_dict(load_safely(sys.argv[6]))  # torch's own safe loader refuses files as old as pysot's
tracker = ar_sdk.wrap(build_tracker(model.eval().to("cuda" if cfg.CUDA else "cpu")))

video = cv2.VideoCapture(sys.argv[1])
tracker.init(video.read()[1], list(map(float, sys.argv[2:6])))
while (frame := video.read()[1]) is not None:
    print(*tracker.track(frame)["bbox"], sep=",")
