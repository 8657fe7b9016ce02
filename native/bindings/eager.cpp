// A warm eager call runs no Python of ours but the op's wrapper and the constructor of its result: the arguments are
// turned into a key here, and the plan is found and launched.

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <optional>

#include "bindings/gil.h"
#include "bindings/trace.h"
#include "hotgraph/detail/trace.h"

namespace nb = nanobind;

namespace hotgraph::python {
namespace {

using detail::EagerCall;
using detail::Workspace;

nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

/// One call of an op, as far as it has been read.
struct Request {
  std::string key;
  std::vector<detail::Resident> operands;
  nb::object runtime;
  bool is_whole = true;  ///< The key stands for every argument, and all tensors are of one runtime.

  template <class T>
  void add(char kind, T value) {
    key += kind;
    key.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
};

/// A call that was not in the cache.
struct Lesson {
  Request request;
  std::shared_ptr<detail::Recording> recording;
};

class Dispatcher {
 public:
  /// `tokens` numbers the other objects that may stand in a key. `forms[i]` makes the results of form i > 0 from a
  /// list.
  Dispatcher(nb::object tensor_type, nb::object weight_type, nb::dict tokens, nb::list forms)
      : tensor_type_(std::move(tensor_type)),
        weight_type_(std::move(weight_type)),
        tokens_(std::move(tokens)),
        forms_(std::move(forms)) {}

  /// None unless the call is in the cache. `runtime` may be None if there is a tensor among the arguments.
  nb::object call(int op, nb::handle arguments, nb::handle keywords, nb::handle runtime) const {
    Request request = read(op, arguments, keywords, runtime);
    if (!request.is_whole || request.runtime.is_none()) return nb::none();
    const std::shared_ptr<const EagerCall> call = workspace_of(request).find(request.key, request.operands);
    return call ? run(*call, request) : nb::none();
  }

  Lesson begin(int op, nb::handle arguments, nb::handle keywords, nb::handle runtime) const {
    Lesson lesson{read(op, arguments, keywords, runtime), nullptr};
    Workspace& workspace = workspace_of(lesson.request);
    workspace.find(lesson.request.key, lesson.request.operands);
    if (!lesson.request.is_whole) lesson.request.key.clear();
    lesson.recording = workspace.record_call(lesson.request.operands);
    return lesson;
  }

  nb::object learn(const Lesson& lesson, const std::vector<detail::Traced>& results, int form) const {
    Workspace& workspace = workspace_of(lesson.request);
    const auto call = [&] {
      const WithoutGil unlocked;
      return workspace.learn(lesson.request.key, *lesson.recording, results, form);
    }();
    return run(*call, lesson.request);
  }

 private:
  Request read(int op, nb::handle arguments, nb::handle keywords, nb::handle runtime) const {
    constexpr size_t kUsualKeyBytes = 256;
    constexpr size_t kUsualOperands = 4;
    Request request{{}, {}, nb::borrow(runtime)};
    request.key.reserve(kUsualKeyBytes);
    request.operands.reserve(kUsualOperands);
    request.add('o', op);
    read(arguments, request);
    read(keywords, request);
    return request;
  }

  void read(nb::handle value, Request& request) const {
    PyObject* const object = value.ptr();
    if (value.type().is(tensor_type_)) {
      request.operands.emplace_back(nb::cast<const GpuTensor&>(nb::getattr(value, native_)));
      note_tensor(value, request);
    } else if (value.type().is(weight_type_)) {
      request.operands.emplace_back(nb::cast<std::shared_ptr<detail::Weight>>(nb::getattr(value, weight_)));
      note_tensor(value, request);
    } else if (PyTuple_Check(object) || PyList_Check(object)) {
      const bool is_tuple = PyTuple_Check(object);
      const Py_ssize_t size = is_tuple ? PyTuple_Size(object) : PyList_Size(object);
      request.add(is_tuple ? '(' : '[', size);
      for (Py_ssize_t i = 0; i < size; ++i)
        read(is_tuple ? PyTuple_GetItem(object, i) : PyList_GetItem(object, i), request);
    } else if (PyDict_Check(object)) {
      request.add('{', PyDict_Size(object));
      for (const auto& [name, item] : nb::borrow<nb::dict>(value)) {
        read(name, request);
        read(item, request);
      }
    } else if (!read_static(object, request)) {
      PyErr_Clear();
      request.is_whole = false;
    }
  }

  void note_tensor(nb::handle tensor, Request& request) const {
    request.key += 'T';
    nb::object runtime = nb::getattr(tensor, runtime_);
    if (request.runtime.is_none()) {
      request.runtime = std::move(runtime);
    } else if (!runtime.is(request.runtime)) {
      request.is_whole = false;
    }
  }

  bool read_static(PyObject* object, Request& request) const {
    if (object == Py_None || object == Py_Ellipsis || PyBool_Check(object)) {
      request.add('c', reinterpret_cast<uintptr_t>(object));
    } else if (PyFloat_CheckExact(object)) {
      request.add('f', PyFloat_AsDouble(object));
    } else if (PyLong_CheckExact(object)) {
      int overflow = 0;
      request.add('i', PyLong_AsLongLongAndOverflow(object, &overflow));
      return overflow == 0;
    } else if (PyUnicode_CheckExact(object)) {
      Py_ssize_t size = 0;
      const char* text = PyUnicode_AsUTF8AndSize(object, &size);
      if (text == nullptr) return false;
      request.add('s', size);
      request.key.append(text, static_cast<size_t>(size));
    } else if (PySlice_Check(object)) {
      request.key += ':';
      return std::ranges::all_of(std::array{"start", "stop", "step"}, [&](const char* name) {
        return read_static(nb::getattr(object, name).ptr(), request);
      });
    } else {
      PyObject* token = PyDict_GetItemWithError(tokens_.ptr(), object);
      if (token == nullptr) return false;
      request.add('k', PyLong_AsLong(token));
    }
    return true;
  }

  Workspace& workspace_of(const Request& request) const {
    return nb::cast<Workspace&>(nb::getattr(request.runtime, workspace_));
  }

  nb::object run(const EagerCall& call, const Request& request) const {
    std::optional<WithoutGil> unlocked;
    if (!call.is_brief) unlocked.emplace();
    std::vector<GpuTensor> results = call.run(request.operands);
    unlocked.reset();
    if (call.form == 0) return tensor_type_(std::move(results.front()), request.runtime);
    nb::list tensors;
    for (GpuTensor& result : results) tensors.append(tensor_type_(std::move(result), request.runtime));
    return forms_[call.form](tensors);
  }

  nb::object tensor_type_, weight_type_;
  nb::dict tokens_;
  nb::list forms_;
  nb::object native_ = interned("_native"), weight_ = interned("_weight"), runtime_ = interned("_runtime"),
             workspace_ = interned("_workspace");
};

}  // namespace

void define_eager(nb::module_& module) {
  nb::class_<Lesson>(module, "Lesson")
      .def_ro("recording", &Lesson::recording)
      .def("operand", [](const Lesson&, size_t index) { return detail::Traced{index}; });
  nb::class_<Dispatcher>(module, "Dispatcher")
      .def(nb::init<nb::object, nb::object, nb::dict, nb::list>())
      .def("call", &Dispatcher::call, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("begin", &Dispatcher::begin)
      .def("learn", &Dispatcher::learn);
}

}  // namespace hotgraph::python
