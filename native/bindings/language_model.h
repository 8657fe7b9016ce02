#pragma once

#include <nanobind/nanobind.h>

namespace hotgraph::python {

void define_language_model(nanobind::module_& module);

}  // namespace hotgraph::python
