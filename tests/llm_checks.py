"""Running a seeded language model, and comparing its logits."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

from hotgraph._language_model import open_checked

# The most `worst_error` may be, by the narrowest numbers that the arithmetic may use.
FLOAT32_LIMIT = 1e-4
FLOAT16_LIMIT = 4e-3
BFLOAT16_LIMIT = 3e-2
INT8_LIMIT = 8e-2  # llama.cpp, which also rounds activations to 8 bits, is off by 3e-2 to 6e-2 on these models.


@contextlib.contextmanager
def opened(seeded, runtime, metadata=None, **options):
    """Writes a SeededModel, and loads it with the verifier, a poisoned arena and guard bytes on."""
    with tempfile.TemporaryDirectory() as folder:
        if seeded.sizes.window:
            path = seeded.write_safetensors(folder)
        else:
            path = seeded.write_gguf(Path(folder, "model.gguf"), metadata)
        with open_checked(path, device=runtime, **options) as model:
            yield model


def some_ids(count, vocabulary=301, seed=0):
    return np.random.default_rng(seed).integers(0, vocabulary, count).tolist()


def worst_error(got, want):
    """The largest error in any one logit, over the largest logit of its token. A NaN passes no bound."""
    assert got.shape == want.shape
    return float((np.abs(got - want).max(-1) / np.abs(want).max(-1)).max())


def assert_logits(model, ids, want, limit, chunks=(1, 0)):
    """Chunks of 1 take the kernels that decode, and 0 those that read a prompt."""
    errors = {chunk: worst_error(model._logits(ids, chunk), want) for chunk in chunks}
    assert all(error < limit for error in errors.values()), f"not all under {limit}, by chunk size: {errors}"


def assert_matches(seeded, runtime, ids, limit, chunks=(1, 0), **options):
    with opened(seeded, runtime, **options) as model:
        assert_logits(model, ids, seeded.logits(ids), limit, chunks)
