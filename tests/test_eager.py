"""Eager calls: their cache, the layouts that they read and give, and GpuTensor's operators, views and writes."""

import gc
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hotgraph as hg
from support import ON_METAL

A = np.arange(120, dtype=np.float32).reshape(4, 5, 6)

KEYS = [
    1,
    -1,
    (1, 2, 3),
    (slice(1, 3), slice(None), slice(None, None, 2)),
    (slice(None, None, 3), slice(None, None, 2), slice(1, None, 4)),
    (Ellipsis, 2),
    (None, 0, Ellipsis, None),
    (slice(None, None, -1), 1, slice(4, 0, -2)),
    (slice(2, 2),),
    (slice(-100, 100), np.int64(3)),
    (),
]


def test_a_warm_call_is_one_launch_and_no_plan(own_runtime):
    x = own_runtime.tensor(A)
    hg.ops.silu(x)
    before = own_runtime.stats()
    y = hg.ops.silu(x)
    change = {name: count - before[name] for name, count in own_runtime.stats().items()}
    assert (change["launches"], change["plans_compiled"], change["allocations"], change["replays"]) == (1, 0, 0, 0)
    assert_allclose(y.numpy(), A / (1 + np.exp(-A)), rtol=1e-5)


def test_numbers_that_compare_equal_have_their_own_plans(runtime):
    flags = runtime.tensor(np.array([True, False]))
    assert [str((flags * number).dtype) for number in (1, 1.0, True)] == ["int64", "float32", "bool"]
    x = runtime.tensor(np.ones(2, np.float32))
    assert [bool(np.signbit((x * zero).numpy()[0])) for zero in (0.0, -0.0)] == [False, True]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_views_are_read_in_place(runtime, key):
    view = runtime.tensor(A)[key]
    assert view.shape == A[key].shape
    assert_array_equal(view.numpy(), A[key])
    assert_array_equal((view + view).numpy(), 2 * A[key])


def test_a_numpy_scalar_that_exports_itself_is_still_an_integer(runtime):
    class Exporting(np.int64):
        """As NumPy's own scalars are from 2.6 on."""

        def __dlpack__(self, **options):
            return np.asarray(self).__dlpack__(**options)

    x = runtime.tensor(A)
    x[:, Exporting(1)][...] = 7
    assert_array_equal(x.numpy()[:, 1], np.full_like(A[:, 1], 7))


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_writes_go_through_views(runtime, key):
    x, want = runtime.tensor(A), A.copy()
    x[key] = -want[key]
    want[key] = -want[key]
    x[key] += 1
    want[key] += 1
    assert_array_equal(x.numpy(), want)


@pytest.mark.parametrize(
    ("view", "want"),
    [
        (lambda x: x.reshape(-1, 6), A.reshape(-1, 6)),
        (lambda x: x.permute(2, 0, 1), A.transpose(2, 0, 1)),
        (lambda x: x.transpose(-1, 0), A.swapaxes(-1, 0)),
        (lambda x: x.T, A.T),
        (lambda x: x.unsqueeze(-1).unsqueeze(0).squeeze(), A),
        (lambda x: x[:, :1].expand(2, -1, 3, -1), np.broadcast_to(A[:, :1], (2, 4, 3, 6))),
        (lambda x: x.flatten(1), A.reshape(4, 30)),
        (lambda x: x.unflatten(2, (-1, 3)), A.reshape(4, 5, 2, 3)),
        (lambda x: x.narrow(1, -3, 2), A[:, 2:4]),
        (lambda x: x.split(4, 2)[1], A[..., 4:]),
        (lambda x: x.split([1, 3])[1], A[1:]),
        (lambda x: x.chunk(2, 1)[1], A[:, 3:]),
    ],
)
def test_view_methods_share_memory(runtime, view, want):
    x = runtime.tensor(np.zeros_like(A))
    shared = view(x)
    x.copy_from(A)
    assert_array_equal(shared.numpy(), want)


def test_copies_are_made_only_where_they_must_be(runtime):
    x = runtime.tensor(A)
    assert x.contiguous() is x
    assert x.to(np.float32) is x
    copies = x.T.contiguous(), x.T.reshape(-1), x.clone(), x.flip(0, 2), x.half()
    x[...] = 0
    for got, want in zip(copies, (A.T, A.T.reshape(-1), A, A[::-1, :, ::-1], A), strict=True):
        assert_array_equal(got.numpy(), want)


def test_channels_last_persists_between_convolutions(own_runtime):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 8, 6, 6), np.float32), rng.standard_normal((8, 8, 3, 3), np.float32)
    weight = own_runtime.weights.load({"w": w})["w"]
    hidden = hg.ops.relu(hg.ops.conv2d(own_runtime.tensor(x), weight, padding=1))
    before = own_runtime.stats()["launches"]
    y = hg.ops.conv2d(hidden, weight, padding=1)
    assert own_runtime.stats()["launches"] == before + 1
    assert y.permute(0, 2, 3, 1).is_contiguous()

    x, w = torch.from_numpy(x).double(), torch.from_numpy(w).double()
    want = torch.conv2d(torch.conv2d(x, w, padding=1).relu(), w, padding=1).numpy()
    assert_allclose(y.numpy(), want, atol=1e-3)

    def exported(tensor):
        return np.from_dlpack(tensor, device="cpu") if ON_METAL else torch.from_dlpack(tensor).cpu().numpy()

    assert_array_equal(exported(y), y.numpy())
    assert_array_equal(exported(y[..., ::-1]), y.numpy()[..., ::-1])


@pytest.mark.parametrize(
    "function",
    [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.lt],
)
def test_operators_take_numbers_and_arrays_on_either_side(runtime, function):
    a = np.array([1, 2, 4, 8], np.float32)
    for other in (2, np.float32(2), a[::-1]):
        assert_array_equal(function(runtime.tensor(a), other).numpy(), function(a, other))
        got = function(other, runtime.tensor(a))
        assert isinstance(got, np.ndarray if isinstance(other, np.ndarray) else hg.GpuTensor)
        assert_array_equal(got, function(other, a))


def test_an_array_is_read_anew_in_each_call(runtime):
    x, array = runtime.tensor(np.ones(3, np.float32)), np.ones(3, np.float32)
    first = x + array
    array[:] = 5
    assert (first.tolist(), (x + array).tolist()) == ([2, 2, 2], [6, 6, 6])


def test_a_tensor_behaves_as_a_python_object(runtime):
    x = runtime.tensor(A)
    assert (len(x), x.ndim, x.numel(), x.size(-1)) == (4, 3, 120, 6)
    assert [row.shape for row in x] == [(5, 6)] * 4
    assert (x[1, 2, 3].item(), float(x[0, 0, 2]), bool(x[0, 0, 0]), "abc"[x[0, 0, 1].long()]) == (45, 2.0, False, "b")
    assert {x: 1}[x] == 1
    assert operator.ne(x, None) is True
    assert (x == x).numpy().all()
    assert x.sum().item() == np.sum(x) == A.sum()
    assert_array_equal(np.sqrt(x), np.sqrt(A))
    assert not hasattr(x, "no_such_op")


def test_writes_at_indices_and_masks(runtime):
    x, want = runtime.tensor(A), A.copy()
    rows = np.array([3, -5])
    for target, index in ((x, runtime.tensor(rows)), (want, rows)):
        target[1, index] = -1
        target[:, [1, 2], 1:3] = np.ones((4, 2, 2), np.float32)
        target[target > 100] = 7
        target[[0, 1]] = target[1:3]
        target[1:] = target[:-1]
    assert_array_equal(x.numpy(), want)


def test_new_tensors_take_a_device(runtime):
    made = hg.ops.arange(3, device=runtime)
    assert (made + hg.ops.ones(3, dtype="int64", device=made.device)).tolist() == [1, 2, 3]


def test_a_fault_surfaces_at_the_next_wait(own_runtime):
    picked = own_runtime.tensor(A)[own_runtime.tensor(np.array([4]))]
    with pytest.raises(hg.InputError, match="index 4 is out of range"):
        picked.numpy()
    own_runtime.synchronize()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + x[:3], r"add: .*\[4, 5, 6\].*\[3, 5, 6\]"),
        (lambda x: x[4], "index 4 is out of range for axis 0"),
        (lambda x: x[0, 0, 0, 0], "at most 3 indices"),
        (lambda x: x[::0], "step is not 0"),
        (lambda x: x[1.5], "expected an integer"),
        (lambda x: x.reshape(7, -1), r"120 elements of \[4, 5, 6\]"),
        (lambda x: x.permute(0, 1, 1), "each of the 3 axes"),
        (lambda x: x.expand(2, 5, 6), "cannot broadcast"),
        (lambda x: x.split([1, 1]), "cannot cut axis 0"),
        (lambda x: x.item(), "one element"),
        (lambda x: operator.iadd(x[0], x), "in place"),
        (lambda x: operator.imul(x.long(), 0.5), "in place"),
        (lambda x: operator.setitem(x, 0, x), r"\[4, 5, 6\] into \[5, 6\]"),
        (lambda x: operator.setitem(x[:1].expand(3, 5, 6), Ellipsis, 1), "repeats elements"),
    ],
)
def test_what_does_not_fit_is_refused(runtime, call, message):
    x = runtime.tensor(A)
    with pytest.raises(hg.InputError, match=message):
        call(x)
    assert_array_equal(x.numpy(), A)


def test_tensors_of_two_runtimes_do_not_mix(runtime, own_runtime):
    x = runtime.tensor(A)
    assert_array_equal((x + x).numpy(), 2 * A)
    with pytest.raises(hg.InputError, match="add: expected tensors of one runtime"):
        x + own_runtime.tensor(A)


def test_threads_share_the_cache(runtime):
    def work(seed):
        x = runtime.tensor(np.full((64, 512), seed, np.float32))
        for _ in range(50):
            x = x + 1
        return np.unique(x.numpy()).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[seed + 50] for seed in range(8)]


def test_closing_frees_the_plans_and_refuses_calls(own_runtime):
    x = own_runtime.tensor(A)
    total = hg.ops.arange(8, device=own_runtime)
    assert_array_equal((x + x).numpy(), 2 * A)
    own_runtime.close()
    with pytest.raises(hg.DeviceError, match="closed"):
        x + x
    del x, total
    gc.collect()
    assert own_runtime.stats()["tensor_bytes"] == 0


def test_the_method_where_takes_the_condition_as_its_argument(runtime):
    chosen, condition = A % 2 == 0, A % 3 == 0
    assert_array_equal(runtime.tensor(chosen).where(condition, True).numpy(), np.where(condition, chosen, True))
    assert_array_equal(runtime.tensor(A).where(condition, -1.0).numpy(), np.where(condition, A, -1))


def test_a_copy_into_a_view_that_repeats_elements_is_refused(runtime):
    x = runtime.tensor(A[0])
    with pytest.raises(hg.InputError, match="repeats elements"):
        x.expand(A.shape).copy_from(A)
    assert_array_equal(x.numpy(), A[0])
