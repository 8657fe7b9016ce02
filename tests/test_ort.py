"""hotgraph.ort, side by side with ONNX Runtime."""

import inspect
import queue
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import hotgraph as hg
import hotgraph.ort as drop_in
from support import make_model, node, run_python

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
FEEDS = {"x": X, "rows": np.array([1]), "shape": np.array([3, 2])}


def sample_model():
    nodes = [node("Add", "x w", "sum"), node("Gather", "sum rows", "row"), node("Reshape", "sum shape", "turned")]
    w = np.ones(3, np.float32)
    dims = {"x": ["batch", 3], "rows": None, "shape": [-1], "sum": ["batch", 3], "turned": ["?", "2*n"]}
    model = make_model(nodes, {**FEEDS, "w": w}, {"row": X, "sum": X, "turned": X}, {"w": w}, dims=dims)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "maker", "org.test", "é", "graph"
    helper.set_model_props(model, {"names": "{0: 'cat'}", "empty": ""})
    return model


MODEL = sample_model().SerializeToString()


def described(arguments):
    return [(argument.name, argument.type, argument.shape, str(argument)) for argument in arguments]


def options(ort, **calls):
    made = ort.SessionOptions()
    for name, value in calls.items():
        getattr(made, name)(*value) if isinstance(value, tuple) else setattr(made, name, value)
    return made


def facts(value):
    described = value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes()
    return *described, value.is_tensor(), value.has_value(), value.is_tensor_sequence()


def bound(session, bind, feeds=FEEDS):
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    bind(binding)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def in_background(ort, feeds):
    session, calls = ort.InferenceSession(MODEL, options(ort, intra_op_num_threads=2)), queue.Queue()
    session.run_async(["row"], feeds, lambda *arguments: calls.put(arguments), "mine")
    results, user_data, error = calls.get(timeout=60)
    return [np.array(result) for result in results], user_data, bool(error)


def terminated(ort):
    made = ort.RunOptions()
    made.terminate = True
    return made


def raw_buffers(ort, session):
    x, y = X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("rows", FEEDS["rows"])
    binding.bind_ortvalue_input("shape", ort.OrtValue.ortvalue_from_numpy(FEEDS["shape"]))
    binding.bind_output("sum", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_output("row")
    session.run_with_iobinding(binding)
    return y, [value.numpy() for value in binding.get_outputs()], binding.get_outputs()[0].data_ptr() == y.ctypes.data


def shared_memory(ort, _):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(X + 1)
    array[0] = 9
    return array, value.numpy(), np.asarray(value), np.from_dlpack(value), value.data_ptr() == array.ctypes.data


def shared_allocator(ort, _):
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
    sharing = options(ort, add_session_config_entry=("session.use_env_allocators", "1"))
    return ort.InferenceSession(MODEL, sharing).run(None, FEEDS)


# Each takes the module and a session.
USES = {
    "inputs": lambda _, s: described(s.get_inputs()),
    "outputs": lambda _, s: described(s.get_outputs()),
    "overridable": lambda _, s: described(s.get_overridable_initializers()),
    "metadata": lambda _, s: {k: getattr(s.get_modelmeta(), k) for k in dir(onnxruntime.ModelMetadata) if k[0] != "_"},
    "all outputs": lambda _, s: (s.run(None, FEEDS), s.run([], FEEDS)),
    "output order": lambda _, s: s.run(output_names=("turned", "row", "turned"), input_feed=FEEDS, run_options=None),
    "lists": lambda _, s: s.run(None, {"x": [[1, 2, 3], X[1]], "rows": [0, 0], "shape": [1, 6]}),
    "strided": lambda _, s: s.run(None, {**FEEDS, "x": X[::-1]}),
    "overridden": lambda _, s: s.run(None, {**FEEDS, "w": X[1]}),
    "writeable": lambda _, s: [result.flags.writeable for result in s.run(None, FEEDS)],
    "value as a feed": lambda ort, s: s.run(None, {**FEEDS, "x": ort.OrtValue.ortvalue_from_numpy(X)}),
    "values": lambda ort, s: [
        (value.numpy(), value.device_name(), facts(value))
        for value in s.run_with_ort_values(None, {k: ort.OrtValue.ortvalue_from_numpy(v) for k, v in FEEDS.items()})
    ],
    "new values": lambda ort, _: [
        facts(ort.OrtValue.ortvalue_from_shape_and_type([2, 5], kind)) for kind in (np.float16, np.bool_, 7, 16)
    ],
    "bits as a type": lambda ort, _: facts(ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(3, "u2"), 16)),
    "dlpack": lambda ort, _: ort.OrtValue.from_dlpack(X).numpy(),
    "shared memory": shared_memory,
    "shared allocator": shared_allocator,
    "binding": lambda _, s: bound(s, lambda binding: [binding.bind_output(name) for name in ("turned", "row")]),
    "raw buffers": raw_buffers,
    "async": lambda ort, _: in_background(ort, FEEDS),
    "async failure": lambda ort, _: in_background(ort, {**FEEDS, "rows": np.array([5])}),
    "size by name": lambda ort, _: described(
        ort.InferenceSession(MODEL, options(ort, add_free_dimension_override_by_name=("batch", 2))).get_inputs()
    ),
    "size by denotation": lambda ort, _: described(
        ort.InferenceSession(
            MODEL, options(ort, add_free_dimension_override_by_denotation=("DATA_BATCH", 2))
        ).get_inputs()
    ),
    "config": lambda ort, _: options(ort, add_session_config_entry=("a", "1")).get_session_config_entry("a"),
    "providers": lambda ort, _: ort.InferenceSession(MODEL, providers=[(CPU, {"a": 1})]).get_provider_options(),
}

# Each with the name of the exception that ONNX Runtime raises.
MISTAKES = {
    "no file": ("NoSuchFile", lambda ort, _: ort.InferenceSession("no such.onnx")),
    "not a model": ("InvalidProtobuf", lambda ort, _: ort.InferenceSession(b"some other text")),
    "cut off": ("InvalidProtobuf", lambda ort, _: ort.InferenceSession(MODEL[:100])),
    "a number as the model": ("TypeError", lambda ort, _: ort.InferenceSession(3)),
    "a number as options": ("TypeError", lambda ort, _: ort.InferenceSession(MODEL, 3)),
    "a text as a count": ("TypeError", lambda ort, _: options(ort, intra_op_num_threads="2")),
    "no such entry": ("RuntimeError", lambda ort, _: ort.RunOptions().get_run_config_entry("a")),
    "missing input": ("ValueError", lambda _, s: s.run(None, {"x": X})),
    "unknown input": ("InvalidArgument", lambda _, s: s.run(None, {**FEEDS, "q": X})),
    "unknown output": ("InvalidArgument", lambda _, s: s.run(["q"], FEEDS)),
    "an input as output": ("InvalidArgument", lambda _, s: s.run(["x"], FEEDS)),
    "one name as outputs": ("TypeError", lambda _, s: s.run("row", FEEDS)),
    "type": ("InvalidArgument", lambda _, s: s.run(None, {**FEEDS, "x": X.astype(float)})),
    "shape": ("InvalidArgument", lambda _, s: s.run(None, {**FEEDS, "x": X.T})),
    "index": ("InvalidArgument", lambda _, s: s.run(None, {**FEEDS, "rows": np.array([5])})),
    "reshape": ("Fail", lambda _, s: s.run(None, {**FEEDS, "shape": np.array([5, 5])})),
    "terminated": ("Fail", lambda ort, s: s.run(None, FEEDS, terminated(ort))),
    "overridden size": (
        "InvalidArgument",
        lambda ort, _: ort.InferenceSession(MODEL, options(ort, add_free_dimension_override_by_name=("batch", 1))).run(
            None, FEEDS
        ),
    ),
    "nothing bound": ("RuntimeError", lambda _, s: bound(s, lambda binding: None)),
    "unknown bound input": ("RuntimeError", lambda _, s: bound(s, lambda binding: None, {"q": X})),
    "unknown bound output": ("RuntimeError", lambda _, s: bound(s, lambda binding: binding.bind_output("q"))),
    "small buffer": (
        "RuntimeError",
        lambda ort, s: bound(s, lambda b: b.bind_ortvalue_output("sum", ort.OrtValue.ortvalue_from_numpy(X[0].copy()))),
    ),
}


@pytest.fixture(scope="module")
def sessions(device):
    """The drop-in's module and session, and then ONNX Runtime's."""
    provider = {"cpu": CPU, "cuda": CUDA, "metal": "CoreMLExecutionProvider"}[device.partition(":")[0]]
    ours = drop_in.InferenceSession(MODEL, providers=[provider])
    assert ours.get_providers()[0] == provider
    return (drop_in, ours), (onnxruntime, onnxruntime.InferenceSession(MODEL, providers=[CPU]))


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return (type(value), [plain(part) for part in value]) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("name", USES)
def test_use(sessions, name):
    ours, peer = (plain(USES[name](*side)) for side in sessions)
    assert ours == peer


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake(sessions, name):
    kind, make = MISTAKES[name]
    builtin = {"TypeError": TypeError, "ValueError": ValueError, "RuntimeError": RuntimeError}.get(kind)
    for ort, session in sessions:
        with pytest.raises(builtin or getattr(ort.capi.onnxruntime_pybind11_state, kind)) as caught:
            make(ort, session)
        assert isinstance(caught.value, hg.Error) == (ort is drop_in)


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_the_same_arguments(name):
    ours, peer = getattr(drop_in, name), getattr(onnxruntime, name)
    for method in (key for key in dir(ours) if key[0] != "_"):
        given, wanted = (list(inspect.signature(getattr(kind, method)).parameters) for kind in (ours, peer))
        assert given == wanted[: len(given)], method


def test_options_enums_and_exceptions_have_the_same_names():
    for name in ("SessionOptions", "RunOptions"):
        ours, peer = getattr(drop_in, name)(), getattr(onnxruntime, name)()
        for key in (key for key in dir(peer) if not callable(getattr(peer, key)) and key[0] != "_"):
            assert str(getattr(ours, key)) == str(getattr(peer, key))
        with pytest.raises(AttributeError):
            ours.intra_op_threads = 1
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtAllocatorType", "OrtMemType"):
        members = getattr(onnxruntime, name).__members__
        assert getattr(drop_in, name).__members__ == {key: int(value) for key, value in members.items()}
    for name, kind in vars(onnxruntime.capi.onnxruntime_pybind11_state).items():
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert issubclass(getattr(drop_in.capi.onnxruntime_pybind11_state, name), hg.Error)


def test_a_saved_model_loads(tmp_path):
    first, second = tmp_path / "première copie.onnx", tmp_path / "second.onnx"
    for source, target in ((MODEL, first), (first, second), (str(second), second)):
        session = drop_in.InferenceSession(source, options(drop_in, optimized_model_filepath=str(target)))
        np.testing.assert_array_equal(session.run(["sum"], FEEDS)[0], X + 1)
    assert sorted(tmp_path.iterdir()) == [first, second]


def test_added_initializers_are_used_or_refused():
    value = drop_in.OrtValue.ortvalue_from_numpy(X[1])
    session = drop_in.InferenceSession(MODEL, options(drop_in, add_initializer=("w", value)))
    np.testing.assert_array_equal(session.run(["sum"], FEEDS)[0], X + X[1])
    with pytest.raises(hg.UnsupportedError, match=r"not \['other'\]"):
        drop_in.InferenceSession(MODEL, options(drop_in, add_initializer=("other", value)))


def test_sequences_and_optional_values():
    tensor = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2, 3])
    sequence = helper.make_sequence_type_proto(tensor)
    inputs = [
        helper.make_value_info("items", sequence),
        helper.make_value_info("maybe", helper.make_optional_type_proto(tensor)),
    ]
    outputs = [
        helper.make_value_info("fewer", sequence),
        helper.make_tensor_value_info("has", onnx.TensorProto.BOOL, []),
    ]
    nodes = [node("SequenceErase", "items", "fewer"), node("OptionalHasElement", "maybe", "has")]
    graph = helper.make_graph(nodes, "test", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8).SerializeToString()
    ours, peer = drop_in.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert described(ours.get_inputs() + ours.get_outputs()) == described(peer.get_inputs() + peer.get_outputs())
    for maybe in ({"maybe": X}, {"maybe": None}, {}):
        feeds = {"items": [X, X + 1, X + 2], **maybe}
        assert plain(ours.run(None, feeds)) == plain(peer.run(None, feeds))


def test_threads():
    session = drop_in.InferenceSession(MODEL, options(drop_in, intra_op_num_threads=3), [CPU])
    assert "3 threads" in session._graph.runtime.description


def test_values_stay_on_the_device(sessions, device):
    (_, session), kind = sessions[0], device.partition(":")[0]
    x, y = (drop_in.OrtValue.ortvalue_from_numpy(X.copy(), kind, 0) for _ in range(2))
    binding = session.io_binding()
    binding.bind_input("x", kind, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("rows", FEEDS["rows"])
    binding.bind_cpu_input("shape", FEEDS["shape"])
    binding.bind_ortvalue_output("sum", y)
    binding.bind_output("row", kind)
    for step in range(3):
        x.update_inplace(X * step)
        session.run_with_iobinding(binding)
        assert [value.device_name() for value in binding.get_outputs()] == [kind, kind]
        np.testing.assert_array_equal(y.numpy(), X * step + 1)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[1], X[1:] * step + 1)


def test_the_first_provider_with_a_device_decides():
    unknown = "UnheardOfExecutionProvider"
    with pytest.raises(hg.DeviceError, match=r"cuda:99.*HOTGRAPH_DEVICE=cpu"):
        drop_in.InferenceSession(MODEL, providers=[(CUDA, {"device_id": 99}), CPU])
    with pytest.raises(hg.DeviceError, match=unknown):
        drop_in.InferenceSession(MODEL, providers=[unknown])
    with pytest.warns(RuntimeWarning, match=f"using {CPU}.*{unknown}") as caught:
        assert drop_in.InferenceSession(MODEL, providers=[unknown, CPU]).get_providers() == [CPU]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("dims", [{}, {"x": ["rows", 3]}], ids=["fixed", "open"])
def test_nodes_that_the_device_lacks_run_on_the_cpu_with_one_warning(monkeypatch, dims):
    lacking = hg.DeviceRuntime("_stand-in:scan")
    monkeypatch.setattr("hotgraph.ort._session.open_runtime", lambda *_: (lacking, {CUDA: {}, CPU: {}}))
    nodes = [node("Neg", "x", "negated"), node("CumSum", "negated axis", "y")]
    model = make_model(nodes, {"x": X}, "y", {"axis": np.array(1)}, dims=dims).SerializeToString()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = drop_in.InferenceSession(model)
        for _ in range(3):
            np.testing.assert_array_equal(session.run(None, {"x": X})[0], -X.cumsum(1))
    (warning,) = caught
    assert "CumSum" in str(warning.message)
    strict = options(drop_in, add_session_config_entry=("session.disable_cpu_ep_fallback", "1"))
    with pytest.raises(hg.UnsupportedError, match="CumSum"):
        drop_in.InferenceSession(model, strict).run(None, {"x": X})


def test_the_environment_overrides_the_providers(monkeypatch):
    monkeypatch.setenv("HOTGRAPH_DEVICE", "CPU")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert drop_in.InferenceSession(MODEL, providers=[CUDA]).get_providers() == [CPU]
    monkeypatch.setenv("HOTGRAPH_DEVICE", "cuda:99")
    with pytest.raises(hg.DeviceError, match="HOTGRAPH_DEVICE"):
        drop_in.InferenceSession(MODEL, providers=[CPU])


INSTALLS = """
import importlib.metadata, importlib.util, sys
{before}
import hotgraph.ort
hotgraph.ort.install()
hotgraph.ort.install()
import onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is hotgraph.ort and InferenceSession is hotgraph.ort.InferenceSession
assert issubclass(InvalidArgument, hotgraph.InputError) and onnxruntime.capi._pybind_state.Fail
assert importlib.util.find_spec("onnxruntime") is not None
sys.path.clear()
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
"""


@pytest.mark.parametrize("before", ["", "import onnxruntime"])
def test_install(before):
    done = run_python("-c", INSTALLS.format(before=before))
    assert (done.returncode, done.stderr) == (0, "")
