"""The one place that imports ONNX Runtime, whose builds report usage to Microsoft unless they are told not to."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library loads

import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the caller had loaded it already

__all__ = ["onnxruntime"]
