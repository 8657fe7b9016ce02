"""Runs the table of operator cases on the device under test."""

import numpy as np
import pytest

from op_cases import CASES
from support import assert_close, load_checked

# Relative L2 errors. bfloat16 has three bits fewer than float16, and TF32 as many.
PRECISION_BOUNDS = {"f16": 5e-3, "tf32": 5e-3, "bf16": 4e-2}
FILE_TYPE_BOUNDS = {np.float16: 5e-3, np.float64: 1e-12}


def check(case, runtime, bound, file_type=np.float32, **options):
    model, feeds, expected = case.build(file_type)
    with load_checked(model, runtime, **options) as session:
        direct, *replays = (session.run(feeds) for _ in range(3))
    assert list(direct) == list(expected)
    for name, (dtype, want) in expected.items():
        assert_close(direct[name], dtype, want, bound)
        for replay in replays:
            assert replay[name].tobytes() == direct[name].tobytes()


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("name", CASES)
def test_case(runtime, name, fuse):
    check(CASES[name], runtime, CASES[name].tolerance, fuse=fuse)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        (name, precision)
        for name, case in CASES.items()
        for precision in PRECISION_BOUNDS
        if case.narrow and (case.heavy or precision == "f16")
    ],
)
def test_case_at_lower_precision(runtime, name, precision):
    check(CASES[name], runtime, PRECISION_BOUNDS[precision], precision=precision)


@pytest.mark.parametrize(("name", "file_type"), [(name, t) for name, case in CASES.items() for t in case.file_types])
def test_case_in_another_float_type(runtime, name, file_type):
    check(CASES[name], runtime, FILE_TYPE_BOUNDS[file_type], file_type)
