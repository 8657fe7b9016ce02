"""Programs that were written for ONNX Runtime give its results through the drop-in, with their code unchanged."""

import contextlib

import numpy as np
import pytest
from catalog import cache_folder

from benchmarks import programs
from support import relative_error

SENTENCES = programs.sentences()


@pytest.fixture(scope="module")
def both(device):
    """Calls a program through the drop-in, and then through ONNX Runtime."""
    setup = programs.Setup(cache_folder(), threads=2)
    with contextlib.closing(programs.Side(setup, device)) as ours, contextlib.closing(programs.Side(setup)) as peer:
        yield lambda program, argument: [side.call(program, argument)[0] for side in (ours, peer)]


@pytest.fixture(scope="module")
def speech(both):
    return [both(programs.piper, text) for text in ("Hello.", *SENTENCES[:3])]


def test_piper(speech):
    for ours, peer in speech:
        assert ours.shape == peer.shape
        assert relative_error(ours, peer) < 1e-3


def test_silero_vad(both, speech):
    audio = programs.at_vad_rate([peer for _, peer in speech])
    (our_times, our_probabilities), (peer_times, peer_probabilities) = both(programs.silero_vad, audio)
    assert len(peer_times) >= len(speech)
    assert our_times == peer_times
    np.testing.assert_allclose(our_probabilities, peer_probabilities, rtol=0, atol=1e-4)


def test_fastembed(both):
    for texts in (SENTENCES, ["One."]):
        ours, peer = both(programs.fastembed, texts)
        assert peer.shape == (len(texts), 384)
        assert relative_error(ours, peer) < 1e-4


def test_distilgpt2_with_a_cache(both):
    ours, peer = both(programs.distilgpt2, [464, 26450, 1364, 262, 37471])
    assert len(peer) == programs.NEW_TOKENS
    assert ours.argmax(axis=1).tolist() == peer.argmax(axis=1).tolist()
    assert relative_error(ours, peer) < 1e-4
