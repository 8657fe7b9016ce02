"""The other language-model tests run the best instruction set of the machine. These run each one, on three threads."""

import os

import pytest

from llm_checks import assert_matches, some_ids
from llm_probes import PROBE_IDS, model_limit, probe, probe_limit
from llm_support import FORMATS, SeededModel, Sizes
from test_cpu import ISAS, open_cpu

pytestmark = pytest.mark.skipif(os.environ.get("HOTGRAPH_TEST_DEVICE", "cpu") != "cpu", reason="tests another device")


@pytest.fixture(scope="module", params=ISAS)
def cpu(request):
    with open_cpu(request.param, threads=3) as runtime:
        yield runtime


@pytest.mark.parametrize("format", FORMATS)
def test_each_weight_format(cpu, format):
    assert_matches(probe(output=format), cpu, PROBE_IDS[::3], probe_limit(format))
    assert_matches(SeededModel(Sizes(layers=1), format), cpu, some_ids(21), model_limit(format))


@pytest.mark.parametrize("kv_dtype", ["f16", "f32"])
@pytest.mark.parametrize("head_size", [40, 128])
def test_attention(cpu, head_size, kv_dtype):
    sizes = Sizes(layers=1, width=64, ffn=64, heads=6, head_size=head_size, window=70)
    assert_matches(SeededModel(sizes), cpu, some_ids(100), model_limit("F32"), kv_dtype=kv_dtype)
