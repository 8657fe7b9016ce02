#include "base/host_tensor.h"

#include <new>

#include "base/text.h"

namespace hotgraph {
namespace {

template <class T>
std::vector<T> elements(const HostTensor& tensor, T Scalar::* field) {
  const HostTensor dense = tensor.dense();
  std::vector<T> values(static_cast<size_t>(dense.count()));
  const size_t size = size_of(dense.dtype);
  for (size_t i = 0; i < values.size(); ++i) values[i] = load_scalar(dense.data + i * size, dense.dtype).*field;
  return values;
}

}  // namespace

HostTensor HostTensor::allocate(const TensorType& type) {
  const size_t bytes = type.bytes();
  void* memory = ::operator new(bytes, std::nothrow);
  if (memory == nullptr) fail<OutOfMemoryError>("out of host memory: ", type, " needs ", bytes, " bytes");
  std::shared_ptr<void> owner(memory, [](void* block) { ::operator delete(block); });
  return {type, row_major(type.shape), static_cast<std::byte*>(memory), std::move(owner)};
}

HostTensor HostTensor::copy_of(const TensorType& type, const void* data, const Strides& strides) {
  HostTensor copy = allocate(type);
  copy_strided(copy.data, copy.strides, data, strides, type.shape, size_of(type.dtype));
  return copy;
}

HostTensor HostTensor::dense() const { return is_row_major(shape, strides) ? *this : copy_of(*this, data, strides); }

HostTensor HostTensor::converted(DType to) const {
  if (to == dtype) return dense();
  // Converting in the order of memory first leaves any transposing to the copy, which is tiled.
  const Strides gapless = dense_strides(shape, memory_order(shape, strides));
  const HostTensor source = same_strides(shape, strides, gapless) ? *this : dense();
  HostTensor result = allocate({to, shape});
  result.strides = source.strides;
  convert_floats(result.data, to, source.data, dtype, count());
  return result.dense();
}

std::vector<int64_t> HostTensor::integers() const { return elements(*this, &Scalar::integer); }
std::vector<double> HostTensor::reals() const { return elements(*this, &Scalar::real); }

}  // namespace hotgraph
