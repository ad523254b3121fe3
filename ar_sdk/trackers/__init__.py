"""Trackers of our own, which need no download."""
