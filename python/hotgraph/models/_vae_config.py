"""The files of a diffusers VAE, and its config.json."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hotgraph import _hub
from hotgraph._arguments import native_path
from hotgraph._errors import InputError, ModelError, UnsupportedError

_CONFIG = "config.json"
_CONFIG_PLACES = (f"vae/{_CONFIG}", _CONFIG)
_WEIGHT_FILES = tuple(f"diffusion_pytorch_model{variant}.safetensors" for variant in ("", ".fp16", ".bf16"))
_ACTIVATIONS = ("silu", "swish", "relu", "gelu", "mish")
_BLOCKS = {"down_block_types": "DownEncoderBlock2D", "up_block_types": "UpDecoderBlock2D"}


@dataclass(frozen=True)
class AutoencoderConfig:
    """The settings in config.json, under diffusers' names."""

    in_channels: int = 3
    out_channels: int = 3
    latent_channels: int = 4
    block_out_channels: tuple[int, ...] = (64,)
    layers_per_block: int = 1
    norm_num_groups: int = 32
    act_fn: str = "silu"
    sample_size: int = 32
    scaling_factor: float = 0.18215
    shift_factor: float | None = None
    latents_mean: tuple[float, ...] | None = None
    latents_std: tuple[float, ...] | None = None
    force_upcast: bool = False
    use_quant_conv: bool = True
    use_post_quant_conv: bool = True
    mid_block_add_attention: bool = True

    @property
    def downscale(self) -> int:
        """How many pixels one latent spans along each axis."""
        return 1 << (len(self.block_out_channels) - 1)


def find_files(model: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The config and the weights."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model: expected a path or 'hf:org/repo', given {type(model).__name__}")
    if isinstance(model, str) and model.startswith(_hub.PREFIX):
        return _fetch(model.rstrip("/"))
    path = Path(os.fsdecode(native_path(model)))
    if not os.path.exists(path):
        raise ModelError(f"{path}: there is no such file or folder")
    if path.is_dir():
        config = _first_in(path, _CONFIG_PLACES)
    elif path.suffix == ".json":
        config = path if path.name != "model_index.json" else _first_in(path.parent, _CONFIG_PLACES)
    else:
        return _first_in(path.parent, (_CONFIG,)), path
    return config, _first_in(config.parent, _WEIGHT_FILES)


def _first_in(folder: Path, names: tuple[str, ...]) -> Path:
    for name in names:
        if os.path.isfile(folder / name):
            return folder / name
    raise ModelError(f"{folder}: expected a diffusers VAE with {' or '.join(names)}, found no such file")


def _fetch(name: str) -> tuple[Path, Path]:
    folder, _, file = name.rpartition("/")
    if file.endswith(".safetensors"):
        return Path(_hub.fetch_first(folder, [_CONFIG])[1]), Path(_hub.fetch_first(folder, [file])[1])
    place, config = _hub.fetch_first(folder if file == _CONFIG else name, _CONFIG_PLACES)
    return Path(config), Path(_hub.fetch_first(place.removesuffix(f"/{_CONFIG}"), _WEIGHT_FILES)[1])


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e38


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0


def _is_count(value: Any) -> bool:
    return _is_positive(value) and value == math.floor(value)


def _each(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, list) and bool(values) and all(map(fits, values))


# What a setting must be, its description, and how it is kept.
_Kind = tuple[Callable[[Any], bool], str, Callable[[Any], Any]]
_COUNT: _Kind = (_is_count, "a positive integer", int)
_FLAG: _Kind = (lambda value: isinstance(value, bool), "true or false", bool)
_KINDS: dict[str, _Kind] = {
    "block_out_channels": (_each(_is_count), "a list of positive integers", lambda values: tuple(map(int, values))),
    "act_fn": (lambda value: isinstance(value, str), "a name", str.lower),
    "scaling_factor": (_is_positive, "a positive number", float),
    "shift_factor": (_is_number, "a number", float),
    "latents_mean": (_each(_is_number), "a list of numbers", tuple),
    "latents_std": (_each(_is_positive), "a list of positive numbers", tuple),
}


def read_config(path: Path) -> AutoencoderConfig:
    try:
        stated = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{path}: cannot be read as JSON: {error}") from error
    if not isinstance(stated, dict):
        raise ModelError(f"{path}: expected a JSON object, found {type(stated).__name__}")
    if (kind := stated.get("_class_name", "AutoencoderKL")) not in ("AutoencoderKL", "FlaxAutoencoderKL"):
        raise UnsupportedError(f"{path}: _class_name: expected 'AutoencoderKL', found {kind!r}")
    if _each(_is_count)(stated.get("sample_size")):
        stated["sample_size"] = stated["sample_size"][0]

    settings = {}
    for field in fields(AutoencoderConfig):
        if (value := stated.get(field.name)) is not None:
            fits, expected, keep = _KINDS.get(field.name, _FLAG if isinstance(field.default, bool) else _COUNT)
            if not fits(value):
                raise ModelError(f"{path}: {field.name}: expected {expected}, found {value!r}")
            settings[field.name] = keep(value)
    config = AutoencoderConfig(**settings)
    _check(path, config, stated)
    return config


def _check(path: Path, config: AutoencoderConfig, stated: dict[str, Any]) -> None:
    widths = config.block_out_channels
    if config.act_fn not in _ACTIVATIONS:
        raise UnsupportedError(f"{path}: act_fn: expected one of {list(_ACTIVATIONS)}, found {config.act_fn!r}")
    for name, block in _BLOCKS.items():
        if stated.get(name) not in (None, [block] * len(widths)):
            raise UnsupportedError(f"{path}: {name}: expected {len(widths)} times {block!r}, found {stated[name]!r}")
    if any(width % config.norm_num_groups for width in widths):
        raise ModelError(
            f"{path}: norm_num_groups: expected a divisor of {list(widths)}, found {config.norm_num_groups}"
        )
    for name, values in (("latents_mean", config.latents_mean), ("latents_std", config.latents_std)):
        if values is not None and len(values) != config.latent_channels:
            raise ModelError(f"{path}: {name}: expected {config.latent_channels} numbers, found {len(values)}")
