"""Kernels read and write host arrays where they lie. On the emulator, that is from 4 KiB on."""

import gc
import mmap
import os
import resource
from ctypes import CDLL, c_size_t, c_void_p

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
import samples
from metal import emulator
from support import make_model, node

PAGE = resource.getpagesize()
MIB = 1 << 20


def load_negation(runtime):
    model = make_model([node("Neg", "x", "y")], {"x": np.zeros(1, np.float32)}, "y", dims={"x": ["count"]})
    return hg.load(model.SerializeToString(), device=runtime)


@pytest.fixture
def session(own_runtime):
    with load_negation(own_runtime) as negation:
        yield negation


def numbers(size=MIB, offset=0):
    """An array of `size` bytes that starts `offset` bytes into pages of its own."""
    array = np.frombuffer(mmap.mmap(-1, offset + size), np.float32, offset=offset)
    array[:] = np.arange(array.size)
    return array


def pages_of(*arrays):
    """The bytes of all the pages that hold each."""
    return sum(-(-(array.ctypes.data % PAGE + array.nbytes) // PAGE) * PAGE for array in arrays)


def protect(array):
    assert CDLL(None).mprotect(c_void_p(array.ctypes.data), c_size_t(array.nbytes), mmap.PROT_READ) == 0
    array.flags.writeable = False


def negate(session, x):
    with emulator.counting() as counts:
        y = session.run({"x": x})["y"]
    assert_array_equal(y, -x)
    return y, counts


@pytest.mark.parametrize("offset", [0, 16, PAGE - 16])
def test_both_arrays_are_used_where_they_lie(own_runtime, session, offset):
    x = numbers(3 * MIB + 4, offset)
    negate(session, x)
    for _ in range(3):
        y, counts = negate(session, x)
        assert (counts.wrapped_bytes, counts.blits, counts.command_buffers, counts.waits) == (pages_of(x, y), 0, 1, 1)
    assert own_runtime.stats()["pinned_bytes"] < x.nbytes, "there is room for a copy"


def test_an_input_is_never_written(session):
    x = numbers()
    protect(x)
    y, counts = negate(session, x)
    assert counts.wrapped_bytes == pages_of(x, y)


def two_regions():
    x = numbers()
    protect(x[x.size // 2 :])
    return x


COPIED = {
    "misaligned": lambda: numbers(offset=4),
    "strided": lambda: numbers(2 * MIB)[::2],
    "reversed": lambda: numbers()[::-1],
    "in two regions": two_regions,
}


@pytest.mark.parametrize("kind", COPIED)
def test_an_input_that_does_not_suit_is_copied(session, kind):
    """The plan is the same for all, and must not keep the addresses of a run before."""
    for _ in range(2):
        negate(session, numbers() + 1)
        y, counts = negate(session, COPIED[kind]())
        assert (counts.wrapped_bytes, counts.blits) == (pages_of(y), 0)


@pytest.mark.parametrize("size", [0, 4, 4092])
def test_small_arrays_are_copied(session, size):
    for _ in range(3):
        assert negate(session, numbers()[: size // 4])[1].wrapped_bytes == 0


@pytest.mark.parametrize("refused", [1, 2], ids=["input", "result"])
def test_an_array_that_metal_refuses_is_copied(session, refused):
    x = numbers(MIB // 2)
    negate(session, x)
    with emulator.changed(failing_allocation=refused):
        y, counts = negate(session, x)
    assert counts.wrapped_bytes == pages_of(y if refused == 1 else x)


def test_pages_beyond_the_largest_buffer_are_not_wrapped(device):
    with emulator.changed(max_buffer_bytes=MIB), hg.DeviceRuntime(device) as runtime:
        x = samples.rows(MIB // 4 // samples.WIDTH)
        shifted = numbers(x.nbytes, offset=PAGE - 16).reshape(x.shape)
        shifted[:] = x
        with hg.load(samples.dense_model(), device=runtime) as session, emulator.counting() as counts:
            y = session.run({"x": shifted}, outputs=["y"])["y"]
    assert counts.wrapped_bytes == pages_of(y)
    np.testing.assert_allclose(y, samples.dense(x), atol=1e-4)


def test_results_outlast_later_runs_and_their_runtime_and_hold_nothing_of_metal(device):
    inputs = [numbers() + shift for shift in range(4)]
    gc.collect()
    with emulator.counting() as counts:
        with hg.DeviceRuntime(device) as runtime, load_negation(runtime) as session:
            results = [negate(session, x)[0] for x in inputs]
        del runtime, session
        gc.collect()
    assert (counts.objects, counts.allocated_bytes) == (0, 0)
    assert_array_equal(results, np.negative(inputs))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_a_result_of_its_own(session):
    x = numbers()
    y, _ = negate(session, x)
    child = os.fork()
    if child == 0:
        was_right = np.array_equal(y, -x)
        y[:] = 0
        os._exit(0 if was_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert_array_equal(y, -x)


def test_a_run_that_starts_later_reads_its_one_copy(session):
    x = numbers()
    session.run_async({"x": x}).result()
    with emulator.counting() as counts:
        future = session.run_async({"x": x})
        x[:] = 0
        y = future.result()["y"]
    assert_array_equal(y, -numbers())
    assert (counts.wrapped_bytes, counts.blits) == (pages_of(y), 0)


def test_a_tensor_is_copied_straight_into_its_array(runtime):
    tensor = runtime.tensor(numbers())
    runtime.synchronize()
    with emulator.counting() as counts:
        array = tensor.numpy()
    assert_array_equal(array, numbers())
    assert (counts.wrapped_bytes, counts.blit_bytes) == (pages_of(array), MIB)
