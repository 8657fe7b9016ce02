"""The ai.onnx.ml operators and TfIdfVectorizer, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import hotgraph as hg
from support import load_checked, make_model, node

RNG = np.random.default_rng(0)
X = (RNG.integers(-4, 5, (37, 5)) / 2).astype(np.float32)
GAPS = np.where(RNG.random(X.shape) < 0.2, np.nan, X).astype(np.float32)
IDS = RNG.integers(0, 4, (3, 19))
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def floats(count):
    return RNG.standard_normal(count).tolist()


def old_forest(**attributes):
    """Seven full trees of 15 nodes, in which node i has the children 2i + 1 and 2i + 2. Target 3 gets no vote."""
    trees, nodes = np.divmod(np.arange(7 * 15), 15)
    leaf = nodes >= 7
    return {
        "n_targets": 4,
        "nodes_treeids": trees.tolist(),
        "nodes_nodeids": nodes.tolist(),
        "nodes_modes": np.where(leaf, "LEAF", RNG.choice(MODES, len(nodes))).tolist(),
        "nodes_featureids": RNG.integers(0, 5, len(nodes)).tolist(),
        "nodes_values": RNG.choice(X.ravel(), len(nodes)).tolist(),
        "nodes_truenodeids": np.where(leaf, 0, 2 * nodes + 1).tolist(),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * nodes + 2).tolist(),
        "nodes_missing_value_tracks_true": RNG.integers(0, 2, len(nodes)).tolist(),
        "target_treeids": trees[leaf].tolist(),
        "target_nodeids": nodes[leaf].tolist(),
        "target_ids": RNG.integers(0, 3, leaf.sum()).tolist(),
        "target_weights": floats(leaf.sum()),
        **attributes,
    }


FOREST = {
    "n_targets": 2,
    "tree_roots": [0, 3],
    "nodes_modes": np.uint8([6, 1, 6, 3]),
    "nodes_featureids": [4, 0, 2, 1],
    "nodes_splits": np.float32([0, 0.5, 0, -1]),
    "membership_values": np.float32([1, 2, 5, np.nan, 1, 2, np.nan]),
    "nodes_truenodeids": [1, 0, 2, 4],
    "nodes_trueleafs": [0, 1, 1, 1],
    "nodes_falsenodeids": [2, 1, 3, 5],
    "nodes_falseleafs": [0, 1, 1, 1],
    "nodes_missing_value_tracks_true": [0, 1, 0, 1],
    "leaf_targetids": [0, 1, 1, 0, 0, 1],
    "leaf_weights": np.float32(floats(6)),
}
GRAMS = {
    "pool_int64s": [0, 3, 1, 2, 2, 2, 0, 1, 3],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [4, 0, 2, 1, 3],
    "weights": floats(5),
    "max_skip_count": 3,
    "max_gram_length": 3,
}

CASES = [
    ("ArrayFeatureExtractor", [X[0], np.int64([[4, 0], [2, 2]])], {}),
    ("Binarizer", [X], {"threshold": 0.5}),
    ("Scaler", [IDS], {"offset": floats(19), "scale": floats(19)}),
    *(("Normalizer", [np.vstack([X + 3, X * 0])], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Imputer", [GAPS], {"replaced_value_float": np.nan, "imputed_value_floats": floats(5)}),
    ("Imputer", [IDS], {"replaced_value_int64": 2, "imputed_value_int64s": [2**60 + 1]}),
    ("LabelEncoder", [GAPS], {"keys_floats": [np.nan, 0.5, -2.0], "values_int64s": [2**60 + 1, 5, 6]}),
    ("LabelEncoder", [IDS], {"keys_int64s": [3, 1], "values_floats": floats(2), "default_float": 7.0}),
    ("LinearRegressor", [X], {"targets": 3, "coefficients": floats(15), "intercepts": floats(3)}),
    ("TreeEnsembleRegressor", [GAPS], old_forest(n_targets=1, target_ids=[0] * 56, base_values=[0.25])),
    ("TreeEnsembleRegressor", [X], old_forest(aggregate_function="AVERAGE", post_transform="SOFTMAX")),
    ("TreeEnsembleRegressor", [X], old_forest(aggregate_function="MIN", post_transform="LOGISTIC")),
    ("TreeEnsembleRegressor", [X], old_forest(aggregate_function="MAX", post_transform="SOFTMAX_ZERO")),
    ("TreeEnsemble", [GAPS], FOREST),
    *(
        ("TfIdfVectorizer", [IDS], {"mode": mode, "min_gram_length": n, **GRAMS})
        for n, mode in [(1, "TFIDF"), (2, "IDF")]
    ),
]


def model_of(operator, values, attributes):
    feeds = {f"x{index}": value for index, value in enumerate(values)}
    domain = "" if operator == "TfIdfVectorizer" else "ai.onnx.ml"
    model = make_model([node(operator, feeds, "y", domain=domain, **attributes)], feeds, {"y": X})
    model.graph.output[0].ClearField("type")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 5 if operator == "TreeEnsemble" else 4))
    return model, feeds


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_against_onnx_runtime(runtime, case):
    model, feeds = model_of(*case)
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    got = load_checked(model, runtime).run(feeds)["y"]
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"nodes_truenodeids": [9, 0, 2, 4]}, "a list of 4 has no entry 9"),
        ({"nodes_truenodeids": [1, 0, 2, 4], "nodes_trueleafs": [0, 0, 1, 1]}, "a tree has a cycle"),
        ({"leaf_targetids": [2] * 6}, "a leaf votes for target 2 of 2"),
        ({"nodes_featureids": [5] * 4}, "index 5 is out of range"),
    ],
)
def test_a_damaged_forest(runtime, damage, message):
    model, feeds = model_of("TreeEnsemble", [X], FOREST | damage)
    with pytest.raises(hg.Error, match=message):
        load_checked(model, runtime).run(feeds)
