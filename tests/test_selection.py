"""Unique and NonMaxSuppression."""

import numpy as np
import pytest

import hotgraph as hg
from control_support import assert_agrees, assert_same, graph, model_of
from support import load_checked, node

UNIQUE = "y first inverse counts"


@pytest.mark.parametrize("ordered", [1, 0])
@pytest.mark.parametrize(("shape", "axis"), [((50, 40), None), ((300, 5), 0), ((1, 3, 90), -1), ((1,), None)])
def test_unique(runtime, shape, axis, ordered):
    attributes = {"sorted": ordered} if axis is None else {"sorted": ordered, "axis": axis}
    main = graph(
        "x:float", [node("Unique", "x", UNIQUE, **attributes)], "y:float first:int64 inverse:int64 counts:int64"
    )
    x = np.random.default_rng(0).integers(-1, 300 if axis is None else 2, shape).astype(np.float32)
    assert_agrees(model_of(main), runtime, {"x": x})


@pytest.mark.parametrize(
    "x",
    [np.float32([np.nan, 1, np.inf, np.nan, 1]), np.int64([2**62 + 1, 2**62, -5]), np.bool_([1, 0, 1]), np.float32([])],
    ids=["nan", "int64", "bool", "empty"],
)
def test_unique_as_numpy(runtime, x):
    main = graph(f"x:{x.dtype.name.replace('32', '')}", [node("Unique", "x", UNIQUE)], UNIQUE)
    results = load_checked(model_of(main), runtime).run({"x": x})
    for got, want in zip(results.values(), np.unique(x, True, True, True), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def suppression(inputs="boxes scores most overlap least", **attributes):
    declared = {"most": "most:int64[1]", "overlap": "overlap:float[1]", "least": "least:float[1]"}
    declarations = " ".join(declared.get(name, f"{name}:float") for name in inputs.split())
    return model_of(graph(declarations, [node("NonMaxSuppression", inputs, "y", **attributes)], "y:int64"))


def detections(images, classes, count, most, overlap, least=None):
    """Corners come in either order, some boxes have no area, and many scores are equal."""
    random = np.random.default_rng(count)
    first = random.integers(0, 200, (images, count, 2))
    feeds = {
        "boxes": np.concatenate([first, first + random.integers(-60, 60, first.shape)], axis=2).astype(np.float32),
        "scores": (random.random((images, classes, count), np.float32) ** 40).round(3),
        "most": np.int64([most]),
        "overlap": np.float32([overlap]),
    }
    return feeds if least is None else {**feeds, "least": np.float32([least])}


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_at_a_detectors_size(runtime, centred):
    cases = [detections(1, 80, 8400, 100, 0.45, 0.25), detections(2, 3, 700, 2**63 - 1, 0.1, 0.7)]
    assert_agrees(suppression(center_point_box=centred), runtime, *cases)


def test_suppression_that_keeps_nothing(runtime):
    cases = [detections(2, 3, 40, 5, 0.5, 2), detections(2, 3, 40, 0, 0.5, 0), detections(1, 3, 0, 5, 0.5, 0)]
    assert_agrees(suppression(), runtime, *cases)


def test_suppression_without_a_least_score(runtime):
    assert_agrees(suppression("boxes scores most overlap"), runtime, detections(1, 1, 1500, 2**63 - 1, 0.3))


def test_suppression_is_keyed_by_its_count_alone(own_runtime):
    session = load_checked(suppression(), own_runtime)
    for overlap in (0.2, 0.5):
        assert_same(np.array(session.run(detections(1, 2, 900, 3, overlap, overlap))["y"].shape), np.array([6, 3]))
    assert own_runtime.stats()["plans_compiled"] == 2


def test_boxes_and_scores_must_fit(runtime):
    feeds = detections(1, 2, 9, 3, 0.5, 0)
    with pytest.raises(hg.InputError, match=r"boxes of float32\[1, 8, 4\] do not fit scores"):
        load_checked(suppression(), runtime).run({**feeds, "boxes": feeds["boxes"][:, :8]})
