"""DETR on every tenth frame, under roboflow's ByteTrack. It needs `trackers` and the `precise` extra.

python examples/roboflow_trackers.py VIDEO
"""

import sys

import cv2
import supervision as sv
from detect_people import detect_people
from trackers import ByteTrackTracker

import ar_sdk

tracker = ar_sdk.wrap(ByteTrackTracker())

video, index = cv2.VideoCapture(sys.argv[1]), 0
while (frame := video.read()[1]) is not None:
    detections = None  # the detector did not run; an empty Detections would say that it found nothing
    if index % 10 == 0 or tracker.needs_detection:
        rows = detect_people(frame)
        detections = sv.Detections(rows[:, :4], confidence=rows[:, 4], class_id=rows[:, 5].astype(int))
    tracked = tracker.update(detections, frame)
    for track_id, corners in zip(tracked.tracker_id, tracked.xyxy, strict=True):
        if track_id >= 0:
            print(index, track_id, *corners, sep=",")
    index += 1
