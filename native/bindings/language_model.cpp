// A model calls back into Python while it holds its own lock, so every call into one must first give up the GIL.

#include "bindings/language_model.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/gil.h"
#include "bindings/host.h"
#include "bindings/text.h"
#include "hotgraph/language_model.h"

namespace nb = nanobind;

namespace hotgraph::python {
namespace {

using Ids = std::vector<int64_t>;

void check_signals() {
  const WithGil locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// A reference that may be copied and dropped without the GIL.
std::shared_ptr<PyObject> share(nb::object object) {
  return {object.release().ptr(),
          [](PyObject* held) { release_with_gil([](void* last) { Py_DecRef(static_cast<PyObject*>(last)); }, held); }};
}

LanguageModel load_language_model(const nb::bytes& path, const DeviceRuntime& runtime, LanguageModelOptions options,
                                  nb::callable on_progress) {
  const std::filesystem::path file(std::string(path.c_str(), path.size()));
  options.on_chunk = check_signals;
  // Running Python code also runs its signal handlers, so Ctrl-C ends a load too.
  options.on_progress = [callback = share(std::move(on_progress))](size_t done, size_t total) {
    const WithGil locked;
    nb::handle(callback.get())(done, total);
  };
  const WithoutGil unlocked;
  return {file, runtime, options};
}

nb::object logits(const LanguageModel& model, const Ids& ids, int64_t chunk) {
  HostArray result = [&] {
    const WithoutGil unlocked;
    return model.logits(ids, chunk);
  }();
  return to_numpy({std::move(result.view), std::move(result.owner)});
}

}  // namespace

void define_language_model(nb::module_& module) {
  nb::class_<LanguageModelOptions>(module, "LanguageModelOptions")
      .def(nb::init<>())
      .def_rw("context", &LanguageModelOptions::context)
      .def_rw("quantize", &LanguageModelOptions::quantize)
      .def_rw("kv_dtype", &LanguageModelOptions::kv_dtype)
      .def_rw("fuse", &LanguageModelOptions::fuse)
      .def_rw("checks", &LanguageModelOptions::checks)
      .def_rw("stream_weights", &LanguageModelOptions::stream_weights);

  nb::class_<LanguageModelInfo>(module, "LanguageModelInfo")
      .def_ro("architecture", &LanguageModelInfo::architecture)
      .def_ro("vocabulary", &LanguageModelInfo::vocabulary)
      .def_ro("context", &LanguageModelInfo::context)
      .def_ro("trained_context", &LanguageModelInfo::trained_context)
      .def_ro("end_tokens", &LanguageModelInfo::end_tokens);

  nb::class_<GenerationOptions>(module, "GenerationOptions")
      .def(nb::init<>())
      .def_rw("max_tokens", &GenerationOptions::max_tokens)
      .def_rw("temperature", &GenerationOptions::temperature)
      .def_rw("top_k", &GenerationOptions::top_k)
      .def_rw("top_p", &GenerationOptions::top_p)
      .def_rw("min_p", &GenerationOptions::min_p)
      .def_rw("repetition_penalty", &GenerationOptions::repetition_penalty)
      .def_rw("seed", &GenerationOptions::seed)
      .def_rw("ignore_eos", &GenerationOptions::ignore_eos);

  nb::class_<Generation>(module, "Generation").def("next", &Generation::next, Unlocked());

  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("info", &LanguageModel::info, nb::rv_policy::copy, Unlocked())
      .def("metadata", &LanguageModel::metadata, Unlocked())
      .def(
          "generate",
          [](const LanguageModel& self, const Ids& prompt, const GenerationOptions& options) {
            return self.generate(prompt, options);
          },
          Unlocked())
      .def("logits", &logits)
      .def("cached_tokens", &LanguageModel::cached_tokens, Unlocked())
      .def("reset", &LanguageModel::reset, Unlocked())
      .def("explain", &LanguageModel::explain, Unlocked())
      .def("close", &LanguageModel::close, Unlocked());

  module.def("load_language_model", &load_language_model);
}

}  // namespace hotgraph::python
