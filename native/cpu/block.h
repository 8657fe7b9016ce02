#pragma once

#include <cstddef>
#include <cstdint>

namespace hotgraph::cpu {

/// A matrix in memory. Its strides count elements.
template <class Void>
struct Block {
  Void* data;
  int64_t row;
  int64_t column;
};

/// Copies a block that fits the cache between any two layouts.
void copy_block(Block<void> to, Block<const void> from, int64_t rows, int64_t columns, size_t element_size);

}  // namespace hotgraph::cpu
