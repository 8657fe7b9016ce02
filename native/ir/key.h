#pragma once

#include <string>
#include <type_traits>

#include "base/host_tensor.h"

// Caches are keyed by strings of raw bytes, which hash and compare quickly and cannot collide.

namespace hotgraph {

template <class T>
  requires std::is_scalar_v<T>
void add_one_to_key(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
}

inline void add_one_to_key(std::string& key, const Dims& dims) {
  key += static_cast<char>(dims.size());
  key.append(reinterpret_cast<const char*>(dims.begin()), static_cast<size_t>(dims.size()) * sizeof(int64_t));
}

inline void add_one_to_key(std::string& key, const TensorType& type) {
  add_one_to_key(key, type.dtype);
  add_one_to_key(key, type.shape);
}

/// Its type and its elements.
inline void add_one_to_key(std::string& key, const HostTensor& tensor) {
  add_one_to_key(key, static_cast<const TensorType&>(tensor));
  if (tensor.count() > 0) key.append(tensor.dense().as<char>(), tensor.bytes());
}

template <class... Values>
void add_to_key(std::string& key, const Values&... values) {
  (add_one_to_key(key, values), ...);
}

}  // namespace hotgraph
