"""The emulator's own tests: each plants a bug in a kernel or in its host, which must not go unnoticed."""

import numpy as np
import pytest

from metal import probe

REVERSED = probe.INPUT.reshape(2, 64)[:, ::-1].ravel()
COPY = "y[i] = x[i];"

# Each is right as it stands, and has a race without the part in braces.
RACES = {
    "between simdgroups": ("tile[own] = x[i]; {threadgroup_barrier(kShared);} y[i] = tile[63 - own];", REVERSED),
    "in a simdgroup": (
        "scratch[own] = x[i]; {simdgroup_barrier(kShared);} y[i] = scratch[own ^ 1];",
        np.arange(128) ^ 1,
    ),
    "that only one order shows": (
        "if (own == 0) tile[0] = x[i]; {threadgroup_barrier(kShared);} y[i] = tile[0];",
        np.repeat([0, 64], 64),
    ),
    "before memory is used again": (
        """tile[own] = x[i]; threadgroup_barrier(kShared); y[i] = tile[63 - own];
        {threadgroup_barrier(kShared);} tile[own] = 0;""",
        REVERSED,
    ),
    "before a matrix is loaded": (
        """simdgroup_float8x8 m;
        if (simdgroup == 1) return;
        tile[lane] = x[i]; tile[lane + 32] = x[i + 32]; {simdgroup_barrier(kShared);}
        simdgroup_load(m, tile); simdgroup_store(m, y + 64 * group);""",
        probe.INPUT,
    ),
    "after a matrix is stored": (
        """simdgroup_float8x8 m;
        if (simdgroup == 1) return;
        simdgroup_load(m, x + 64 * group); simdgroup_store(m, tile); {simdgroup_barrier(kShared);}
        y[i] = tile[lane]; y[i + 32] = tile[lane + 32];""",
        probe.INPUT,
    ),
}


def is_right_in_both_orders(body, expected):
    return all(np.array_equal(probe.result(body, order=order), expected) for order in probe.ORDERS)


@pytest.mark.parametrize("name", RACES)
def test_a_dropped_barrier_changes_the_result(name):
    body, expected = RACES[name]
    assert is_right_in_both_orders(body, expected)
    assert not is_right_in_both_orders(body.replace("{", "/*").replace("}", "*/"), expected)


def test_a_barrier_that_names_no_memory_orders_none():
    body, expected = RACES["between simdgroups"]
    assert not is_right_in_both_orders(body.replace("kShared", "mem_flags::mem_none"), expected)


def test_threadgroups_cannot_count_on_their_order():
    forwards, backwards = (probe.result("y[own] = group;", order=order)[0] for order in probe.ORDERS)
    assert (forwards, backwards) == (1, 0)


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = tile[own]; tile[own] = 1;",
        "y[i] = scratch[own]; scratch[own] = 1;",
        "y[i] = x[128 + own];",
        "y[i] = simd_shuffle(x[i], 32);",
        "simdgroup_float8x8 m; simdgroup_store(m, y + 64 * group);",
    ],
)
def test_what_is_undefined_reads_as_nan(body):
    assert np.isnan(probe.result(body)).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (own < 16) threadgroup_barrier(kShared);", "only some threads reach the barrier on line"),
        ("if (simdgroup == 1) return; threadgroup_barrier(kShared);", "only some threads reach the barrier"),
        ("if (simdgroup) threadgroup_barrier(kShared);\nelse threadgroup_barrier(kShared);", "only some threads"),
        ("if (lane < 16) y[i] = simd_sum(1);\ny[i] = simd_max(1);", "only some lanes"),
        ("if (lane < 16) y[i] = simd_sum(1);\nthreadgroup_barrier(kShared);", "only some lanes"),
        ("simdgroup_float8x8 m; if (lane < 16) simdgroup_load(m, x);", "all 32 lanes must take part"),
        ("simdgroup_float8x8 m; simdgroup_load(m, x + lane);", "with the same address"),
        ("y[i + 1] = 0;", "kernel probe: it wrote outside buffer 1"),
        ("y[int(i) - 1] = 0;", "kernel probe: it wrote outside buffer 1"),
        ("tile[own + 1] = 0;", "it wrote outside its threadgroup memory"),
        ("scratch[own + 1] = 0;", "it wrote outside its threadgroup memory"),
        ("threadgroup float large[8193]; large[own] = 0;", "more than 32 KiB"),
    ],
)
def test_a_kernel_that_breaks_a_rule_fails(body, message):
    assert message in probe.complaint(body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[i] = x[i + 1];", "READ of size 4"),
        ("y[i] = (&count)[1];", "READ of size 4"),
        ("threadgroup float* start = tile; threadgroup_barrier(kShared); y[i] = start[own + 1];", "READ of size 4"),
        ("simdgroup_float8x8 m; simdgroup_load(m, x + 65);", "READ of size"),
        ("float few[4] = {}; thread float* start = few; y[i] = start[own % 5];", "stack-buffer-overflow"),
        ("constant float* start = kTable; y[i] = start[own % 5];", "global-buffer-overflow"),
        ("y[i] = tile[own + 1];", "out of bounds"),
        ("float4 v = ((device const float4*)(x + 1))[0]; y[i] = v.x;", "misaligned address"),
    ],
)
def test_the_sanitizer_finds_a_bad_read(body, message):
    assert message in probe.complaint(body, before="constant float kTable[4] = {1, 2, 3, 4};", sanitized=True)


def test_the_sanitizer_names_the_kernel_and_thread():
    assert "kernel probe, thread 63 of threadgroup (1, 0, 0)" in probe.complaint("y[i] = x[i + 1];", sanitized=True)


def test_a_right_kernel_and_host_leak_nothing_under_the_sanitizer():
    body, expected = RACES["between simdgroups"]
    np.testing.assert_array_equal(probe.result(body, sanitized=True), expected)


HOST_MISTAKES = {
    "wrong-slot": "kernel probe: buffer 1 is not bound",
    "slot-31": "a slot is a number from 0 to 30",
    "misaligned-offset": "buffer 0 has an offset that is misaligned",
    "offset-past-end": "an offset must be less than its buffer's length",
    "short-bytes": "buffer 2 is shorter than its parameter's type",
    "long-bytes": "setBytes takes from 1 byte to 4 KiB",
    "no-threadgroup-memory": "threadgroup memory 0 has no length",
    "odd-threadgroup-memory": "must be a multiple of 16",
    "much-threadgroup-memory": "more than 32 KiB",
    "many-threads": "1088 threads, and the pipeline allows 1024",
    "empty-grid": "the grid is empty",
    "no-pipeline": "a dispatch needs a pipeline",
    "early-end": "the encoder has ended",
    "no-end": "last encoder has not ended",
    "long-copy": "beyond the end of a buffer",
    "odd-copy": "multiples of 4",
    "overlapping-copy": "overlap",
    "no-commit": "would never end",
    "second-commit": "committed already",
    "private-contents": "no address for a private buffer",
    "huge-buffer": "maxBufferLength",
    "wrap-within-page": "starts and ends with a page",
    "wrap-half-page": "starts and ends with a page",
    "wrap-two-regions": "within one region",
    "wrap-private": "cannot be private",
    "fast-math": "fast math is on",
    "no-pool": "lack of an autorelease pool",
    # These are failures that the host asks the emulator for.
    "low-thread-limit": "64 threads, and the pipeline allows 32",
    "failed-allocation": "out of memory",
    "failed-command-buffer": "error 1: The command buffer failed",
}


@pytest.mark.parametrize("mistake", HOST_MISTAKES)
def test_a_host_that_breaks_a_rule_fails(mistake):
    assert HOST_MISTAKES[mistake] in probe.complaint(COPY, mistake=mistake)


@pytest.mark.parametrize("mistake", ["no-wait", "early-reuse"])
def test_work_is_not_done_before_the_host_waits(mistake):
    np.testing.assert_array_equal(probe.result(COPY), probe.INPUT)
    assert not probe.result(COPY, mistake=mistake).any()
