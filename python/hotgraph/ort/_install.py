"""Answering `import onnxruntime`."""

import importlib.metadata
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotgraph.ort._process import VERSION

_NAME = "onnxruntime"
_PACKAGE = "hotgraph.ort"


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder:
    """Some libraries take onnxruntime for missing unless `importlib.metadata` knows its version."""

    @staticmethod
    def find_spec(*arguments: object) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        if getattr(context, "name", None) == _NAME:
            yield _Distribution()


def install() -> None:
    """Makes every later `import onnxruntime` in this process give `hotgraph.ort`, even where the real one is installed.

    A module that has already imported the real one keeps it.
    """
    for name, module in list(sys.modules.items()):
        if name == _PACKAGE or name.startswith(f"{_PACKAGE}.capi"):
            sys.modules[_NAME + name.removeprefix(_PACKAGE)] = module
    if _DistributionFinder not in sys.meta_path:
        sys.meta_path.append(_DistributionFinder)
