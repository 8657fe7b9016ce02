"""hg.ops.KVCache, against attention over the whole sequence in float64."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from support import relative_error

BATCH, HEADS, GROUPS, SIZE = 3, 4, 2, 8


def sequence(length, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((BATCH, heads, length, SIZE), np.float32) for heads in (HEADS, GROUPS, GROUPS)]


def causal_attention(q, k, v, window=np.inf, keys_seen=True):
    k, v = (x.astype(np.float64).repeat(HEADS // GROUPS, 1) for x in (k, v))
    distance = np.subtract.outer(*[np.arange(q.shape[2])] * 2)
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(SIZE)) * ((distance >= 0) & (distance < window) & keys_seen)
    return weights @ v / weights.sum(-1, keepdims=True)


def make_step(runtime, cache, compiled, **options):
    def step(q, k, v):
        cache.append(k, v)
        return cache.attend(q, **options)

    run = runtime.compile(step) if compiled else step
    return lambda arrays, first, last: run(*(runtime.tensor(x[:, :, first:last]) for x in arrays)).numpy()


both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


@both_ways
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("float16", 2e-3)])
def test_a_prompt_and_then_one_token_at_a_time(runtime, compiled, dtype, bound):
    arrays = sequence(70)
    cache = hg.ops.KVCache(BATCH, GROUPS, 70, SIZE, dtype=dtype, device=runtime)
    step = make_step(runtime, cache, compiled)
    got = np.concatenate([step(arrays, 0, 60), *(step(arrays, i, i + 1) for i in range(60, 70))], 2)
    assert relative_error(got, causal_attention(*arrays)) < bound
    assert cache.length == cache.position.numpy() == 70
    assert_array_equal(cache.keys.numpy(), arrays[1].astype(dtype))
    assert_array_equal(cache.values.numpy(), arrays[2].astype(dtype))


@both_ways
def test_new_positions_need_no_new_plans(own_runtime, compiled):
    arrays = sequence(9)
    step = make_step(own_runtime, hg.ops.KVCache(BATCH, GROUPS, 9, SIZE, device=own_runtime), compiled)
    step(arrays, 0, 1)
    plans = own_runtime.stats()["plans_compiled"]
    for i in range(1, 9):
        step(arrays, i, i + 1)
    assert own_runtime.stats()["plans_compiled"] == plans


@both_ways
def test_a_window_and_hidden_keys(runtime, compiled):
    arrays, seen = sequence(7), np.ones((BATCH, 9), bool)
    seen[1, 2] = False
    cache = hg.ops.KVCache(BATCH, GROUPS, 9, SIZE, device=runtime)
    step = make_step(runtime, cache, compiled, window=3, key_mask=runtime.tensor(seen))
    got = np.concatenate([step(arrays, 0, 4), step(arrays, 4, 7)], 2)
    assert relative_error(got, causal_attention(*arrays, 3, seen[:, None, None, :7])) < 1e-5


@both_ways
def test_beams_are_reordered(runtime, compiled):
    arrays, beams = sequence(5), np.array([2, 0, 0])
    cache = hg.ops.KVCache(BATCH, GROUPS, 8, SIZE, device=runtime)
    step = make_step(runtime, cache, compiled)
    step(arrays, 0, 4)
    (runtime.compile(cache.reorder) if compiled else cache.reorder)(runtime.tensor(beams))
    for x in arrays:
        x[:, :, :4] = x[beams, :, :4]
    assert relative_error(step(arrays, 4, 5), causal_attention(*arrays)[:, :, 4:]) < 1e-5


@both_ways
def test_a_reset_leaves_nothing_behind(runtime, compiled):
    arrays = sequence(2)
    cache = hg.ops.KVCache(BATCH, GROUPS, 4, SIZE, device=runtime)
    step = make_step(runtime, cache, compiled)
    for _ in range(2):
        step([x * np.nan for x in arrays], 0, 2)
    cache.reset()
    assert cache.length == 0
    assert relative_error(step(arrays, 0, 2), causal_attention(*arrays)) < 1e-5


@both_ways
def test_a_full_cache_says_so_and_loses_nothing(own_runtime, compiled):
    arrays = sequence(6)
    cache = hg.ops.KVCache(BATCH, GROUPS, 5, SIZE, device=own_runtime)
    step = make_step(own_runtime, cache, compiled)
    step(arrays, 0, 3)
    with pytest.raises(hg.InputError, match=r"(?s)KVCache.*5"):
        step(arrays, 3, 6)
    assert_array_equal(cache.keys.numpy(), arrays[1][:, :, :3])
    assert relative_error(step(arrays, 3, 5), causal_attention(*arrays)[:, :, 3:5]) < 1e-5


def test_the_position_turns_the_keys_of_a_compiled_step(runtime):
    cache = hg.ops.KVCache(1, 1, 4, 2, device=runtime)

    def step(x):
        cache.append(hg.ops.rope(x, *hg.ops.rope_tables(cache.position[None], 2)), x)
        return cache.position

    compiled, x = runtime.compile(step), runtime.tensor(np.float32([[[[1, 0]]]]))
    assert [int(compiled(x).numpy()) for _ in range(4)] == [1, 2, 3, 4]
    assert relative_error(cache.keys.numpy()[0, 0], np.stack([np.cos(range(4)), np.sin(range(4))], 1)) < 1e-6


def test_a_compiled_reader_sees_what_others_append(runtime):
    arrays = sequence(4)
    cache = hg.ops.KVCache(BATCH, GROUPS, 4, SIZE, device=runtime)
    attend, append = runtime.compile(cache.attend), runtime.compile(cache.append)
    for i in range(4):
        q, k, v = (runtime.tensor(x[:, :, i : i + 1]) for x in arrays)
        (cache.append if i < 2 else append)(k, v)
        assert relative_error(attend(q).numpy(), causal_attention(*arrays)[:, :, i : i + 1]) < 1e-5


def test_misuse(runtime):
    cache = hg.ops.KVCache(BATCH, GROUPS, 4, SIZE, device=runtime)
    q, k, _ = map(runtime.tensor, sequence(1))
    with pytest.raises(hg.InputError, match=r"value: expected a tensor of shape \[3, 2, 1, 8\], given float32\[3, 4"):
        cache.append(k, q)
    with pytest.raises(hg.InputError, match="beams: expected a tensor of 3 indices"):
        cache.reorder(runtime.tensor(np.arange(2)))
    with pytest.raises(hg.InputError, match="not known while tracing"):
        runtime.compile(lambda x: x + cache.length)(q)
    assert cache.length == 0
