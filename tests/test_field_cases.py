"""Runs the field cases on the device under test."""

import numpy as np
import pytest

from field_cases import CASES, ONE_SESSION
from support import load_checked


def check(session, case):
    model, feeds, expected = case.build()
    results = session.run(feeds)
    for output, want in zip(model.graph.output, expected, strict=True):
        got = results[output.name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), case.rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("name", CASES)
def test_case(runtime, name, fuse):
    with load_checked(CASES[name].build()[0], runtime, fuse=fuse) as session:
        for _ in range(3):  # The later runs are replays.
            check(session, CASES[name])


@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
@pytest.mark.parametrize("group", ONE_SESSION)
def test_cases_in_one_session(runtime, group, order):
    cases = [CASES[name] for name in ONE_SESSION[group][::order]]
    with load_checked(cases[0].build()[0], runtime) as session:
        for case in cases * 3:
            check(session, case)
