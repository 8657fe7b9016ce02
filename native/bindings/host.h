#pragma once

#include <nanobind/nanobind.h>

#include "bindings/view.h"
#include "hotgraph/runtime.h"

namespace hotgraph::python {

/// Borrows a NumPy array that is aligned and in native byte order, and whose elements have the size of `dtype`.
View view_of_array(nanobind::handle array, DType dtype);

/// Waits for the tensor and copies it, row-major, to new host memory. Needs no GIL.
View download(const GpuTensor& tensor);

/// Hands row-major host memory to NumPy with no copy, except that bfloat16, which NumPy lacks, is widened to float32.
nanobind::object to_numpy(View host);

}  // namespace hotgraph::python
