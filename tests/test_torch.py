"""Exchanging tensors with PyTorch, which `make test` does not install and `make test-models` does."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from samples import WIDTH, dense, dense_model, rows
from support import relative_error

BUSY_CYCLES = 200_000_000  # About 0.1 s: the host queues everything else long before the GPU gets past this.


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def gpu(runtime):
    if not runtime.device.startswith("cuda"):
        pytest.skip("streams exist only on CUDA")
    return runtime.device


@pytest.fixture
def session(gpu, torch, own_runtime):
    """Both sides are warmed up, so that no first-use wait can stand in for the ordering under test."""
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1)
    with hg.load(dense_model(), device=own_runtime) as warm:
        for _ in range(3):
            warm.run({"x": own_runtime.tensor(rows(4))})["y"].numpy()
        yield warm


def keep_busy(torch, runtime, tensor):
    """Holds the runtime's stream back: sharing a tensor makes it wait for the stream that PyTorch is on."""
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        return runtime.tensor(tensor)


def test_a_cpu_tensor_is_a_host_array(torch, dense_session):
    x = torch.from_numpy(rows(WIDTH)).T
    y = dense_session.run({"x": x})["y"]
    assert type(y) is np.ndarray
    assert relative_error(y, dense(x.numpy())) < 1e-6


def test_a_tensor_that_needs_gradients_is_explained(torch, dense_session):
    with pytest.raises(hg.InputError, match=r"'x'.*detach"):
        dense_session.run({"x": torch.zeros(1, WIDTH, requires_grad=True)})


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
def test_types_go_both_ways(torch, runtime, dtype):
    original = torch.arange(12).reshape(3, 4).to(runtime.device, getattr(torch, dtype)).T
    tensor = runtime.tensor(original)
    assert str(tensor.dtype) == dtype
    assert_array_equal(tensor.numpy(), original.float().cpu().numpy())
    back = torch.from_dlpack(tensor)
    assert (back.dtype, back.device) == (original.dtype, original.device)
    assert torch.equal(back, original)


def test_gpu_memory_is_shared_and_kept_alive(gpu, torch, runtime):
    original = torch.from_numpy(rows(64)).to(gpu)
    tensor = runtime.tensor(original)
    assert torch.from_dlpack(tensor).data_ptr() == original.data_ptr()
    del original
    gc.collect()
    torch.zeros(64, WIDTH, device=gpu)
    torch.cuda.synchronize()
    assert_array_equal(tensor.numpy(), rows(64))


def test_gpu_tensors_of_any_strides_give_device_results(gpu, torch, dense_session):
    whole = torch.from_numpy(rows(WIDTH + 1)).to(gpu)
    for x in (whole[1:].T, whole[::2], whole[:1].expand(3, -1), whole.flatten()[1 : 1 + WIDTH][None]):
        y = dense_session.run({"x": x})["y"]
        assert isinstance(y, hg.GpuTensor)
        assert relative_error(y, dense(x.cpu().numpy())) < 1e-6


def test_pinned_memory_is_a_host_array(gpu, torch, dense_session):
    y = dense_session.run({"x": torch.from_numpy(rows(3)).pin_memory()})["y"]
    assert type(y) is np.ndarray
    assert relative_error(y, dense(rows(3))) < 1e-6


@pytest.mark.parametrize("default_stream", [True, False])
def test_a_run_waits_for_the_producer(gpu, torch, session, default_stream):
    x, values = torch.zeros(4, WIDTH, device=gpu), torch.from_numpy(rows(4, seed=1)).to(gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if default_stream else torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        x.copy_(values)
        y = session.run({"x": x})["y"]
    assert relative_error(y, dense(rows(4, seed=1))) < 1e-6


@pytest.mark.parametrize("default_stream", [True, False])
def test_a_consumer_waits_for_the_run(gpu, torch, session, own_runtime, default_stream):
    x, seen = torch.from_numpy(rows(4, seed=1)).to(gpu), torch.zeros(dense(rows(4)).shape, device=gpu)
    consumer = torch.cuda.default_stream() if default_stream else torch.cuda.Stream()
    torch.cuda.synchronize()
    y = session.run({"x": keep_busy(torch, own_runtime, x)})["y"]
    with torch.cuda.stream(consumer):
        seen.copy_(torch.from_dlpack(y))
    torch.cuda.synchronize()
    assert relative_error(seen.cpu().numpy(), dense(rows(4, seed=1))) < 1e-6


def test_a_result_is_not_reused_before_the_default_stream_has_read_it(gpu, torch, session, own_runtime):
    first, second = own_runtime.tensor(rows(4, seed=1)), own_runtime.tensor(rows(4, seed=2))
    seen = torch.zeros(dense(rows(4)).shape, device=gpu)
    torch.cuda.synchronize()
    y = torch.from_dlpack(session.run({"x": first})["y"])
    torch.cuda._sleep(BUSY_CYCLES)
    seen.copy_(y)
    del y
    for _ in range(4):
        session.run({"x": second})
    torch.cuda.synchronize()
    assert relative_error(seen.cpu().numpy(), dense(rows(4, seed=1))) < 1e-6


def test_an_input_is_not_released_before_the_run_has_read_it(gpu, torch, session, own_runtime):
    x = torch.from_numpy(rows(4, seed=1)).to(gpu)
    torch.cuda.synchronize()
    y = session.run({"x": keep_busy(torch, own_runtime, x)})["y"]
    del x
    torch.zeros(4, WIDTH, device=gpu)
    assert relative_error(y, dense(rows(4, seed=1))) < 1e-6


def test_a_binding_takes_its_turn_with_the_default_stream(torch, session, gpu):
    first, second = (torch.from_numpy(rows(4) + shift).to(gpu) for shift in (1, 2))
    x = torch.zeros_like(first)
    bound = session.bind({"x": x})
    y = torch.from_dlpack(bound.outputs["y"])
    results = []
    for values in (first, second):
        torch.cuda._sleep(BUSY_CYCLES)
        x.copy_(values)
        bound.run()
        results.append(y.clone())
    for values, result in zip((first, second), results, strict=True):
        assert relative_error(result.cpu(), dense(values.cpu().numpy())) < 1e-6


def test_an_input_may_be_overwritten_once_run_returns(torch, session, gpu):
    x = torch.from_numpy(rows(4)).to(gpu)
    keep_busy(torch, session.runtime, x)
    y = session.run({"x": x})["y"]
    x.zero_()
    assert relative_error(y.numpy(), dense(rows(4))) < 1e-6
