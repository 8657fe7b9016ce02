"""How a case is written down, and the formulas that several use."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

F16, F32, F64, I32, I64 = np.float16, np.float32, np.float64, np.int32, np.int64
I64_MAX, I64_MIN = 2**63 - 1, -(2**63)


@dataclass(frozen=True)
class Case:
    build: Callable
    rtol: float  # For float outputs. Those of other types must be equal.
    atol: float


CASES = {}
ONE_SESSION = {}  # Groups of cases that share a model, to be run in one session.


def case(rtol=1e-4, atol=1e-5, variants=None, one_session=False):
    """Registers make(rng[, variant]). Variants share a seed."""

    def register(make):
        seed = zlib.crc32(make.__name__.encode())
        named = {f"{make.__name__}_{key}": (variant,) for key, variant in (variants or {}).items()}
        for name, arguments in (named or {make.__name__: ()}).items():
            CASES[name] = Case(lambda arguments=arguments: make(np.random.RandomState(seed), *arguments), rtol, atol)
        if one_session:
            ONE_SESSION[make.__name__] = list(named)
        return make

    return register


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def model_of(opset, nodes, feeds, outs, consts=None, dims=None, also_inputs=()):
    """outs maps names to expected values; float64 ones stand for float32 outputs."""
    consts, dims = consts or {}, dims or {}
    want = [np.asarray(v) for v in outs.values()]
    want = [v.astype(F32) if v.dtype == F64 else v.copy() for v in want]
    declared = {**{k: v for k, v in feeds.items() if k not in also_inputs}, **{k: consts[k] for k in also_inputs}}
    inputs = {k: declare(k, v.dtype, dims.get(k, v.shape)) for k, v in declared.items()}
    outputs = [
        inputs[k] if k in inputs else declare(k, v.dtype, [None] * v.ndim) for k, v in zip(outs, want, strict=True)
    ]
    inits = [numpy_helper.from_array(np.asarray(v), k) for k, v in consts.items()]
    graph = helper.make_graph(nodes, "case", list(inputs.values()), outputs, inits)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return model, feeds, want


def sixteenths(rng, *shape):
    """Multiples of 1/16 in [-2, 2]: exact in fp16, bf16 and TF32."""
    return (rng.randint(-32, 33, shape) / 16).astype(F32)


def ints(*values):
    return np.array(values, I64)


def softmax(x):
    with np.errstate(invalid="ignore"):
        e = np.exp(x.astype(F64) - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x.astype(F64)))


def standardize(x, eps=1e-5):
    d = x.astype(F64) - x.astype(F64).mean(-1, keepdims=True)
    return d / np.sqrt((d * d).mean(-1, keepdims=True) + eps)


def sample(x, rows, cols, cubic=False):
    """Interpolate the last two axes at the given source coordinates, repeating the edge."""

    def weight(d, a=-0.75):
        if not cubic:
            return max(0.0, 1 - d)
        if d <= 1:
            return (a + 2) * d**3 - (a + 3) * d**2 + 1
        return a * (d**3 - 5 * d**2 + 8 * d - 4) if d < 2 else 0.0

    def matrix(coords, n):
        m = np.zeros((len(coords), n))
        for i, c in enumerate(coords):
            for j in range(math.floor(c) - 1, math.floor(c) + 3):
                m[i, min(max(j, 0), n - 1)] += weight(abs(c - j))
        return m

    return matrix(rows, x.shape[-2]) @ x @ matrix(cols, x.shape[-1]).T


def centres(count, scale):
    return (np.arange(count) + 0.5) / scale - 0.5


def pool(x, k, stride, out, reduce):
    """Square windows over an already padded x; a window that overhangs is cut short."""
    y = np.zeros(x.shape[:2] + out)
    for i, j in np.ndindex(*out):
        y[..., i, j] = reduce(x[..., i * stride : i * stride + k, j * stride : j * stride + k], (2, 3))
    return y


def pad(x, *spatial, **kw):
    return np.pad(x, [(0, 0), (0, 0), *spatial], **kw)


def conv(x, w, stride=1, dilation=1):
    """Unpadded convolution, one group, any number of spatial axes."""
    out = [(n - (k - 1) * dilation - 1) // stride + 1 for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]
    y = 0.0
    for tap in np.ndindex(*w.shape[2:]):
        cut = [slice(t * dilation, t * dilation + (o - 1) * stride + 1, stride) for t, o in zip(tap, out, strict=True)]
        y = y + np.einsum("nc...,mc->nm...", x[(..., *cut)].astype(F64), w[(..., *tap)])
    return y


def deconv(x, w, stride):
    """Uncropped transposed convolution, one group."""
    full = [(n - 1) * stride + k for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]
    y = np.zeros([x.shape[0], w.shape[1], *full])
    for tap in np.ndindex(*w.shape[2:]):
        cut = [slice(t, t + (n - 1) * stride + 1, stride) for t, n in zip(tap, x.shape[2:], strict=True)]
        y[(..., *cut)] += np.einsum("nc...,cm->nm...", x.astype(F64), w[(..., *tap)])
    return y


def batchnorm(rng, tag, x):
    """Constants for a BatchNormalization of x, their names, and the result."""
    c = x.shape[1]
    g, b, m, v = sixteenths(rng, c) + 3, sixteenths(rng, c), sixteenths(rng, c), np.abs(sixteenths(rng, c)) + 0.5
    consts = {f"{tag}_{k}": a for k, a in zip("gbmv", (g, b, m, v), strict=True)}
    g, b, m, v = (a.astype(F64)[:, None, None] for a in (g, b, m, v))
    return consts, " ".join(consts), (x - m) / np.sqrt(v + 1e-5) * g + b
