"""An Ultralytics model that detects on every tenth frame. It needs `ultralytics`.

python examples/ultralytics_track.py VIDEO yolo26n.pt
"""

import sys

from ultralytics import YOLO

import ar_sdk

model = ar_sdk.wrap(YOLO(sys.argv[2]))

for index, result in enumerate(model.track(sys.argv[1], stream=True, detect_every=10, verbose=False)):
    if result.boxes.is_track:
        for track_id, corners in zip(result.boxes.id.tolist(), result.boxes.xyxy.tolist(), strict=True):
            print(index, int(track_id), *corners, sep=",")
