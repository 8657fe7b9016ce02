import pytest

import hotgraph as hg
import samples
import workloads
from metal import emulator
from support import DEVICE, ON_CUDA

collect_ignore = [] if ON_CUDA else ["test_cuda.py", "test_cuda_combined.py", "test_cuda_hopper.py"]
if not emulator.MODULE:
    collect_ignore.append("metal")


@pytest.fixture(scope="session")
def device():
    """The name of the device under test. One that cannot be had fails the tests that use it."""
    return DEVICE


@pytest.fixture(scope="session", params=[DEVICE, "_stand-in"] if DEVICE == "cpu" else [DEVICE])
def any_device(request):
    """The device under test. Beside the CPU also a stand-in, which takes the runtime's paths for a GPU."""
    return request.param


@pytest.fixture(scope="session")
def decoder_file(tmp_path_factory):
    return workloads.DECODER.write_gguf(tmp_path_factory.mktemp("decoder") / "model.gguf")


@pytest.fixture(scope="session")
def runtime(device):
    with hg.DeviceRuntime(device) as shared:
        yield shared


@pytest.fixture
def own_runtime(device):
    """A runtime for a test that reads its counters or closes it."""
    with hg.DeviceRuntime(device) as fresh:
        yield fresh


@pytest.fixture
def any_runtime(any_device):
    with hg.DeviceRuntime(any_device) as fresh:
        yield fresh


@pytest.fixture(autouse=True)
def no_device_override(monkeypatch):
    monkeypatch.delenv("HOTGRAPH_DEVICE", raising=False)


@pytest.fixture(autouse=bool(emulator.MODULE))
def keeps_the_rules_of_metal():
    with emulator.counting() as counts:
        yield
    assert counts.violations == 0, "the Metal emulator saw a rule broken, and says which on stderr"


@pytest.fixture(scope="session")
def dense_session(runtime):
    with hg.load(samples.dense_model(), device=runtime) as session:
        yield session


@pytest.fixture(scope="session")
def embedding_session(runtime):
    with hg.load(samples.embedding_model(), device=runtime) as session:
        yield session
