"""The classes that ONNX Runtime defines in Python."""

from hotgraph.ort._binding import IOBinding
from hotgraph.ort._session import InferenceSession
from hotgraph.ort._values import OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
