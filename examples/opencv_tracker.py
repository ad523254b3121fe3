"""OpenCV's MIL, refined. CSRT and KCF work the same way, with a contrib wheel.

python examples/opencv_tracker.py VIDEO X Y W H
"""

import sys

import cv2

import ar_sdk

tracker = ar_sdk.wrap(cv2.TrackerMIL.create())

video = cv2.VideoCapture(sys.argv[1])
tracker.init(video.read()[1], list(map(float, sys.argv[2:6])))
while (frame := video.read()[1]) is not None:
    ok, box = tracker.update(frame)
    print(*box, sep=",")
