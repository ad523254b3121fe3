"""Refines boxes with only ONNX Runtime, numpy and OpenCV. Run `ar-sdk export` first, to write ar-sdk.onnx.

python examples/onnx_only.py VIDEO X Y W H
"""

import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import cv2
import numpy as np
import onnxruntime


class OnnxRefiner:
    """Frames are uint8 RGB. It gives the network's raw box: there is no guard."""

    def __init__(self, path, first_frame, box):
        self.session = onnxruntime.InferenceSession(path)
        crops, reference = self.session.get_inputs()
        self.size, self.reference = crops.shape[1], np.zeros((1, *reference.shape[1:]), np.float32)
        self.reference = self.run("as_reference", first_frame, box)

    def run(self, output, frame, box):
        x, y, w, h = box
        across, down = 2 * w / self.size, 2 * h / self.size  # the window is twice the box
        matrix = np.array([[across, 0, x - w / 2 + across / 2 - 0.5], [0, down, y - h / 2 + down / 2 - 0.5]])
        crop = cv2.warpAffine(frame, matrix, (self.size, self.size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        return self.session.run([output], {"crops": crop[None], "reference": self.reference})[0]

    def refine(self, frame, box):
        x, y, w, h = box
        left, top, right, bottom = self.run("boxes", frame, box)[0].tolist()
        return x + (2 * left - 0.5) * w, y + (2 * top - 0.5) * h, 2 * w * (right - left), 2 * h * (bottom - top)


if __name__ == "__main__":
    video, box = cv2.VideoCapture(sys.argv[1]), tuple(map(float, sys.argv[2:6]))
    refiner = OnnxRefiner("ar-sdk.onnx", cv2.cvtColor(video.read()[1], cv2.COLOR_BGR2RGB), box)
    while (frame := video.read()[1]) is not None:
        box = refiner.refine(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), box)
        print(*(f"{value:.1f}" for value in box), sep=",")
