"""The ViT backbone of ViTPose, HMR2 and WiLoR. docs/reference/vit.md describes it."""

from .backbone import Backbone
from .files import build

__all__ = ["Backbone", "build"]
