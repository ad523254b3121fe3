"""DETR on every tenth frame, under BoxMOT's ByteTrack. It needs `boxmot` and the `precise` extra.

python examples/boxmot_tracker.py VIDEO
"""

import sys

import cv2
from boxmot import ByteTrack
from detect_people import detect_people

import ar_sdk

tracker = ar_sdk.wrap(ByteTrack())

video, index = cv2.VideoCapture(sys.argv[1]), 0
while (frame := video.read()[1]) is not None:
    detections = detect_people(frame) if index % 10 == 0 or tracker.needs_detection else None
    for *corners, track_id, _confidence, _class, _detection in tracker.update(detections, frame):
        print(index, int(track_id), *corners, sep=",")
    index += 1
