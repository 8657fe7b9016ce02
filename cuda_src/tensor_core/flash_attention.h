#pragma once

#include <cstdint>

#include "device/fast_divisor.h"
#include "host/launch.h"

namespace hotgraph::cuda {

/// Strides are in elements.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch = 0, head = 0, row = 0;
};

/// Rows of q, k, v and the result are aligned to 16 bytes, and have a multiple of 8 elements, up to 256.
struct FlashArguments {
  Heads<const uint16_t> q, k, v;
  Heads<void> result;
  DType result_type;
  Heads<const float> mask{};
  int64_t mask_column = 0;
  int queries, keys, key_size, value_size;
  /// If not null, there are this many more keys than `keys` says.
  const int64_t* earlier_keys = nullptr;
  /// If not 0, a causal query sees only the last so many of its keys.
  int window = 0;
  FastDivisor heads, heads_per_group;
  op::Attention attributes;
};

/// The tiling of flash attention for one size of problem. `heads` counts those of the whole batch.
class FlashKernel {
 public:
  FlashKernel(const Context& context, DType dtype, int64_t heads, int64_t queries, int64_t head_size);

  const std::string& name() const { return name_; }
  void launch(CudaStream& stream, const FlashArguments& arguments) const;

 private:
  void (*function_)(FlashArguments, FastDivisor);
  FastDivisor query_tiles_;
  LaunchShape shape_;
  std::string name_;
};

}  // namespace hotgraph::cuda
