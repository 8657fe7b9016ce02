"""Files as people have them: whole, unusual, damaged, or not ONNX at all."""

import os
import struct

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import hotgraph as hg
from support import load_checked, make_model, node

X = np.arange(8, dtype=np.float32).reshape(2, 4)
W = np.arange(120, dtype=np.float32).reshape(4, 30) % 7
B = np.arange(30, dtype=np.float32)


def linear():
    return make_model([node("Gemm", "x w b", "y")], {"x": X}, "y", {"w": W, "b": B})


def assert_is_linear(source, runtime):
    np.testing.assert_array_equal(load_checked(source, runtime).run({"x": X})["y"], X @ W + B)


def of_nodes(*nodes, constants=None, opset=20):
    return make_model(list(nodes), {"x": X}, {"y": X}, constants, opset)


def branch(*nodes, output="y"):
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(output)])


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def with_graph_fields(model, extra):
    """The model's bytes, with fields added to its graph as they are."""
    graph = model.graph.SerializeToString() + extra
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


# ---- What is not a model


def test_missing_file(runtime, tmp_path):
    with pytest.raises(hg.ModelError, match=r"absent\.onnx.*does not exist"):
        load_checked(tmp_path / "absent.onnx", runtime)


def test_directory(runtime, tmp_path):
    with pytest.raises(hg.ModelError, match="is a directory"):
        load_checked(tmp_path, runtime)


def test_named_pipe_is_refused_without_waiting(runtime, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(hg.ModelError, match="not a regular file"):
        load_checked(tmp_path / "pipe", runtime)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"
IMPOSTORS = {
    "is empty": b"",
    "Git LFS pointer": LFS_POINTER,
    "HTML page": b"\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "PyTorch checkpoint": b"PK\x03\x04" + bytes(40),
    "GGUF": b"GGUF\x03\0\0\0" + bytes(40),
    "safetensors": struct.pack("<Q", 8) + b"{}      ",
    "JSON": b'{"model_type": "bert"}',
    "starts with 'Entry not found'": b"Entry not found",
}


@pytest.mark.parametrize("kind", IMPOSTORS)
def test_other_files_are_named_for_what_they_are(runtime, tmp_path, kind):
    path = tmp_path / "model.onnx"
    path.write_bytes(IMPOSTORS[kind])
    with pytest.raises(hg.ModelError, match=rf"model\.onnx: .*{kind}"):
        load_checked(path, runtime)
    with pytest.raises(hg.ModelError, match=kind):
        load_checked(IMPOSTORS[kind], runtime)


def test_every_truncation_is_reported_as_one(runtime):
    whole = linear().SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(hg.ModelError, match="cut off"):
            load_checked(whole[:length], runtime)


def test_damaged_bytes_raise_or_run():
    """On the CPU whatever the device: the reader is the same, and each mutant would compile kernels of its own."""
    nodes = [
        node("Reshape", "x shape", "image"),
        node("Conv", "image w", "features", pads=[1, 1, 1, 1], strides=[1, 2]),
        node("Resize", "features _ _ size", "large", mode="linear"),
        node("MaxPool", "large", "pooled", kernel_shape=[2, 2]),
        node("Slice", "pooled start end axis", "part"),
        node("Softmax", "part", "shares", axis=1),
        node(
            "If",
            "c",
            "y",
            then_branch=branch(node("NonZero", "shares", "a"), output="a"),
            else_branch=branch(output="size"),
        ),
    ]
    constants = {"shape": [1, 1, 2, 4], "w": np.ones((2, 1, 3, 3), np.float32)}
    constants |= {"start": [0], "end": [2], "axis": [3], "c": True}
    feeds = {"x": X, "size": np.array([1, 2, 3, 4])}
    model = make_model(nodes, feeds, {"y": np.int64(0)}, constants)
    whole = np.frombuffer(model.SerializeToString(), np.uint8)
    rng = np.random.default_rng(0)
    ran = refused = 0
    with hg.DeviceRuntime("cpu", memory_limit=16 << 20) as runtime:
        for _ in range(4000):
            damaged = whole.copy()
            damaged[rng.integers(len(whole))] ^= rng.choice([1 << rng.integers(8), rng.integers(1, 256)])
            try:
                load_checked(damaged.tobytes(), runtime).run(feeds)
                ran += 1
            except hg.Error:
                refused += 1
    assert ran > 100
    assert refused > 100


# ---- Inconsistent graphs


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x ghost", "y", name="sum")], r"node 'sum' \(Add\).*'ghost' is undefined"),
        ([node("Neg", "x", "z")], "'y' is undefined"),
        ([node("Add", "x b", "a"), node("Neg", "a", "b"), node("Neg", "b", "y")], "cycle"),
        ([node("If", "x", "y", then_branch=branch(), else_branch=branch())], "cycle"),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], "'y' is defined twice"),
        ([node("Add", "x", "y")], "number of inputs: expected 2, found 1"),
        ([node("Add", "_ x", "y")], "input 0 is missing"),
        ([node("Relu", "x", "y z")], "number of outputs"),
        ([node("If", "x", "y", then_branch=branch(output="x"))], "'else_branch' is missing"),
        ([node("Add", ["x", "a\x1b[2Jb"], "y")], r"'a\\x1b\[2Jb' is undefined"),
    ],
)
def test_inconsistent_graph(runtime, nodes, message):
    with pytest.raises(hg.ModelError, match=message):
        load_checked(of_nodes(*nodes), runtime)


@pytest.mark.parametrize(
    ("faulty", "error", "message"),
    [
        (node("Softmax", "x", "y", name="n", axis=1.5), hg.ModelError, "'axis' must be an integer"),
        (node("Concat", "x x", "y", name="n"), hg.ModelError, "'axis' is missing"),
        (node("MatMul", "w w", "y", name="n"), hg.ModelError, r"\[4, 30\] by .*\[4, 30\]"),
        (node("MatMul", "x x", "y", name="n"), hg.InputError, r"\[2, 4\] by .*\[2, 4\]"),
    ],
)
def test_a_node_that_cannot_be_lowered_is_named(runtime, faulty, error, message):
    model = make_model([faulty], {"x": X}, {"y": X}, {"w": W}, dims={"x": ["rows", "columns"]})
    with pytest.raises(error, match=rf"node 'n' \({faulty.op_type}\): .*{message}"):
        load_checked(model, runtime).run({"x": X})


@pytest.mark.parametrize("dims", [[4, 31], [4, -30], [2**40, 2**40], [2**45]])
def test_tensor_whose_shape_does_not_fit_its_data(runtime, dims):
    for tensor in (numpy_helper.from_array(W, "w"), helper.make_tensor("w", TensorProto.FLOAT, W.shape, W.ravel())):
        tensor.dims[:] = dims
        model = linear()
        model.graph.initializer[0].CopyFrom(tensor)
        with pytest.raises(hg.ModelError, match="tensor 'w'"):
            load_checked(model, runtime)


def test_graphs_nested_too_deep(runtime):
    graph = b""
    for _ in range(1000):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    with pytest.raises(hg.ModelError, match="nested more than 64 deep"):
        load_checked(with_graph_fields(linear(), graph), runtime)


# ---- What hotgraph lacks


def test_all_that_is_unsupported_is_listed_at_load(runtime):
    inner = branch(node("ImageDecoder", "x", "d", name="hidden"), output="d")
    model = of_nodes(
        node("Frobnicate", "x", "a", name="first", domain="com.example"),
        node("Frobnicate", "a", "b", name="second", domain="com.example"),
        node("Relu", "b", "c", domain="com.example"),
        node("If", "c", "e", then_branch=inner, else_branch=branch(output="x")),
        node("Cast", "e", "f", to=TensorProto.STRING),
        node("Pad", "f x", "g", mode="spiral"),
        node("Add", "g z", "y"),
        constants={"z": np.complex64(1)},
    )
    with pytest.raises(hg.UnsupportedError) as raised:
        load_checked(model, runtime)
    assert [line.strip() for line in str(raised.value).splitlines()[1:]] == [
        "Cast (ai.onnx) with the element type string: 1 use, at node 'Cast:f'",
        "Frobnicate (com.example): 2 uses, the first at node 'first'",
        "ImageDecoder (ai.onnx): 1 use, at node 'hidden'",
        "Pad (ai.onnx) with mode='spiral': 1 use, at node 'Pad:g'",
        "Relu (com.example): 1 use, at node 'Relu:c'",
        "the element type complex64: 1 use, at initializer 'z'",
    ]


def test_opsets_before_7_are_refused(runtime):
    with pytest.raises(hg.UnsupportedError, match="opset 6"):
        load_checked(of_nodes(node("Add", "x x", "y"), opset=6), runtime)


# ---- Unusual but sound files


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "f2", "f4", "f8"]
)
@pytest.mark.parametrize("count", [3, 100])
def test_tensors_in_typed_fields(runtime, dtype, count):
    values = (np.arange(count) * 37 - 37).astype(dtype)
    model = make_model([node("Identity", "w", "y")], {}, {"y": values})
    model.graph.initializer.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [count], values)
    )
    assert not model.graph.initializer[0].raw_data
    np.testing.assert_array_equal(load_checked(model, runtime).run({})["y"], values, strict=True)


def test_repeated_fields_packed_or_not(runtime):
    """The onnx package writes dims one by one and floats packed. This tensor has them the other way round."""
    model = linear()
    del model.graph.initializer[0]
    floats = b"".join(b"\x25" + struct.pack("<f", value) for value in W.ravel())
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT).SerializeToString() + field(1, bytes(W.shape)) + floats
    assert_is_linear(with_graph_fields(model, field(5, tensor)), runtime)


@pytest.mark.parametrize("shift", range(4))
def test_weights_at_any_alignment(runtime, tmp_path, shift):
    model = linear()
    model.producer_name = "p" * (1 + shift)
    path = tmp_path / "mon modèle.ONNX"
    path.write_bytes(model.SerializeToString())
    assert_is_linear(path, runtime)


def test_unknown_dimensions(runtime):
    model = make_model([node("Neg", "x", "y")], {"x": X}, {"y": X}, dims={"x": [-1, "?", "", None, "8*h", 2]})
    session = load_checked(model, runtime)
    assert list(session.inputs[0].shape) == [None, None, None, None, "8*h", 2]
    assert session.run({"x": np.ones((2, 3, 1, 4, 5, 2), np.float32)})["y"].shape == (2, 3, 1, 4, 5, 2)


def test_declared_shapes_size_nothing(runtime):
    model = make_model([node("Neg", "x", "a"), node("Abs", "a", "y")], {"x": X}, {"y": X}, dims={"y": [1]})
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.INT8, [1, 1]))
    np.testing.assert_array_equal(load_checked(model, runtime).run({"x": X})["y"], X)


def test_one_output_listed_twice(runtime):
    model = linear()
    model.graph.output.append(model.graph.output[0])
    assert_is_linear(model, runtime)


def test_unused_initializer_of_a_type_that_we_lack(runtime):
    model = linear()
    model.graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]))
    assert_is_linear(model, runtime)


@pytest.mark.parametrize("start", ["x", "w"])
def test_a_long_chain_written_backwards(runtime, start):
    names = [start, *(f"v{i}" for i in range(50_000)), "y"]
    nodes = [helper.make_node("Identity", [names[i]], [names[i + 1]]) for i in reversed(range(len(names) - 1))]
    np.testing.assert_array_equal(load_checked(of_nodes(*nodes, constants={"w": X}), runtime).run({"x": X})["y"], X)


# ---- External data


def with_external_data(location="model.onnx_data", **overrides):
    """The model, and its data file's bytes, in which no tensor is aligned."""
    model, data = linear(), b"\0"
    for tensor in model.graph.initializer:
        entries = {"location": location, "offset": len(data), "length": len(tensor.raw_data), **overrides}
        data += tensor.raw_data
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in entries.items():
            if value is not None:
                tensor.external_data.add(key=key, value=str(value))
    return model.SerializeToString(), data


def write(folder, model, data, location="model.onnx_data"):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    (folder / location).write_bytes(data)
    (folder / "model.onnx").write_bytes(model)
    return folder / "model.onnx"


@pytest.mark.parametrize("location", ["model.onnx_data", "./weights/part..1"])
def test_external_data(runtime, tmp_path, location):
    assert_is_linear(write(tmp_path, *with_external_data(location), location), runtime)


def test_external_data_without_a_length_beside_a_relative_path(runtime, tmp_path, monkeypatch):
    write(tmp_path, *with_external_data(length=None))
    monkeypatch.chdir(tmp_path)
    assert_is_linear("model.onnx", runtime)


def test_external_data_behind_a_hub_caches_symlinks(runtime, tmp_path):
    snapshot = tmp_path / "snapshots" / "revision" / "onnx"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for name, blob, content in zip(["model.onnx", "model.onnx_data"], ["1f", "2e"], with_external_data(), strict=True):
        (tmp_path / "blobs" / blob).write_bytes(content)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_is_linear(snapshot / "model.onnx", runtime)


def test_missing_external_data(runtime, tmp_path):
    path = write(tmp_path, *with_external_data(), location="another_name")
    with pytest.raises(hg.ModelError, match=r"external data is missing.*model\.onnx_data"):
        load_checked(path, runtime)


def test_short_external_data(runtime, tmp_path):
    model, data = with_external_data()
    with pytest.raises(hg.ModelError, match=r"tensor 'b'.*'model\.onnx_data' is cut off"):
        load_checked(write(tmp_path, model, data[:-1]), runtime)
    with pytest.raises(hg.ModelError, match="Git LFS pointer"):
        load_checked(write(tmp_path, model, LFS_POINTER), runtime)


@pytest.mark.parametrize("entry", [{"offset": -1}, {"offset": 2**64 - 1}, {"offset": "1x"}, {"length": 4}])
def test_external_data_with_a_bad_range(runtime, tmp_path, entry):
    with pytest.raises(hg.ModelError, match=r"tensor 'w'.*external data"):
        load_checked(write(tmp_path, *with_external_data(**entry)), runtime)


@pytest.mark.parametrize("location", ["../outside", "inner/../../outside", "{root}/outside", ""])
def test_external_data_outside_the_folder_is_refused(runtime, tmp_path, location):
    model, data = with_external_data(location.format(root=tmp_path))
    (tmp_path / "outside").write_bytes(data)
    with pytest.raises(hg.ModelError, match="is refused"):
        load_checked(write(tmp_path / "model", model, data, "inner/data"), runtime)


def test_external_data_cannot_be_reached_from_bytes(runtime):
    with pytest.raises(hg.ModelError, match="load the model by its path"):
        load_checked(with_external_data()[0], runtime)
