#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace nanobind::detail {

/// Stands in for nanobind's own caster, which fails on bytes that are not UTF-8. A name in a model file may hold any
/// bytes, and "surrogateescape" carries them to Python and back unchanged.
template <>
struct type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    if (!PyUnicode_Check(source.ptr())) return false;
    for (const char* errors : {"surrogateescape", "backslashreplace"}) {
      const auto encoded = steal<bytes>(PyUnicode_AsEncodedString(source.ptr(), "utf-8", errors));
      if (encoded.is_valid()) {
        value.assign(encoded.c_str(), encoded.size());
        return true;
      }
      PyErr_Clear();
    }
    return false;
  }

  static handle from_cpp(const std::string& text, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  }
};

}  // namespace nanobind::detail
