"""Writes networks as ONNX graphs."""
