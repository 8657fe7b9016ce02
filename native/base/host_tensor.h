#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/strides.h"

namespace hotgraph {

/// A strided tensor in host memory, aligned to its element size. Copies share the memory.
struct HostTensor : TensorType {
  Strides strides;
  std::byte* data = nullptr;
  std::shared_ptr<const void> owner;

  /// Row-major and uninitialised. Throws OutOfMemoryError.
  static HostTensor allocate(const TensorType& type);
  /// A row-major copy of memory with any alignment.
  static HostTensor copy_of(const TensorType& type, const void* data, const Strides& strides);

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  /// Itself if it is row-major, and otherwise a copy.
  HostTensor dense() const;
  /// Row-major, in another float type or in its own.
  HostTensor converted(DType to) const;
  /// The elements in row-major order, converted.
  std::vector<int64_t> integers() const;
  std::vector<double> reals() const;
};

}  // namespace hotgraph
