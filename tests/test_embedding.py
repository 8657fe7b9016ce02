"""The C++ example, built against the public headers and the library alone."""

import os
import subprocess
from pathlib import Path

import hotgraph as hg
from llm_support import SeededModel, Sizes

ROOT = Path(__file__).parent.parent


def test_a_cpp_program_generates_from_a_gguf_file(device, tmp_path):
    program, library = tmp_path / "generate", Path(hg._core.__file__).parent
    flags = ["-std=c++20", f"-I{ROOT}/native/include", f"-L{library}", "-lhotgraph", f"-Wl,-rpath,{library}"]
    subprocess.run([os.environ.get("CXX", "c++"), ROOT / "examples/generate.cpp", "-o", program, *flags], check=True)

    model, prompt = SeededModel(Sizes()), [3, 1, 4, 1, 5]
    command = [program, model.write_gguf(tmp_path / "model.gguf"), *map(str, prompt)]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"HOTGRAPH_DEVICE": device})
    reply = [int(line) for line in printed.split()]

    assert len(reply) == 16
    for token, logits in zip(reply, model.logits(prompt + reply)[len(prompt) - 1 :], strict=False):
        assert logits[token] > logits.max() - 0.02
