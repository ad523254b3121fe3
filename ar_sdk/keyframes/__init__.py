"""From a few keyframes to a box on every frame."""
