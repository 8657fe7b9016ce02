"""The memory limit, the cache of freed blocks, and the figures that tell of them."""

import numpy as np
import pytest

import hotgraph as hg
from samples import dense, dense_model, rows
from support import make_model, node, relative_error

MEGABYTE = 1 << 20


def zeros(size):
    return np.zeros(size, np.uint8)


def test_a_cached_block_serves_a_similar_size_but_not_a_far_smaller_one(own_runtime):
    own_runtime.tensor(zeros(MEGABYTE))
    own_runtime.tensor(zeros(MEGABYTE * 4 // 5))
    assert (own_runtime.stats()["allocations"], own_runtime.stats()["allocator_cache_hits"]) == (1, 1)
    own_runtime.tensor(zeros(MEGABYTE // 4))
    assert (own_runtime.stats()["allocations"], own_runtime.stats()["allocator_cache_hits"]) == (2, 1)
    own_runtime.trim()
    assert own_runtime.stats()["peak_bytes"] == MEGABYTE + MEGABYTE // 4


def test_the_whole_limit_can_be_used_and_no_more(device):
    limit = MEGABYTE + 256
    with hg.DeviceRuntime(device, memory_limit=limit) as runtime:
        runtime.tensor(zeros(1000))
        tensor = runtime.tensor(zeros(limit))
        with pytest.raises(
            hg.OutOfMemoryError, match=rf"256 more bytes .* tensors {limit}\).* memory_limit is {limit}"
        ):
            runtime.tensor(zeros(1))
        del tensor
        assert runtime.tensor(zeros(1)).shape == (1,)
        assert runtime.stats()["peak_bytes"] == limit


def test_idle_arenas_give_way(device):
    nodes = [node("Softmax", "x", "inner"), node("Softmax", "inner", "y", axis=0)]
    x = np.zeros((512, 512), np.float32)
    with hg.DeviceRuntime(device, memory_limit=8 * MEGABYTE) as runtime:
        session = hg.load(make_model(nodes, {"x": x}, "y").SerializeToString(), device=runtime)
        for _ in range(2):
            for _ in range(3):  # The plan is linked by the time that its arena goes.
                assert relative_error(session.run({"x": x})["y"], np.full(x.shape, 1 / 512)) < 1e-6
            assert runtime.stats()["arena_bytes"] >= MEGABYTE
            runtime.tensor(zeros(15 * MEGABYTE // 2))
            assert runtime.stats()["arena_bytes"] == 0


def test_transfers_are_counted_where_there_is_a_bus(own_runtime):
    session = hg.load(dense_model(), device=own_runtime)
    session.run({"x": rows(64)})
    before = own_runtime.stats()
    x = own_runtime.tensor(rows(64))
    y = session.run({"x": x})["y"].numpy()
    assert relative_error(y, dense(rows(64))) < 1e-6
    change = [
        own_runtime.stats()[key] - before[key] for key in ("uploads", "upload_bytes", "downloads", "download_bytes")
    ]
    assert change == ([0] * 4 if own_runtime.device == "cpu" else [1, rows(64).nbytes, 1, y.nbytes])
    assert (before["pinned_bytes"] > 0) == (own_runtime.device != "cpu")


def test_the_tables_of_cached_eager_calls_give_way(device):
    with hg.DeviceRuntime(device, memory_limit=MEGABYTE) as runtime:
        x = runtime.tensor(np.ones((1, 1, 16), np.float32))
        for size in (500, 600, 500):
            assert relative_error(hg.ops.interpolate(x, size, mode="linear").numpy(), np.ones((1, 1, size))) < 1e-6
            assert runtime.stats()["tensor_bytes"] > 1024
            runtime.tensor(zeros(MEGABYTE - 1024))
