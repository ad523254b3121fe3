"""Finds and segments objects with no first box (Zhou et al., 2020)."""
