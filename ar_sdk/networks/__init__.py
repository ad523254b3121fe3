"""The torch networks. They hold weights and no object's state.

Inside them a box is left, top, right, bottom as fractions of the crop, and a crop is uint8 RGB of shape (B, H, W, 3).
"""
