"""Boxes, frames, crops and results: the types that every other package speaks."""
