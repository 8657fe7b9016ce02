"""run_many and run_async."""

import asyncio
import concurrent.futures
import itertools
import threading

import numpy as np
import pytest

import hotgraph as hg
import samples
from control_support import graph, model_of
from hotgraph import _core
from support import node

LARGE = 12_000  # Rows enough for the threaded copy into staging memory.


def assert_dense(results, inputs):
    for result, x in zip(results, inputs, strict=True):
        y = result["y"].numpy() if isinstance(result["y"], hg.GpuTensor) else result["y"]
        np.testing.assert_allclose(y, samples.dense(x), atol=1e-4)


def lookup(token):
    return {"ids": [[token]], "mask": [[1]]}


@pytest.mark.parametrize("rows", [3, LARGE])
def test_a_generator_may_refill_one_buffer(any_runtime, rows):
    session = hg.load(samples.dense_model(), device=any_runtime)
    inputs = [samples.rows(rows, seed) for seed in range(12)]
    buffer = np.empty_like(inputs[0])

    def refill():
        for x in inputs:
            buffer[...] = x
            yield {"x": buffer}
        buffer[...] = np.nan

    assert_dense(list(session.run_many(refill())), inputs)


def test_a_generator_may_refill_one_tensor(any_runtime):
    session = hg.load(samples.dense_model(), device=any_runtime)
    inputs = [samples.rows(5, seed) for seed in range(12)]
    tensor = any_runtime.tensor(inputs[0])

    def refill():
        for x in inputs:
            tensor.copy_from(x)
            yield {"x": tensor}

    results = list(session.run_many(refill()))
    assert all(isinstance(result["y"], hg.GpuTensor) for result in results)
    assert_dense(results, inputs)


def test_mixed_shapes_and_strides_come_back_in_order(any_runtime):
    session = hg.load(samples.dense_model(), device=any_runtime)
    large = samples.rows(LARGE)
    inputs = [large, large[:1], large[::-1], large[:0], np.asfortranarray(large), large[:7]] * 2
    results = list(session.run_many([{"x": x} for x in inputs], outputs=["y"]))
    assert {tuple(result) for result in results} == {("y",)}
    assert_dense(results, inputs)
    for result, x in zip(results, inputs, strict=True):
        np.testing.assert_array_equal(result["y"], session.run({"x": x})["y"])


def test_several_large_inputs_share_the_staging_memory(any_runtime):
    main = graph("a:int8[n] b:int8[m] c:int64[n]", [node("Concat", "a b", "ab", axis=0)], "ab:int8 c:int64")
    session = hg.load(model_of(main).SerializeToString(), device=any_runtime)
    random = np.random.default_rng(0)
    a, c = random.integers(-100, 100, 2**20 + 3, np.int8), random.integers(-(2**62), 2**62, 2**20 + 3)
    feeds = [{"a": a, "b": a[:size], "c": c + size} for size in (5, 0, 301)]
    for given, result in zip(feeds, session.run_many(feeds), strict=True):
        np.testing.assert_array_equal(result["ab"], np.concatenate([a, given["b"]]))
        np.testing.assert_array_equal(result["c"], given["c"])


def test_an_endless_source_is_read_only_a_little_ahead(dense_session):
    drawn = itertools.count()
    results = dense_session.run_many({"x": samples.rows(2, seed)} for seed in drawn)
    assert_dense(itertools.islice(results, 10), [samples.rows(2, seed) for seed in range(10)])
    assert 10 <= next(drawn) <= 13


def test_nothing_to_run(dense_session):
    assert list(dense_session.run_many([])) == []


@pytest.mark.parametrize(
    ("bad", "message"), [(lookup(99), "index 99"), ({"ids": [[1]]}, "missing input 'mask'"), (7, "expected a mapping")]
)
def test_an_error_comes_in_its_items_place(any_runtime, bad, message):
    session = hg.load(samples.embedding_model(), device=any_runtime)
    results = session.run_many([*map(lookup, range(5)), bad, lookup(6), lookup(7)])
    for token in range(5):
        np.testing.assert_array_equal(next(results)["y"][0, 0], samples.TABLE[token])
    with pytest.raises(hg.InputError, match=message):
        next(results)
    np.testing.assert_array_equal(session.run(lookup(3))["y"][0, 0], samples.TABLE[3])


def test_a_fault_on_the_device_belongs_to_its_own_future(any_runtime):
    session = hg.load(samples.embedding_model(), device=any_runtime)
    tokens = [1, 99, 2, 3, 77, 4]
    futures = [session.run_async(lookup(0) | {"ids": any_runtime.tensor(np.array([[token]]))}) for token in tokens]
    for token, future in zip(tokens, futures, strict=True):
        if token < samples.VOCABULARY:
            np.testing.assert_array_equal(future.result()["y"].numpy()[0, 0], samples.TABLE[token])
        else:
            assert f"index {token}" in str(future.exception())


def test_the_sources_own_error_comes_after_its_items(dense_session):
    def source():
        yield from ({"x": samples.rows(1, seed)} for seed in range(3))
        raise OSError("the disk")

    results = dense_session.run_many(source())
    assert_dense(itertools.islice(results, 3), [samples.rows(1, seed) for seed in range(3)])
    with pytest.raises(OSError, match="the disk"):
        next(results)


@pytest.mark.parametrize("feeds", [{"x": samples.rows(1)}, None, "x"])
def test_run_many_needs_an_iterable_of_mappings(dense_session, feeds):
    with pytest.raises(hg.InputError, match="one mapping for each run"):
        dense_session.run_many(feeds)


def test_sequences_go_in_and_come_out(any_runtime):
    main = graph("xs:float* x:float[2]", [node("SequenceInsert", "xs x", "ys")], "ys:float*")
    session = hg.load(model_of(main).SerializeToString(), device=any_runtime)
    x = np.zeros(2, np.float32)
    future = session.run_async({"xs": [x, x + 1], "x": x + 2})
    x[...] = 9
    np.testing.assert_array_equal(future.result()["ys"], [[0, 0], [1, 1], [2, 2]])


def test_futures_serve_plain_threads(any_runtime):
    session = hg.load(samples.dense_model(), device=any_runtime)
    inputs = [samples.rows(LARGE if seed % 2 else 2, seed) for seed in range(16)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        futures = list(pool.map(lambda x: session.run_async({"x": x}), inputs))
    assert not concurrent.futures.wait(futures).not_done
    assert_dense([future.result() for future in futures], inputs)


def test_futures_serve_asyncio(dense_session):
    inputs = [samples.rows(3, seed) for seed in range(8)]

    async def main():
        futures = [dense_session.run_async({"x": x}) for x in inputs]
        with pytest.raises(hg.InputError, match="missing input"):
            await dense_session.run_async({})
        return await asyncio.gather(*futures)

    assert_dense(asyncio.run(main()), inputs)


def test_a_pending_run_keeps_its_session(runtime):
    x = samples.rows(4)
    assert_dense([hg.load(samples.dense_model(), device=runtime).run_async({"x": x}).result()], [x])
    assert_dense(hg.load(samples.dense_model(), device=runtime).run_many([{"x": x}] * 3), [x] * 3)


def test_a_callback_may_run_and_close_the_session(runtime):
    session, x = hg.load(samples.dense_model(), device=runtime), samples.rows(LARGE)
    results, called = [], threading.Event()

    def then(future):
        results.extend([future.result(), session.run({"x": x})])
        session.close()
        called.set()

    session.run_async({"x": x}).add_done_callback(then)
    assert called.wait(60)
    assert_dense(results, [x, x])
    assert isinstance(session.run_async({"x": x}).exception(), hg.DeviceError)


def test_staging_memory_is_bounded_and_given_back(any_runtime):
    session, x = hg.load(samples.dense_model(), device=any_runtime), samples.rows(LARGE)
    concurrent.futures.wait([session.run_async({"x": x}) for _ in range(40)])
    assert any_runtime.stats()["pinned_bytes"] < 30 * x.nbytes
    session.close()
    assert [any_runtime.stats()[key] for key in ("weight_bytes", "arena_bytes", "tensor_bytes")] == [0, 0, 0]


def widening_model():
    """y = 4096 x, by way of 16 KiB in the arena for each row."""
    nodes = [node("MatMul", "x row", "wide"), node("MatMul", "wide column", "y")]
    ones = np.ones((1, 4096), np.float32)
    return model_of(graph("x:float[rows,1]", nodes, "y:float", row=ones, column=ones.T)).SerializeToString()


def test_a_memory_limit_that_suits_a_loop_suits_run_many(device):
    with hg.DeviceRuntime(device, memory_limit=28 << 20) as runtime:
        session = hg.load(widening_model(), device=runtime)
        results = session.run_many({"x": np.full((1024, 1), value, np.float32)} for value in range(12))
        assert [result["y"][0, 0] for result in results] == [4096 * value for value in range(12)]
        assert runtime.stats()["arena_bytes"] >= 16 << 20


def test_a_run_that_never_fits_fails_alone(any_device):
    with hg.DeviceRuntime(any_device, memory_limit=4 << 20) as runtime:
        session = hg.load(widening_model(), device=runtime)
        large, small = (session.run_async({"x": np.ones((rows, 1), np.float32)}) for rows in (300_000, 3))
        assert type(large.exception()) is hg.OutOfMemoryError
        assert small.result()["y"].tolist() == [[4096]] * 3


def test_a_run_that_finds_no_room_is_made_once_more(monkeypatch):
    failures = _core.Failures()
    monkeypatch.setattr(_core, "Runtime", lambda name, options: _core.open_failing(name, options, failures))
    with hg.DeviceRuntime("cpu") as runtime:
        session, x = hg.load(samples.dense_model(), device=runtime), samples.rows(3)
        session.run({"x": x})
        runtime.trim()
        failures.arm(0, 2, False)  # The allocator asks twice for the first result.
        assert_dense([session.run_async({"x": x}).result()], [x])


def test_a_compiled_function_reads_its_outputs_at_the_call(runtime):
    released = threading.Event()
    function = runtime.compile(lambda x: {"a": x + released.wait(), "b": x * 2})
    names = ["a"]
    future = function.run_async({"x": np.ones(2, np.float32)}, outputs=names)
    names[0] = "b"
    released.set()
    assert list(future.result()) == ["a"]


def test_a_compiled_function_has_both(runtime):
    session = runtime.compile(lambda x: {"y": hg.ops.relu(x @ runtime.tensor(samples.WEIGHT) + samples.BIAS)})
    inputs = [samples.rows(3, seed) for seed in range(3)]
    assert_dense(session.run_many({"x": x} for x in inputs), inputs)
    buffer = inputs[0].copy()
    futures = [session.run_async({"x": buffer}), session.run_async({"x": runtime.tensor(inputs[1])})]
    buffer[...] = 0
    assert_dense([future.result() for future in futures], inputs[:2])
    assert isinstance(session.run_async(3).exception(), hg.InputError)
