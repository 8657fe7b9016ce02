"""The table of cases for hg.ops. A case is an expression that both hotgraph and PyTorch can evaluate."""

from . import attention, elementwise, images, movement, products, reductions
from .table import CASES

__all__ = ["CASES", "attention", "elementwise", "images", "movement", "products", "reductions"]
