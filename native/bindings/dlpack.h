#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <utility>

#include "bindings/view.h"

namespace hotgraph::python {

nanobind::dlpack::dtype dlpack_type(DType dtype);

/// Consumes a capsule of either DLPack ABI. Throws BufferError for one that hotgraph cannot read.
View view_of_capsule(nanobind::handle capsule);

/// A capsule that keeps the view's owner alive until its consumer is done. `device` is DLPack's (type, index).
nanobind::object to_capsule(const View& view, std::pair<int32_t, int32_t> device, bool versioned, bool copied);

}  // namespace hotgraph::python
