"""Pixel shuffles and upsampling around convolutions. Every plan is also run, and compared with ONNX Runtime."""

import numpy as np
import pytest

from formulas import Formula


@pytest.fixture
def f():
    return Formula()


def image(f, *shape):
    """An input that lies channels-last, of this shape."""
    return f.input(shape[0], *shape[2:], shape[1]).Transpose(perm=[0, 3, 1, 2])


def ops_of(f, runtime, y, **options):
    return f.ops(runtime, y.Transpose(perm=[0, 2, 3, 1]), **options)


def shuffle(x, mode, factor, channels):
    if mode != "views":
        return x.DepthToSpace(blocksize=factor, mode=mode)
    blocks = x.Reshape([2 * channels, factor, factor, 5, 6]).Transpose(perm=[0, 3, 1, 4, 2])
    return blocks.Reshape([2, channels, 5 * factor, 6 * factor])


@pytest.mark.parametrize(("inputs", "channels", "factor"), [(3, 2, 2), (5, 3, 3), (32, 24, 2)])
@pytest.mark.parametrize("mode", ["DCR", "CRD", "views"])
def test_a_shuffle_and_all_around_it_ride_in_the_convolution(f, runtime, mode, inputs, channels, factor):
    outputs = channels * factor**2
    x = image(f, 2, inputs, 5, 6).Conv(f.weight(outputs, inputs, 3, 3), f.weight(outputs), pads=[1] * 4)
    y = shuffle(x, mode, factor, channels) * f.weight(channels, 1, 1) + f.weight(channels, 1, 1)
    y = y.Relu() + image(f, 2, channels, 5 * factor, 6 * factor)
    assert ops_of(f, runtime, y) == [f"Conv 3x3 pad=1,1,1,1 relu shuffle={factor} +bias +residual"]


@pytest.mark.parametrize(("precision", "limit"), [(None, 2e-5), ("f16", 2e-3)])
def test_a_residual_before_a_shuffle_is_shuffled_instead(f, runtime, precision, limit):
    x = image(f, 2, 32, 5, 6)
    y = shuffle((x.Conv(f.weight(32, 32, 1, 1), f.input(32)) + x).Tanh(), "CRD", 2, 8)
    ops = ops_of(f, runtime, y + f.input(8, 1, 1), precision=precision, limit=limit)
    assert ops[-2:] == ["Conv 1x1 tanh shuffle=2 +bias +residual", "Map add"]


def test_other_reorderings_are_no_shuffle(f, runtime):
    def conv(**attributes):
        return image(f, 2, 4, 5, 6).Conv(f.weight(8, 4 // attributes.get("group", 1), 1, 1), **attributes)

    swapped = conv().Reshape([2, 2, 2, 2, 5, 6]).Transpose(perm=[0, 1, 4, 3, 5, 2]).Reshape([2, 2, 10, 12])
    shared = conv()
    results = swapped, shuffle(conv(group=2), "CRD", 2, 2), shuffle(shared, "CRD", 2, 2), shared
    assert not any("shuffle" in op for op in f.ops(runtime, *results))


@pytest.mark.parametrize("channels_lead", [False, True])
def test_an_unshuffle_joins_the_window(f, runtime, channels_lead):
    x = image(f, 2, 3, 12, 8)
    if channels_lead:
        deep = x.Reshape([6, 6, 2, 4, 2]).Transpose(perm=[0, 2, 4, 1, 3]).Reshape([2, 12, 6, 4])
    else:
        deep = x.SpaceToDepth(blocksize=2)
    y = deep.Conv(f.weight(8, 12, 3, 2), f.weight(8), pads=[1, 0, 2, 1], strides=[2, 1])
    assert ops_of(f, runtime, y) == ["Conv 6x4 stride=4,2 pad=2,0,4,2 +bias"]
    f.check(runtime, deep.Conv(f.weight(8, 12, 2, 2), dilations=[2, 2]))


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.Resize(np.zeros(0, np.float32), np.float32([1, 1, 2, 1.5]), mode="linear"),
        lambda x: x.Pad(np.int64([0, 0, 2, 1, 0, 0, 1, 3]), mode="reflect"),
    ],
    ids=["bilinear", "mirrored"],
)
def test_an_image_stays_channels_last_while_its_pixels_are_gathered(f, runtime, move):
    x = image(f, 2, 8, 5, 6).Conv(f.weight(16, 8, 1, 1))
    ops = ops_of(f, runtime, move(x).Conv(f.weight(8, 16, 3, 3)))
    assert "Gather axis=1" in ops
    assert "Map copy" not in ops


def test_nearest_upsampling_is_one_copy(f, runtime):
    x = image(f, 2, 8, 5, 6).Conv(f.weight(16, 8, 1, 1))
    y = x.Resize(
        np.zeros(0, np.float32),
        np.float32([1, 1, 2, 3]),
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    assert ops_of(f, runtime, y.Conv(f.weight(8, 16, 3, 3))) == ["Conv 1x1", "Map copy", "Conv 3x3"]
