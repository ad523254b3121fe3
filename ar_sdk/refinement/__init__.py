"""The refiners, and the guard that decides which box they return."""
