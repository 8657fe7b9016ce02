#pragma once

#include <optional>
#include <span>

#include "base/shape.h"

// Strides count elements. They may be zero or negative, and the stride of an axis of size 1 means nothing.

namespace hotgraph {

Strides row_major(const Shape& shape);
/// Strides without gaps, where `order` lists the axes from the outermost to the innermost.
Strides dense_strides(const Shape& shape, const Dims& order);
/// The axes from the largest stride to the smallest. Those of size 1 and those that repeat keep their places.
Dims memory_order(const Shape& shape, const Strides& strides);
/// The order N, spatial..., C of a tensor whose axes are N, C, spatial...
Dims channels_last(int rank);
/// Whether two sets of strides address every element alike.
bool same_strides(const Shape& shape, const Strides& a, const Strides& b);
inline bool is_row_major(const Shape& shape, const Strides& strides) {
  return same_strides(shape, strides, row_major(shape));
}
/// The strides under which the same memory has shape `to`, if there are any.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to);
/// The strides that repeat a tensor along the axes on which it broadcasts to `to`.
Strides broadcast_strides(const Shape& from, const Strides& strides, const Shape& to);

/// Rewrites a loop over `shape` for the fewest axes, one at least: sorts them by the first operand's strides, largest
/// first, drops those of size 1, and joins neighbours that every operand steps through evenly.
void simplify_loop(Shape& shape, std::span<Strides> operands);

/// Copies between host layouts. Neither address needs alignment.
void copy_strided(void* destination, const Strides& destination_strides, const void* source,
                  const Strides& source_strides, const Shape& shape, size_t element_size);

}  // namespace hotgraph
