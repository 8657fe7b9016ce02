"""Fetches "hf:org/repo/path/model.onnx" from the Hugging Face Hub."""

import mmap
import os
import posixpath
import re

from hotgraph._errors import ModelError, UnsupportedError

PREFIX = "hf:"

# How protobuf encodes {key: "location", value: ...} in a tensor's external_data, as far as the value's length.
_LOCATION_ENTRY = rb"\x0a\x08location\x12([\x80-\xff]?[\x01-\x7f])"


def _external_files(model_path: str) -> list[str]:
    """The files that a model keeps weights in, relative to its folder. The loader reports any that lie outside it."""
    if os.path.getsize(model_path) == 0:
        return []
    names = set()
    with open(model_path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for entry in re.finditer(_LOCATION_ENTRY, data):
            length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(entry[1]))
            names.add(posixpath.normpath(os.fsdecode(data[entry.end() : entry.end() + length])))
    return sorted(name for name in names if not posixpath.isabs(name) and name.split("/")[0] != "..")


def _download(repository: str, filename: str) -> str:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise UnsupportedError(
            f"an {PREFIX!r} model needs the extra 'hub': run `pip install huggingface_hub`, "
            "or `pip install '.[hub]'` in hotgraph's source folder"
        ) from error
    try:
        return str(hf_hub_download(repository, filename))
    except Exception as error:  # The client's failures share no narrower base.
        reason = " ".join(str(error).split())
        raise ModelError(f"cannot fetch {filename!r} from {repository!r} on the Hugging Face Hub: {reason}") from error


def fetch(name: str) -> str:
    """Downloads a model and its external data, unless they are in the Hub's cache, and gives the model's path."""
    parts = name.removeprefix(PREFIX).split("/")
    if len(parts) < 3 or any(part in ("", ".", "..") for part in parts):
        raise ModelError(f"expected 'hf:org/repo/path/model.onnx', given {name!r}")
    repository, folder = "/".join(parts[:2]), parts[2:-1]
    path = _download(repository, "/".join(parts[2:]))
    for external in _external_files(path):
        _download(repository, "/".join([*folder, external]))
    return path
