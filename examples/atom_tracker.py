"""pytracking's ATOM, refined. It needs PYTRACKING_ROOT, and ATOM's weights in that clone's networks folder.

python examples/atom_tracker.py VIDEO X Y W H
"""

import sys

import cv2

import ar_sdk
from ar_sdk.adapters.pytracking import patch

patch()

from pytracking.evaluation import Tracker  # noqa: E402

runner = Tracker("atom", "default")
tracker = ar_sdk.wrap(runner.create_tracker(runner.get_parameters()))

video = cv2.VideoCapture(sys.argv[1])
tracker.initialize(cv2.cvtColor(video.read()[1], cv2.COLOR_BGR2RGB), {"init_bbox": list(map(float, sys.argv[2:6]))})
while (frame := video.read()[1]) is not None:
    print(*tracker.track(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))["target_bbox"], sep=",")
