"""Our RT-MDNet, refined. It needs no download.

python examples/rtmdnet_tracker.py VIDEO X Y W H
"""

import sys

import cv2

import ar_sdk

tracker = ar_sdk.wrap(ar_sdk.RTMDNet(color_order="bgr"))

video = cv2.VideoCapture(sys.argv[1])
tracker.initialize(video.read()[1], list(map(float, sys.argv[2:6])))
while (frame := video.read()[1]) is not None:
    print(*tracker.track(frame), sep=",")
