"""Fetches the files of "hf:org/repo/..." from the Hugging Face Hub, unless they are in its client's cache."""

import contextlib
import json
import mmap
import os
import posixpath
import re
from collections.abc import Iterable

from hotgraph._errors import ModelError
from hotgraph._extras import require

PREFIX = "hf:"

# How protobuf encodes {key: "location", value: ...} in a tensor's external_data, as far as the value's length.
_LOCATION_ENTRY = rb"\x0a\x08location\x12([\x80-\xff]?[\x01-\x7f])"

_GGUF_SHARD = r"(.*)-[0-9]{5}-of-([0-9]{5})\.gguf"
WEIGHT_STEMS = ("model", "diffusion_pytorch_model")
"""What transformers and diffusers call their weights' files."""
_OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)


class _AbsentError(ModelError):
    """The repository has no such file, or the cache has none and the Hub is out of reach."""


def _inside(names: Iterable[str]) -> list[str]:
    """Leaves out the paths that lead out of their folder, which the loader reports."""
    normal = set(map(posixpath.normpath, names))
    return sorted(name for name in normal if not posixpath.isabs(name) and name.split("/")[0] != "..")


def _external_files(model_path: str) -> list[str]:
    """The files that a model keeps weights in, relative to its folder."""
    if os.path.getsize(model_path) == 0:
        return []
    names = set()
    with open(model_path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for entry in re.finditer(_LOCATION_ENTRY, data):
            length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(entry[1]))
            names.add(os.fsdecode(data[entry.end() : entry.end() + length]))
    return _inside(names)


def _download(repository: str, *path: str) -> str:
    client = require("huggingface_hub", "hub", f"an {PREFIX!r} model")
    filename = "/".join(path)
    try:
        return str(client.hf_hub_download(repository, filename))
    except Exception as error:  # The client's failures share no narrower base.
        # The client's own class for this has moved between its modules.
        absent = any(base.__name__ == "EntryNotFoundError" for base in type(error).__mro__)
        reason = " ".join(str(error).split())
        message = f"cannot fetch {filename!r} from {repository!r} on the Hugging Face Hub: {reason}"
        raise (_AbsentError if absent else ModelError)(message) from error


def _split(name: str, least_parts: int, form: str) -> tuple[str, list[str]]:
    """The repository, and the path in it."""
    parts = name.removeprefix(PREFIX).split("/")
    if len(parts) < least_parts or any(part in ("", ".", "..") for part in parts):
        raise ModelError(f"expected {form}, given {name!r}")
    return "/".join(parts[:2]), parts[2:]


def fetch(name: str) -> str:
    """Downloads an ONNX model and its external data, and gives the model's path."""
    repository, parts = _split(name, 3, "'hf:org/repo/path/model.onnx'")
    path = _download(repository, *parts)
    for external in _external_files(path):
        _download(repository, *parts[:-1], external)
    return path


def _safetensors_shards(index_path: str) -> list[str]:
    try:
        with open(index_path, "rb") as file:
            return _inside(json.load(file)["weight_map"].values())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []  # The loader says what is wrong with it.


def _fetch_folder(repository: str, folder: list[str], weights: str = "model.safetensors") -> str:
    try:
        config = _download(repository, *folder, "config.json")
    except _AbsentError as error:
        raise ModelError(f"{error} (name a GGUF file in full, as in 'hf:{repository}/file.gguf')") from error
    try:
        _download(repository, *folder, weights)
    except _AbsentError as no_single_file:
        try:
            index = _download(repository, *folder, "model.safetensors.index.json")
        except _AbsentError:
            raise ModelError(*no_single_file.args) from no_single_file
        for shard in _safetensors_shards(index):
            _download(repository, *folder, shard)
    for name in _OPTIONAL_FILES:
        with contextlib.suppress(_AbsentError):
            _download(repository, *folder, name)
    return os.path.dirname(config)


def fetch_first(name: str, files: Iterable[str]) -> tuple[str, str]:
    """Downloads the first of these files that a folder has, and gives its "hf:" name and its path."""
    repository, folder = _split(name, 2, "'hf:org/repo' or 'hf:org/repo/folder'")
    absent: dict[str, _AbsentError] = {}
    for file in files:
        try:
            return f"{name}/{file}", _download(repository, *folder, file)
        except _AbsentError as error:
            absent[file] = error
    first, *others = absent
    raise ModelError(
        f"{absent[first]}{f' (nor any of {others}; name the file in full)' if others else ''}"
    ) from absent[first]


def fetch_weights(name: str) -> str:
    """Downloads a file of weights, an index with its shards, or a folder's usual one of those, and gives its path."""
    repository, parts = _split(name, 2, "'hf:org/repo', 'hf:org/repo/folder' or 'hf:org/repo/file'")
    if name.lower().endswith(".gguf"):
        return fetch_language_model(name)
    named = bool(parts) and name.endswith((".safetensors", ".json"))
    folder = parts[:-1] if named else parts
    usual = [f"{stem}.safetensors{index}" for stem in WEIGHT_STEMS for index in ("", ".index.json")]
    found, path = fetch_first("/".join([PREFIX + repository, *folder]), parts[-1:] if named else usual)
    for shard in _safetensors_shards(path) if found.endswith(".json") else []:
        _download(repository, *folder, shard)
    return path


def fetch_language_model(name: str) -> str:
    """Downloads a GGUF file with its other shards, or what is needed of a safetensors folder, and gives its path."""
    repository, parts = _split(name, 2, "'hf:org/repo' or 'hf:org/repo/file.gguf'")
    filename = parts[-1] if parts else ""
    if filename.endswith(".safetensors") and filename != "model.safetensors" and "-of-" not in filename:
        _download(repository, *parts)
        return os.path.join(_fetch_folder(repository, parts[:-1], filename), filename)
    if not filename.lower().endswith(".gguf"):
        return _fetch_folder(repository, parts[:-1] if filename.endswith((".safetensors", ".json")) else parts)
    path = _download(repository, *parts)
    if shard := re.fullmatch(_GGUF_SHARD, filename):
        for number in range(1, int(shard[2]) + 1):
            if (other := f"{shard[1]}-{number:05}-of-{shard[2]}.gguf") != filename:
                _download(repository, *parts[:-1], other)
    return path
