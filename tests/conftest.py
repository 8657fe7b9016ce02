import os

import pytest

import hotgraph as hg
import samples

DEVICE = os.environ.get("HOTGRAPH_TEST_DEVICE", "cpu")

collect_ignore = [] if DEVICE.lower().startswith("cuda") else ["test_cuda.py", "test_cuda_hopper.py"]


@pytest.fixture(scope="session")
def device():
    """The name of the device under test. One that cannot be had fails the tests that use it."""
    return DEVICE


@pytest.fixture(scope="session")
def runtime(device):
    with hg.DeviceRuntime(device) as shared:
        yield shared


@pytest.fixture
def own_runtime(device):
    """A runtime for a test that reads its counters or closes it."""
    with hg.DeviceRuntime(device) as fresh:
        yield fresh


@pytest.fixture(autouse=True)
def no_device_override(monkeypatch):
    monkeypatch.delenv("HOTGRAPH_DEVICE", raising=False)


@pytest.fixture(scope="session")
def dense_session(runtime):
    with hg.load(samples.dense_model(), device=runtime) as session:
        yield session


@pytest.fixture(scope="session")
def embedding_session(runtime):
    with hg.load(samples.embedding_model(), device=runtime) as session:
        yield session
