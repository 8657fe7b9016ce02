"""What may be fed, and what the error says of everything else."""

import types

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from samples import TABLE, VOCABULARY, WIDTH, Foreign, dense, load_identity, rows
from support import relative_error

IDS = np.array([[3, 1, 4, 1, 5]])


def read_only(array):
    array.flags.writeable = False
    return array


def in_a_record(array):
    records = np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "stepped": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "read-only": read_only,
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "record-field": in_a_record,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "memoryview": memoryview,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read(dense_session, runtime, layout):
    x = LAYOUTS[layout](rows(5))
    assert relative_error(dense_session.run({"x": x})["y"], dense(x)) < 1e-6
    assert relative_error(dense_session.bind({"x": x}).outputs["y"], dense(x)) < 1e-6
    assert_array_equal(runtime.tensor(x).numpy(), x)


def test_a_host_dlpack_tensor_gives_numpy(dense_session):
    x = rows(6)[::2]
    y = dense_session.run({"x": Foreign(x)})["y"]
    assert type(y) is np.ndarray
    assert relative_error(y, dense(x)) < 1e-6


def test_any_mapping_will_do(dense_session):
    assert relative_error(dense_session.run(types.MappingProxyType({"x": rows(2)}))["y"], dense(rows(2))) < 1e-6


@pytest.mark.parametrize("value", [np.array(2.5, np.float32), np.float32(2.5), 2.5], ids=["0-d", "numpy", "python"])
def test_a_scalar_stays_a_scalar(runtime, value):
    y = load_identity(runtime, np.float32(0)).run({"x": value})["y"]
    assert (y.shape, y.dtype, y.item()) == ((), np.float32, 2.5)


def test_bfloat16_goes_in_and_comes_out_widened(runtime):
    x = rows(4).astype(ml_dtypes.bfloat16)[::2]
    session = load_identity(runtime, x)
    assert session.inputs[0].dtype == "bfloat16"
    assert_array_equal(session.run({"x": x})["y"], x.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([1, 2], "int32"),
        ([1.0, 2.0], "int64"),
        ([2**64 - 1, 1], "uint64"),
        ([0, 1], "bool"),
        ([2**24, 0.1], "float32"),
        ([np.inf, np.nan], "float16"),
    ],
)
def test_a_list_takes_the_declared_type(runtime, numbers, dtype):
    y = load_identity(runtime, np.zeros(2, dtype)).run({"x": numbers})["y"]
    assert_array_equal(y, np.array(numbers, dtype), strict=True)


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        (1.5, "int64"),
        (2**31, "int32"),
        (-1, "uint8"),
        (2, "bool"),
        (2**24 + 1, "float32"),
        (1e6, "float16"),
        (np.nan, "int32"),
    ],
)
def test_a_list_that_would_change_is_refused(runtime, number, dtype):
    with pytest.raises(hg.InputError, match=f"'x'.*does not fit in {dtype}"):
        load_identity(runtime, np.zeros(2, dtype)).run({"x": [0, number]})


MISTAKES = {
    "missing": ({"ids": IDS}, ["mask"]),
    "unknown": ({"ids": IDS, "mask": IDS, "tokens": IDS}, ["'tokens'", "ids", "mask"]),
    "name-not-text": ({0: IDS}, ["input 0", "ids"]),
    "narrower-type": ({"ids": IDS.astype(np.int32), "mask": IDS}, ["'ids'", "int64", "int32"]),
    "float-type": ({"ids": IDS, "mask": IDS.astype(np.float64)}, ["'mask'", "int64", "float64"]),
    "rank": ({"ids": IDS[0], "mask": IDS}, ["'ids'", "[batch, length]", "[5]"]),
    "shapes-disagree": ({"ids": IDS, "mask": IDS[:, :3]}, ["5", "3"]),
    "rank-of-thirty": ({"ids": IDS.reshape([1] * 29 + [5]), "mask": IDS}, ["'ids'"]),
    "strings": ({"ids": np.array([["a", "b"]]), "mask": IDS}, ["'ids'", "int64[batch, length]", "str[1, 2]"]),
    "text": ({"ids": "hello", "mask": IDS}, ["'ids'", "int64", "given str"]),
    "complex": ({"ids": IDS * 1j, "mask": IDS}, ["'ids'", "int64", "complex128[1, 5]"]),
    "complex-dlpack": ({"ids": Foreign(IDS * 1j), "mask": IDS}, ["'ids'", "int64", "complex128"]),
    "objects": ({"ids": IDS.astype(object), "mask": IDS}, ["'ids'", "int64", "object[1, 5]"]),
    "none": ({"ids": IDS, "mask": None}, ["'mask'", "int64", "given None"]),
    "ragged": ({"ids": [[1, 2], [3]], "mask": IDS}, ["'ids'", "int64", "differ in length"]),
    "another-gpu": ({"ids": Foreign(IDS, device=(2, 63)), "mask": IDS}, ["'ids'", "cuda:63"]),
    "no-mapping": ([IDS, IDS], ["mapping", "ids", "mask", "given list"]),
}


@pytest.mark.parametrize("method", ["run", "bind"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_explained(embedding_session, method, mistake):
    feeds, words = MISTAKES[mistake]
    with pytest.raises(hg.InputError) as raised:
        getattr(embedding_session, method)(feeds)
    assert [word for word in words if word not in str(raised.value)] == []


@pytest.mark.parametrize("on_device", [False, True])
def test_a_fixed_dimension_must_match(dense_session, runtime, on_device):
    x = rows(2)[:, :5]
    with pytest.raises(hg.InputError, match=rf"'x'.*\[batch, {WIDTH}\].*\[2, 5\]"):
        dense_session.run({"x": runtime.tensor(x) if on_device else x})


@pytest.mark.parametrize("token", [VOCABULARY, -VOCABULARY - 1, 2**40])
def test_a_token_out_of_range_is_an_error_and_spoils_nothing(embedding_session, token):
    mask = np.ones_like(IDS)
    for _ in range(3):
        with pytest.raises(hg.InputError, match=str(token)):
            embedding_session.run({"ids": np.array([[3, 1, token, 1, 5]]), "mask": mask})
        assert_array_equal(embedding_session.run({"ids": IDS, "mask": mask})["y"], TABLE[IDS])


@pytest.mark.parametrize("wait", ["numpy", "synchronize"])
@pytest.mark.parametrize("method", ["run", "bind"])
def test_on_the_device_it_surfaces_by_the_next_wait(embedding_session, runtime, method, wait):
    feeds = {"ids": runtime.tensor(IDS), "mask": runtime.tensor(np.ones_like(IDS))}
    bound = embedding_session.bind(feeds)

    def queue():
        if method == "run":
            return embedding_session.run(feeds)["y"]
        bound.run()
        return bound.outputs["y"]

    def finish(y):
        return y.numpy() if wait == "numpy" else runtime.synchronize()

    feeds["ids"].copy_from([[3, 1, 777, 1, 5]])
    with pytest.raises(hg.InputError, match=r"'ids'.*777"):
        finish(queue())
    feeds["ids"].copy_from(IDS)
    assert_array_equal(queue().numpy(), TABLE[IDS])
