"""Measures a tracker with and without refinement, and segmentation, against ground truth."""
