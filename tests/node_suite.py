"""The onnx package's node tests, run through hotgraph.backend.

As a command, it runs those whose names match any of some regular expressions, and lists the ones that do not pass:

    python tests/node_suite.py [--device cuda] [PATTERN...]
"""

import argparse
import collections
import functools
import os
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import hotgraph as hg
from hotgraph import backend

CACHE = Path(__file__).parents[1] / "build" / f"node-tests-onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"

# A test may be refused only for these, for an opset before 7, or for an input or output of another type.
REFUSED_OPERATORS = {"Adagrad", "Adam", "Momentum", "ImageDecoder"}
REFUSED_FORMS = {"test_dequantizepacked_mxfp4"}
ELEMENT_TYPES = {
    onnx.TensorProto.DataType.Value(name)
    for name in (
        "BOOL",
        "FLOAT16",
        "BFLOAT16",
        "FLOAT",
        "DOUBLE",
        *(f"{u}INT{n}" for u in ("", "U") for n in (8, 16, 32, 64)),
    )
}


@functools.cache
def cases():
    """Generating them takes seconds, so they are kept on disk."""
    if CACHE.exists():
        return pickle.loads(CACHE.read_bytes())
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        generated = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    CACHE.parent.mkdir(exist_ok=True)
    partial = CACHE.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(generated))
    partial.replace(CACHE)
    return generated


def values_of(items):
    return [onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item for item in items]


def _compare(wanted, got, case):
    """onnx's own comparison, with the length of each sequence, which that overlooks."""
    assert len(got) == len(wanted)
    for want, value in zip(wanted, got, strict=True):
        if isinstance(want, list):
            assert isinstance(value, list)
            _compare(want, value, case)
        elif want is None:
            assert value is None
        else:
            Runner.assert_similar_outputs([want], [value], case.rtol, case.atol)


def outcome(case, device):
    """Gives "passed", "refused", "differs" or "failed", and the reason."""
    try:
        prepared = backend.prepare(case.model, device)
        with prepared.session:
            for inputs, wanted in case.data_sets:
                _compare(values_of(wanted), prepared.run(values_of(inputs)), case)
    except hg.UnsupportedError as error:
        return "refused", " ".join(str(error).split())
    except AssertionError as error:
        return "differs", " ".join(str(error).split())
    except hg.Error as error:
        return "failed", f"{type(error).__name__}: {error}"
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    counts = collections.Counter()
    for case in cases():
        if any(re.search(pattern, case.name) for pattern in arguments.patterns):
            verdict, reason = outcome(case, arguments.device)
            counts[verdict] += 1
            if verdict != "passed":
                print(f"{verdict} {case.name}: {reason[:400]}")
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "no test has such a name")


if __name__ == "__main__":
    main()
