"""Fused and unfused runs of random graphs agree with each other and with NumPy.

HOTGRAPH_TEST_SEEDS=FIRST:END asks for other seeds than the few that every run takes.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from random_graphs import random_graph
from support import load_checked

# On a GPU, each graph brings a few kernels to compile.
USUAL_SEEDS = "0:400" if os.environ.get("HOTGRAPH_TEST_DEVICE", "cpu") == "cpu" else "0:40"
TOLERANCE = 1e-4


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("HOTGRAPH_TEST_SEEDS", USUAL_SEEDS).split(":"))))
def test_fusion_keeps_the_meaning(runtime, seed):
    model, feeds, expected = random_graph(seed)
    fused, unfused = (load_checked(model, runtime, fuse=fuse).run(feeds) for fuse in (True, False))
    for name, want in expected.items():
        for got, other in ((unfused[name], want), (fused[name], want), (fused[name], unfused[name])):
            assert (got.shape, got.dtype.kind) == (want.shape, want.dtype.kind), name
            if want.dtype.kind == "f":
                assert_allclose(got, other, rtol=0, atol=TOLERANCE * np.abs(want).max(initial=1), err_msg=name)
            else:
                assert_array_equal(got, other, err_msg=name)
