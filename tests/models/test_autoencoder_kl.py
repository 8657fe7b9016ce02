"""AutoencoderKL against diffusers, with seeded weights. Needs no network."""

import gc
import json
import shutil
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file
from submissions import assert_one_submission

import hotgraph as hg
from hotgraph.models import AutoencoderKL
from support import relative_error, run_python

WEIGHTS = "diffusion_pytorch_model.safetensors"
VARIANTS = {
    "stable diffusion": {},
    "flux": {"use_quant_conv": False, "use_post_quant_conv": False, "latent_channels": 16, "shift_factor": 0.1159},
    "plain": {"mid_block_add_attention": False, "act_fn": "mish", "in_channels": 1, "layers_per_block": 2},
}


def seeded(folder, **settings):
    torch.manual_seed(0)
    config = {
        "block_out_channels": (8, 16, 24),
        "down_block_types": ("DownEncoderBlock2D",) * 3,
        "up_block_types": ("UpDecoderBlock2D",) * 3,
        "norm_num_groups": 4,
        "force_upcast": False,
    }
    peer = diffusers.AutoencoderKL(**config | settings).eval().requires_grad_(False)
    for name, parameter in peer.named_parameters():
        if "norm" in name:
            parameter += torch.randn_like(parameter) / 4
    peer.save_pretrained(folder)
    return peer


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline") / "vae"
    return folder, seeded(folder)


@pytest.fixture
def folder(saved, tmp_path):
    """A copy to change."""
    return shutil.copytree(saved[0], tmp_path / "vae")


def change_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_close(got, want):
    np.testing.assert_allclose(got, want.numpy(), rtol=0, atol=1e-4, strict=True)


def assert_matches(vae, peer, images, **options):
    got, want = vae.encode(images, **options), peer.encode(torch.from_numpy(images)).latent_dist
    assert_close(got.mean, want.mean)
    assert_close(got.logvar, want.logvar)
    latents = normal(*got.mean.shape)
    assert_close(vae.decode(latents, **options), peer.decode(torch.from_numpy(latents)).sample)


@pytest.mark.parametrize("variant", VARIANTS)
def test_matches_diffusers(runtime, tmp_path, variant):
    peer = seeded(tmp_path, **VARIANTS[variant])
    with AutoencoderKL(tmp_path, device=runtime) as vae:
        assert_matches(vae, peer, normal(2, peer.config.in_channels, 30, 45))


@pytest.mark.parametrize("size", [(72, 52), (20, 64), (32, 32), (61, 39)], ids=str)
def test_matches_diffusers_in_tiles(runtime, tmp_path, size):
    peer = seeded(tmp_path)
    peer.enable_tiling()
    with AutoencoderKL(tmp_path, device=runtime) as vae:
        assert_matches(vae, peer, normal(1, 3, *size), tiled=True)


def test_any_tile_size_keeps_the_image_size(runtime, saved):
    with AutoencoderKL(saved[0], device=runtime, tile_size=25) as vae:
        latents = vae.encode(normal(1, 3, 50, 28), tiled=True).mean
        assert vae.decode(latents, tiled=True).shape == (1, 3, 48, 28)


def test_sixteen_bit_precision_yields_to_force_upcast(runtime, saved, folder):
    latents = normal(1, 4, 16, 16)
    want = saved[1].decode(torch.from_numpy(latents)).sample
    change_config(folder, force_upcast=True)
    for source in (saved[0], folder):
        with AutoencoderKL(source, device=runtime, precision="f16") as vae:
            assert relative_error(vae.decode(latents), want) < 5e-3
            narrow = any("float16" in step.result for step in vae.explain().steps)
            assert narrow == (runtime.device != "cpu" and source != folder)


def test_a_call_is_one_submission_with_fused_steps(own_runtime, saved):
    with AutoencoderKL(saved[0], device=own_runtime) as vae:
        latents = own_runtime.tensor(normal(1, 4, 8, 8))
        images = vae.decode(latents)
        assert_one_submission(own_runtime, lambda: vae.encode(images), vae)
        assert_one_submission(own_runtime, lambda: vae.decode(latents), vae)
        # The latents, two upsamplings and the image.
        assert [step.op for step in vae.explain().steps if step.op.startswith("Map")] == ["Map copy"] * 4


def test_samples(runtime, saved):
    with AutoencoderKL(saved[0], device=runtime) as vae:
        posterior = vae.encode(normal(1, 3, 16, 16))
        noise = normal(1, 4, 4, 4)
        want = posterior.mean + np.exp(posterior.logvar / 2) * noise
        assert relative_error(posterior.sample(noise=noise), want) < 1e-6
        assert posterior.mode() is posterior.mean
        assert np.array_equal(posterior.sample(seed=3), posterior.sample(seed=3))
        assert not np.array_equal(posterior.sample(), posterior.sample())
        with pytest.raises(hg.InputError, match=r"noise: expected a tensor of shape \[1, 4, 4, 4\]"):
            posterior.sample(noise=noise[0])


@pytest.mark.parametrize(
    "settings",
    [{}, {"shift_factor": 0.25}, {"latents_mean": [1, -2, 0.5, 0], "latents_std": [2, 3, 0.5, 1]}],
    ids=["scale", "shift", "statistics"],
)
def test_scaled_latents(runtime, folder, settings):
    change_config(folder, scaling_factor=0.3, **settings)
    shift = np.reshape(settings.get("latents_mean", settings.get("shift_factor", 0)), (-1, 1, 1))
    factor = 0.3 / np.reshape(settings.get("latents_std", 1), (-1, 1, 1))
    with AutoencoderKL(folder, device=runtime) as vae:
        plain, scaled = (vae.encode(normal(1, 3, 16, 16), scaled=scaled) for scaled in (False, True))
        assert relative_error(scaled.sample(seed=0), (plain.sample(seed=0) - shift) * factor) < 1e-5
        assert relative_error(vae.decode(scaled.mean, scaled=True), vae.decode(plain.mean)) < 1e-4


def test_reads_a_pipeline_with_an_old_sixteen_bit_file(runtime, folder):
    weights = {name: value.astype(np.float16) for name, value in load_file(folder / WEIGHTS).items()}
    peer = seeded(folder).half().float()
    (folder / WEIGHTS).unlink()
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        weights = {name.replace(new, old): value for name, value in weights.items()}
    file = folder / "diffusion_pytorch_model.fp16.safetensors"
    save_file(weights, file)
    for source in (folder.parent, str(file), folder / "config.json"):
        with AutoencoderKL(source, device=runtime) as vae:
            assert_matches(vae, peer, normal(1, 3, 16, 16))


@pytest.mark.parametrize("name", ["org/pipeline", "org/pipeline/vae/", f"org/pipeline/vae/{WEIGHTS}"])
def test_reads_from_the_hub(runtime, saved, monkeypatch, name):
    class EntryNotFoundError(Exception):
        pass

    def download(repository, filename):
        if repository != "org/pipeline" or not (path := saved[0].parent / filename).is_file():
            raise EntryNotFoundError(filename)
        return path

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with AutoencoderKL(f"hf:{name}", device=runtime) as vae:
        assert vae.config.block_out_channels == (8, 16, 24)
    with pytest.raises(hg.ModelError, match=r"config\.json.*org/other"):
        AutoencoderKL("hf:org/other", device=runtime)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"_class_name": "AutoencoderTiny"}, hg.UnsupportedError, "_class_name.*AutoencoderTiny"),
        ({"act_fn": "tanh"}, hg.UnsupportedError, "act_fn.*tanh"),
        ({"up_block_types": ["AttnUpDecoderBlock2D"] * 3}, hg.UnsupportedError, "up_block_types.*AttnUp"),
        ({"norm_num_groups": 5}, hg.ModelError, "norm_num_groups"),
        ({"use_quant_conv": "false"}, hg.ModelError, "use_quant_conv: expected true or false"),
        ({"latents_std": [1, 2]}, hg.ModelError, "latents_std: expected 4 numbers"),
        ({"layers_per_block": 10**9}, hg.ModelError, r"resnets\.1\.norm1\.weight.*found none"),
        ({"latent_channels": 8}, hg.ModelError, r"conv_out\.weight' of \[16, 24, 3, 3\]"),
        ({"mid_block_add_attention": False}, hg.ModelError, "no layer for the weight.*attentions"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(own_runtime, folder, settings, error, message):
    change_config(folder, **settings)
    with pytest.raises(error, match=message):
        AutoencoderKL(folder, device=own_runtime)
    assert not own_runtime.weights


@pytest.mark.parametrize(
    "images", [normal(3, 16, 16), normal(1, 16, 16, 3), normal(1, 3, 3, 16), np.zeros((1, 3, 16, 16), np.uint8), None]
)
def test_unfit_images_are_refused(runtime, saved, images):
    with AutoencoderKL(saved[0], device=runtime) as vae, pytest.raises(hg.InputError, match="images: expected floats"):
        vae.encode(images)


def test_the_weights_go_with_the_model(own_runtime, saved):
    first, second = (AutoencoderKL(saved[0], device=own_runtime) for _ in range(2))
    want = first.decode(normal(1, 4, 4, 4))
    first.close()
    own_runtime.weights.evict(second.namespace)
    assert np.array_equal(second.decode(normal(1, 4, 4, 4)), want)
    del second
    gc.collect()
    assert not own_runtime.weights


def test_the_example_writes_the_round_trip(device, saved, tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (22, 16, 3), np.uint8)
    Image.fromarray(picture).save(tmp_path / "in.png")
    script = Path(__file__).parents[2] / "examples" / "vae_round_trip.py"
    done = run_python(script, tmp_path / "in.png", tmp_path / "out.png", "--model", saved[0], HOTGRAPH_DEVICE=device)
    assert done.returncode == 0, done.stderr

    images = torch.from_numpy(np.pad(picture, [(0, 2), (0, 0), (0, 0)], mode="edge")).permute(2, 0, 1)[None] / 127.5 - 1
    want = (saved[1](images).sample[0, :, :22].permute(1, 2, 0).clamp(-1, 1) + 1) * 127.5
    with Image.open(tmp_path / "out.png") as written:
        assert np.abs(np.asarray(written) - want.numpy()).max() < 0.51
