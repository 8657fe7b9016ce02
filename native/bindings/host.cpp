#include "bindings/host.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <new>
#include <utility>

#include "bindings/dlpack.h"
#include "bindings/gil.h"

namespace nb = nanobind;

namespace hotgraph::python {
namespace {

/// Some consumers of DLPack copy or refuse memory that is aligned to less.
constexpr std::align_val_t kHostAlignment{256};

View allocate(DType dtype, std::vector<int64_t> shape) {
  void* data = ::operator new(element_count(shape) * size_of(dtype), kHostAlignment);
  return {{data, dtype, std::move(shape), {}}, {data, [](void* block) { ::operator delete(block, kHostAlignment); }}};
}

View widen_bfloat16(const TensorView& narrow) {
  View wide = allocate(DType::F32, narrow.shape);
  const auto* source = static_cast<const uint16_t*>(narrow.data);
  std::transform(source, source + element_count(narrow.shape), static_cast<uint32_t*>(wide.tensor.data),
                 [](uint32_t bits) { return bits << 16; });
  return wide;
}

void release_buffer(void* buffer) {
  const std::unique_ptr<Py_buffer> owned(static_cast<Py_buffer*>(buffer));
  PyBuffer_Release(owned.get());
}

}  // namespace

View view_of_array(nb::handle array, DType dtype) {
  auto request = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(array.ptr(), request.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  const Py_buffer& buffer = *request;
  View view{{buffer.buf, dtype, {buffer.shape, buffer.shape + buffer.ndim}, {}},
            {request.release(), [](void* held) { release_with_gil(release_buffer, held); }},
            buffer.readonly != 0};
  if (!PyBuffer_IsContiguous(&buffer, 'C')) {
    for (int axis = 0; axis < buffer.ndim; ++axis)
      view.tensor.strides.push_back(buffer.strides[axis] / buffer.itemsize);
  }
  return view;
}

View download(const GpuTensor& tensor) {
  View host = allocate(tensor.dtype(), tensor.shape());
  tensor.download(host.tensor.data);
  return host;
}

nb::object to_numpy(View host) {
  if (host.tensor.dtype == DType::BF16) host = widen_bfloat16(host.tensor);
  if (!host.tensor.data) host = allocate(host.tensor.dtype, host.tensor.shape);  // Empty, but NumPy wants an address.
  const std::vector<size_t> shape(host.tensor.shape.begin(), host.tensor.shape.end());
  const nb::capsule owner(new std::shared_ptr<void>(std::move(host.owner)),
                          [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  return nb::ndarray<nb::numpy>(host.tensor.data, shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(host.tensor.dtype))
      .cast();
}

}  // namespace hotgraph::python
