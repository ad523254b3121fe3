"""The settings that define a network. This module needs no torch, so the exported graph loads without it."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

Design = Literal["fast", "paper"]
Backbone = Literal["resnet16-thin", "resnet16", "resnet18", "resnet34", "resnet50"]
"""resnet16 is ResNet-18 without its second block. The thin one has a 5 x 5 stem, and fewer channels in each block."""
Correlation = Literal["pixel", "depthwise", "naive"]

WINDOW = 2.0
"""The searched window's sides, as a multiple of the coarse box's."""
GRID = 8
"""A template is pooled to GRID x GRID cells."""
BRANCHES = ("box", "corner", "mask")


@dataclass(frozen=True)
class Config:
    """A network's shape. It is stored in the weight file.

    `crop` is the side of the network's input in pixels, and time grows with its square. `width` is the number of
    channels between the backbone and the heads.
    """

    design: Design = "fast"
    backbone: Backbone = "resnet16"
    crop: int = 128
    width: int = 64
    correlation: Correlation = "pixel"
    non_local: bool = True
    selector: bool = False
    segmenter: bool = False  # whether it has the segmentation network that `ar-sdk segment` uses
    templates: int = 1  # 2 if a recent template stands beside the trusted one
    deviations: bool = False  # whether it learns each side's error. If not, the heat maps' spread stands in for it
    mask_width: int = 16  # channels in the fast design's mask head

    @property
    def trunk(self) -> "Config":
        """What the first phase of training settles."""
        return replace(self, selector=False, segmenter=False)

    @property
    def exportable(self) -> bool:
        """A selector branches at run time, and the other correlations are convolutions with a group for each object."""
        return not self.selector and self.correlation == "pixel"

    def __post_init__(self) -> None:
        for name, kind in (("design", Design), ("backbone", Backbone), ("correlation", Correlation)):
            if getattr(self, name) not in get_args(kind):
                raise ValueError(f"{name} is {getattr(self, name)!r}; choose one of {', '.join(get_args(kind))}")
        if self.design != "fast" and (self.segmenter or self.deviations or self.templates > 1):
            raise ValueError("only the fast design can have a segmenter, deviations or a recent template")
        if self.templates not in (1, 2):
            raise ValueError(f"templates is {self.templates!r}; choose 1 or 2")
        if self.mask_width not in range(16, 129, 16):
            raise ValueError(f"mask_width is {self.mask_width!r}; choose a multiple of 16 from 16 to 128")
        if self.crop not in range(64, 513, 32):
            raise ValueError(f"crop is {self.crop!r}; choose a multiple of 32 from 64 to 512")
        if self.width not in range(16, 513, 16):
            raise ValueError(f"width is {self.width!r}; choose a multiple of 16 from 16 to 512")


CONFIGS = {
    "fast": Config(segmenter=True, templates=2, deviations=True, mask_width=32),
    "paper": Config("paper", "resnet50", crop=256, selector=True),
}
