"""Tiny ONNX models for the kinds of fault that users of inference runtimes report.

`CASES[name].build()` gives the model, its feeds, and the expected outputs in the graph's order. Those come from the
plain NumPy written beside each model, never from a runtime. Some feeds are deliberately not contiguous.
"""

from . import extremes, neighbours, operators
from .table import CASES, ONE_SESSION

__all__ = ["CASES", "ONE_SESSION", "extremes", "neighbours", "operators"]
