"""Inputs from files or made up, and outputs to files."""

import argparse
import os
import re
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

import hotgraph as hg
from hotgraph import _core
from hotgraph._types import Array

Shape = tuple[int, ...]


def parse_shapes(text: str) -> list[tuple[str, Shape]]:
    """Reads "ids:1x128,mask:1x128". A name may hold colons, and a scalar has no sizes."""
    shapes = []
    for item in text.split(","):
        name, _, sizes = item.rpartition(":")
        if not name or not re.fullmatch(r"([0-9]+(x[0-9]+)*)?", sizes):
            raise argparse.ArgumentTypeError(f"expected NAME:1x3x224x224, given {item!r}")
        shapes.append((name, tuple(int(size) for size in sizes.split("x") if size)))
    return shapes


def complete_shapes(inputs: Sequence[hg.TensorInfo], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """Adds a shape for each input that must be fed. Open dimensions are sized as in GraphSession.explain."""
    declared = {info.name: info.shape for info in inputs}
    sizes: dict[str | None, int] = {}
    for name, shape in given.items():
        if name not in declared:
            raise hg.InputError(f"unknown input {name!r}: expected one of {list(declared)}")
        sizes |= {key: size for key, size in zip(declared[name] or (), shape, strict=False) if isinstance(key, str)}
    shapes = dict(given)
    for info in inputs:
        if info.name in shapes or info.has_default:
            continue
        if info.shape is None:
            raise hg.InputError(f"input {info.name!r} has no declared shape: give one with --shapes")
        usual = (1, 3, 224, 224) if len(info.shape) == 4 else (1, *[128] * len(info.shape))
        shapes[info.name] = tuple(
            key if isinstance(key, int) else size if key is None else sizes.setdefault(key, size)
            for key, size in zip(info.shape, usual, strict=False)
        )
    return shapes


def _read_file(argument: str, inputs: Sequence[hg.TensorInfo]) -> dict[str, Array]:
    name, separator, path = argument.partition("=")
    if not separator or os.path.exists(argument):
        name, path = "", argument
    try:
        with open(path, "rb") as file:
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, np.ndarray):
                return {name: content[name]} if name else dict(content)
    except KeyError:
        raise hg.InputError(f"{path!r} holds no array named {name!r}") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise hg.InputError(f"{path!r} is not a whole .npy or .npz file of numbers") from error
    required = [info.name for info in inputs if not info.has_default]
    if not name and len(required) != 1:
        raise hg.InputError(f"say which of the inputs {required} is in {path!r}, as in --input NAME={path}")
    return {name or required[0]: content}


def _generate(info: hg.TensorInfo, shape: Shape, runtime: hg.DeviceRuntime, random: np.random.Generator) -> object:
    """Masks hide nothing, and integers are 1, or 0 for token types, so that they index any table."""
    name = info.name.lower()
    if not isinstance(info.dtype, np.dtype):
        bits = np.array(random.random(shape, np.float32).view(np.uint32) >> 16, np.uint16)
        return hg.GpuTensor(runtime._native.upload(_core.View.of_array(bits, _core.DType.bfloat16)), runtime)
    if info.dtype.kind == "f" and "mask" not in name:
        return random.random(shape).astype(info.dtype)
    return np.full(shape, 0 if "type" in name or "segment" in name else 1, info.dtype)


def make_feeds(session: hg.GraphSession, files: Sequence[str], shapes: Mapping[str, Shape]) -> dict[str, object]:
    arrays = {name: array for argument in files for name, array in _read_file(argument, session.inputs).items()}
    for name, array in arrays.items():
        if shapes.get(name, array.shape) != array.shape:
            raise hg.InputError(f"input {name!r}: --shapes says {list(shapes[name])}, its file {list(array.shape)}")
    shapes = complete_shapes(session.inputs, {**shapes, **{name: array.shape for name, array in arrays.items()}})
    feeds: dict[str, object] = dict(arrays)
    random = np.random.default_rng(0)
    for info in session.inputs:
        if info.name in shapes and info.name not in feeds:
            try:
                feeds[info.name] = _generate(info, shapes[info.name], session.runtime, random)
            except ValueError as error:
                raise hg.InputError(
                    f"input {info.name!r} cannot have shape {list(shapes[info.name])}: {error}"
                ) from None
        if info.is_sequence and info.name in feeds:
            feeds[info.name] = [feeds[info.name]]
    return feeds


def save_outputs(path: str, outputs: Mapping[str, Array]) -> None:
    if path.endswith(".npy"):
        if len(outputs) != 1:
            raise hg.InputError(f"a .npy file holds one array, and the outputs are {list(outputs)}: use .npz")
        np.save(path, next(iter(outputs.values())))
        return
    with zipfile.ZipFile(path, "w") as archive:  # np.savez would take an output named "file" for its own argument.
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
