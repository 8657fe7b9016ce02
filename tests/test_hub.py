"""Models from the Hub, against a folder that is laid out like its client's cache."""

import json
import sys
import types

import onnx
import pytest

import hotgraph as hg
from llm_support import SeededModel, Sizes, Weight, write_safetensors
from samples import dense, dense_model, rows
from support import relative_error
from tokenizer_samples import write_saying


class EntryNotFoundError(OSError):
    pass


@pytest.fixture
def repository(monkeypatch, tmp_path):
    """The files of org/repo. One appears in the snapshot, as a link, only once it has been asked for."""
    files = tmp_path / "files"
    (files / "onnx").mkdir(parents=True)

    def download(name, filename):
        if name != "org/repo" or not (files / filename).exists():
            raise EntryNotFoundError("404 Not Found")
        link = tmp_path / "snapshot" / filename
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to((files / filename).rename(tmp_path / f"blob-{abs(hash(filename))}"))
        return str(link)

    monkeypatch.setitem(sys.modules, "huggingface_hub", types.SimpleNamespace(hf_hub_download=download))
    return files


@pytest.mark.parametrize(
    "storage",
    [{}, {"location": "model.onnx_data"}, {"location": "w" * 200}, {"all_tensors_to_one_file": False}],
    ids=["inside", "one-file", "long-name", "file-for-each"],
)
def test_fetches_the_model_with_its_external_data(runtime, repository, storage):
    model, path = onnx.load_from_string(dense_model()), repository / "onnx" / "model.onnx"
    onnx.save(model, path, save_as_external_data=bool(storage), size_threshold=0, **storage)
    with hg.load("hf:org/repo/onnx/model.onnx", device=runtime) as session:
        assert relative_error(session.run({"x": rows(2)})["y"], dense(rows(2))) < 1e-6


def test_fetches_a_folder_of_weights_with_its_shards(own_runtime, repository):
    (repository / "vae").mkdir()
    write_safetensors(repository / "vae" / "part.safetensors", {"w": Weight.of(rows(2))})
    index = json.dumps({"weight_map": {"w": "part.safetensors"}})
    (repository / "vae" / "diffusion_pytorch_model.safetensors.index.json").write_text(index)
    assert own_runtime.weights.load("hf:org/repo/vae")["w"].tolist() == rows(2).tolist()
    with pytest.raises(hg.ModelError, match="name the file in full"):
        own_runtime.weights.load("hf:org/repo")


def test_a_failed_download_names_the_file(runtime, repository):
    with pytest.raises(hg.ModelError, match=r"'absent\.onnx' from 'org/repo'.*404"):
        hg.load("hf:org/repo/absent.onnx", device=runtime)


@pytest.mark.parametrize("name", ["hf:", "hf:org/repo", "hf:org/repo/", "hf:org/repo/../model.onnx"])
def test_a_malformed_name_shows_the_form(runtime, repository, name):
    with pytest.raises(hg.ModelError, match="hf:org/repo/path/"):
        hg.load(name, device=runtime)


def test_a_missing_extra_gives_the_install_command(runtime, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(hg.UnsupportedError, match="pip install huggingface_hub"):
        hg.load("hf:org/repo/model.onnx", device=runtime)


def left_on_the_hub(repository):
    return [path.name for path in repository.rglob("*") if path.is_file()]


def test_fetches_only_what_a_language_model_needs(runtime, repository):
    write_saying(repository, "Yes<|over|>")
    (repository / "pytorch_model.bin").touch()
    with hg.LanguageModel("hf:org/repo", device=runtime) as model:
        assert "".join(model.chat([{"role": "user", "content": "Hi"}])) == "Yes"
    assert left_on_the_hub(repository) == ["pytorch_model.bin"]


@pytest.mark.parametrize("name", ["hf:org/repo", "hf:org/repo/onnx/model-00002-of-00003.gguf"])
def test_fetches_every_shard(runtime, repository, name):
    seeded = SeededModel(Sizes(layers=1))
    if name.endswith(".gguf"):
        seeded.write_gguf(repository / "onnx" / "model.gguf", shards=3)
    else:
        seeded.write_safetensors(repository, shards=3)
    with hg.LanguageModel(name, device=runtime) as model:
        assert relative_error(model.logits([1, 2]), seeded.logits([1, 2])) < 1e-2
    assert left_on_the_hub(repository) == []


def test_a_repository_without_a_configuration_suggests_a_gguf_file(runtime, repository):
    with pytest.raises(hg.ModelError, match=r"'config\.json'.*hf:org/repo/file\.gguf"):
        hg.LanguageModel("hf:org/repo", device=runtime)
