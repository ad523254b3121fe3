"""One object's appearance model, and the weighted samples that it is learned from."""

import torch
from torch import Tensor

from ar_sdk.networks.appearance import appearance_scores, fit_appearance, gauss_newton_step

RATE = 0.1
"""Eta: each sample weighs 1 / (1 - RATE) times the one before."""
CAPACITY = 24
INTERVAL = 8
"""Without verification the model is updated once in this many frames."""


class AppearanceMemory:
    """Starts from features (K, C, H, W) and labels (K, H, W) of the augmented first mask, which it never forgets."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.features, self.labels, self._first = features, labels, len(features)
        self.weights = features.new_full((self._first,), 1 / self._first)
        self.filters = fit_appearance(features[None], labels[None], self.weights[None])
        self._latest, self._waited = RATE, 0

    def scores(self, features: Tensor) -> Tensor:
        """(1, H, W) for features (1, C, H, W)."""
        return appearance_scores(self.filters, features[None])[0]

    def add(self, features: Tensor, labels: Tensor, verified: bool) -> None:
        """Store one sample, in place of the lightest once the memory is full, and update the model if that is due."""
        self._latest /= 1 - RATE
        keep = torch.arange(len(self.weights), device=features.device)
        if len(keep) == CAPACITY:
            keep = keep[keep != self._first + self.weights[self._first :].argmin()]
        self.features, self.labels = torch.cat([self.features[keep], features]), torch.cat([self.labels[keep], labels])
        weights = torch.cat([self.weights[keep], features.new_tensor([self._latest * (2 if verified else 1)])])
        total = float(weights.sum())
        self.weights, self._latest = weights / total, self._latest / total
        self._waited += 1
        if verified or self._waited == INTERVAL:
            samples = self.features[None], self.labels[None], self.weights[None]
            self.filters, self._waited = gauss_newton_step(self.filters, *samples, 8), 0
