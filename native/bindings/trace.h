#pragma once

#include <nanobind/nanobind.h>

namespace hotgraph::python {

/// Recordings, compiled functions and named weights. Call it after the tensors and sessions have been defined.
void define_trace(nanobind::module_& module);
/// The path from a call of an op to its plan.
void define_eager(nanobind::module_& module);

}  // namespace hotgraph::python
